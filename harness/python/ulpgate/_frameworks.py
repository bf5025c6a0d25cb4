"""The libraries in whose tensors a callable can get its inputs."""

import importlib.util
from typing import Any, Protocol

import numpy as np

from ulpgate import _core
from ulpgate._core import SetupError
from ulpgate._tensors import is_torch, long_name, short_name


class Framework(Protocol):
    device: Any

    def upload(self, buffer: Any) -> Any:
        """From a NumPy array of bytes, whose memory it may share."""

    def download(self, buffer: Any) -> Any: ...

    def copy(self, target: Any, source: Any) -> None: ...

    def view(self, buffer: Any, dtype: str, shape: Any, strides: Any, offset: int) -> Any:
        """The strides and the offset are in elements."""

    def poison_free_memory(self, size: int) -> None:
        """Leaves NaN where the device's allocator will next put about `size` bytes."""


class NumPy:
    device = None

    def upload(self, buffer: Any) -> Any:
        return buffer

    def download(self, buffer: Any) -> Any:
        return buffer

    def copy(self, target: Any, source: Any) -> None:
        target[...] = source

    def view(self, buffer: Any, dtype: str, shape: Any, strides: Any, offset: int) -> Any:
        element = np.dtype(self._named(dtype))
        width = element.itemsize
        return np.ndarray(shape, element, buffer, offset * width, [s * width for s in strides])

    def poison_free_memory(self, size: int) -> None:
        # NumPy keeps a few small blocks of each size from malloc.
        blocks = [np.full(size, 0xFF, np.uint8) for _ in range(8 if size < 1024 else 0)]
        del blocks

    @staticmethod
    def _named(dtype: str) -> Any:
        if long_name(dtype) == dtype or hasattr(np, long_name(dtype)):
            return long_name(dtype)
        try:
            import ml_dtypes
        except ImportError:
            raise SetupError(f"{dtype} needs PyTorch or ml_dtypes: install one") from None
        return getattr(ml_dtypes, long_name(dtype))


class PyTorch:
    def __init__(self, device: Any) -> None:
        import torch

        self._torch = torch
        if device is None:
            device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            self.device = torch.zeros(1, device=device).device
        except (AssertionError, RuntimeError) as error:
            raise SetupError(f"PyTorch cannot use the device {device!r}: {error}") from error

    def upload(self, buffer: Any) -> Any:
        try:
            return self._torch.from_numpy(buffer).to(self.device)
        except self._torch.cuda.OutOfMemoryError as error:
            raise MemoryError(str(error)) from error

    def download(self, buffer: Any) -> Any:
        return buffer.detach().cpu().numpy()

    def copy(self, target: Any, source: Any) -> None:
        target.detach().copy_(source)  # which counts as a new version, as an optimiser's step does

    def view(self, buffer: Any, dtype: str, shape: Any, strides: Any, offset: int) -> Any:
        element = getattr(self._torch, long_name(dtype))
        return buffer.view(element).as_strided(shape, strides, offset).detach()

    def poison_free_memory(self, size: int) -> None:
        # A caching allocator hands out the blocks that it got back last.
        count = 0 if self.device.type == "cpu" else 3
        byte = self._torch.uint8
        blocks = [
            self._torch.full((size,), 255, dtype=byte, device=self.device) for _ in range(count)
        ]
        del blocks


def dtypes_in(dtype: Any) -> list[Any]:
    if isinstance(dtype, list | tuple | set) and not dtype:
        raise SetupError("dtype= is empty, so nothing would be checked")
    return (
        [] if dtype is None else list(dtype) if isinstance(dtype, list | tuple | set) else [dtype]
    )


def format_of(dtype: Any) -> str:
    return _core.format_named(dtype if isinstance(dtype, str) else short_name(dtype))


def framework_for(dtypes: list[Any], device: Any) -> Framework:
    """That of the dtypes. Where they are names, PyTorch if it is installed."""
    is_numpy = any(not isinstance(each, str) and not is_torch(each, "dtype") for each in dtypes)
    if not is_numpy and importlib.util.find_spec("torch") is not None:
        return PyTorch(device)
    if device not in (None, "cpu"):
        raise SetupError(f"NumPy arrays cannot be on {device!r}: that needs PyTorch and its dtypes")
    return NumPy()
