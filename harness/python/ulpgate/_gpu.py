"""Tensors that stay on their GPU, where the core judges them on the caller's stream."""

import functools
import os
from typing import Any

from ulpgate import _core
from ulpgate._tensors import LONG_NAMES, is_torch, short_name, view_of

DLPACK_CUDA = 2
#: DLPack's and CUDA's number for the stream that waits for all blocking ones.
LEGACY_STREAM = 1


@functools.lru_cache(maxsize=16)
def _device(ordinal: int | None, stream: int, _choice: str | None) -> _core.ReferenceDevice | None:
    """It is kept, since cuBLAS is slow to start. Between verdicts it holds no array."""
    return _core.reference_device(ordinal, stream)


def _ordinal_of(tensor: Any) -> int | None:
    if is_torch(tensor):
        return tensor.device.index if tensor.is_cuda else None
    kind, ordinal = tensor.__dlpack_device__() if hasattr(tensor, "__dlpack__") else (0, 0)
    return ordinal if kind == DLPACK_CUDA else None


class Gpu:
    """That of one tensor, unless ULPGATE_REFERENCE_DEVICE says otherwise."""

    def __init__(self, tensor: Any) -> None:
        self._ordinal = _ordinal_of(tensor)
        self._stream = LEGACY_STREAM
        if self._ordinal is not None and is_torch(tensor):
            import torch

            self._stream = torch.cuda.current_stream(tensor.device).cuda_stream or LEGACY_STREAM
        choice = os.environ.get("ULPGATE_REFERENCE_DEVICE")
        self.device = _device(self._ordinal, self._stream, choice)
        # The simulator cannot read a real GPU's memory.
        self._takes_torch = choice != "sim"

    def in_place(self, tensor: Any) -> _core.View | None:
        """None unless it lies here and holds real numbers."""
        if self.device is None or self._ordinal is None or _ordinal_of(tensor) != self._ordinal:
            return None
        try:
            if not is_torch(tensor):
                return self.device.view(tensor.__dlpack__(stream=self._stream))
            import torch

            dtype = short_name(tensor.dtype)
            if dtype not in LONG_NAMES or tensor.layout != torch.strided or not self._takes_torch:
                return None
            word = getattr(torch, f"int{8 * tensor.element_size()}")
            bits = tensor.detach().resolve_neg().view(word).contiguous()
            return self.device.view(torch.utils.dlpack.to_dlpack(bits), dtype)
        except Exception:  # frameworks refuse in many ways, and a copy on the host will do
            return None

    def view_of(self, tensor: Any) -> _core.View:
        return self.in_place(tensor) or view_of(tensor)


def are_close(actual: Any, expected: Any, ulp: int | None) -> bool:
    """Whether their GPU finds them so. If not, the CPU must look, and it words the report."""
    gpu = Gpu(actual)
    ours, theirs = gpu.in_place(actual), gpu.in_place(expected)
    if gpu.device is None or ours is None or theirs is None:
        return False
    try:
        return gpu.device.are_close(theirs, ours, ulp)
    except _core.BackendError:
        return False
