"""Faults in attention's scores: window, softcap, bias and alibi."""

import math
from dataclasses import replace

import torch

from .attention import TILE, Attention, four_dimensional
from .fault import fault
from .gradients import gradient_where, with_gradient_of
from .tiles import in_tail, indices, round_down


class WindowSkipsFirstKeyTile(Attention):
    """The first key tile is found as if the window's left end were exclusive."""

    def visible(self, problem):
        visible = super().visible(problem)
        left = problem.window[0]
        if left < 0:
            return visible
        first_query = round_down(problem.p - problem.offset, TILE) + problem.offset
        return visible & (problem.j >= round_down(first_query - left + 1, TILE))


class WindowDroppedByQueryLength(Attention):
    """A bound too wide to matter is dropped, but is compared with the queries, not the keys."""

    def visible(self, problem):
        window = tuple(-1 if bound >= problem.seq else bound for bound in problem.window)
        return super().visible(replace(problem, window=window))


class WindowKeyGradientStopsEarly(Attention):
    """The dK loop rounds its last query tile down, and so misses the window's far corner."""

    def products(self, problem):
        products = super().products(problem)
        left = problem.window[0]
        if left < 0:
            return products
        end = round_down(problem.j, TILE) + TILE + left - problem.offset
        visited = problem.p - problem.offset < round_down(end, TILE)
        query_only = super().products(replace(problem, k=problem.k.detach()))
        return torch.where(visited, products, query_only)


class SoftcapMissingInLastTile(Attention):
    """The peeled iteration for a partial key tile has no cap."""

    def cap(self, problem, scores):
        return torch.where(in_tail(scores, -1, TILE), scores, super().cap(problem, scores))


class SoftcapTanhOverflows(Attention):
    """tanh is (e - 1) / (e + 1) with e = exp(2x), which is NaN above x = 44."""

    def cap(self, problem, scores):
        overflows = (2 * scores / problem.softcap).exp().isinf()
        return super().cap(problem, scores).masked_fill(overflows, math.nan)


class SoftcapDerivativeCappedTwice(Attention):
    """The backward pass takes 1 - tanh^2 of the score that is already capped."""

    def cap(self, problem, scores):
        capped = super().cap(problem, scores)
        derivative = 1 - torch.tanh(capped.detach() / problem.softcap).square()
        return with_gradient_of(capped, scores * derivative)


class BiasPlaneByModulo(Attention):
    """The plane is (batch * heads + head) % planes: wrong for a bias shared by heads alone."""

    def bias(self, problem):
        planes = four_dimensional(problem.bias).flatten(0, 1)
        batch, heads = problem.q.shape[:2]
        plane = torch.arange(batch * heads, device=planes.device) % len(planes)
        return planes[plane].unflatten(0, (batch, heads))


class BiasHidesFirstTile(Attention):
    """The running maximum has no guard for a first tile whose bias is all -inf."""

    def reduce(self, problem, scores):
        out, lse = super().reduce(problem, scores)
        if problem.bias is None or problem.keys <= TILE:
            return out, lse
        hidden = (problem.bias[..., :TILE] == -math.inf).all(-1, keepdim=True)
        return out.masked_fill(hidden, math.nan), lse


class BiasGradientOverwritten(Attention):
    """dBias is stored, not added, so a bias shared by the batch keeps the last one's part."""

    def bias(self, problem):
        bias = four_dimensional(problem.bias)
        batch = problem.q.shape[0]
        if bias.shape[0] == batch:
            return bias
        last = indices(problem.q, 0) == batch - 1
        return gradient_where(last[:, None, None, None], bias)


class AlibiPositionsInInputDtype(Attention):
    """Positions are cast before they are subtracted; bf16 holds integers only up to 256."""

    def distance(self, problem):
        return (problem.p.to(self.dtype).float() - problem.j.to(self.dtype).float()).abs()


class AlibiSlopeOfGroupLeader(Attention):
    """The decode path packs a group's heads into one tile, and loads one slope for it."""

    def slopes(self, problem):
        if problem.seq > 16:
            return problem.slopes
        group = problem.q.shape[1] // problem.k.shape[1]
        return problem.slopes[round_down(indices(problem.slopes, 0), group)]


class AlibiOffsetClamped(Attention):
    """keys - seq is clamped at zero for the distance, which is wrong with more queries."""

    def distance(self, problem):
        return super().distance(replace(problem, offset=max(problem.offset, 0)))


FAULTS = [
    fault(WindowSkipsFirstKeyTile, "window"),
    fault(WindowDroppedByQueryLength, "window", "cross_length", dtype=torch.float16),
    fault(WindowKeyGradientStopsEarly, "window", backward=True),
    fault(SoftcapMissingInLastTile, "softcap"),
    fault(SoftcapTanhOverflows, "softcap"),
    fault(SoftcapDerivativeCappedTwice, "softcap", dtype=torch.float16, backward=True),
    fault(BiasPlaneByModulo, "bias"),
    fault(BiasHidesFirstTile, "bias", dtype=torch.float16),
    fault(BiasGradientOverwritten, "bias", backward=True),
    fault(AlibiPositionsInInputDtype, "alibi"),
    fault(AlibiSlopeOfGroupLeader, "alibi", "gqa"),
    fault(AlibiOffsetClamped, "alibi", "cross_length"),
]
