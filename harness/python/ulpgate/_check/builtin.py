"""A callable as a kernel of a built-in op. The core plans, guards, judges and shrinks."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ulpgate import _core
from ulpgate._core import SetupError
from ulpgate._frameworks import Framework
from ulpgate._check.memory import Placed, fresh_memory_as_nan, row_major
from ulpgate._check.errors import Undecided, blame, describe_breakdown
from ulpgate._check.state import Inputs, after_other_call
from ulpgate._tensors import is_tensor, view_of
from ulpgate._sim.monitor import LaunchMonitor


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


Outputs = dict[str, tuple[str, list[int]]]


@dataclass
class Launcher:
    fn: Callable[..., Any]
    framework: Framework
    features: list[str]
    monitor: LaunchMonitor
    #: Why it can launch nothing more. The core reads it after each call.
    breakdown: str = ""
    has_launched: bool = False

    def __call__(
        self,
        inputs: dict[str, tuple[Any, str]],
        strides: dict[str, list[int]],
        attributes: dict[str, Any],
        outputs: Outputs,
        turns_warps: bool,
        follows_other_call: bool,
        repeats_backward: bool,
    ) -> dict[str, _core.View] | str | Undecided:
        """The outputs, or why the kernel fails, or why that cannot be told."""
        try:
            placed = {
                name: Placed(bits, dtype, strides.get(name, row_major(bits.shape)), self.framework)
                for name, (bits, dtype) in inputs.items()
            }
        except MemoryError:
            return Undecided("the device lacks the memory for these inputs and their strides")
        except RuntimeError as error:
            if not self.has_launched:
                raise
            self.breakdown = describe_breakdown(error)
            return Undecided(self.breakdown)
        self.has_launched = True
        return self.monitor.watch(
            lambda: self._launch(placed, attributes, outputs, follows_other_call, repeats_backward),
            turns_warps,
        )

    def _launch(
        self,
        placed: Inputs,
        attributes: dict[str, Any],
        outputs: Outputs,
        follows_other_call: bool,
        repeats_backward: bool,
    ) -> dict[str, _core.View] | str | Undecided:
        def forward(inputs: Inputs) -> Any:
            return self._forward(inputs, attributes, outputs)[0]

        def call(inputs: Inputs, in_between: Callable[[], object] | None) -> dict[str, Any]:
            out, leaves = self._forward(inputs, attributes, outputs)
            if not leaves or misfit(out, *outputs["out"]):
                return {"out": out}
            from ulpgate._check.gradients import gradients_of

            if in_between is not None:
                in_between()
            # A backward pass may use its memory again.
            return {"out": out.detach().clone()} | gradients_of(
                [out],
                lambda: [inputs["grad_out"].tensor],
                leaves,
                repeats_backward,
            )

        dtype, shape = outputs["out"]
        found: dict[str, Any] | str
        try:
            with fresh_memory_as_nan(
                self.framework, math.prod(shape) * (4 if dtype == "fp32" else 2)
            ):
                if follows_other_call:
                    may_reuse = "reuses_output" in self.features
                    placed, found = after_other_call(placed, call, forward, may_reuse)
                else:
                    found = call(placed, None)
            if isinstance(found, str):
                return found
            # A GPU reports a fault when its result is fetched.
            faults = [
                misfit(each, *outputs[name], name * (name != "out")) for name, each in found.items()
            ]
            faults += [
                each.harm(name, "in_place" in self.features) for name, each in placed.items()
            ]
            return "; ".join(filter(None, faults)) or {
                name: view_of(each) for name, each in found.items()
            }
        except Exception as error:
            return blame(error)

    def _forward(
        self, inputs: Inputs, attributes: dict[str, Any], outputs: Outputs
    ) -> tuple[Any, dict[str, Any]]:
        """The output, and the inputs whose gradients are wanted."""
        tensors = {name: each.tensor for name, each in inputs.items()}
        if tensors.pop("grad_out", None) is None:
            return self.fn(*tensors.values(), **attributes), {}
        import torch

        leaves = {
            name: each.requires_grad_()
            for name, each in tensors.items()
            if f"grad_{name}" in outputs
        }
        with torch.enable_grad():
            if "in_place" in self.features:  # autograd does not let a leaf be changed
                tensors |= {name: leaf.clone() for name, leaf in leaves.items()}
            return self.fn(*tensors.values(), **attributes), leaves
