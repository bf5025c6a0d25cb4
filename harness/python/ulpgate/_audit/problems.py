"""One call of an operation as a formula with its arguments and results, and its pieces."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ulpgate._reference.tape import leaves, mapped

Tensors = dict[str, torch.Tensor]
#: For one dimension along which the work can be cut, its axis in each tensor that has it.
Axes = dict[str, int]
#: The elements of a piece's largest tensor, on a CPU: what stays in its cache, if the work on each
#: element is small.
SMALL_PIECE = 1 << 17
LARGE_PIECE = 1 << 21
ON_ACCELERATOR = 16


def as_reals(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


@dataclass
class Problem:
    #: It takes the arguments by name, in any floating-point dtype, and returns the results by name.
    formula: Callable[..., Tensors]
    arguments: dict[str, Any]
    found: Tensors
    #: The arguments that the formula changes.
    written: list[str] = field(default_factory=list)
    cuts: list[Axes] = field(default_factory=list)
    #: Each result comes from the same elements of the arguments.
    is_pointwise: bool = False
    #: For a result that may cancel, the argument whose size it starts from.
    cancels_from: dict[str, str] = field(default_factory=dict)
    #: The length of its longest sum.
    terms: int = 1
    #: How many times larger its temporaries are than its results.
    spread: int = 1
    allows: tuple[str, ...] = ()
    #: By a result's name and axis, where this piece of it starts. None if it has another form.
    starts: dict[tuple[str, int], int] | None = field(default_factory=dict)

    def index_in_whole(self, name: str, index: list[int]) -> list[int]:
        starts = self.starts
        return [] if starts is None else [n + starts.get((name, a), 0) for a, n in enumerate(index)]

    def tensors(self) -> Tensors:
        given = {name: each for name, each in self.arguments.items() if torch.is_tensor(each)}
        return given | {f"found {name}": each for name, each in self.found.items()}

    def changed(self, change: Callable[[str, torch.Tensor], torch.Tensor]) -> "Problem":
        arguments = {
            name: change(name, each) if torch.is_tensor(each) else each
            for name, each in self.arguments.items()
        }
        found = {name: change(f"found {name}", each) for name, each in self.found.items()}
        return dataclasses.replace(self, arguments=arguments, found=found)

    def run(self, convert: Callable[[Any], Any]) -> Tensors:
        """On converted arguments, of which those that it changes are copies."""
        arguments = mapped(convert, self.arguments)
        for name in self.written:
            arguments[name] = mapped(lambda t: t if t is None else t.clone(), arguments[name])
        results = self.formula(**arguments)
        return {
            name: as_reals(results[name]).reshape(each.shape) for name, each in self.found.items()
        }

    def gathered(self, chosen: torch.Tensor) -> "Problem":
        """Some elements of a pointwise one."""
        changed = self.changed(lambda _, t: t.expand(chosen.shape)[chosen] if t.ndim else t)
        return dataclasses.replace(changed, starts=None)

    def pieces(self) -> Iterator["Problem"]:
        tensors = self.tensors()
        limit = SMALL_PIECE if self.is_pointwise else LARGE_PIECE
        limit *= 1 if next(leaves(self.found, torch.Tensor)).is_cpu else ON_ACCELERATOR
        axes = {name: axis for name, axis in (self.cuts or [{}])[0].items() if name in tensors}
        work = max((tensors[name].numel() for name in axes), default=0) * self.spread
        if not self.cuts or (axes and work <= limit):
            yield self
            return
        size = max((tensors[name].shape[axis] for name, axis in axes.items()), default=1)
        length = max(math.floor(size * limit / max(work, 1)), 1)
        for start in range(0, size, length):

            def cut(name: str, tensor: torch.Tensor, start: int = start) -> torch.Tensor:
                is_cut = name in axes and tensor.shape[axes[name]] == size
                return (
                    tensor.narrow(axes[name], start, min(length, size - start))
                    if is_cut
                    else tensor
                )

            piece = dataclasses.replace(self.changed(cut), cuts=self.cuts[1:])
            if self.starts is not None:
                ranks = {
                    name: each.ndim for name, each in self.found.items() if f"found {name}" in axes
                }
                piece.starts = self.starts | {
                    (n, axes[f"found {n}"] % r): start for n, r in ranks.items()
                }
            yield from piece.pieces()


def cuts_from_right(problem: Problem) -> list[Axes]:
    """Of tensors that broadcast against each other."""
    tensors = problem.tensors()
    rank = max(each.ndim for each in tensors.values())
    return [
        {name: axis for name, each in tensors.items() if each.ndim >= -axis}
        for axis in range(-rank, 0)
    ]


def cuts_from_left(problem: Problem, axes: Any, rank: int) -> list[Axes]:
    """Along these axes of each tensor of that rank."""
    names = [name for name, each in problem.tensors().items() if each.ndim == rank]
    return [dict.fromkeys(names, axis) for axis in axes]
