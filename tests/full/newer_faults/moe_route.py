"""Top-k routing for a mixture of experts, and its faults."""

import math

import torch
from torch.nn.functional import logsigmoid, pad

from .fault import Kernel, fault
from .gradients import gradient_where
from .tiles import round_up

WARP = 32


class MoeRoute(Kernel):
    op = "moe_route"

    def run(self, logits, *, top_k, scoring, renormalize):
        logits = logits.float()
        experts = self.candidates(logits.detach(), top_k).topk(top_k).indices
        chosen = logits.gather(-1, experts)
        if renormalize:
            weights = (chosen if scoring == "softmax" else logsigmoid(chosen)).softmax(-1)
        elif scoring == "softmax":
            weights = self.softmax(logits, experts).gather(-1, experts)
        else:
            weights = chosen.sigmoid()
        return weights, experts.int()

    def candidates(self, logits, top_k):
        return logits

    def softmax(self, logits, experts):
        return logits.softmax(-1)


class TiesRemovedTogether(MoeRoute):
    """Each round removes the winner by value, and with it every expert that ties."""

    def candidates(self, logits, top_k):
        ordered, order = logits.sort(descending=True, stable=True)
        repeats = pad(ordered[:, 1:] == ordered[:, :-1], (1, 0))
        return logits.scatter(-1, order, ordered.masked_fill(repeats, -math.inf))


class LaneKeepsTwoCandidates(MoeRoute):
    """Each lane offers its best two experts to the merge, however large top_k is."""

    def candidates(self, logits, top_k):
        experts = logits.shape[-1]
        if experts <= 2 * WARP or top_k > WARP:
            return logits
        padded = pad(logits, (0, round_up(experts, WARP) - experts), value=-math.inf)
        lanes = padded.unflatten(-1, (-1, WARP))
        best, places = lanes.topk(2, dim=1)
        return torch.full_like(lanes, -math.inf).scatter(1, places, best).flatten(1)[:, :experts]


class UnchosenGetNoGradient(MoeRoute):
    """The backward pass writes only the chosen logits, though all are in the denominator."""

    def softmax(self, logits, experts):
        chosen = torch.zeros_like(logits, dtype=torch.bool).scatter(-1, experts, True)
        return gradient_where(chosen, logits).softmax(-1)


FAULTS = [
    fault(TiesRemovedTogether),
    fault(LaneKeepsTwoCandidates, dtype=torch.float32),
    fault(UnchosenGetNoGradient, backward=True),
]
