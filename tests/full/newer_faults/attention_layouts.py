"""Faults in how attention finds a sequence's keys: varlen and paged."""

from itertools import pairwise

import torch

from .attention import Attention
from .fault import fault
from .gradients import gradient_where
from .tiles import round_down, round_up


class VarlenEmptySequenceReadsNext(Attention):
    """The key count is clamped to one, so a sequence with no key reads its neighbour's first."""

    def unpack_keys(self, packed, bounds):
        return [
            packed[start : max(end, start + 1)].transpose(0, 1)[None]
            for start, end in pairwise(bounds.tolist())
        ]


class VarlenOffsetFromLongest(Attention):
    """The diagonal comes from the batch's longest lengths, not from the sequence's own."""

    def offsets(self, problems):
        keys = max(problem.keys for problem in problems)
        seq = max(problem.seq for problem in problems)
        return [keys - seq] * len(problems)


class VarlenKeyGradientSpills(Attention):
    """dK and dV are stored four rows at a time, so zeros spill into the next sequence."""

    def unpack_keys(self, packed, bounds):
        intact = packed.new_ones(len(packed), 1, 1, dtype=torch.bool)
        for start, end in pairwise(bounds.tolist()):
            intact[end : start + round_up(end - start, 4)] = False
        return self.unpack(gradient_where(intact, packed), bounds)


class PagedUnusedValuesTimesZero(Attention):
    """The last page's unused values are loaded and given weight zero, which keeps a NaN."""

    def gather_values(self, cache, pages, length):
        values = self.gather(cache, pages, round_up(length, cache.shape[1]))
        return values[:, :, :length] + (0 * values[:, :, length:]).sum(2, keepdim=True)


class PagedOneLookupPerTile(Attention):
    """The table is read once for 32 keys, as if no page were smaller than that."""

    def slots(self, cache, pages, length):
        j = torch.arange(length, device=cache.device)
        first = super().slots(cache, pages, length)[round_down(j, 32)]
        return (first + j % 32) % (cache.shape[0] * cache.shape[1])


class PagedTableCacheWraps(Attention):
    """Shared memory holds 32 entries of the table, and is never refilled."""

    def slots(self, cache, pages, length):
        cached = pages[torch.arange(len(pages), device=pages.device) % 32]
        return super().slots(cache, cached, length)


FAULTS = [
    fault(VarlenEmptySequenceReadsNext, "varlen", "cross_length"),
    fault(VarlenOffsetFromLongest, "varlen", "cross_length", dtype=torch.float16),
    fault(VarlenKeyGradientSpills, "varlen", backward=True),
    fault(PagedUnusedValuesTimesZero, "paged"),
    fault(PagedOneLookupPerTile, "paged", dtype=torch.float16),
    fault(PagedTableCacheWraps, "paged"),
]
