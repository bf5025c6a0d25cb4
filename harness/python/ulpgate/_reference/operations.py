"""What each of PyTorch's operations is to a budget. The others are decomposed into these."""

from typing import Any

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
#: The error allowed to an operation with no model, in half-ULPs of each value and of its row's RMS.
UNKNOWN_UNITS = 32
#: Their last result is the places of some values in order.
RANKINGS = {"topk", "sort", "max", "min", "argmax", "argmin"}
#: An exact tie may go either way in these.
ORDERINGS = {"lt", "le", "gt", "ge"}

KINDS: dict[str, Kind] = (
    dict.fromkeys(UNITS, Kind.elementwise)
    | _each(
        Kind.move,
        """abs amax amin cat clamp clamp_max clamp_min clone constant_pad_nd copysign embedding fill
        flip gather index index_copy index_fill index_select lift_fresh_copy masked_fill
        masked_scatter masked_select max maximum min minimum neg relu repeat roll scatter
        select_backward select_scatter slice_backward slice_scatter sort stack topk tril triu where
        zero index_put _unsafe_index _conj_physical""",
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
    | _each(Kind.decision, "ceil floor frexp round sign sgn trunc")
    | _each(Kind.mask, "bernoulli")
    | _each(Kind.item, "_local_scalar_dense equal allclose is_nonzero")
)


def kind_of(name: str, args: Any, kwargs: dict[str, Any]) -> Kind | None:
    """None if it must be decomposed. `name` has no trailing underscore."""
    if name in ("index_put", "_unsafe_index_put") and len(args) > 3 and args[3]:
        return Kind.accumulation
    if kwargs.get("reduce") or kwargs.get("rounding_mode"):
        return None
    return KINDS.get(name)
