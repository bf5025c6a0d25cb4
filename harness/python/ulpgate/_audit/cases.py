"""What an audit finds of each call, and the report of them all."""

import json
import math
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from ulpgate import _core
from ulpgate._reference.dtypes import ulp_at
from ulpgate._report import Report, Verdict
from ulpgate._tensors import describe_device, short_name

Phase = Literal["forward", "backward", "optimizer"]
VERDICTS: list[Verdict] = ["pass", "inconclusive", "fail"]


@dataclass
class Outcome:
    """Of one call, or of a part of one."""

    verdict: Verdict = "pass"
    message: str = ""
    output: str = ""
    #: The place of the element that `message` ends with, if that is known.
    index: list[int] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)
    #: The kind of precision that the recipe loses here, which `message` then describes.
    precision: str = ""
    budget_used: float = 0.0
    elements: int = 0
    correctly_rounded: int = 0
    max_ulp: float = 0.0
    outward_error: float = 0.0
    ulps: float = 0.0

    def measure(self, errors: torch.Tensor, exact: torch.Tensor, dtype: torch.dtype) -> Any:
        """Adds some elements to its figures, and returns their ULPs. All values are finite."""
        ulps = ulp_at(exact, dtype)
        sizes = errors.abs().div_(ulps)
        figures = [sizes.max(), (sizes <= 0.5).sum(), errors.mul(exact.sign()).sum(), ulps.sum()]
        largest, correct, outward, total = torch.stack(figures).tolist()
        self.elements += errors.numel()
        self.correctly_rounded += int(correct)
        self.max_ulp = max(self.max_ulp, math.ceil(min(largest, 1e18) - 0.5))
        self.outward_error += outward
        self.ulps += total
        return ulps

    def judge_as(self, other: "Outcome") -> None:
        """Takes the other's verdict and words, if they are worse."""
        own, theirs = (
            (VERDICTS.index(o.verdict), bool(o.precision), o.budget_used) for o in (self, other)
        )
        if theirs > own:
            self.verdict, self.message, self.output = other.verdict, other.message, other.output
            self.index, self.causes, self.precision = other.index, other.causes, other.precision
        self.budget_used = max(self.budget_used, other.budget_used)

    def merge(self, other: "Outcome") -> None:
        self.judge_as(other)
        self.elements += other.elements
        self.correctly_rounded += other.correctly_rounded
        self.max_ulp = max(self.max_ulp, other.max_ulp)
        self.outward_error += other.outward_error
        self.ulps += other.ulps

    def note(self, precision: str, message: str) -> None:
        if self.verdict == "pass" and not self.precision:
            self.precision, self.message = precision, message


@dataclass(eq=False)
class Case:
    time: int
    module: str
    phase: Phase
    #: An operation, or the class of a module that is judged against a plain one.
    kernel: str
    level: Literal["operation", "module"]
    dtype: torch.dtype
    device: torch.device
    outcome: Outcome = field(default_factory=Outcome)
    details: dict[str, Any] = field(default_factory=dict)


def _number(value: float) -> float | str:
    return value if math.isfinite(value) else str(value)


def _json_of(case: Case, target: tuple[str, str, str], rank: int | None) -> dict[str, Any]:
    outcome = case.outcome
    return {
        "kernel": case.kernel,
        "op": case.kernel,
        "dtype": short_name(case.dtype),
        "device": target[0],
        "arch": target[1],
        "case": f"{case.module} {case.phase}".strip(),
        "verdict": outcome.verdict,
        "module": case.module,
        "phase": case.phase,
        "rank": rank,
        "level": case.level,
        "output": outcome.output or None,
        "message": outcome.message + f", at {outcome.index}" * bool(outcome.index) or None,
        "likely": [{"text": text} for text in outcome.causes],
        "precision": outcome.precision or None,
        "max_ulp": outcome.max_ulp,
        "budget_used": _number(outcome.budget_used),
        "elements": outcome.elements,
        "correctly_rounded": outcome.correctly_rounded / max(outcome.elements, 1),
        "bias_ulp": _number(outcome.outward_error / outcome.ulps if outcome.ulps else 0),
        "ulp_sum": _number(outcome.ulps),
        "saved": None,
        **case.details,
    }


def report_of(
    cases: list[Case], unchecked: dict[str, str], notes: list[str], shard: dict[str, Any]
) -> Report:
    """`unchecked` has a reason for each thing that has no case."""
    targets = {device: describe_device(device) for device in {case.device for case in cases}}
    rank = shard["number"] - 1 if shard["count"] > 1 else None
    undecided = {
        f"{case.kernel} in {case.module or 'the model'}, {case.phase}": case.outcome.message
        for case in cases
        if case.outcome.verdict == "inconclusive"
    }
    document = {
        "schema": 1,
        "verdict": "pass",
        "command": "audit",
        "rule_text": "the error budget of each call, on its live inputs",
        "shard": shard,
        "devices": [
            dict(zip(("device", "arch", "gpu"), p, strict=True))
            for p in sorted({*targets.values()})
        ],
        "cases": [
            _json_of(case, targets[case.device], rank)
            for case in sorted(cases, key=lambda case: case.time)
        ],
        "coverage": {
            "not_checked": [{"what": k, "reason": v} for k, v in (unchecked | undecided).items()]
        },
        "notes": notes + [f"Not checked: {what}: {why}." for what, why in unchecked.items()],
    }
    return Report(*_core.finish_report(json.dumps(document)))
