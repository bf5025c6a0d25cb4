"""The arguments of a call, and what it returns, by name."""

import copy
import dataclasses
import enum
import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ulpgate._core import SetupError
from ulpgate._reference.dtypes import is_real
from ulpgate._tensors import LONG_NAMES, is_tensor, short_name

Tensors = dict[str, torch.Tensor]
MAX_DEPTH = 8


def named_leaves(tree: Any, stem: str) -> dict[str, Any]:
    return {stem + pytree.keystr(path): leaf for path, leaf in pytree.tree_leaves_with_path(tree)}


def _fields_of(value: Any) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    is_plain = is_tensor(value) or callable(value) or isinstance(value, enum.Enum)
    return None if is_plain else getattr(value, "__dict__", None)


def returned_values(tree: Any, stem: str = "out", depth: int = 0) -> dict[str, Any]:
    """All that a result holds, with the fields of dataclasses and of other objects."""
    found: dict[str, Any] = {}
    for name, leaf in named_leaves(tree, stem).items():
        fields = _fields_of(leaf) if depth < MAX_DEPTH else None
        if isinstance(leaf, Mapping):
            found |= returned_values(dict(leaf), name, depth + 1)
        elif fields is None:
            found[name] = leaf
        else:
            for key, value in fields.items():
                found |= returned_values(value, f"{name}.{key}", depth + 1)
    return found


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, enum.Enum)


def laid_out_as(tensor: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """`values`, with the strides of `tensor` unless its elements overlap."""
    if 0 in tensor.stride() or values.stride() == tensor.stride():
        return values
    return values.new_empty_strided(tensor.shape, tensor.stride()).copy_(values)


class Arguments:
    """Those of a call, named after the reference's parameters."""

    def __init__(self, reference: Any, inputs: Any, keywords: dict[str, Any]) -> None:
        if isinstance(inputs, dict):
            inputs, keywords = (), inputs | keywords
        args = tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,)
        try:
            parameters = inspect.signature(getattr(reference, "forward", reference)).parameters
            names = [name for name, p in parameters.items() if p.kind < p.VAR_POSITIONAL]
        except (TypeError, ValueError):
            names = []
        names += [f"input{number}" for number in range(len(names), len(args))]
        self.positional = names[: len(args)]
        self.leaves: dict[str, Any] = {}
        for name, value in [*zip(names, args, strict=False), *keywords.items()]:
            self.leaves |= named_leaves(value, name)
        self._structure = pytree.tree_structure((args, keywords))
        if self._structure.num_leaves != len(self.leaves):
            raise SetupError("an argument is given both by position and by keyword")
        for name, leaf in self.leaves.items():
            if is_tensor(leaf) and not isinstance(leaf, torch.Tensor | float | int):
                raise SetupError(f"reference= takes PyTorch tensors, and {name} is not one")
        if not self.tensors:
            raise SetupError("reference= needs inputs=, with a tensor among them")
        self.differentiated = [name for name in self.reals if self.tensors[name].requires_grad]
        self.differentiated = self.differentiated or [
            name for name in self.reals if self.tensors[name].itemsize > 1
        ]

    @property
    def tensors(self) -> Tensors:
        return {name: leaf for name, leaf in self.leaves.items() if torch.is_tensor(leaf)}

    @property
    def reals(self) -> list[str]:
        """Without scales of e8m0 and packed values, which are as good as integers."""
        dtypes = {name: each.dtype for name, each in self.tensors.items()}
        return [
            n for n, dtype in dtypes.items() if is_real(dtype) and short_name(dtype) in LONG_NAMES
        ]

    @property
    def scalars(self) -> dict[str, float]:
        return {name: leaf for name, leaf in self.leaves.items() if isinstance(leaf, float)}

    def changed(self, leaves: Mapping[str, Any]) -> "Arguments":
        other = copy.copy(self)
        other.leaves = self.leaves | dict(leaves)
        return other

    def call(self, function: Callable[..., Any], tensors: Tensors) -> Any:
        args, kwargs = pytree.tree_unflatten((self.leaves | tensors).values(), self._structure)
        return function(*args, **kwargs)

    def describe(self) -> str:
        tensors = [f"{n}={short_name(t.dtype)}{list(t.shape)}" for n, t in self.tensors.items()]
        return " ".join(tensors + [f"{name}={value:g}" for name, value in self.scalars.items()])
