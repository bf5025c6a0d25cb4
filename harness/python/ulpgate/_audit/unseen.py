"""Finds the work of kernels that PyTorch's dispatcher never sees: Triton's, or an extension's.

Each operation leaves a checksum of what it wrote. A tensor that has another when it is next read
was written out of sight, and so was a custom function's result that no operation wrote.
"""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction, Function
from torch.utils.weak import WeakIdKeyDictionary

from ulpgate._audit.ledger import Ledger, Place, reals_in
from ulpgate._reference.tracing import storage_of
from ulpgate._watch.calls import Call
from ulpgate._watch.summary import WORDS
from ulpgate._watch.watcher import Watcher, patched

#: The operations that make the memory into which a custom kernel writes.
ALLOCATIONS = ("empty", "new_empty", "zeros", "new_zeros", "clone", "lift_fresh")
OUT_OF_SIGHT = "it writes a tensor out of the sight of PyTorch's dispatcher"


def _checksum(tensor: torch.Tensor) -> int | None:
    """None for a part of a storage, since checking the whole would cost more than the work."""
    storage = tensor.untyped_storage()
    if tensor.numel() * tensor.itemsize != storage.nbytes():
        return None
    words = tensor.new_empty(0, dtype=WORDS[min(tensor.itemsize, 4)]).set_(storage)
    return int(words.sum(dtype=torch.int32))


def function_of(node: Any) -> str:
    """The name of the autograd.Function that has made a node, if one has."""
    return node.name().removesuffix("Backward") if isinstance(node, BackwardCFunction) else ""


def _running_function() -> str:
    frame: Any = None if torch._C._is_fwd_grad_enabled() else sys._getframe()
    while frame is not None and frame.f_code is not Function.apply.__code__:
        frame = frame.f_back
    in_backward = function_of(torch._C._current_autograd_node())
    return in_backward if frame is None else str(frame.f_locals["cls"].__name__)


@dataclass(frozen=True)
class _Written:
    checksum: int | None
    place: Place
    function: str


class Unseen:
    def __init__(self, watcher: Watcher, ledger: Ledger) -> None:
        self._watcher, self._ledger = watcher, ledger
        #: By the storage. None if it is known, and there is nothing to check.
        self._storages = WeakIdKeyDictionary()
        self._hooks = contextlib.ExitStack()

    def written(self, operation: str, tensors: list[torch.Tensor], place: Place) -> None:
        function = _running_function() if operation.startswith(ALLOCATIONS) else ""
        for each in tensors:
            self._storages[each.untyped_storage()] = _Written(_checksum(each), place, function)
        if operation == "lift_fresh" and function and not tensors[0].untyped_storage().resizable():
            self._ledger.leave_unjudged(function, "it computes with NumPy", place, tensors[0])

    def forget(self, tensors: list[torch.Tensor]) -> None:
        """A collective writes them later, or a kernel that has been named."""
        for each in tensors:
            self._storages[each.untyped_storage()] = None

    def require_seen(
        self, tensor: torch.Tensor, maker: str = "", place: Place | None = None
    ) -> None:
        """`maker` is the custom code that has returned it, at `place` or else just now."""
        storage = tensor.untyped_storage()
        known = self._storages.get(storage)
        if maker and storage not in self._storages:
            place = place or self._ledger.here([tensor])
        elif (
            known and known.checksum is not None and _checksum(tensor) not in (known.checksum, None)
        ):
            maker, place = known.function or maker or "a custom kernel", known.place
        else:
            return
        self.forget([tensor])
        self._ledger.leave_unjudged(maker, OUT_OF_SIGHT, place, tensor)

    def reading(self, tensors: list[torch.Tensor]) -> None:
        """A result that has a mark has passed a module's boundary, and was looked at there."""
        for each in tensors:
            is_new = each.grad_fn is not None and not self._watcher.graph.mark_of(each.grad_fn)
            self.require_seen(each, function_of(each.grad_fn) if is_new else "")

    def returned(self, call: Call, output: torch.Tensor) -> None:
        maker = "torch.compile" if call.is_compiled else function_of(output.grad_fn)
        for values in reals_in(output):
            self.require_seen(values, maker, self._ledger.place_of(call, "forward"))

    def watch_backward(self, node: Any) -> None:
        function = function_of(node)

        def after(gradients: Any, given: Any) -> None:
            with self._watcher.aside():
                sent = set(map(storage_of, reals_in(given)))
                for each in reals_in(gradients):
                    self.require_seen(each, "" if storage_of(each) in sent else function)

        if function:
            self._hooks.enter_context(node.register_hook(after))

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Triton's kernels are named, and may work in place on any part of a tensor."""
        kernels = getattr(sys.modules.get("triton"), "JITFunction", None)
        run: Any = getattr(kernels, "run", None)

        def run_and_name(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            result = run(kernel, *args, **kwargs)
            if self._watcher.thread.is_paused:
                self._ledger.plain_kernels.add(kernel.__name__)
            if self._watcher.is_active and not kwargs.get("warmup"):
                with self._watcher.aside():
                    tensors, why = reals_in([args, kwargs]), "it is a Triton kernel"
                    for first in tensors[:1]:
                        place = self._ledger.here(tensors)
                        self._ledger.leave_unjudged(kernel.__name__, why, place, first)
                    self.forget(tensors)
            return result

        with self._hooks:
            if kernels is not None:
                self._hooks.enter_context(patched(kernels, "run", run_and_name))
            yield
