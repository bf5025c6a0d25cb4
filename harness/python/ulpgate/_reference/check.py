"""A kernel against a plain PyTorch function, whose steps and casts give the budget."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from ulpgate import _core
from ulpgate._arguments import name_of
from ulpgate._reference.budgets import Budget, Budgets, budgets_for
from ulpgate._check.builtin import misfit
from ulpgate._reference.calls import Arguments, Tensors, Traced, describe, run_kernel, trace
from ulpgate._core import SetupError
from ulpgate._frameworks import PyTorch, format_of
from ulpgate._check.memory import describe_raised
from ulpgate._check.errors import Undecided, describe_breakdown
from ulpgate._non_finite import hidden_non_finite
from ulpgate._reference.replay import UnmodelledError
from ulpgate._tensors import LONG_NAMES, bits_of, short_name
from ulpgate._sim.monitor import LaunchMonitor

#: The factor of the first real input, and that of the others. Powers of two change no digit. Small
#: values make an epsilon matter, and large ones overflow a square or an exponential.
SCALES = {
    "given": (1.0, 1.0),
    "first_small": (2.0**-10, 1.0),
    "first_large": (2.0**8, 1.0),
    "all_small": (2.0**-10, 2.0**-10),
    "all_large": (2.0**3, 2.0**3),
    # Going backward: the given values, and the gradient that `out.sum().backward()` sends.
    "grad_of_sum": (1.0, 1.0),
}


@dataclass
class Request:
    fn: Callable[..., Any]
    reference: Callable[..., Any]
    name: str
    failures: str
    keywords: dict[str, Any]
    backward: bool
    ulp: int | None
    seed: int
    allow: list[str]
    features: list[str]
    require: list[str]
    cases: list[str] | None

    def __post_init__(self) -> None:
        for what, names, known in (
            ("allow", self.allow, ["tf32"]),
            ("features", self.features, ["in_place", "reuses_output"]),
            ("require", self.require, ["deterministic", "propagates-nan", "backward-twice"]),
            ("cases", self.cases or [], list(SCALES)),
        ):
            if unknown := [name for name in names if name not in known]:
                listing = ", ".join(known)
                raise SetupError(f"with reference=, {what}= takes {listing}, not {unknown[0]!r}")


@dataclass
class Finding:
    """Of one output in one case."""

    output: str = "out"
    judgement: _core.Judgement | None = None
    faults: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    properties: dict[str, bool] = field(default_factory=dict)
    is_of_machine: bool = False

    def has_failed(self) -> bool:
        return bool(self.faults) or (
            self.judgement is not None and self.judgement.verdict == "fail"
        )

    def is_undecided(self) -> bool:
        is_open = self.judgement is not None and self.judgement.verdict == "inconclusive"
        return not self.has_failed() and (is_open or bool(self.doubts))


def _alike(tensor: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """`values`, with the strides of `tensor` unless its elements overlap."""
    if 0 in tensor.stride():
        return values
    return values.new_empty_strided(tensor.shape, tensor.stride()).copy_(values)


def _rescaled(arguments: Arguments, given: Tensors, cases: Any) -> Iterator[tuple[str, Tensors]]:
    for case, (first, others) in SCALES.items():
        is_repeat = case == "all_small" and len(arguments.reals) == 1 and not cases
        if is_repeat or (cases and case not in cases):
            continue
        tensors = dict(given)
        for place, name in enumerate(arguments.reals):
            if (factor := others if place else first) != 1:
                values = given[name].double()
                # The lowest value stands for a mask, and is kept.
                is_kept = values <= torch.finfo(given[name].dtype).min
                scaled = values.where(is_kept, values * factor).to(given[name].dtype)
                if not torch.equal(scaled.double().isfinite(), values.isfinite()):
                    break
                tensors[name] = _alike(given[name], scaled)
        else:
            yield case, tensors


def _dtypes_for(traced: Traced, given: Tensors, found: dict[str, Any]) -> list[torch.dtype]:
    """Where a reference returns fp64, a kernel may return fp32 or the dtype of an input."""
    usual = {torch.float32, *(each.dtype for each in given.values() if each.is_floating_point())}
    dtypes = []
    for name, expected in traced.outputs.items():
        own = getattr(found.get(name), "dtype", None)
        dtypes.append(own if expected.dtype == torch.float64 and own in usual else expected.dtype)
    return dtypes


def _judge(
    name: str, out: torch.Tensor, budget: Budget, budgets: Budgets, ulp: int | None
) -> Finding:
    turned = (
        f"noise could turn a decision of {', '.join(budgets.doubtful)}, and it differs only there"
    )
    if budget.recording is None:
        unequal = out != budget.exact
        wrong = int((unequal & ~budget.fragile).sum())
        if wrong:
            return Finding(
                name, faults=[f"{wrong:,} of the {out.numel():,} elements of {name} differ"]
            )
        return Finding(name, doubts=[turned] if unequal.any() else [])
    judgement = budget.judge(out, ulp)
    if judgement.verdict == "fail" and budget.fragile.any():
        mended = budget.exact.where(budget.fragile, out.double()).to(out.dtype)
        if budget.judge(mended, ulp).verdict != "fail":
            return Finding(name, doubts=[turned])
    return Finding(name, judgement)


def _examine(
    request: Request, traced: Traced, given: Tensors, found: dict[str, Any] | str | Undecided
) -> list[Finding]:
    if isinstance(found, Undecided):
        return [Finding(doubts=[found.reason], is_of_machine=True)]
    if isinstance(found, str):
        return [Finding(faults=[found])]
    dtypes = _dtypes_for(traced, given, found)
    misfits = [
        misfit(found.get(name), short_name(dtype), list(expected.shape), name)
        for (name, expected), dtype in zip(traced.outputs.items(), dtypes, strict=True)
    ]
    if any(misfits):
        return [Finding(faults=list(filter(None, misfits)))]
    try:
        budgets = budgets_for(traced.tape, dtypes, "tf32" in request.allow)
    except UnmodelledError as error:
        return [Finding(doubts=[f"the reference uses {error}, whose noise ulpgate cannot model"])]
    findings = []
    for (name, expected), dtype, budget in zip(
        traced.outputs.items(), dtypes, budgets.outputs, strict=True
    ):
        # Work that the tape missed shows here.
        if _judge(name, expected.to("cpu", dtype), budget, budgets, None).has_failed():
            doubt = (
                f"the reference's own {name} is outside its budget, so its noise is not modelled"
            )
            findings.append(Finding(name, doubts=[doubt]))
        else:
            findings.append(
                _judge(name, torch.as_tensor(found[name]), budget, budgets, request.ulp)
            )
    return findings


def _try_case(
    request: Request, arguments: Arguments, given: Tensors, traced: Traced, monitor: LaunchMonitor
) -> tuple[list[Finding], Any]:
    """The findings, and the outputs that they are of."""

    def run(is_second: bool, follows_other_call: bool) -> dict[str, Any] | str | Undecided:
        return monitor.watch(
            lambda: run_kernel(
                request.fn, arguments, given, traced, request.features, follows_other_call
            ),
            turns_warps=is_second,
        )

    first = run(is_second=False, follows_other_call=False)
    findings = _examine(request, traced, given, first)
    if not isinstance(first, dict) or any(e.has_failed() or e.is_undecided() for e in findings):
        return findings, first
    second = run(is_second=True, follows_other_call=False)
    is_deterministic = _are_same(first, second)
    found: Any = first
    why = "only its second run fails, as with a race"
    if not is_deterministic:
        findings, found = _examine(request, traced, given, second), second
    if not any(each.has_failed() or each.is_undecided() for each in findings):
        third = run(is_second=False, follows_other_call=True)
        if not _are_same(first, third):
            findings, found = _examine(request, traced, given, third), third
            why = (
                "it fails only after a call with other values in the same memory, so it keeps "
                "stale state, such as a cache by pointer"
            )
    for finding in findings:
        finding.properties["deterministic"] = is_deterministic
        if finding.has_failed():
            finding.faults += [why] * isinstance(found, dict)
        elif (
            not (is_deterministic or finding.is_undecided()) and "deterministic" in request.require
        ):
            finding.faults.append("it is not deterministic: two runs differ")
    return findings, found


def _try_non_finite_inputs(
    request: Request, arguments: Arguments, given: Tensors, traced: Traced, monitor: LaunchMonitor
) -> tuple[bool, list[str]]:
    """Whether they reach the output, and the fault if they must."""

    def run(function: Callable[..., Any], tensors: Tensors) -> Any:
        forward = Traced(traced.tape, traced.outputs, traced.changed)
        return run_kernel(function, arguments, tensors, forward, request.features)

    hidden = hidden_non_finite(
        {name: given[name] for name in arguments.reals},
        lambda reals: monitor.watch(lambda: run(request.fn, given | reals), turns_warps=False),
        lambda reals: run(request.reference, given | reals),
    )
    is_fault = hidden and "propagates-nan" in request.require
    return not hidden, [f"no output shows {', nor '.join(hidden)}"] if is_fault else []


def _try_backward_twice(
    request: Request, arguments: Arguments, given: Tensors, traced: Traced, monitor: LaunchMonitor
) -> tuple[bool, list[str]]:
    """Whether a second pass over one graph is right, and the fault if it must be."""
    found = monitor.watch(
        lambda: run_kernel(
            request.fn, arguments, given, traced, request.features, repeats_backward=True
        ),
        turns_warps=False,
    )
    is_wrong = any(each.has_failed() for each in _examine(request, traced, given, found))
    is_fault = is_wrong and "backward-twice" in request.require
    return not is_wrong, ["a second backward pass over one graph is wrong"] if is_fault else []


def _are_same(first: dict[str, Any], second: Any) -> bool:
    def identity(values: dict[str, Any]) -> Any:
        tensors = {name: each for name, each in values.items() if isinstance(each, torch.Tensor)}
        return describe(tensors), [bits_of(each).tobytes() for each in tensors.values()]

    return isinstance(second, dict) and identity(first) == identity(second)


def _save(path: Path, given: Tensors, traced: Traced, found: Any, findings: _core.Findings) -> str:
    def on_cpu(values: Any) -> Tensors:
        items = values.items() if isinstance(values, dict) else ()
        return {name: each.cpu().clone() for name, each in items if isinstance(each, torch.Tensor)}

    parts = {
        "inputs": given,
        "grad_outputs": traced.grad_outputs,
        "actual": found,
        "reference": traced.outputs,
    }
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save({name: on_cpu(values) for name, values in parts.items()}, path)
    except (OSError, RuntimeError) as error:
        findings.note(f"Failures were not saved: {error}.")
        return ""
    return str(path)


def _check_in(
    request: Request,
    arguments: Arguments,
    given: Tensors,
    findings: _core.Findings,
    monitor: LaunchMonitor,
    launched: list[str],
) -> None:
    """Adds to `launched` each case that it has tried."""
    dtype = short_name(given[arguments.reals[0]].dtype)
    left_out = []
    for case, tensors in _rescaled(arguments, given, request.cases):
        if case == "grad_of_sum" and not request.backward:
            continue
        is_optional = case != "given" and not request.cases
        try:
            seed = request.seed if request.backward else None
            traced = trace(request.reference, arguments, tensors, seed, case == "grad_of_sum")
        except Exception as error:
            if is_optional and "CUDA" not in str(error):
                left_out.append(case)
                continue
            raised = describe_raised(error)
            raise SetupError(f"the reference raised on {describe(tensors)}: {raised}") from error
        if not any(each.is_floating_point() and each.numel() for each in traced.outputs.values()):
            raise SetupError("the reference neither returns nor changes a floating-point tensor")
        results, found = _try_case(request, arguments, tensors, traced, monitor)
        launched.append(f"{case} in {dtype}")
        is_clean = not any(each.has_failed() or each.is_undecided() for each in results)
        trials = {"propagates-nan": _try_non_finite_inputs}
        if traced.grad_outputs:
            trials["backward-twice"] = _try_backward_twice
        for name, try_property in trials.items():
            if is_clean and (case == "given" or name in request.require):
                holds, faults = try_property(request, arguments, tensors, traced, monitor)
                results[0].properties[name] = holds
                results[0].faults += faults
        has_failed = any(each.has_failed() for each in results)
        is_open = any(each.is_undecided() and not each.is_of_machine for each in results)
        if is_optional and not has_failed and is_open:
            left_out.append(case)
            continue
        path = Path(request.failures, f"{_core.file_name_part(request.name)}.{dtype}.{case}.pt")
        saved = _save(path, tensors, traced, found, findings) if has_failed else ""
        for each in results:
            if each.judgement is not None or each.faults or each.doubts:
                findings.add(
                    case if len(results) == 1 else f"{case}.{each.output}",
                    dtype,
                    describe(tensors),
                    each.output,
                    each.judgement,
                    each.faults,
                    each.doubts,
                    each.properties,
                    saved if each.has_failed() else "",
                )
    if left_out:
        findings.note(f"In {dtype}, these scales could not be judged: {', '.join(left_out)}.")
    if dtype == "fp64":
        findings.note("fp64 is held to the budget of fp32 arithmetic.")


def check(
    request: Request,
    inputs: Any,
    dtypes: list[Any],
    device: Any,
    rule: _core.Rule,
    monitor: LaunchMonitor,
) -> _core.Results:
    arguments = Arguments(request.reference, inputs, request.keywords)
    device = monitor.device_for(device)
    first = arguments.tensors[arguments.reals[0]]
    place = first.device if device is None else PyTorch(device).device
    findings = _core.Findings(
        request.name, name_of(request.reference, "reference"), monitor.target(place), rule
    )
    launched: list[str] = []
    try:
        for dtype in [getattr(torch, LONG_NAMES[format_of(each)]) for each in dtypes] or [None]:
            given = {}
            for name, tensor in arguments.tensors.items():
                wanted = dtype if dtype is not None and name in arguments.reals else tensor.dtype
                moved = tensor.detach().to(tensor.device if device is None else place, wanted)
                given[name] = _alike(tensor, moved)
            _check_in(request, arguments, given, findings, monitor, launched)
    except Exception as error:
        cause = error.__cause__ or error
        if not launched or "CUDA" not in str(cause):
            raise
        findings.leave_unchecked(f"the cases after {launched[-1]}", describe_breakdown(cause))
    return findings.results
