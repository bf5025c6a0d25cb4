"""A tensor as the tensor copy engine (TMA) of sm_90 sees it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from ulpgate import _core
from ulpgate._arguments import whole
from ulpgate._core import SetupError
from ulpgate._sim import settings

#: In the order of CUtensorMapDataType, with their widths in bytes.
ELEMENTS = {
    "uint8": 1,
    "uint16": 2,
    "uint32": 4,
    "int32": 4,
    "uint64": 8,
    "int64": 8,
    "float16": 2,
    "float32": 4,
    "float64": 8,
    "bfloat16": 2,
    "float32_ftz": 4,
    "tfloat32": 4,
    "tfloat32_ftz": 4,
}
#: In the order of CUtensorMapSwizzle.
SWIZZLES = (0, 32, 64, 128)


def _innermost_first(what: str, values: Sequence[int], bits: int) -> list[int]:
    if not isinstance(values, Sequence):
        raise SetupError(f"a tensor map's {what} is a sequence of numbers, and not {values!r}")
    # The driver's own checks refuse the largest number.
    return [min(whole(f"a tensor map's {what}", each), 2**bits - 1) for each in reversed(values)]


@dataclass(frozen=True, eq=False)
class TensorMap:
    """An argument of `Ptx.launch` that becomes a CUtensorMap. Dimensions are in the tensor's order.

    Args:
        tensor: whose last dimension is contiguous.
        box: how many elements one copy covers along each dimension.
        swizzle: in bytes: 0, 32, 64 or 128.
        fill: what a load gives beyond the tensor's bounds.
        steps: the element strides. The default is 1 along each dimension.
        element: such as "tfloat32". The default is the tensor's dtype, or else unsigned integers.
        shape: in place of the tensor's own.
        strides: the same, in elements.
    """

    tensor: Any
    box: Sequence[int]
    _: KW_ONLY
    swizzle: int = 0
    fill: Literal["zero", "nan"] = "zero"
    steps: Sequence[int] | None = None
    element: str | None = None
    shape: Sequence[int] | None = None
    strides: Sequence[int] | None = None

    def encode(self, address: int, width: int, byte_strides: Sequence[int]) -> bytes:
        """For a tensor that lies so in memory."""
        dtype = str(self.tensor.dtype).removeprefix("torch.")
        element = self.element or (dtype if dtype in ELEMENTS else f"uint{8 * width}")
        if element not in ELEMENTS:
            raise SetupError(f"a tensor map has no element {element!r}: {', '.join(ELEMENTS)}")
        if self.swizzle not in SWIZZLES or self.fill not in ("zero", "nan"):
            raise SetupError(
                'a tensor map\'s swizzle is 0, 32, 64 or 128, its fill "zero" or "nan"'
            )
        if self.strides is not None:
            byte_strides = [stride * ELEMENTS[element] for stride in self.strides]
        sizes = _innermost_first(
            "shape", self.tensor.shape if self.shape is None else self.shape, 64
        )
        strides = _innermost_first("strides", byte_strides, 64)
        if strides[:1] != [ELEMENTS[element]] and sizes[:1] != [1]:
            raise SetupError(f"a tensor map's last dimension must be of contiguous {element}")
        return _core.encode_tensor_map(
            settings.current().arch,
            list(ELEMENTS).index(element),
            address,
            sizes,
            strides[1:],
            _innermost_first("box", self.box, 32),
            [1] * len(sizes) if self.steps is None else _innermost_first("steps", self.steps, 32),
            SWIZZLES.index(self.swizzle),
            self.fill == "nan",
        )
