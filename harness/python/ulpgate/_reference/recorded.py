"""A PyTorch function on one set of inputs, as a reference for the core's Checker."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from ulpgate import _core
from ulpgate._arguments import name_of
from ulpgate._check.launcher import Bits, Invocation, WrongResultError
from ulpgate._core import Judgement
from ulpgate._frameworks import PyTorch
from ulpgate._reference import modules, saved
from ulpgate._reference.arguments import Arguments, Tensors, is_number, laid_out_as, returned_values
from ulpgate._reference.calls import Backward, Traced, place, trace, trace_rows
from ulpgate._reference.contract import Contract
from ulpgate._reference.dtypes import widen
from ulpgate._reference.exchange import for_core, from_core, tensor_of
from ulpgate._reference.judge import Judge
from ulpgate._tensors import LONG_NAMES, bits_of, short_name, view_of


@dataclass
class Recorded:
    function: Callable[..., Any]
    arguments: Arguments
    backward: Backward | None
    contract: Contract
    ulp: int | None
    #: The outputs for which the kernel has no parameter or buffer that could be found.
    unmatched: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.name = name_of(self.function, "reference")
        self.description = self.arguments.describe()

    @functools.cached_property
    def traced(self) -> Traced:
        return trace(self.function, self.arguments, self.backward)

    @functools.cached_property
    def judging(self) -> Judge:
        backward = self.backward and Backward(0, given=self.traced.grad_outputs)
        on_rows = functools.partial(trace_rows, self.function, self.arguments, backward)
        return Judge(self.traced.tape, self.traced.outputs, self.contract, on_rows)

    @property
    def dtype(self) -> str:
        """That of its first real input, or else output."""
        tensors = (*self.arguments.tensors.values(), *self.traced.outputs.values())
        return next((n for each in tensors if (n := short_name(each.dtype)) in LONG_NAMES), "fp32")

    @property
    def has_gradients(self) -> bool:
        return bool(self.traced.grad_outputs)

    @property
    def output_names(self) -> list[str]:
        return list(self.traced.outputs)

    @property
    def points(self) -> list[str]:
        return ["its own casts", *self.judging.script.allowances.names(), *self.contract.allow]

    def reals(self) -> list[tuple[str, _core.View]]:
        """The inputs that the core may change."""
        given = self.arguments.tensors
        return [
            (name, view_of(given[name])) for name in self.arguments.reals if given[name].numel()
        ]

    def on(self, inputs: Bits) -> "Recorded":
        given = self.arguments.tensors
        changed = {
            name: laid_out_as(given[name], tensor_of(bits, dtype).to(given[name].device))
            for name, (bits, dtype) in inputs.items()
            if bits.tobytes() != bits_of(given[name]).tobytes()
        }
        return (
            dataclasses.replace(self, arguments=self.arguments.changed(changed))
            if changed
            else self
        )

    def _call(self, fn: Callable[..., Any], tensors: Tensors) -> dict[str, Any]:
        """All that the kernel gives, by the names of the reference's outputs."""
        traced = self.traced
        own = modules.module_of(fn)
        module = modules.module_of(self.function) if own is None else own
        with modules.restoring(module) as before, torch.set_grad_enabled(self.has_gradients):
            found = returned_values(self.arguments.call(fn, tensors))
            after = {name: each.clone() for name, each in modules.buffers_of(module).items()}
        changed = {
            n
            for n, each in after.items()
            if n not in before or bits_of(each).tobytes() != bits_of(before[n]).tobytes()
        }
        for name, buffer in traced.buffers.items():
            # A function may have a module of its own, out of sight.
            if buffer not in (changed if own is None else after):
                self.unmatched.add(name)
            found[name] = traced.outputs[name] if name in self.unmatched else after[buffer]
        kept = modules.buffers_of(modules.module_of(self.function)).keys() - traced.buffers.values()
        if touched := sorted(changed & kept):
            raise WrongResultError(
                f"it changed the buffer {touched[0]}, and the reference does not"
            )
        for name, value in traced.others.items():
            if name not in found or found[name] != value:
                raise WrongResultError(f"{name} is {found.get(name)!r}, and not {value!r}")
        for name in found.keys() & traced.outputs.keys():
            if is_number(value := found[name]):
                is_whole = not traced.outputs[name].is_floating_point() and value % 1 == 0
                dtype = traced.outputs[name].dtype if is_whole else torch.float64
                found[name] = torch.tensor(value, dtype=dtype, device="cpu")
        return found

    def _parameters(self, fn: Callable[..., Any], outputs: Tensors, inputs: Tensors) -> Tensors:
        wanted = self.traced.parameters
        leaves = modules.leaves_behind(outputs.values(), inputs.values())
        by_name = {name.removeprefix("self."): each for name, each in wanted.items()}
        found = modules.counterparts(by_name, fn, leaves)
        self.unmatched |= {
            f"grad_{name}" for name in wanted if name.removeprefix("self.") not in found
        }
        return {name: found.get(name.removeprefix("self."), each) for name, each in wanted.items()}

    def invocation(self, fn: Callable[..., Any], inputs: Bits, *_: Any) -> Invocation:
        traced, given = self.traced, self.arguments.tensors
        sent = {"grad_" + name: each for name, each in traced.grad_outputs.items()}
        # Where a reference returns fp64, a kernel may return fp32 or the dtype of an input.
        narrower = ["fp32", *(short_name(given[name].dtype) for name in self.arguments.reals)]
        return Invocation(
            PyTorch(next(iter(given.values())).device),
            {name: place(each, *inputs.get(name, ())[:1]) for name, each in (sent | given).items()},
            lambda tensors: self._call(fn, {name: tensors[name] for name in given}),
            forms={
                name: (
                    [short_name(each.dtype)] + narrower * (each.dtype == torch.float64),
                    list(each.shape),
                )
                for name, each in traced.outputs.items()
            },
            leaves=self.arguments.differentiated * self.has_gradients,
            grad_outputs=lambda placed, _: {
                n: placed["grad_" + n].tensor for n in traced.grad_outputs
            },
            positional=self.arguments.positional,
            changed=traced.changed,
            parameters=functools.partial(self._parameters, fn) if traced.parameters else None,
            for_core=for_core,
        )

    def found_in(self, outputs: Bits) -> Tensors:
        found = from_core(outputs, self.traced.outputs)
        return {name: each for name, each in found.items() if name not in self.unmatched}

    def judge(self, outputs: Bits) -> dict[str, Judgement]:
        return self.judging.judge(self.found_in(outputs), self.ulp)

    def is_finite(self) -> bool:
        try:
            return all(widen(each).isfinite().all() for each in self.traced.outputs.values())
        except Exception:  # a reference that refuses these inputs does not show them either
            return True

    def save(self, file: str, outputs: Bits) -> str:
        """Returns why it could not, if it could not."""
        try:
            saved.write(file, self, self.found_in(outputs))
        except (OSError, RuntimeError) as error:
            return str(error)
        return ""
