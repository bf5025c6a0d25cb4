"""The cases of a kernel against a plain PyTorch function. The core's Checker runs each."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ulpgate import _core
from ulpgate._check.errors import describe_breakdown
from ulpgate._check.launcher import Launcher
from ulpgate._check.memory import describe_raised
from ulpgate._core import SetupError
from ulpgate._frameworks import PyTorch, format_of
from ulpgate._reference.calls import Arguments, Tensors
from ulpgate._reference.recorded import Recorded, laid_out_as
from ulpgate._sim.monitor import LaunchMonitor
from ulpgate._tensors import LONG_NAMES, short_name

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
        if self.cases:
            # Reports name a case of one output as "given.grad_x".
            parts = [name.partition(".") for name in self.cases]
            self.cases = [case for case, _, _ in parts]
            self.backward |= any(
                output.startswith("grad_") or case == "grad_of_sum" for case, _, output in parts
            )
        for what, names, known in (
            ("allow", self.allow, ["tf32"]),
            ("features", self.features, ["in_place", "reuses_output"]),
            ("require", self.require, ["deterministic", "propagates-nan", "backward-twice"]),
            ("cases", self.cases or [], list(SCALES)),
        ):
            if unknown := [name for name in names if name not in known]:
                listing = ", ".join(known)
                raise SetupError(f"with reference=, {what}= takes {listing}, not {unknown[0]!r}")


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
                tensors[name] = laid_out_as(given[name], scaled)
        else:
            yield case, tensors


def _cases_in(
    request: Request, arguments: Arguments, given: Tensors
) -> Iterator[tuple[str, Recorded]]:
    seed = request.seed if request.backward else None
    for case, tensors in _rescaled(arguments, given, request.cases):
        is_of_sum = case == "grad_of_sum"
        if request.backward or not is_of_sum:
            allows_tf32 = "tf32" in request.allow
            yield (
                case,
                Recorded(
                    request.reference, arguments, tensors, seed, is_of_sum, request.ulp, allows_tf32
                ),
            )


def _can_trace(recorded: Recorded, is_optional: bool) -> bool:
    try:
        outputs = recorded.traced.outputs.values()
    except Exception as error:
        if is_optional and "CUDA" not in str(error):
            return False
        raised = describe_raised(error)
        raise SetupError(f"the reference raised on {recorded.description}: {raised}") from error
    if not any(each.is_floating_point() and each.numel() for each in outputs):
        raise SetupError("the reference neither returns nor changes a floating-point tensor")
    return True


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
    place = (
        arguments.tensors[arguments.reals[0]].device if device is None else PyTorch(device).device
    )
    checker = _core.RecordedCheck(
        request.name, monitor.target(place), rule, request.require, request.failures
    )
    last_case = ""
    try:
        for dtype in [getattr(torch, LONG_NAMES[format_of(each)]) for each in dtypes] or [None]:
            given = {}
            for name, tensor in arguments.tensors.items():
                wanted = dtype if dtype is not None and name in arguments.reals else tensor.dtype
                moved = tensor.detach().to(tensor.device if device is None else place, wanted)
                given[name] = laid_out_as(tensor, moved)
            own = short_name(given[arguments.reals[0]].dtype)
            left_out = []
            for case, recorded in _cases_in(request, arguments, given):
                is_optional = case != "given" and not request.cases
                invocation = functools.partial(recorded.invocation, request.fn)
                launcher = Launcher(
                    request.features, monitor, invocation, has_launched=bool(last_case)
                )
                if _can_trace(recorded, is_optional) and checker.add(
                    case, is_optional, launcher, recorded
                ):
                    last_case = f"{case} in {own}"
                else:
                    left_out.append(case)
            if left_out:
                checker.note(f"In {own}, these scales could not be judged: {', '.join(left_out)}.")
            if own == "fp64":
                checker.note("fp64 is held to the budget of fp32 arithmetic.")
    except Exception as error:
        cause = error.__cause__ or error
        if not last_case or "CUDA" not in str(cause):
            raise
        checker.leave_unchecked(f"the cases after {last_case}", describe_breakdown(cause))
    return checker.results
