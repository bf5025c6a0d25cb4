"""The errors that one replay gives its steps, and the core's arithmetics as a source of them."""

from typing import Any, Protocol

import torch

from ulpgate import _core
from ulpgate._reference import sdpa
from ulpgate._reference.contract import Contract
from ulpgate._reference.dtypes import is_narrow, rounded
from ulpgate._tensors import LONG_NAMES, short_name

#: The point at which a sum may round, if there is one, and the dtype of its parts.
SumPoint = tuple[str, torch.dtype]


class Noise(Protocol):
    """Its tensors are in fp64. Those of the first two methods are contiguous, and may change."""

    def fp32(self, z: torch.Tensor, units: float) -> torch.Tensor: ...
    def cast(self, z: torch.Tensor, dtype: torch.dtype, is_scaled: bool) -> torch.Tensor: ...
    def row_sum(self, terms: torch.Tensor, point: SumPoint) -> torch.Tensor: ...
    def dot(self, a: torch.Tensor, b: torch.Tensor, point: SumPoint) -> torch.Tensor: ...


def _stacked(matrices: torch.Tensor) -> Any:
    """As a NumPy array of rank 3, which shares their memory if they are contiguous."""
    return matrices.reshape(-1, *matrices.shape[-2:]).contiguous().numpy()


class CoreNoise:
    def __init__(self, steps: _core.Steps) -> None:
        self._steps = steps

    def fp32(self, z: torch.Tensor, units: float) -> torch.Tensor:
        self._steps.fp32(z.view(-1).numpy(), units)
        return z

    def cast(self, z: torch.Tensor, dtype: torch.dtype, is_scaled: bool) -> torch.Tensor:
        if short_name(dtype) not in LONG_NAMES:
            return rounded(z, dtype)
        rows = z.view(-1, z.shape[-1] if z.ndim else 1)
        self._steps.cast(rows.numpy(), short_name(dtype), is_scaled)
        return z

    def _allow(self, point: SumPoint) -> None:
        self._steps.allow([point[0]] if point[0] else [], short_name(point[1]))

    def row_sum(self, terms: torch.Tensor, point: SumPoint) -> torch.Tensor:
        total = torch.zeros(len(terms), dtype=torch.float64)
        self._allow(point)
        self._steps.row_sum(terms.contiguous().numpy(), total.numpy())
        return total

    def dot(self, a: torch.Tensor, b: torch.Tensor, point: SumPoint) -> torch.Tensor:
        total = torch.zeros(*a.shape[:-1], b.shape[-1], dtype=torch.float64)
        self._allow(point)
        self._steps.dot(_stacked(a), _stacked(b.mT), _stacked(total), point[0] == "fp8_accumulator")
        return total

    def attention(
        self, arguments: list[Any], shape: tuple[int, ...], dtype: torch.dtype, contract: Contract
    ) -> torch.Tensor:
        """By the built-in op's formula, which may round to `dtype`."""
        total = torch.zeros(shape, dtype=torch.float64)
        heads = {name: _stacked(each) for name, each in sdpa.inputs_of_op(*arguments[1:6]).items()}
        attributes = {"causal": False, "scale": float(arguments[-1])}
        storage = short_name(dtype) if is_narrow(dtype) else "fp32"
        added, taken = contract.allow, contract.forbid
        self._steps.formula(
            "attention", arguments[0], heads, attributes, storage, added, taken, _stacked(total)
        )
        return total
