"""A callable as a kernel of a built-in op. The core plans, guards, judges and shrinks."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ulpgate import _core
from ulpgate._core import SetupError
from ulpgate._frameworks import Framework
from ulpgate._guards import Placed, describe_raised, fresh_memory_as_nan, row_major
from ulpgate._simulate import as_the_forward_pass
from ulpgate._tensors import is_tensor, view_of
from ulpgate._witness import Witness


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
    witness: Witness

    def __call__(
        self,
        inputs: dict[str, tuple[Any, str]],
        strides: dict[str, list[int]],
        attributes: dict[str, Any],
        outputs: dict[str, tuple[str, list[int]]],
        turns_warps: bool,
    ) -> dict[str, _core.View] | str | None:
        """The outputs, or why the kernel fails, or None if spread-out inputs do not fit."""
        return self.witness.watch(
            lambda: self._launch(inputs, strides, attributes, outputs), turns_warps
        )

    def _launch(
        self,
        inputs: dict[str, tuple[Any, str]],
        strides: dict[str, list[int]],
        attributes: dict[str, Any],
        outputs: dict[str, tuple[str, list[int]]],
    ) -> dict[str, _core.View] | str | None:
        try:
            placed = {
                name: Placed(bits, dtype, strides.get(name, row_major(bits.shape)), self.framework)
                for name, (bits, dtype) in inputs.items()
            }
        except MemoryError:
            if strides:
                return None
            raise
        tensors = {name: each.tensor for name, each in placed.items()}
        dtype, shape = outputs["out"]
        try:
            with fresh_memory_as_nan(
                self.framework, math.prod(shape) * (4 if dtype == "fp32" else 2)
            ):
                if "grad_out" in tensors:
                    found = self._with_gradients(tensors, attributes, outputs)
                else:
                    found = {"out": self.fn(*tensors.values(), **attributes)}
            # A GPU reports a fault when its result is fetched.
            faults = [
                misfit(each, *outputs[name], name * (name != "out")) for name, each in found.items()
            ]
            faults += [each.harm(name, self.may_change_inputs) for name, each in placed.items()]
            return "; ".join(filter(None, faults)) or {
                name: view_of(each) for name, each in found.items()
            }
        except Exception as error:
            return f"it raised {describe_raised(error)}"

    def _with_gradients(
        self,
        tensors: dict[str, Any],
        attributes: dict[str, Any],
        outputs: dict[str, tuple[str, list[int]]],
    ) -> dict[str, Any]:
        import torch

        grad_out = tensors.pop("grad_out")
        leaves = {
            name: each.requires_grad_()
            for name, each in tensors.items()
            if f"grad_{name}" in outputs
        }
        with torch.enable_grad():
            # Autograd does not let a leaf be changed.
            tensors |= {
                name: leaf.clone() for name, leaf in leaves.items() if self.may_change_inputs
            }
            out = self.fn(*tensors.values(), **attributes)
        if misfit(out, *outputs["out"]):
            return {"out": out}
        found = {"out": out.detach().clone()}
        with as_the_forward_pass():
            gradients = torch.autograd.grad(
                out, list(leaves.values()), grad_out, materialize_grads=True
            )
        return found | dict(zip((f"grad_{name}" for name in leaves), gradients, strict=True))
