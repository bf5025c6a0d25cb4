"""A function's run on one set of inputs, as the steps that a budget replays."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import torch

from ulpgate import _core
from ulpgate._reference.source import Source


class Kind(Enum):
    #: Copies or chooses values, so that rounding before it or after it is the same.
    move = auto()
    cast = auto()
    #: Makes values from no tensor's.
    factory = auto()
    elementwise = auto()
    sum = auto()
    product = auto()
    #: The built-in op, or one of its gradients.
    attention = auto()
    #: Adds terms into each element, as a scatter or a convolution does.
    accumulation = auto()
    #: Has no continuous result: a comparison, a floor, an argmax, or any work on integers and bits.
    decision = auto()
    #: A mask of dropout, as the function drew it.
    mask = auto()
    #: Hands a value to Python, where the rest of the function may depend on it.
    item = auto()
    #: Has no model of its errors, but can run in fp64.
    unknown = auto()
    #: Cannot be run again.
    opaque = auto()
    #: An exact change that stands for a kernel's mistake.
    edit = auto()


@dataclass(frozen=True)
class Ref:
    """A tensor, as a view of one of the tape's storages."""

    storage: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def within(self, buffer: torch.Tensor) -> torch.Tensor:
        return buffer.as_strided(self.shape, self.strides, self.offset)

    def numel(self) -> int:
        return int(torch.Size(self.shape).numel())


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """Changes each leaf of an operation's arguments."""
    if isinstance(value, list | tuple):
        return [mapped(change, item) for item in value]
    if isinstance(value, dict):
        return {key: mapped(change, item) for key, item in value.items()}
    return change(value)


def leaves(value: Any, kind: type) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item, kind)
    elif isinstance(value, kind):
        yield value


@dataclass(eq=False)
class Step:
    #: It keeps this when other steps are dropped.
    number: int
    kind: Kind
    name: str
    func: Any
    args: list[Any]
    kwargs: dict[str, Any]
    #: For a step that works in place, its first argument.
    results: list[Ref | None]
    is_in_place: bool = False
    item: Any = None
    is_backward: bool = False
    #: The node of autograd's graph that it made, or that runs it.
    node: int = field(default=-1, repr=False)
    source: Source = field(default=Source(), repr=False)
    #: Of a ranking or a comparison: the reference's own outcome.
    own: torch.Tensor | None = field(default=None, repr=False)

    @functools.cached_property
    def reads(self) -> list[Ref]:
        return [] if self.kind is Kind.factory else list(leaves([self.args, self.kwargs], Ref))

    @functools.cached_property
    def writes(self) -> set[int]:
        return {ref.storage for ref in self.results if ref is not None}

    @property
    def result(self) -> Ref:
        return next(ref for ref in self.results if ref is not None)

    def named(self, name: str, otherwise: Any = None) -> Any:
        """An argument, however it was given."""
        for place, each in enumerate(self.func._schema.arguments):
            if each.name == name:
                by_keyword = self.kwargs.get(name, each.default_value)
                return self.args[place] if place < len(self.args) else by_keyword
        return otherwise


@dataclass
class Tape:
    steps: list[Step] = field(default_factory=list)
    #: The elements and the dtype of each storage.
    storages: list[tuple[int, torch.dtype]] = field(default_factory=list)
    #: What the storages that no step made held at first.
    constants: dict[int, torch.Tensor] = field(default_factory=dict)
    inputs: dict[str, Ref] = field(default_factory=dict)
    #: The arguments that are real numbers.
    scalars: dict[str, float] = field(default_factory=dict)
    outputs: dict[str, Ref] = field(default_factory=dict)
    #: Ways in which values left PyTorch.
    escapes: list[str] = field(default_factory=list)
    #: Where its constants are, and so where it is replayed.
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def on_cpu(self) -> "Tape":
        steps = [
            s if s.own is None else dataclasses.replace(s, own=s.own.cpu()) for s in self.steps
        ]
        constants = {storage: values.cpu() for storage, values in self.constants.items()}
        return dataclasses.replace(
            self, steps=steps, constants=constants, device=torch.device("cpu")
        )

    def only(self, names: Iterable[str]) -> "Tape":
        """With these outputs, and the steps on which they depend."""
        outputs = {name: self.outputs[name] for name in names}
        live = {ref.storage for ref in outputs.values()}
        kept = []
        for step in reversed(self.steps):
            if step.item is not None or step.writes & live:
                kept.append(step)
                live.update(ref.storage for ref in step.reads)
        constants = {key: value for key, value in self.constants.items() if key in live}
        return dataclasses.replace(self, steps=kept[::-1], constants=constants, outputs=outputs)

    def names_of(self, kind: Kind) -> list[str]:
        return list(dict.fromkeys(step.name for step in self.steps if step.kind is kind))

    def largest(self) -> int:
        """The elements of its largest tensor."""
        made = (ref.numel() for step in self.steps for ref in step.results if ref is not None)
        return max(made, default=0)

    def fingerprint(self, *more: torch.Tensor) -> str:
        digest = hashlib.sha256(repr((self.steps, self.storages, self.outputs)).encode())
        for values in (*self.constants.values(), *more):
            bits = values.contiguous().view(-1).view(torch.uint8).numpy()
            digest.update(_core.hash_of(bits).encode())
        return digest.hexdigest()
