"""A PyTorch function on one set of inputs, as a reference for the core's Checker."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ulpgate import _core
from ulpgate._arguments import name_of
from ulpgate._check.launcher import Bits, Invocation
from ulpgate._core import Judgement, Verdict
from ulpgate._frameworks import PyTorch
from ulpgate._reference.budgets import Budget, Budgets, budgets_for
from ulpgate._reference.calls import (
    Arguments,
    Tensors,
    Traced,
    describe,
    named_leaves,
    place,
    trace,
)
from ulpgate._reference.replay import UnmodelledError
from ulpgate._tensors import LONG_NAMES, bits_of, short_name, view_of


def laid_out_as(tensor: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """`values`, with the strides of `tensor` unless its elements overlap."""
    if 0 in tensor.stride():
        return values
    return values.new_empty_strided(tensor.shape, tensor.stride()).copy_(values)


def _tensor_of(bits: Any, dtype: str) -> torch.Tensor:
    return torch.tensor(bits).view(getattr(torch, LONG_NAMES[dtype]))


def _for_core(out: Any) -> Any:
    """The core holds real numbers alone, so an integer goes as its two halves."""
    out = torch.as_tensor(out)
    if out.is_floating_point():
        return out
    return torch.stack([out.long() >> 32, out.long() & 0xFFFFFFFF]).double()


def _judge(
    name: str, out: torch.Tensor, budget: Budget, budgets: Budgets, ulp: int | None
) -> Judgement:
    doubtful = ", ".join(budgets.doubtful)
    turned = Judgement(
        Verdict.inconclusive,
        f"noise could turn a decision of {doubtful}, and it differs only there",
    )
    if budget.recording is None:
        unequal = out != budget.exact
        if wrong := int((unequal & ~budget.fragile).sum()):
            return Judgement(
                Verdict.failed, f"{wrong:,} of the {out.numel():,} elements of {name} differ"
            )
        return turned if unequal.any() else Judgement(Verdict.passed, "")
    judgement = budget.judge(out, ulp)
    if judgement.verdict is Verdict.failed and budget.fragile.any():
        mended = budget.exact.where(budget.fragile, out.double()).to(out.dtype)
        if budget.judge(mended, ulp).verdict is not Verdict.failed:
            return turned
    return judgement


@dataclass
class Recorded:
    function: Callable[..., Any]
    arguments: Arguments
    given: Tensors
    #: For the gradients of the outputs, if it goes backward.
    seed: int | None
    is_of_sum: bool
    ulp: int | None
    allows_tf32: bool

    def __post_init__(self) -> None:
        self.name = name_of(self.function, "reference")
        self.dtype = short_name(self.given[self.arguments.reals[0]].dtype)
        self.description = describe(self.given)

    @functools.cached_property
    def traced(self) -> Traced:
        return trace(self.function, self.arguments, self.given, self.seed, self.is_of_sum)

    @property
    def has_gradients(self) -> bool:
        return bool(self.traced.grad_outputs)

    @property
    def output_names(self) -> list[str]:
        return list(self.traced.outputs)

    def reals(self) -> list[tuple[str, _core.View]]:
        """The inputs that the core may change."""
        return [
            (name, view_of(each))
            for name, each in self.given.items()
            if each.numel() and short_name(each.dtype) in LONG_NAMES
        ]

    def on(self, inputs: Bits) -> "Recorded":
        changed = {
            name: laid_out_as(self.given[name], _tensor_of(bits, dtype).to(self.given[name].device))
            for name, (bits, dtype) in inputs.items()
            if bits.tobytes() != bits_of(self.given[name]).tobytes()
        }
        return dataclasses.replace(self, given=self.given | changed) if changed else self

    def invocation(self, fn: Callable[..., Any], inputs: Bits, *_: Any) -> Invocation:
        traced = self.traced

        def forward(tensors: Tensors) -> dict[str, Any]:
            with torch.set_grad_enabled(self.has_gradients):
                return named_leaves(self.arguments.call(fn, tensors), "out")

        # Where a reference returns fp64, a kernel may return fp32 or the dtype of an input.
        narrower = ["fp32", *(short_name(self.given[name].dtype) for name in self.arguments.reals)]
        return Invocation(
            PyTorch(next(iter(traced.outputs.values())).device),
            {name: place(each, *inputs.get(name, ())[:1]) for name, each in self.given.items()},
            forward,
            forms={
                name: (
                    [short_name(each.dtype)] + narrower * (each.dtype == torch.float64),
                    list(each.shape),
                )
                for name, each in traced.outputs.items()
            },
            leaves=self.arguments.differentiated * self.has_gradients,
            grad_outputs=lambda _, outputs: traced.gradients_for(outputs),
            changed=traced.changed,
            for_core=_for_core,
        )

    def _from_core(self, outputs: Bits) -> Tensors:
        found = {name: _tensor_of(*each) for name, each in outputs.items()}
        for name, halves in found.items():
            if not (dtype := self.traced.outputs[name].dtype).is_floating_point:
                found[name] = (halves[0].long() << 32 | halves[1].long()).to(dtype)
        return found

    def judge(self, outputs: Bits) -> dict[str, Judgement]:
        found, expected = self._from_core(outputs), self.traced.outputs
        dtypes = [found.get(name, each).dtype for name, each in expected.items()]
        try:
            budgets = budgets_for(self.traced.tape, dtypes, self.allows_tf32)
        except UnmodelledError as error:
            reason = f"the reference uses {error}, whose noise ulpgate cannot model"
            return {"out": Judgement(Verdict.inconclusive, reason)}
        judgements = {}
        for (name, own), dtype, budget in zip(
            expected.items(), dtypes, budgets.outputs, strict=True
        ):
            # Work that the tape missed shows here.
            if _judge(name, own.to("cpu", dtype), budget, budgets, None).verdict is Verdict.failed:
                reason = (
                    f"the reference's own {name} is outside its budget: its noise is unmodelled"
                )
                judgements[name] = Judgement(Verdict.inconclusive, reason)
            else:
                judgements[name] = _judge(
                    name, found.get(name, own.cpu()), budget, budgets, self.ulp
                )
        return judgements

    def is_finite(self) -> bool:
        try:
            return all(each.double().isfinite().all() for each in self.traced.outputs.values())
        except Exception:  # a reference that refuses these inputs does not show them either
            return True

    def save(self, file: str, outputs: Bits) -> str:
        """Returns why it could not, if it could not."""
        parts = {
            "inputs": self.given,
            "grad_outputs": self.traced.grad_outputs,
            "actual": self._from_core(outputs),
            "reference": self.traced.outputs,
        }
        try:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            on_cpu = {
                part: {name: each.cpu().clone() for name, each in tensors.items()}
                for part, tensors in parts.items()
            }
            torch.save(on_cpu, file)
        except (OSError, RuntimeError) as error:
            return str(error)
        return ""
