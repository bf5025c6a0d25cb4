"""The grouped matrix product of a mixture of experts, and its faults."""

from itertools import pairwise

import torch
from torch.nn.functional import pad

from .fault import Kernel, fault
from .gradients import map_gradient
from .tiles import round_down


class GroupedLinear(Kernel):
    op = "grouped_linear"

    def run(self, x, weight, ends):
        sizes = [end - start for start, end in pairwise([0, *ends.tolist()])]
        groups = x.float()[: sum(sizes)].split(sizes)
        weights = self.weights(weight.float(), sizes)
        out = torch.cat([self.product(*pair) for pair in zip(groups, weights, strict=True)])
        return pad(out, (0, 0, 0, len(x) - len(out))).to(x.dtype)

    def weights(self, weight, sizes):
        return weight.unbind()

    def product(self, x, weight):
        return x @ weight.T


class SchedulerSkipsOneEmptyGroup(GroupedLinear):
    """The scheduler passes an empty group with `if`, not `while`, so two in a row mislead it."""

    def weights(self, weight, sizes):
        weights = weight.unbind()
        return [
            weights[group - 1 if sizes[max(group - 2, 0) : group] == [0, 0] else group]
            for group in range(len(sizes))
        ]


class SmallGroupSplitDropsRemainder(GroupedLinear):
    """Groups of a few rows split k four ways, in steps of 8, and lose what is left over."""

    def product(self, x, weight):
        k = x.shape[1]
        covered = round_down(k, 4 * 8) if len(x) <= 8 and k >= 128 else k
        return x[:, :covered] @ weight[:, :covered].T


class EmptyGroupGradientStale(GroupedLinear):
    """The dWeight accumulator is cleared by the first step, which an empty group never takes."""

    def weights(self, weight, sizes):
        sources = []
        for group, size in enumerate(sizes):
            sources.append(sources[-1] if size == 0 and sources else group)
        return map_gradient(weight, lambda gradient: gradient[sources]).unbind()


FAULTS = [
    fault(SchedulerSkipsOneEmptyGroup),
    fault(SmallGroupSplitDropsRemainder, dtype=torch.float16),
    fault(EmptyGroupGradientStale, backward=True),
]
