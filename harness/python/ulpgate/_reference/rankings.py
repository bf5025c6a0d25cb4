"""The other answers that a sort, a top-k or an argmax may give. Rows lie along the last axis."""

from collections.abc import Iterator

import torch

from ulpgate._reference.outcomes import ranked_axis
from ulpgate._reference.tape import Step

RANDOM_ORDERS = 6


class Ranking:
    def __init__(
        self, step: Step, values: torch.Tensor, margins: torch.Tensor, outcome: torch.Tensor
    ) -> None:
        """Each of `values` may be off by its margin. `outcome` gives the shape of an answer."""
        self._axis, self._shape, self._rank = ranked_axis(step), outcome.shape, values.ndim
        is_falling = step.named("largest", step.named("descending", "max" in step.name))
        self._keys = self.as_rows(values.double()) * (1 if is_falling else -1)
        self._margins = self.as_rows(margins.expand(values.shape))
        self._is_sorted = step.named("sorted", True)
        self._count = self.as_rows(outcome).shape[-1]

    def as_rows(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._axis is None:
            return tensor.reshape(1, -1)
        tensor = tensor if tensor.ndim == self._rank else tensor.unsqueeze(self._axis)
        return tensor.movedim(self._axis, -1)

    def as_outcome(self, rows: torch.Tensor) -> torch.Tensor:
        moved = rows if self._axis is None else rows.movedim(-1, self._axis)
        return moved.reshape(self._shape)

    def _ordered_by(self, keys: torch.Tensor) -> torch.Tensor:
        return keys.sort(dim=-1, descending=True, stable=True).indices

    def adopted(self, given: torch.Tensor, usual: torch.Tensor) -> torch.Tensor:
        """The `given` places in each row in which they are right. They are -1 where unknown."""
        given, usual = self.as_rows(given), self.as_rows(usual)
        width = self._keys.shape[-1]
        is_known = (given >= 0) & (given < width)
        # The places that are not named fill the unknown positions, best first.
        is_named = torch.zeros(*given.shape[:-1], width + 1, dtype=torch.bool)
        is_named = is_named.scatter_(-1, given.where(is_known, width), True)[..., :width]
        best = self._ordered_by(self._keys)
        others = best.gather(-1, is_named.gather(-1, best).byte().sort(dim=-1, stable=True).indices)
        named = torch.nn.functional.pad(
            given.where(is_known, -1), (0, width - self._count), value=-1
        )
        order = named.where(
            named >= 0, others.gather(-1, ((named < 0).cumsum(-1) - 1).clamp(min=0))
        )

        highest = (self._keys + self._margins).gather(-1, order)
        lowest = (self._keys - self._margins).gather(-1, order)
        rivals = lowest.flip(-1).cummax(-1).values.flip(-1)
        if not self._is_sorted:
            rivals = torch.nn.functional.pad(rivals, (0, 1), value=-torch.inf)[
                ..., self._count, None
            ]
        is_right = (highest >= rivals)[..., : self._count].all(-1, keepdim=True)
        is_right &= is_named.sum(-1, keepdim=True) == is_known.sum(-1, keepdim=True)
        return self.as_outcome(order[..., : self._count].where(is_right, usual))

    def alternatives(self) -> Iterator[torch.Tensor]:
        """Ties broken toward either end, and orders that noise could give."""
        yield self.as_outcome(self._ordered_by(self._keys)[..., : self._count])
        last = self._keys.shape[-1] - 1
        yield self.as_outcome(last - self._ordered_by(self._keys.flip(-1))[..., : self._count])
        generator = torch.Generator().manual_seed(0)
        for _ in range(RANDOM_ORDERS):
            shares = torch.rand(self._keys.shape, generator=generator, dtype=torch.float64) * 2 - 1
            shuffled = torch.randperm(last + 1, generator=generator)
            for sign in (1, -1):
                keys = (self._keys + sign * shares * self._margins)[..., shuffled]
                yield self.as_outcome(shuffled[self._ordered_by(keys)[..., : self._count]])

    def crowded_rows(self) -> torch.Tensor:
        """Where an outcome has more right answers than `alternatives` is sure to find."""
        order = self._ordered_by(self._keys)[..., : self._count + 3]
        keys, margins = self._keys.gather(-1, order), self._margins.gather(-1, order)
        is_tied = (keys - margins)[..., :-1] <= (keys + margins)[..., 1:]
        is_crowded = is_tied[..., : self._count].sum(-1, keepdim=True) > 1
        is_crowded |= is_tied[..., self._count - 1 : self._count + 1].sum(-1, keepdim=True) > 1
        return self.as_outcome(is_crowded.expand(*is_crowded.shape[:-1], self._count))
