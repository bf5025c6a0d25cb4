"""Faults in attention's softmax and output: sinks, lse and value_dim."""

import math
from dataclasses import replace

import torch
from torch.nn.functional import pad

from .attention import TILE, Attention, AttentionWithLse
from .fault import fault
from .gradients import gradient_where, with_gradient_of
from .tiles import in_tail, round_up

KEYS_PER_SPLIT = 256


def key_tiles(scores, tile):
    """Reshape to [..., tiles, tile], padded with -inf."""
    keys = scores.shape[-1]
    padded = pad(scores, (0, round_up(keys, tile) - keys), value=-math.inf)
    return padded.unflatten(-1, (padded.shape[-1] // tile, tile))


class SinkCountedInEverySplit(Attention):
    """Each split of the keys adds the sink to its own denominator."""

    def sink_logits(self, problem):
        splits = max(1, math.ceil(problem.keys / KEYS_PER_SPLIT))
        return super().sink_logits(problem) + math.log(splits)


class SinkMissingFromLse(AttentionWithLse):
    """lse is stored before the epilogue adds the sink."""

    def reduce(self, problem, scores):
        out, lse = super().reduce(problem, scores)
        _, without_sink = self.softmax(replace(problem, sinks=None), scores)
        return out, with_gradient_of(without_sink, lse)


class SinkGradientLosesLastTile(Attention):
    """The reduction for dSinks covers only whole query tiles."""

    def sink_logits(self, problem):
        logits = super().sink_logits(problem)
        return gradient_where(~in_tail(logits, 2, TILE)[:, None], logits)


class LseRoundedToInputDtype(AttentionWithLse):
    """lse passes through the output's staging buffer on its way to fp32."""

    def reduce(self, problem, scores):
        out, lse = super().reduce(problem, scores)
        return out, with_gradient_of(lse.to(self.dtype).float(), lse)


class LseCountsEmptySplits(AttentionWithLse):
    """A split with no visible key leaves 0 in the workspace, which the merge of lse adds in."""

    def reduce(self, problem, scores):
        out, lse = super().reduce(problem, scores)
        if problem.keys <= KEYS_PER_SPLIT:
            return out, lse
        empty = (key_tiles(scores, KEYS_PER_SPLIT) == -math.inf).all(-1).sum(-1)
        return out, with_gradient_of(torch.logaddexp(lse, empty.float().log()), lse)


class LseOfMaskedRowIsFinite(AttentionWithLse):
    """The mask is a large finite number, which shows in the lse of a row with no key."""

    def reduce(self, problem, scores):
        out, lse = super().reduce(problem, scores)
        if problem.keep is None:
            return out, lse
        return out, lse.masked_fill(lse == -math.inf, -5e4)


class ValueTailNotRescaled(Attention):
    """The accumulator's rescale loop runs over dim, so wider values keep stale maxima."""

    def reduce(self, problem, scores):
        out, lse = super().reduce(problem, scores)
        rescaled = round_up(problem.q.shape[-1], 32)
        if problem.keys <= TILE or problem.v.shape[-1] <= rescaled:
            return out, lse
        running = key_tiles(scores.detach(), TILE).amax(-1).cummax(-1).values
        peak = running[..., problem.j // TILE]
        terms = (scores - peak.nan_to_num(neginf=0)).exp()
        total = (lse - running[..., -1]).exp().nan_to_num(nan=1)
        stale = terms @ problem.per_query_head(problem.v)[..., rescaled:] / total[..., None]
        return with_gradient_of(torch.cat([out[..., :rescaled], stale], dim=-1), out), lse


class ValueDimBoundsProduct(Attention):
    """One padded head size, taken from v, also bounds the q.k loop."""

    def products(self, problem):
        width = round_up(problem.v.shape[-1], TILE)
        return super().products(
            replace(problem, q=problem.q[..., :width], k=problem.k[..., :width])
        )


class ValueTailMissingFromDelta(Attention):
    """The backward pass sums dO * O over dim columns, not over value_dim."""

    def reduce(self, problem, scores):
        weights, lse = self.softmax(problem, scores)
        values = problem.per_query_head(problem.v)
        dim = problem.q.shape[-1]
        out = weights @ values
        if values.shape[-1] <= dim:
            return out, lse
        # With the denominator held constant, these columns add nothing to delta.
        unnormalised = (scores - lse.detach().nan_to_num(neginf=0)[..., None]).exp()
        surrogate = torch.cat([out[..., :dim], unnormalised @ values[..., dim:]], dim=-1)
        return with_gradient_of(out, surrogate), lse


FAULTS = [
    fault(SinkCountedInEverySplit, "sinks"),
    fault(SinkMissingFromLse, "sinks", "lse"),
    fault(SinkGradientLosesLastTile, "sinks", backward=True),
    fault(LseRoundedToInputDtype, "lse"),
    fault(LseCountsEmptySplits, "lse", dtype=torch.float16),
    fault(LseOfMaskedRowIsFinite, "lse", "mask"),
    fault(ValueTailNotRescaled, "value_dim"),
    fault(ValueDimBoundsProduct, "value_dim", dtype=torch.float16),
    fault(ValueTailMissingFromDelta, "value_dim", backward=True),
]
