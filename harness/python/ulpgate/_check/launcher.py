"""Calls a kernel for the core's Checker, with its inputs between guard zones."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ulpgate import _core
from ulpgate._check.errors import Undecided, blame, describe_breakdown
from ulpgate._check.memory import fresh_memory_as_nan
from ulpgate._check.state import Inputs, after_other_call
from ulpgate._core import SetupError
from ulpgate._frameworks import Framework
from ulpgate._sim.monitor import LaunchMonitor, current_call
from ulpgate._tensors import BYTES, is_tensor, is_torch, short_name, view_of

#: The bits and the dtype of each tensor, as the core holds them.
Bits = dict[str, tuple[Any, str]]
Tensors = dict[str, Any]


class WrongResultError(Exception):
    """Its text says how a kernel's result is wrong, where no budget is needed to tell."""


@dataclass
class Invocation:
    """One call of a kernel, and what it must give."""

    framework: Framework
    inputs: Inputs
    #: From the inputs to the outputs, both by name.
    forward: Callable[[Tensors], Tensors]
    #: The dtypes that each output or gradient may have, and its shape.
    forms: dict[str, tuple[list[str], list[int]]]
    #: The inputs whose gradients are wanted.
    leaves: list[str]
    #: From the inputs and the outputs to the gradients of some of those outputs.
    grad_outputs: Callable[[Inputs, Tensors], Tensors]
    #: The names of the arguments that go by position.
    positional: list[str]
    #: From the outputs and the leaves to the other tensors whose gradients are wanted.
    parameters: Callable[[Tensors, Tensors], Tensors] | None = None
    #: The inputs that it is meant to change, and which are outputs too.
    changed: list[str] = field(default_factory=list)
    #: What the core gets of an output.
    for_core: Callable[[Any], Any] = lambda tensor: tensor

    def misfits(self, found: Tensors, names: Any) -> str:
        return "; ".join(filter(None, (self._misfit(name, found.get(name)) for name in names)))

    def _misfit(self, name: str, out: Any) -> str:
        lead = "it returned" if name == "out" else f"for {name} it returned"
        if not is_tensor(out):
            return f"{lead} {type(out).__name__}, and not a tensor"
        try:
            view = out if is_torch(out) else view_of(out)
        except SetupError as error:
            return f"{lead} what cannot be judged: {error}"
        dtypes, shape = self.forms[name]
        dtype = short_name(view.dtype) if is_torch(out) else view.dtype
        if dtype not in dtypes or list(view.shape) != shape:
            return f"{lead} {dtype}{list(view.shape)}, and not {dtypes[0]}{shape}"
        return ""


@dataclass
class Launcher:
    features: list[str]
    monitor: LaunchMonitor
    invocation: Callable[..., Invocation]
    #: Why it can launch nothing more. The core reads it after each call.
    breakdown: str = ""
    has_launched: bool = False

    def __call__(
        self, *request: Any, turns_warps: bool, follows_other_call: bool, repeats_backward: bool
    ) -> dict[str, _core.View] | str | Undecided:
        """The outputs, or why the kernel fails, or why that cannot be told."""
        try:
            invocation = self.invocation(*request)
        except MemoryError:
            return Undecided("the device lacks the memory for these inputs and their strides")
        except RuntimeError as error:
            if not self.has_launched:
                raise
            self.breakdown = describe_breakdown(error)
            return Undecided(self.breakdown)
        self.has_launched = True
        with np.errstate(all="ignore"):  # some inputs overflow on purpose
            return self.monitor.watch(
                lambda: self._launch(invocation, follows_other_call, repeats_backward), turns_warps
            )

    def _launch(
        self, invocation: Invocation, follows_other_call: bool, repeats_backward: bool
    ) -> dict[str, _core.View] | str | Undecided:
        def forward(inputs: Inputs) -> tuple[Tensors, Tensors]:
            return self._forward(invocation, inputs)

        def call(inputs: Inputs, in_between: Callable[[], object] | None) -> Tensors | str:
            outputs, leaves = forward(inputs)
            if not leaves:
                return outputs
            gradients = {f"grad_{name}" for name in leaves}
            own = [name for name in invocation.forms if name not in gradients]
            if misfits := invocation.misfits(outputs, own):
                return misfits
            from ulpgate._check.gradients import gradients_of

            if in_between is not None:
                in_between()
            # A backward pass may use their memory again.
            return {name: outputs[name].detach().clone() for name in own} | gradients_of(
                outputs, lambda: invocation.grad_outputs(inputs, outputs), leaves, repeats_backward
            )

        placed, forms = invocation.inputs, invocation.forms
        dtypes, shape = next(iter(forms.values()))
        try:
            with fresh_memory_as_nan(
                invocation.framework, math.prod(shape) * BYTES.get(dtypes[0], 8)
            ):
                if follows_other_call:
                    may_reuse = "reuses_output" in self.features
                    placed, found = after_other_call(placed, call, forward, may_reuse)
                else:
                    found = call(placed, None)
            if isinstance(found, str):
                return found
            # A GPU reports a fault when its result is fetched.
            faults = [invocation.misfits(found, forms)]
            faults += [
                each.harm(name, self._may_change(name, invocation)) for name, each in placed.items()
            ]
            return "; ".join(filter(None, faults)) or {
                name: view_of(invocation.for_core(found[name]))
                for name, (_, shape) in forms.items()
                if math.prod(shape)
            }
        except WrongResultError as error:
            return str(error)
        except Exception as error:
            return blame(error)

    def _may_change(self, name: str, invocation: Invocation) -> bool:
        return "in_place" in self.features or name in invocation.changed

    def _forward(self, invocation: Invocation, inputs: Inputs) -> tuple[Tensors, Tensors]:
        """The outputs, and the inputs whose gradients are wanted."""
        tensors = {name: each.tensor for name, each in inputs.items()}
        leaves = {name: tensors[name].requires_grad_() for name in invocation.leaves}
        with contextlib.ExitStack() as modes:
            if leaves or invocation.parameters:
                import torch

                modes.enter_context(torch.enable_grad())
            for name, leaf in leaves.items():
                if self._may_change(name, invocation):  # autograd does not let a leaf be changed
                    tensors[name] = leaf.clone()
            current_call().positional, current_call().forms = (
                invocation.positional,
                invocation.forms,
            )
            outputs = invocation.forward(tensors)
        if invocation.parameters is not None:
            leaves |= invocation.parameters(outputs, leaves)
        return outputs | {name: tensors[name] for name in invocation.changed}, leaves
