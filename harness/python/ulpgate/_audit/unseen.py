"""Finds the work of kernels that PyTorch's dispatcher never sees: Triton's, or an extension's.

Each operation leaves a checksum of what it wrote. A tensor that has another when it is next read
was written behind the dispatcher's back.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction, Function
from torch.utils.weak import WeakIdKeyDictionary

from ulpgate._watch.summary import WORDS
from ulpgate._watch.watcher import patched


def _checksum(tensor: torch.Tensor) -> int | None:
    """None for a part of a storage, since checking the whole would cost more than the work."""
    storage = tensor.untyped_storage()
    if (
        tensor.numel() * tensor.itemsize != storage.nbytes()
        or not tensor.numel()
        or (0 in tensor.stride()[:-1] and not tensor.is_contiguous())
    ):
        return None
    words = tensor.new_empty(0, dtype=WORDS[min(tensor.itemsize, 4)]).set_(storage)
    # As integers they wrap around, and their order does not matter.
    return int(words.sum(dtype=torch.int32))


def custom_function() -> str:
    """The name of the autograd.Function whose code is running, if one's is."""
    if isinstance(node := torch._C._current_autograd_node(), BackwardCFunction):
        return str(node.name().removesuffix("Backward"))
    frame: Any = sys._getframe() if not torch._C._is_fwd_grad_enabled() else None
    while frame is not None and frame.f_code is not Function.apply.__code__:
        frame = frame.f_back
    return "" if frame is None else str(frame.f_locals["cls"].__name__)


class Checksums:
    def __init__(self) -> None:
        #: For each storage, its checksum, and where it was last written.
        self._known = WeakIdKeyDictionary()

    def written(self, tensor: torch.Tensor, place: Any) -> None:
        self._known[tensor.untyped_storage()] = _checksum(tensor), place

    def forget(self, tensor: torch.Tensor) -> None:
        """A collective writes it later, or a kernel that has been named."""
        self._known[tensor.untyped_storage()] = None, None

    def is_known(self, tensor: torch.Tensor) -> bool:
        return tensor.untyped_storage() in self._known

    def changed_since(self, tensor: torch.Tensor) -> Any:
        """Where it was last written in sight, if it has changed since."""
        checksum, place = self._known.get(tensor.untyped_storage(), (None, None))
        if checksum is None or _checksum(tensor) in (checksum, None):
            return None
        self.forget(tensor)
        return place


@contextlib.contextmanager
def seeing_triton(launched: Callable[[str, list[torch.Tensor]], None]) -> Iterator[None]:
    """Reports each launch, with the kernel's name and its tensors."""
    triton = sys.modules.get("triton")
    if triton is None:
        yield
        return
    run = triton.JITFunction.run

    def run_and_report(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        result = run(kernel, *args, **kwargs)
        if not kwargs.get("warmup"):
            launched(kernel.__name__, [t for t in (*args, *kwargs.values()) if torch.is_tensor(t)])
        return result

    with patched(triton.JITFunction, "run", run_and_report):
        yield
