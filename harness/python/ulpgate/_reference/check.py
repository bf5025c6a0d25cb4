"""A kernel against a plain PyTorch function, case by case. The core's Checker runs each."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ulpgate import _core
from ulpgate._check.errors import describe_breakdown
from ulpgate._check.launcher import Launcher
from ulpgate._check.memory import describe_raised, return_free_memory
from ulpgate._core import SetupError, Trial, Verdict
from ulpgate._frameworks import PyTorch, format_of
from ulpgate._reference.arguments import Arguments, laid_out_as
from ulpgate._reference.calls import Backward
from ulpgate._reference.cases import MAX_GROWN, Case, Suite
from ulpgate._reference.contract import POINTS_ON_REQUEST, USUAL_POINTS, variables_of
from ulpgate._reference.dtypes import is_same, widen
from ulpgate._reference.failures import Failures
from ulpgate._reference.operations import UNKNOWN_UNITS
from ulpgate._reference.recorded import Recorded
from ulpgate._reference.replay import UnmodelledError
from ulpgate._reference.request import Request
from ulpgate._reference.sizes import Maker
from ulpgate._reference.tape import Kind
from ulpgate._sim.monitor import LaunchMonitor
from ulpgate._tensors import LONG_NAMES

#: Past scores of this size, fp32 leaves a softmax few digits.
MAX_SCORE = 2.0**15
#: How a kernel says that it does not take some sizes or arguments.
REFUSALS = ("it raised", "the launcher failed")


def _share_not_finite(recorded: Recorded) -> float:
    outputs = (widen(each) for each in recorded.traced.outputs.values() if each.numel())
    return sum(1 - int(each.isfinite().count_nonzero()) / each.numel() for each in outputs)


def _is_undecided(trial: Trial) -> bool:
    """By the reference, and with no fault of the kernel's beside that."""
    is_failed = trial.verdict is Verdict.failed
    return bool(
        trial.judgement and trial.judgement.verdict is Verdict.inconclusive and not is_failed
    )


class _Check:
    """In one dtype, and at one shape."""

    def __init__(
        self, request: Request, suite: Suite, monitor: LaunchMonitor, core: _core.RecordedCheck
    ) -> None:
        self._request, self._suite, self._monitor, self._core = request, suite, monitor, core
        self._failures = Failures(core, request.failures, suite.varies_sizes)
        self._given = self._recorded(suite.given, suite.backward)
        self._seen: set[str] = set()
        self._left_out: list[str] = []
        self._whole: Trial | None = None
        self._has_batch = False
        self._unknown: list[str] = []
        #: Each with its inputs in words, its contract and the names of its outputs.
        self._kept: list[tuple[Trial, str, list[str], list[str]]] = []
        self.last_case = ""

    def _recorded(self, arguments: Arguments, backward: Backward | None) -> Recorded:
        request = self._request
        return Recorded(request.reference, arguments, backward, request.contract, request.ulp)

    def _launch(self, name: str, recorded: Recorded) -> Trial:
        invocation = functools.partial(recorded.invocation, self._request.fn)
        features, has_launched = self._request.features, bool(self.last_case)
        launcher = Launcher(features, self._monitor, invocation, has_launched=has_launched)
        if recorded.traced.tape.largest() > MAX_GROWN:
            return_free_memory()
        trial = self._core.run(name, launcher, recorded)
        self.last_case = f"{name} in {self._given.dtype}"
        return trial

    def _require_sound(self) -> None:
        given = self._given
        try:
            outputs = given.traced.outputs.values()
        except Exception as error:
            raised = describe_raised(error)
            raise SetupError(f"the reference raised on {given.description}: {raised}") from error
        if not any(each.numel() for each in outputs):
            raise SetupError("the reference neither returns nor changes a tensor")
        if self._request.backward and not given.has_gradients:
            raise SetupError("backward=True, but no output of the reference has a gradient")
        known = (*POINTS_ON_REQUEST, *variables_of(given.traced.tape))
        if unknown := set(self._request.contract.allow) - {*known, *USUAL_POINTS}:
            raise SetupError(
                f"with this reference, allow= takes {', '.join(known)}, not {min(unknown)!r}"
            )

    def _is_in_domain(self, recorded: Recorded, max_elements: int | None = None) -> bool:
        """Whether the reference is as well defined on these inputs as on the given ones."""
        try:
            tape = recorded.traced.tape
            if max_elements is not None and tape.largest() > max_elements:
                return False
            if _share_not_finite(recorded) > 2 * self._usual_not_finite:
                return False
            recorded.judging.exact  # noqa: B018
        except UnmodelledError:
            return False
        except Exception as error:
            if "CUDA" in str(error):
                raise
            return False
        return not recorded.judging.undefined and recorded.judging.largest_shift <= MAX_SCORE

    @functools.cached_property
    def _usual_not_finite(self) -> float:
        return _share_not_finite(self._given)

    def _attempt(
        self, backward: Backward | None, arguments: Arguments
    ) -> tuple[Recorded, Trial] | None:
        recorded = self._recorded(arguments, backward)
        return (
            (recorded, self._launch("smaller", recorded)) if self._is_in_domain(recorded) else None
        )

    def _keep(self, recorded: Recorded, trial: Trial) -> None:
        if trial.verdict is Verdict.failed:
            self._failures.handle(
                recorded, trial, functools.partial(self._attempt, recorded.backward)
            )
        for name in sorted(recorded.unmatched):
            why = "the kernel has no such parameter or buffer, by name or by value"
            self._core.leave_unchecked(name, why)
        if trial.verdict is not Verdict.failed and recorded is not self._given:
            trial.drop_outputs()
        self._kept.append((trial, recorded.description, recorded.points, recorded.output_names))

    def finish(self, explains: bool = True) -> None:
        if explains:
            self._failures.explain()
        for kept in self._kept:
            self._core.keep(*kept)

    def _run(self, case: Case) -> None:
        """If it is left out, the report says so."""
        is_named, is_made, is_refused = bool(self._request.cases), False, False
        for variant in case.variants:
            try:
                arguments = variant()
            except Exception:  # a maker may refuse a size
                continue
            if arguments is None:
                continue
            is_made, recorded = True, self._recorded(arguments, case.backward)
            if not self._is_in_domain(recorded, case.max_elements):
                continue
            trial = self._launch(case.name, recorded)
            if (
                case.if_refused
                and trial.failure.startswith(REFUSALS)
                and "CUDA error" not in trial.failure
            ):
                is_refused = True
            elif is_named or not _is_undecided(trial):
                if case.name == "last_row" and self._whole is not None:
                    self._compare_batch_end(self._whole, recorded, trial)
                self._keep(recorded, trial)
                return
            else:
                break
        if is_named:
            why = case.if_refused if is_refused else "its inputs lie outside the reference's domain"
            self._core.leave_unchecked(f"the case {case.name}", why)
        elif is_refused:
            self._core.leave_untested("refused", case.if_refused)
        elif is_made:
            self._left_out.append(case.name)

    def _wanted(self, cases: Iterator[Case]) -> Iterator[Case]:
        for case in cases:
            self._seen.add(case.name)
            if not self._request.cases or case.name in self._request.cases:
                yield case

    def _compare_batch_end(self, whole: Trial, part: Recorded, trial: Trial) -> None:
        """Records whether the end of the batch has the same bits when it runs alone."""
        if not whole.outputs or not trial.outputs or part.traced.tape.names_of(Kind.mask):
            return
        ours, theirs = part.found_in(trial.outputs), self._given.found_in(whole.outputs)
        counts = []
        for name, alone in ours.items():
            exact, longer = part.judging.exact[0][name], self._given.judging.exact[0][name]
            is_part = (
                exact.ndim and exact.shape[1:] == longer.shape[1:] and len(exact) < len(longer)
            )
            if is_part and exact.double().allclose(longer[-len(exact) :].double(), 1e-9, 0, True):
                is_equal = is_same(widen(alone), widen(theirs[name])[-len(alone) :])
                counts.append(int((~is_equal).sum()))
        if counts:
            self._has_batch = True
            trial.record("batch-invariant", not any(counts))
        if any(counts) and "batch-invariant" in self._request.require:
            trial.fail(
                f"it is not batch-invariant: the end of the batch, run alone, "
                f"differs in {sum(counts):,} elements"
            )

    def _run_given(self) -> bool:
        """Whether the other cases could add anything."""
        self._seen.add("given")
        if "given" not in (self._request.cases or ["given"]):
            return True
        whole = self._whole = self._launch("given", self._given)
        self._keep(self._given, whole)
        is_unmodelled = _is_undecided(whole) and whole.judgement and whole.judgement.reason
        return not (is_unmodelled or whole.failure.startswith(REFUSALS))

    def _with_few_rows(self) -> Arguments:
        """Values are tried on a few rows of large inputs, if the kernel passes on so few."""
        given, largest = self._given, self._given.traced.tape.largest()
        if largest <= MAX_GROWN or self._request.cases or not self._suite.dimensions:
            return given.arguments
        dimension = self._suite.dimensions[0]
        for size in dimension.within_limit([max(dimension.size * MAX_GROWN // 4 // largest, 2)]):
            with contextlib.suppress(SetupError):
                done = self._attempt(given.backward, dimension.resized(size))
                if done and done[1].verdict is Verdict.passed:
                    return done[0].arguments
        return given.arguments

    def _epsilons(self) -> list[float]:
        steps = [
            s for s in self._given.traced.tape.steps if s.name in ("add", "clamp", "clamp_min")
        ]
        return [
            each
            for step in steps
            for each in step.args
            if isinstance(each, float) and 0 < each < 1e-7
        ]

    def _run_other_weights(self) -> None:
        request = self._request
        if "fixed_weights" in request.features or not (wanted := request.weights.uniform()):
            return
        case = Case("other_weights", [lambda: self._suite.given], self._suite.backward)
        for _ in self._wanted(iter([case])):
            with request.weights.varied(wanted) as missing:
                if not missing:
                    self._run(case)
                elif request.weights.are_required or request.cases:
                    why = "the kernel has no such weight"
                    self._core.leave_unchecked(f"other values of {missing[0]}", why)
                else:
                    self._core.leave_untested("weights", f"{missing[0]} is all ones or all zeros")

    def run(self) -> set[str]:
        """Returns the names of the cases that there are."""
        self._require_sound()
        if not self._run_given() and not self._request.cases:
            return self._seen
        for case in self._wanted(self._suite.of_sizes()):
            self._run(case)
        self._unknown = self._given.judging.script.tape.names_of(Kind.unknown)
        del self._given.judging  # for its memory
        of_values = self._suite.of_values(self._with_few_rows(), self._epsilons())
        for case in self._wanted(itertools.chain(of_values, self._suite.of_flags())):
            self._run(case)
        self._run_other_weights()
        self._add_notes()
        return self._seen

    def _add_notes(self) -> None:
        core, dtype, request = self._core, self._given.dtype, self._request
        if self._left_out:
            core.note(
                f"In {dtype}, these cases lie outside the reference's domain: "
                f"{', '.join(self._left_out)}."
            )
        if dtype == "fp64":
            core.note("fp64 is held to the budget of fp32 arithmetic.")
        if names := self._unknown:
            core.note(
                f"There is no model of the errors of {', '.join(names)}. Each result may be off by "
                f"{UNKNOWN_UNITS // 2} ULP of fp32, of itself and of its row's RMS."
            )
        if self._given.traced.tape.names_of(Kind.mask):
            core.leave_untested("dropout", "whether its mask changes from call to call")
        if "batch-invariant" in request.require and not self._has_batch:
            core.leave_unchecked("batch-invariant", "the end of the batch could not be run alone")
        if request.cases:
            return
        if not self._suite.dimensions:
            core.leave_untested("sizes", "they are always those given")
        if "any_strides" not in request.features:
            is_strided = "strided" in request.features
            core.leave_untested(
                "strides",
                "rows are contiguous: any_strides" if is_strided else "they are as given: strided",
            )
        if not request.backward:
            core.leave_untested("gradients", "backward=True")


def _converted(arguments: Arguments, dtype: Any, device: Any) -> Arguments:
    changed = {}
    for name, tensor in arguments.tensors.items():
        is_converted = dtype is not None and name in arguments.reals and tensor.itemsize > 1
        moved = tensor.detach().to(device or tensor.device, dtype if is_converted else tensor.dtype)
        changed[name] = laid_out_as(tensor, moved)
    return arguments.changed(changed)


def _suites(request: Request, device: Any) -> Iterator[Suite]:
    is_maker = callable(request.inputs) and not torch.is_tensor(request.inputs)
    maker = Maker(request.inputs, request.seed) if is_maker else None
    shapes = [request.shapes] if isinstance(request.shapes, Mapping) else request.shapes
    if shapes is not None and (maker is None or not shapes):
        raise SetupError(
            "with reference=, shapes= lists sizes for a function that makes the inputs"
        )

    def make(dtype: Any, shape: Any, **choices: Any) -> Arguments:
        inputs = request.inputs
        if maker is not None:
            sizes = (
                shape if isinstance(shape, Mapping) else dict(zip(maker.sizes, shape, strict=False))
            )
            try:
                inputs = maker(**sizes, **choices)
            except Exception as error:
                raise SetupError(f"inputs= raised {describe_raised(error)}") from error
        return _converted(Arguments(request.reference, inputs, request.keywords), dtype, device)

    backward = Backward(request.seed) if request.backward else None
    varies = shapes is None and "fixed_sizes" not in request.features
    for dtype in [getattr(torch, LONG_NAMES[format_of(each)]) for each in request.dtypes] or [None]:
        for shape in shapes or [{}]:
            own = functools.partial(make, dtype, shape)
            yield Suite(own, maker, backward, request.features, request.limits, varies)


def check(request: Request, rule: _core.Rule, monitor: LaunchMonitor) -> _core.Results:
    device = monitor.device_for(request.device)
    suites = list(_suites(request, None if device is None else PyTorch(device).device))
    target = monitor.target(next(iter(suites[0].given.tensors.values())).device)
    core = _core.RecordedCheck(request.name, target, rule, request.require)
    if request.seed:
        core.note(f"The seed is {request.seed}.")
    last_case = ""
    while suites:
        each = _Check(request, suites.pop(0), monitor, core)
        each.last_case = last_case
        try:
            # PyTorch warns of many a stress case, and a test may turn warnings into errors.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                known = each.run()
                each.finish()
        except Exception as error:
            cause = error.__cause__ or error
            if not each.last_case or "CUDA" not in str(cause):
                raise
            each.finish(explains=False)
            core.leave_unchecked(f"the cases after {each.last_case}", describe_breakdown(cause))
            break
        if unknown := set(request.cases or ()) - known:
            raise SetupError(
                f"with these inputs, cases= takes {', '.join(sorted(known))}, not {min(unknown)!r}"
            )
        last_case = each.last_case
    return core.results
