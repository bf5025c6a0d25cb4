"""Whether a kernel writes past the end of a tensor that it allocates itself."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ulpgate._check.memory import FILL, GUARD_BYTES

FACTORIES = ("empty", "zeros", "ones", "full", "new_")


class _Guarded(TorchDispatchMode):
    """Puts a guard zone after each new tensor. It sees a C++ extension's `at::empty` too."""

    def __init__(self) -> None:
        super().__init__()
        self.made: list[tuple[torch.Size, torch.Tensor]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func._schema.is_mutable and isinstance(result, torch.Tensor) and self.made:
            self._forget_if_grown(result)
        if (
            func.name().removeprefix("aten::").startswith(FACTORIES)
            and not func._schema.is_mutable
            and result.layout == torch.strided
            and result.numel() > 0
            and not result.is_meta
        ):
            size = result.untyped_storage().nbytes()
            memory = result.new_full((size + GUARD_BYTES,), FILL, dtype=torch.uint8)
            moved = result.new_empty(0).set_(
                memory.untyped_storage(), 0, result.shape, result.stride()
            )
            result = moved.copy_(result)
            self.made.append((result.shape, memory[size:]))
        return result

    def _forget_if_grown(self, tensor: torch.Tensor) -> None:
        """One that is resized, also as an `out=`, grows into its guard zone."""
        if tensor.layout == torch.strided:
            storage = tensor.untyped_storage().data_ptr()
            self.made = [
                (shape, guard)
                for shape, guard in self.made
                if guard.untyped_storage().data_ptr() != storage or tensor.numel() <= shape.numel()
            ]


def find_overrun(call: Callable[[], object]) -> str:
    """Why the call fails, if it overruns. Compiled code runs eagerly, as it must in a mode."""
    mode = _Guarded()
    # Whatever else goes wrong shows in the other calls, which have no mode.
    with contextlib.suppress(Exception), torch.compiler.set_stance("force_eager"), mode:
        call()
    for shape, guard in mode.made:
        if bool((guard != FILL).any()):
            return f"it wrote past the end of a tensor of shape {list(shape)} that it allocated"
    return ""
