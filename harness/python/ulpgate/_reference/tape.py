"""A function's run on one set of inputs, as the steps that a budget replays."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import torch

from ulpgate import _core
from ulpgate._tensors import bits_of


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
    #: Adds a few terms into each element, as a scatter or a short convolution does.
    accumulation = auto()
    #: Has no continuous result: a comparison, a floor, an argmax, or any work on integers.
    decision = auto()
    #: Hands a value to Python, where the rest of the function may depend on it.
    item = auto()
    unknown = auto()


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


@dataclass
class Step:
    kind: Kind
    name: str
    func: Any
    args: list[Any]
    kwargs: dict[str, Any]
    #: For a step that works in place, its first argument.
    results: list[Ref | None]
    is_in_place: bool = False
    item: Any = None

    def reads(self) -> list[Ref]:
        return [] if self.kind is Kind.factory else list(leaves([self.args, self.kwargs], Ref))

    def writes(self) -> set[int]:
        return {ref.storage for ref in self.results if ref is not None}


@dataclass
class Tape:
    steps: list[Step] = field(default_factory=list)
    #: The elements and the dtype of each storage.
    storages: list[tuple[int, torch.dtype]] = field(default_factory=list)
    #: What the storages that no step made held at first.
    constants: dict[int, torch.Tensor] = field(default_factory=dict)
    outputs: list[Ref] = field(default_factory=list)
    #: Ways in which values left PyTorch.
    escapes: list[str] = field(default_factory=list)

    def prune(self) -> set[int]:
        """Drops the steps on which no output depends, and returns the storages that are left."""
        live = {ref.storage for ref in self.outputs}
        kept = []
        for step in reversed(self.steps):
            if step.item is not None or step.writes() & live:
                kept.append(step)
                live.update(ref.storage for ref in step.reads())
        self.steps = kept[::-1]
        self.constants = {key: value for key, value in self.constants.items() if key in live}
        return live

    def unknown(self) -> list[str]:
        names = [step.name for step in self.steps if step.kind is Kind.unknown]
        return list(dict.fromkeys(self.escapes + names))

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.steps, self.storages, self.outputs)).encode())
        for storage, values in self.constants.items():
            digest.update(f"{storage} {_core.hash_of(bits_of(values).view('u1'))}".encode())
        return digest.hexdigest()
