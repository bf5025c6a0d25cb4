"""Other values for the weights that a new module starts as all ones or all zeros.

With those it cannot show whether a kernel uses them.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from ulpgate._reference.modules import buffers_of

#: The name of a parameter or a buffer, its shape, and the value of all its elements.
Uniform = tuple[str, list[int], float]


def _uniform_in(module: torch.nn.Module) -> list[tuple[Uniform, torch.Tensor]]:
    found = []
    for name, tensor in (dict(module.named_parameters()) | buffers_of(module)).items():
        if tensor.is_floating_point() and tensor.itemsize > 1 and tensor.numel() > 1:
            values = tensor.detach()
            found += [
                ((name, list(values.shape), v), values) for v in (0.0, 1.0) if (values == v).all()
            ]
    return found


def _find(wanted: list[Uniform], module: torch.nn.Module | None) -> dict[str, torch.Tensor]:
    """The module's own: those of the same names, or else the alike ones in order, if as many."""
    own = [] if module is None else _uniform_in(module)
    found = {uniform[0]: tensor for uniform, tensor in own if uniform in wanted}
    for kind in {(tuple(shape), value) for _, shape, value in wanted}:
        names = [
            n for n, shape, value in wanted if (tuple(shape), value) == kind and n not in found
        ]
        alike = [
            t for (n, shape, value), t in own if (tuple(shape), value) == kind and n not in found
        ]
        found |= dict(zip(names, alike, strict=True)) if len(names) == len(alike) else {}
    return found


def _fill(wanted: list[Uniform], tensors: dict[str, torch.Tensor], is_varied: bool) -> None:
    """Ones stay positive, as a variance must. The values fit every 16-bit dtype."""
    for number, (name, shape, value) in enumerate(wanted):
        steps = torch.randint(
            -48, 49, shape, generator=torch.Generator().manual_seed(number), device="cpu"
        )
        tensors[name].copy_(value + steps / 64 * is_varied)


class Side:
    """One module's."""

    def __init__(self, module: torch.nn.Module | None) -> None:
        self._module = module
        self._found: dict[str, torch.Tensor] = {}

    def uniform(self) -> list[Uniform]:
        return [] if self._module is None else [each for each, _ in _uniform_in(self._module)]

    def find(self, wanted: list[Uniform]) -> list[str]:
        """Returns the names of those that it lacks."""
        self._found = _find(wanted, self._module)
        return [name for name, _, _ in wanted if name not in self._found]

    def fill(self, wanted: list[Uniform], is_varied: bool) -> None:
        _fill(wanted, self._found, is_varied)


class Weights:
    """Those of a reference and of its kernel, which change together."""

    def __init__(self, reference: Side, kernel: Any, are_required: bool = False) -> None:
        """`kernel` is a `Side`, or stands for one in another process."""
        self._sides, self.are_required = (reference, kernel), are_required
        self.uniform = reference.uniform

    @contextlib.contextmanager
    def varied(self, wanted: list[Uniform]) -> Iterator[list[str]]:
        """Gives the names of those that the kernel lacks. If there are any, nothing changes."""
        missing = [name for side in self._sides for name in side.find(wanted)]
        try:
            for side in () if missing else self._sides:
                side.fill(wanted, True)
            yield missing
        finally:
            for side in () if missing else self._sides:
                side.fill(wanted, False)
