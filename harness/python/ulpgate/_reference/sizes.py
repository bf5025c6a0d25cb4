"""The same call at other sizes: from a maker of inputs, or by slicing and tiling the given ones."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ulpgate._reference.arguments import Arguments
from ulpgate._reference.seeds import seeded

#: Kernels and references often take only multiples of one of these.
MULTIPLES = (1, 2, 8, 16, 32, 64, 128)
#: Long enough for a few vectors, and no multiple of any.
ODD_SIZE = 67
#: The smallest size, the largest, and what it must be a multiple of.
Limit = tuple[int, int, int]


@dataclass(frozen=True)
class Dimension:
    name: str
    size: int
    #: The arguments at another size.
    resized: Callable[[int], Arguments]
    can_grow: bool = True
    limit: Limit = (1, 2**62, 1)

    def within_limit(self, sizes: list[int]) -> list[int]:
        least, most, step = self.limit
        fitted = [min(max(size, -(-least // step) * step), most // step * step) for size in sizes]
        return [size for size in dict.fromkeys(fitted) if size != self.size and size % step == 0]

    def single(self) -> list[int]:
        return self.within_limit([1])

    def odd(self) -> list[int]:
        """Odd multiples of ever larger powers of two. The first that all take is used."""
        wanted = min(self.size - 1, ODD_SIZE)
        steps = [step for step in (*MULTIPLES, self.limit[2]) if step < self.size]
        return self.within_limit([(max(wanted // step, 1) - 1 | 1) * step for step in steps])

    def long(self, factor: int) -> list[int]:
        steps = (*MULTIPLES, self.limit[2]) if self.can_grow else ()
        return self.within_limit([(self.size * factor // step + 3 | 1) * step for step in steps])

    def smaller(self) -> Iterator[int]:
        """From the smallest up. Each has the tail that the whole has."""
        sizes = [tile + self.size % tile for tile in (4**power for power in range(12))]
        return iter(self.within_limit([size for size in sizes if 4 * size <= 3 * self.size]))


def resized(arguments: Arguments, size: int, places: torch.Tensor) -> Arguments:
    """Each axis of that size keeps these places."""
    changed = {}
    for name, tensor in arguments.tensors.items():
        axes = [axis for axis, own in enumerate(tensor.shape) if own == size]
        if axes:
            # It keeps the order of its axes in memory. Not every dtype can be indexed.
            order = sorted(range(tensor.ndim), key=lambda axis: -tensor.stride(axis))
            bits = tensor.detach().view(getattr(torch, f"int{8 * tensor.itemsize}"))
            for axis in axes:
                bits = bits.index_select(axis, places.to(tensor.device))
            back = [order.index(axis) for axis in range(tensor.ndim)]
            changed[name] = bits.permute(order).contiguous().permute(back).view(tensor.dtype)
    return arguments.changed(changed)


def sliced_dimensions(arguments: Arguments) -> list[Dimension]:
    """Axes of equal size are taken to be one dimension, named after the first."""
    named = {value for value in arguments.leaves.values() if isinstance(value, int)}
    # An index or an offset may stand for a size, and may have to be unique or sorted.
    indices = [
        t for t in arguments.tensors.values() if t.dtype in (torch.int32, torch.int64) and t.numel()
    ]
    # A table of offsets has one entry more than the batch, and must end where the tokens do.
    of_reals = {
        size for t in arguments.tensors.values() if t.is_floating_point() for size in t.shape
    }
    lengths = {len(each) for each in indices if each.ndim == 1} - of_reals
    named |= lengths | {length - 1 for length in lengths} if of_reals else set()
    largest = max((int(each.max()) for each in indices), default=-1)
    found: dict[int, Dimension] = {}
    for name, tensor in arguments.tensors.items():
        for axis, size in enumerate(tensor.shape):
            if size > 1 and size not in named and size not in found:

                def at_size(other: int, size: int = size) -> Arguments:
                    return resized(arguments, size, torch.arange(other) % size)

                is_indexed = size / 2 <= largest + 1 <= size + 1
                limit = (min(largest + 1, size) if is_indexed else 1, 2**62, 1)
                label = f"{name}_axis{axis}".replace(".", "_")
                found[size] = Dimension(label, size, at_size, not indices, limit)
    return list(found.values())


class Maker:
    """A function that makes the inputs. Its parameters are sizes and flags, with defaults."""

    def __init__(self, function: Callable[..., Any], seed: int) -> None:
        self._function, self._seed = function, seed
        defaults = {n: p.default for n, p in inspect.signature(function).parameters.items()}
        self.flags = {name: value for name, value in defaults.items() if isinstance(value, bool)}
        self.sizes = {
            name: value for name, value in defaults.items() if type(value) is int and value > 0
        }

    def __call__(self, **choices: Any) -> Any:
        with seeded(self._seed):
            return self._function(**choices)
