"""A callable as a kernel of a built-in op. The core plans, guards, judges and shrinks."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ulpgate import _core
from ulpgate._core import SetupError
from ulpgate._frameworks import Framework
from ulpgate._guards import Placed, describe_raised, fresh_memory_as_nan, row_major
from ulpgate._tensors import is_tensor, view_of


def misfit(out: Any, dtype: str, shape: list[int], name: str = "") -> str:
    """Why a result cannot be the output that is asked for, if it cannot."""
    lead = f"for {name} it returned" if name else "it returned"
    if not is_tensor(out):
        return f"{lead} {type(out).__name__}, and not a tensor"
    try:
        view = view_of(out)
    except SetupError as error:
        return f"{lead} what cannot be judged: {error}"
    if (view.dtype, view.shape) != (dtype, shape):
        return f"{lead} {view.dtype}{view.shape}, and not {dtype}{shape}"
    return ""


@dataclass
class Launcher:
    fn: Callable[..., Any]
    framework: Framework
    may_change_inputs: bool

    def __call__(
        self,
        inputs: dict[str, Any],
        strides: dict[str, list[int]],
        dtype: str,
        attributes: dict[str, Any],
        shape: list[int],
    ) -> _core.View | str | None:
        """The output, or why the kernel fails, or None if spread-out inputs do not fit."""
        try:
            placed = {
                name: Placed(bits, dtype, strides.get(name, row_major(bits.shape)), self.framework)
                for name, bits in inputs.items()
            }
        except MemoryError:
            if strides:
                return None
            raise
        output_bytes = math.prod(shape) * next(iter(inputs.values())).itemsize
        try:
            with fresh_memory_as_nan(self.framework, output_bytes):
                out = self.fn(*(each.tensor for each in placed.values()), **attributes)
            # A GPU reports a fault when its result is fetched.
            faults = [misfit(out, dtype, shape)]
            faults += [each.harm(name, self.may_change_inputs) for name, each in placed.items()]
            return "; ".join(filter(None, faults)) or view_of(out)
        except Exception as error:
            return f"it raised {describe_raised(error)}"
