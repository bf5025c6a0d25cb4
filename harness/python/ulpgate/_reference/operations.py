"""What each of PyTorch's operations is to a budget. The others are decomposed into these."""

import math
from collections.abc import Callable
from typing import Any

import torch

from ulpgate._core import half_ulps
from ulpgate._reference.tape import Kind


def _each(value: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), value)


#: The error of a correct fp32 step, in half-ULPs. A formula marks where a kernel may regroup its
#: products and sums. A traced function cannot, so each of those gets room for one more rounding.
UNITS: dict[str, float] = (
    _each(2 * half_ulps["basic"], "add sub rsub mul")
    | _each(half_ulps["function"], "div reciprocal sqrt exp exp2 log log2 log10 sin cos")
    | _each(
        half_ulps["composite"],
        "rsqrt sigmoid tanh erf erfc expm1 log1p pow tan atan atan2 sinh cosh hypot",
    )
)
#: Fast forms of these first scale or reduce their argument, which rounds it.
ROUNDS_ITS_ARGUMENT = {"exp", "exp2", "expm1", "sigmoid", "sin", "cos", "tan", "sinh", "cosh"}

KINDS: dict[str, Kind] = (
    dict.fromkeys(UNITS, Kind.elementwise)
    | _each(
        Kind.move,
        """abs amax amin cat clamp clamp_max clamp_min clone constant_pad_nd copysign embedding fill
        flip gather index index_copy index_fill index_select lift_fresh_copy masked_fill
        masked_scatter masked_select max maximum min minimum neg relu repeat roll scatter
        select_backward select_scatter slice_backward slice_scatter sort stack topk tril triu where
        zero index_put _unsafe_index""",
    )
    | _each(Kind.cast, "_to_copy copy")
    | _each(
        Kind.factory,
        """arange empty empty_like empty_strided empty_permuted eye full full_like linspace logspace
        new_empty new_empty_strided new_full new_ones new_zeros ones ones_like scalar_tensor zeros
        zeros_like""",
    )
    | _each(Kind.sum, "sum")
    | _each(Kind.product, "mm bmm")
    | _each(Kind.attention, "ulpgate_attention")
    | _each(Kind.accumulation, "index_add scatter_add convolution convolution_backward")
    | _each(Kind.decision, "ceil floor round sign sgn trunc")
    | _each(Kind.item, "_local_scalar_dense equal allclose is_nonzero")
)


def kind_of(name: str, args: Any, kwargs: dict[str, Any]) -> Kind | None:
    """None if it must be decomposed. `name` has no trailing underscore."""
    if name in ("index_put", "_unsafe_index_put") and len(args) > 3 and args[3]:
        return Kind.accumulation
    if kwargs.get("reduce") or kwargs.get("rounding_mode"):
        return None
    return KINDS.get(name)


def _wide(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _count(x: torch.Tensor, dim: Any) -> int:
    return int(math.prod(x.shape[axis] for axis in dim) if dim and x.ndim else x.numel())


def _mean(x: torch.Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return (_wide(x).sum(dim, keepdim) / _count(x, dim)).to(dtype or x.dtype)


def _var(x: torch.Tensor, dim: Any = None, *, correction: Any = 1, keepdim: bool = False) -> Any:
    # The product stands for the rounding of a running mean, which differs from term to term.
    centred = _wide(x) * 1 - _mean(_wide(x), dim, keepdim=True)
    count = _count(x, dim) - (1 if correction is None else correction)
    return ((centred * centred).sum(dim, keepdim) / max(count, 0)).to(x.dtype)


def _cumsum(x: torch.Tensor, dim: int, *, dtype: Any = None) -> Any:
    longest = 4096
    if x.ndim == 0 or x.shape[dim] > longest:
        return NotImplemented
    earlier = torch.ones(x.shape[dim], x.shape[dim], dtype=_wide(x).dtype, device=x.device).triu()
    return (_wide(x).movedim(dim, -1) @ earlier).movedim(-1, dim).to(dtype or x.dtype)


def _with_alpha(sign: int) -> Callable[..., Any]:
    def add(x: torch.Tensor, other: Any, *, alpha: Any = 1) -> Any:
        if alpha == 1:
            return NotImplemented
        term = _wide(other) if isinstance(other, torch.Tensor) else other
        return (_wide(x) + term * (sign * alpha)).to(torch.result_type(x, other))

    return add


aten = torch.ops.aten
#: These come before PyTorch's own decompositions, and may return NotImplemented.
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.mean.default: _mean,
    aten.mean.dim: _mean,
    aten.var.correction: _var,
    aten.cumsum.default: _cumsum,
    aten.add.Tensor: _with_alpha(1),
    aten.sub.Tensor: _with_alpha(-1),
}
