"""From Python values to the bytes of a kernel's parameters."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ulpgate._core import SetupError
from ulpgate._sim.tensor_map import TensorMap
from ulpgate._tensors import is_torch

POINTER_BYTES = 8
TENSOR_MAP_ALIGNMENT = 64


class Parameter(NamedTuple):
    name: str
    #: PTX's, such as "u64". A struct is an array of "b8".
    type: str
    size: int


class Span(NamedTuple):
    """A tensor's bytes, from its lowest element to the end of its highest."""

    start: int
    size: int


def _layout_of(tensor: Any) -> tuple[int, int, list[int]]:
    """Its address, and in bytes its elements' width and its strides."""
    if isinstance(tensor, np.ndarray):
        if tensor.dtype.hasobject or not tensor.dtype.isnative:
            raise SetupError(f"a kernel cannot read an array of {tensor.dtype}")
        if not tensor.flags.writeable:
            raise SetupError("the array is read-only, and a kernel may write to it: pass a copy")
        return tensor.ctypes.data, tensor.itemsize, list(tensor.strides)
    if tensor.device.type != "cpu":
        raise SetupError(f"the simulator takes tensors on the CPU, and not on {tensor.device}")
    try:
        address, width, strides = tensor.data_ptr(), tensor.element_size(), tensor.stride()
    except RuntimeError as error:
        raise SetupError(f"the tensor has no plain memory: {error}") from error
    if address == 0 and tensor.numel():
        raise SetupError("the tensor has no memory of its own")
    return address, width, [stride * width for stride in strides]


def _pointer_to(tensor: Any, spans: list[Span]) -> bytes:
    address, width, strides = _layout_of(tensor)
    if 0 not in tensor.shape:
        reaches = [(size - 1) * stride for size, stride in zip(tensor.shape, strides, strict=True)]
        lowest = sum(reach for reach in reaches if reach < 0)
        spans.append(Span(address + lowest, sum(map(abs, reaches)) + width))
    return address.to_bytes(POINTER_BYTES, "little")


def _sized(value: Any, spans: list[Span]) -> tuple[bytes, int]:
    """The bytes and the alignment of a value that has a size of its own."""
    if value is None:
        return bytes(POINTER_BYTES), POINTER_BYTES
    if isinstance(value, np.ndarray) or is_torch(value):
        return _pointer_to(value, spans), POINTER_BYTES
    if isinstance(value, TensorMap):
        spans += spans_of([value.tensor])
        return value.encode(*_layout_of(value.tensor)), TENSOR_MAP_ALIGNMENT
    if isinstance(value, np.generic):
        return value.tobytes(), value.dtype.alignment
    if isinstance(value, bool):
        return bytes([value]), 1
    if isinstance(value, bytes):
        return value, 1
    if isinstance(value, tuple):
        packed, widest = b"", 1
        for member in value:
            data, alignment = _sized(member, spans)
            packed += bytes(-len(packed) % alignment) + data
            widest = max(widest, alignment)
        return packed + bytes(-len(packed) % widest), widest
    if isinstance(value, int | float):
        raise SetupError(f"in a struct, {value!r} needs a size, as numpy.int32 gives it")
    raise SetupError(f"a {type(value).__name__} is no tensor, number, tuple, bytes or None")


def _number(value: float, parameter: Parameter) -> bytes:
    kind, size = parameter.type[0], parameter.size
    if kind not in "busf" or (parameter.type == "b8" and size > 1):
        raise SetupError(f"{value!r} needs a type here: pass a NumPy scalar, a tuple or bytes")
    if isinstance(value, int) and kind != "f":
        # Compilers declare signed parameters as unsigned too.
        if not -(1 << (8 * size - 1)) <= value < 1 << (8 * size):
            raise SetupError(f"{value} does not fit")
        return (value % (1 << (8 * size))).to_bytes(size, "little")
    if kind in "us" or (kind == "b" and size < 4):
        raise SetupError(f"{value!r} is no integer. For its bits, pass a NumPy scalar.")
    with np.errstate(over="ignore"):
        return bytes(np.array(value, f"f{size}").tobytes())


def pack(value: Any, parameter: Parameter, spans: list[Span]) -> bytes:
    """The memory of the tensors in `value` is added to `spans`."""
    if isinstance(value, int | float) and not isinstance(value, np.generic):
        return _number(value, parameter)
    data, _ = _sized(value, spans)
    if len(data) != parameter.size:
        raise SetupError(f"the {type(value).__name__} makes {len(data)} bytes")
    return data


def spans_of(tensors: Iterable[Any]) -> list[Span]:
    spans: list[Span] = []
    for tensor in tensors:
        if not isinstance(tensor, np.ndarray) and not is_torch(tensor):
            raise SetupError(f"a {type(tensor).__name__} is no tensor of PyTorch or NumPy")
        _pointer_to(tensor, spans)
    return spans


def merged(spans: Iterable[Span]) -> list[Span]:
    """Those that overlap or touch become one, so that aliases see each other's writes."""
    found: list[Span] = []
    for start, size in sorted(spans):
        if found and start <= found[-1].start + found[-1].size:
            last = found.pop()
            start, size = last.start, max(last.size, start + size - last.start)
        found.append(Span(start, size))
    return found
