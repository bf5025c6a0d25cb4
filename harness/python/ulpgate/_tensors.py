"""Tensors of any framework, as the core reads them. PyTorch is never imported for this."""

import numbers
import platform
import sys
from typing import Any

import numpy as np

from ulpgate import _core
from ulpgate._core import SetupError

DLPACK_CPU = 1
#: PyTorch's and ml_dtypes' names.
LONG_NAMES = {
    "fp64": "float64",
    "fp32": "float32",
    "fp16": "float16",
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
}
BYTES = {"fp64": 8, "fp32": 4, "fp16": 2, "bf16": 2, "e4m3": 1, "e5m2": 1}
#: The same for quantised codes, which are equal or not. PyTorch has fp4 only in pairs.
CODE_NAMES = {"e8m0": "float8_e8m0fnu", "e2m1": "float4_e2m1fn", "e2m1x2": "float4_e2m1fn_x2"}
SHORT_NAMES = {long: short for short, long in LONG_NAMES.items()}


def is_torch(value: Any, kind: str = "Tensor") -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, getattr(torch, kind))


def is_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) or hasattr(value, "__dlpack__")


def short_name(dtype: Any) -> str:
    """Of a PyTorch or NumPy dtype: "bf16", "int64"."""
    name = str(dtype).removeprefix("torch.") if is_torch(dtype, "dtype") else np.dtype(dtype).name
    return SHORT_NAMES.get(name, name)


def long_name(dtype: str) -> str:
    return (LONG_NAMES | CODE_NAMES).get(dtype, dtype)


def packed(codes: Any) -> Any:
    """A NumPy array of fp4 as bytes, with the first of each pair in the low half."""
    halves = codes.view(np.uint8)
    return halves[..., ::2] & 15 | halves[..., 1::2] << 4


def bits_of(tensor: Any) -> Any:
    """A PyTorch tensor as a NumPy array of integers, which shares its memory where it can."""
    import torch

    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized:
        raise SetupError("a sparse, quantised or meta tensor has no plain values to judge")
    if tensor.is_complex():
        raise SetupError(f"{tensor.dtype} is no real number")
    word = getattr(torch, f"int{8 * tensor.element_size()}")
    return tensor.detach().resolve_neg().cpu().view(word).numpy()


def _view_of_bits(bits: Any, dtype: str) -> _core.View:
    if dtype in LONG_NAMES or dtype in CODE_NAMES.values():
        return _core.View(bits, dtype)
    if dtype not in {"bool", *(f"{u}int{8 * bits.itemsize}" for u in ("", "u"))}:
        known = ", ".join([*LONG_NAMES, "e2m1", "e8m0"])
        raise SetupError(f"{dtype} cannot be judged. The dtypes are {known}, integers and bool.")
    return _core.View(bits.view(dtype))


def _view_of_numpy(array: Any) -> _core.View:
    if np.ma.is_masked(array):
        raise SetupError("a masked array hides some of its values: fill it first")
    array = np.asarray(array)
    if array.dtype.hasobject or array.itemsize not in (1, 2, 4, 8):
        raise SetupError(f"an array of {array.dtype} holds no real numbers that can be judged")
    if not array.dtype.isnative or any(stride % array.itemsize for stride in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return _view_of_bits(array.view(f"i{array.itemsize}"), short_name(array.dtype))


def _view_of_dlpack(tensor: Any) -> _core.View:
    if tensor.__dlpack_device__()[0] == DLPACK_CPU:
        return _core.View(tensor)
    try:
        return _core.View(tensor.__dlpack__(max_version=(1, 0), dl_device=(DLPACK_CPU, 0)))
    except (TypeError, BufferError, NotImplementedError, ValueError) as error:
        try:
            import torch
        except ImportError:
            raise SetupError(f"copy the {type(tensor).__name__} to the CPU first") from error
        return view_of(torch.from_dlpack(tensor))


def view_of(tensor: Any) -> _core.View:
    """It is copied only if it is on another device, or laid out in an unusual way."""
    if is_torch(tensor):
        return _view_of_bits(bits_of(tensor), short_name(tensor.dtype))
    if isinstance(tensor, np.ndarray | np.generic | numbers.Real):
        return _view_of_numpy(tensor)
    if is_tensor(tensor):
        return _view_of_dlpack(tensor)
    raise SetupError(f"{type(tensor).__name__} is no tensor of PyTorch or NumPy, nor has it DLPack")


def describe_device(device: Any) -> tuple[str, str, str]:
    """The kind, the arch and the GPU's name of a PyTorch device. Any other counts as the CPU."""
    kind = device.type if is_torch(device, "device") else "cpu"
    if kind != "cuda":
        return kind, platform.machine(), ""
    gpu = sys.modules["torch"].cuda.get_device_properties(device)
    return kind, f"sm_{gpu.major}{gpu.minor}", gpu.name


def target_of(device: Any) -> _core.Target:
    kind, arch, gpu = describe_device(device)
    return _core.Target(kind, arch, gpu, (device.index or 0) if kind == "cuda" else 0)
