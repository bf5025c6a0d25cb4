"""The verdict on one module's own code, forward and backward, against the plain module's."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch

from ulpgate._audit.cases import Outcome, Phase
from ulpgate._audit.segment import Comparison, Segment
from ulpgate._audit.tape_judge import TapeJudge, are_equal, by_closeness
from ulpgate._reference.contract import Contract, Point, allowances_for
from ulpgate._reference.dtypes import is_narrow, is_real
from ulpgate._reference.lineage import Lineage
from ulpgate._tensors import short_name
from ulpgate._watch.state import uses_tf32
from ulpgate._watch.values import settings_of

#: The failures of one forward pass for which known mistakes are tried, which takes seconds each.
MAX_DIAGNOSED = 3
EPSILONS = ("eps", "epsilon", "variance_epsilon")


def differences_between(live: torch.nn.Module, plain: torch.nn.Module) -> list[str]:
    """In their own settings and buffers."""
    ours, theirs = settings_of(vars(live)), settings_of(vars(plain))
    found = [
        f"its {name} is {value:.8g}, and the plain one's {theirs[name]:.8g}"
        for name, value in ours.items()
        if theirs.get(name, value) != value
    ]
    hooked = [name for name, each in live.named_parameters(recurse=False) if each._backward_hooks]
    found += [f"its {name} has a hook on its gradient" for name in hooked]
    for name, buffer in live.named_buffers(recurse=False):
        other: Any = dict(plain._buffers.items()).get(name)
        is_comparable = (
            other is not None
            and other.shape == buffer.shape
            and not name.startswith(("running_", "num_"))
        )
        if is_comparable and not are_equal(buffer, other.to(buffer.device)):
            found.append(f"its buffer {name} differs from the plain one's")
    return found


def of_epsilons(live: torch.nn.Module, plain: torch.nn.Module) -> Outcome:
    """Another epsilon is no rounding, however little it changes these values."""
    ours, theirs = (
        next(
            (value for name, value in settings_of(vars(each)).items() if name in EPSILONS), math.nan
        )
        for each in (live, plain)
    )
    why = f"its epsilon is {ours:.8g}, and the plain one's {theirs:.8g}"
    return Outcome("fail", why) if abs(ours - theirs) > theirs / 100 else Outcome()


def has_same_bits(comparison: Comparison) -> bool:
    return all(are_equal(each, comparison.own[name]) for name, each in comparison.found.items())


def without_budget(comparison: Comparison, why: str) -> Outcome:
    outcome = Outcome()
    for name, found in comparison.found.items():
        outcome.merge(by_closeness(name, found, comparison.own[name], why))
    return outcome


def _tape_judge(segment: Segment, own: dict[str, torch.Tensor]) -> TapeJudge:
    tracer = segment.tracer
    assert tracer is not None
    tape = tracer.tape
    tape.outputs = {name: tracer.ref(each) for name, each in own.items()}
    has_convolution = any("convolution" in step.name for step in tape.steps)
    contract = Contract(("tf32",) * (tape.device.type == "cuda" and uses_tf32(has_convolution)))
    allowances = allowances_for(tape, Lineage(tape), contract)
    allowances.results = {
        n: Point("inner", d) for n, d in tracer.inner.items()
    } | allowances.results
    return TapeJudge(tape, own, contract, allowances=allowances)


@dataclass
class ModuleJudge:
    #: The modules and phases in which PyTorch's own kernels have kept sums in that 16-bit dtype.
    narrow_sums: dict[tuple[str, Phase], torch.dtype]
    _diagnosed: list[str] = field(default_factory=list)

    def judge(self, segment: Segment, phase: Phase, comparison: Comparison) -> Outcome:
        """Of a segment that was traced."""
        outcome = Outcome()
        found = {
            n: each
            for n, each in comparison.found.items()
            if not are_equal(each, comparison.own[n])
        }
        outcome.elements = outcome.correctly_rounded = sum(
            each.numel() for name, each in comparison.found.items() if name not in found
        )
        if not found:
            return outcome
        judge = _tape_judge(segment, {name: comparison.own[name] for name in found})
        outcomes = judge.judge_each(found, self.narrow_sums.get((segment.call.name, phase)))
        # What comes first is nearest to the fault.
        first = next((each for each in outcomes.values() if each.verdict == "fail"), None)
        for each in outcomes.values():
            outcome.merge(each)
        if (
            first is not None
            and segment.draws_otherwise
            and not (judge.is_small and judge.has_masks)
        ):
            outcome.verdict, outcome.index = "inconclusive", []
            outcome.message = "it draws other random numbers than the plain one: turn dropout off"
        elif first is not None:
            outcome.message, outcome.output, outcome.index = (
                first.message,
                first.output,
                first.index,
            )
            if len(self._diagnosed) < MAX_DIAGNOSED:
                self._diagnosed.append(segment.call.name)
                outcome.causes = judge.causes_of(first.output, found[first.output])
        for name, each in found.items() if phase == "forward" else ():
            wider = comparison.own[name].dtype
            if is_narrow(each.dtype) and is_real(wider) and wider.itemsize > each.itemsize:
                live, plain = short_name(each.dtype), short_name(wider)
                outcome.note("narrower", f"{name} is in {live}, and the plain one in {plain}")
        return outcome
