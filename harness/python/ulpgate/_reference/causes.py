"""Why an output fails, in the words of the reference's source.

Each known mistake is made on the tape, and the one whose result lies nearest to the kernel's is a
cause if it has nearly the kernel's bits, or if the kernel passes against it. Noise that no single
run can copy, such as that of a narrow accumulator, is tried as a wider budget.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator

import torch

from ulpgate._core import Judgement, ReplayKind, Verdict
from ulpgate._reference.budgets import Replays, recordings_for, roundings_of
from ulpgate._reference.contract import Point, is_long_sum
from ulpgate._reference.dtypes import is_same, rounded, ulp_at, widen
from ulpgate._reference.judge import Judge, replaying
from ulpgate._reference.mistakes import NARROW, Mistake, Mistakes, with_argument, with_steps
from ulpgate._reference.replay import Replay, Rounding
from ulpgate._reference.script import Script
from ulpgate._reference.tape import Kind, Step, Tape
from ulpgate._tensors import short_name, view_of

#: A text that completes "matches if", and the name with which `allow=` accepts it.
Cause = tuple[str, str]
NOISY_REPLAYS = 6
#: Longer tapes, or larger tensors, have more mistakes than are worth the wait.
MAX_STEPS = 120
MAX_ELEMENTS = 1 << 19
#: Distances are mean squares, in units of a correct kernel's noise.
SAME_BITS = 0.2
PLAUSIBLE = 3.0
MAX_RETRIED = 16
MAX_BUDGETS = 2
#: The share of a wider budget that the errors must use. That of fp8's accumulator is a worst case,
#: of which the hardware uses less.
MIN_USE = 0.1
MIN_USES = {"fp8_accumulator": 0.025}


class _Diagnosis:
    def __init__(self, judge: Judge, name: str, out: torch.Tensor) -> None:
        self._script, self._name, self._out = judge.script.only([name]), name, out
        self._found, self._is_real = widen(out), judge.has_budget(name)
        # Masks and rankings stay as the kernel has them. Any other decision may be its mistake.
        steps = self._script.decisions.values()
        self._forced = {
            step.number: judge.outcomes[step.number]
            for step in steps
            if step.kind is Kind.mask or step.result.dtype == torch.int64 or len(step.results) > 1
        }
        self._mistakes = Mistakes(self._script.tape)
        if self._is_real:
            self._scale = self._noise()
        # The kernel's own order is likely to be the one that lies nearest.
        self._roundings = roundings_of(self._script)
        self._before, self._rounding = min(
            (self._distance(self._script.tape, r), r) for r in self._roundings
        )

    def _noise(self) -> torch.Tensor:
        exact = Replay(self._script, forced=self._forced)
        values, replays = exact.run()[self._name], Replays(self._script, exact.outcomes)
        noisy = [replays.make(ReplayKind.noisy, n).run()[self._name] for n in range(NOISY_REPLAYS)]
        variance = (torch.stack(noisy) - values).square().mean(0).nan_to_num(0, 0, 0)
        size = self._found.abs().maximum(values.abs()).nan_to_num(0, 0, 0)
        return (variance + ulp_at(size, self._out.dtype).square() / 12).sqrt()

    def _values(self, tape: Tape, rounding: Rounding = Rounding.nowhere) -> torch.Tensor:
        script = Script(tape, self._script.contract, self._script.allowances)
        return Replay(script, rounding=rounding, forced=self._forced).run()[self._name]

    def _distance(self, tape: Tape, rounding: Rounding) -> float:
        try:
            values = self._values(tape, rounding)
        except (RuntimeError, IndexError, KeyError):
            return math.inf
        if not self._is_real:
            return 100 * float((~is_same(values, self._found)).double().mean())
        values = rounded(values, self._out.dtype)
        squares = ((values - self._found) / self._scale).square_().nan_to_num_(1e8, 1e8)
        is_alike = (values == self._found) | ~(values.isfinite() | self._found.isfinite())
        return float(squares.masked_fill_(is_alike, 0).clamp_(max=1e8).mean())

    def _fitted(self, with_value: Callable[[float], Tape], value: float) -> float:
        """The value of a constant with which the output fits best, by Gauss and Newton."""
        for _ in range(4):
            change = abs(value) * 0.01 or 1e-7
            here, there = (self._values(with_value(each)) for each in (value, value + change))
            slope = ((there - here) / self._scale).nan_to_num(0, 0, 0)
            error = ((self._found - here) / self._scale).nan_to_num(0, 0, 0)
            if not (energy := float(slope.square().sum())):
                break
            value += change * float((slope * error).sum()) / energy
        return value

    def _of_constant(
        self, name: str, with_value: Callable[[float], Tape], value: float
    ) -> Iterator[Mistake]:
        """The roundest values come first."""
        fitted = self._fitted(with_value, value)
        for dtype in NARROW[:2] if math.isfinite(fitted) else ():
            held = float(rounded(torch.tensor(value, dtype=torch.float64), dtype))
            if abs(fitted - held) < abs(held - value) / 3:
                yield Mistake(f"{name} is rounded to {short_name(dtype)}", with_value(held))
        # A long number fits anything, so only an argument's may be one.
        digits = (1, 2, 3, 4, 5, 8) if name.startswith("`") else (1, 2, 3)
        others = [float(f"{fitted:.{count}g}") for count in digits]
        for other in dict.fromkeys(others + [float(f"{fitted:.0f}")] * value.is_integer()):
            if other and abs(other - fitted) < abs(other - value) / 3:
                text = f"{name} is {other:.8g}, and not {value:.8g}"
                yield Mistake(text, with_value(other), is_fitted=True)

    def _of_constants(self) -> Iterator[Mistake]:
        mistakes, tape = self._mistakes, self._mistakes.tape
        uses: dict[float, list[tuple[Step, int]]] = {}
        for step in mistakes.arithmetic:
            for place, value in enumerate(step.args):
                is_number = isinstance(value, int | float) and not isinstance(value, bool)
                if is_number and step.kind is not Kind.sum and step.name != "pow" and value != 1:
                    uses.setdefault(value, []).append((step, place))
        # Those with names come first. A constant may be wrong everywhere, or in one place.
        for value in sorted(uses, key=lambda each: each not in tape.scalars.values()):
            for group in [uses[value]] + [[use] for use in uses[value] if len(uses[value]) > 1]:

                def with_value(other: float, group: list[tuple[Step, int]] = group) -> Tape:
                    return with_steps(tape, {s: [with_argument(s, at, other)] for s, at in group})

                name = mistakes.constant_name(group[0][0], value)
                if all(step.name in ("add", "sub") for step, _ in group):
                    yield Mistake(f"{name} is ignored, as if it were 0", with_value(0.0))
                if math.isfinite(value):
                    yield from self._of_constant(name, with_value, float(value))

    def _of_scale(self) -> Iterator[Mistake]:
        makers = self._script.lineage.makers_of(self._script.tape.outputs[self._name].storage)
        makers = [step for step in makers if step in self._mistakes.arithmetic]

        def with_factor(factor: float) -> Tape:
            changes = {step: self._mistakes.on_result(step, torch.mul, factor) for step in makers}
            return with_steps(self._mistakes.tape, changes)

        for each in self._of_constant("a last factor", with_factor, 1.0) if makers else ():
            yield dataclasses.replace(
                each, text=each.text.replace("a last factor", f"the scale of `{self._name}`")
            )

    def _judged(self, script: Script) -> Judgement:
        replay = Replay(script, forced=self._forced)
        exact, dtypes = replay.run(), {self._name: self._out.dtype}
        recordings = recordings_for(script, replay.outcomes, exact, dtypes, is_cached=False)
        return recordings[self._name].judge(view_of(self._out), None)

    def _with(self, mistake: Mistake) -> Script:
        """A rounding is noise to a budget, since fp32 noise before it decides some of its bits."""
        script, allowed = self._script, self._script.allowances
        if mistake.rounding is None:
            return Script(mistake.tape, script.contract, allowed)
        step, dtype = mistake.rounding
        results = allowed.results | {step.number: Point("", dtype)}
        return Script(script.tape, script.contract, dataclasses.replace(allowed, results=results))

    def by_mistakes(self) -> Cause | None:
        candidates = list(self._mistakes.all())
        if self._is_real:
            with contextlib.suppress(RuntimeError):
                candidates = [*self._of_constants(), *candidates, *self._of_scale()]
        scored = [(self._distance(each.tape, self._rounding), each) for each in candidates]
        # A gross mistake hides the kernel's order, so the nearest ones are tried in every order.
        cut = sorted(distance for distance, _ in scored)[:MAX_RETRIED][-1:]
        scored = [
            (min(self._distance(each.tape, rounding) for rounding in self._roundings), each)
            for distance, each in scored
            if distance <= cut[0] and not math.isclose(distance, self._before)
        ]
        scored = [(d, each) for d, each in scored if d < min(0.95 * self._before, PLAUSIBLE)]
        for _ in range(MAX_BUDGETS if scored else 0):
            nearest = min((distance for distance, _ in scored), default=math.inf)
            alike = [(d, each) for d, each in scored if d <= 1.1 * nearest + self._before * 1e-9]
            for distance, mistake in alike[:1]:
                if distance <= min(SAME_BITS, self._before / 8):
                    return mistake.text, mistake.point
                if distance > self._before / (
                    8 if mistake.is_fitted else 2 if mistake.rounding else 1
                ):
                    continue
                if self._is_real and self._judged(self._with(mistake)).verdict is Verdict.passed:
                    return mistake.text, mistake.point
            scored = [each for each in scored if each not in alike]
        return None

    def _wider(self) -> Iterator[list[tuple[Cause, Script]]]:
        """Groups of contracts, from the narrowest."""
        script, allowed = self._script, self._script.allowances
        steps, name_of = self._mistakes.arithmetic, self._mistakes.name_of
        sums = [step for step in steps if step.kind in (Kind.sum, Kind.product)]
        long_sums = list(filter(is_long_sum, sums))

        def allowing(point: str) -> Script:
            contract = dataclasses.replace(script.contract, allow=(*script.contract.allow, point))
            return Script(script.tape, contract)

        has_attention = any(step.kind is Kind.attention for step in steps)
        first = []
        if has_attention or any(step.kind is Kind.product for step in sums):
            cause = "the factors of products are cut to tf32", "tf32"
            first += [(cause, allowing("tf32"))] * (allowed.storage is None)
            short = "products of fp8 are summed with 13 bits, as on sm_89 and in wgmma"
            first += [((short, "fp8_accumulator"), allowing("fp8_accumulator"))]
        if has_attention:
            first += [(("the scores are rounded to 16 bits", "scores"), allowing("scores"))]
        for step in sums:
            for ref in step.reads if step.kind is Kind.product else ():
                for dtype in NARROW if ref.storage in script.lineage.scaled else ():
                    operands = allowed.operands | {
                        (step.number, ref.storage): Point("", dtype, True)
                    }
                    wider = Script(
                        script.tape,
                        script.contract,
                        dataclasses.replace(allowed, operands=operands),
                    )
                    text = f"the weights in {name_of(step)} are rounded to {short_name(dtype)}"
                    first += [((text, ""), wider)] * (dtype != allowed.storage)
        if allowed.storage and (long_sums or has_attention):
            cause = "partial sums are kept in 16 bits", "partial_sums"
            first.append((cause, allowing("partial_sums")))
        yield first
        # An accumulator rounds once for each term, and so errs more than partial sums do.
        if allowed.storage and long_sums:
            coarser = NARROW[NARROW.index(allowed.storage) - 1]
            narrow = dict.fromkeys((step.number for step in long_sums), ("partial_sums", coarser))
            wider = Script(script.tape, script.contract, dataclasses.replace(allowed, sums=narrow))
            yield [(("a sum is kept in 16 bits", ""), wider)]

    def by_noise(self) -> Iterator[dict[Cause, float]]:
        """For each group of contracts, those under which it passes, and the budget that it uses."""
        usual, has_attention = self._script.allowances, self._script.tape.names_of(Kind.attention)
        for group in self._wider() if self._is_real and self._found.isfinite().all() else ():
            judged = [
                (c, self._judged(s)) for c, s in group if has_attention or s.allowances != usual
            ]
            yield {c: each.budget_used for c, each in judged if each.verdict is Verdict.passed}


def causes_of(failures: list[tuple[Judge, str, torch.Tensor]]) -> dict[int, Cause]:
    """By the place of the failure. Each is a judge, and the name and the values of an output.

    Wider noise covers many a fault on one case, so it is a cause only if it covers all of them.
    """
    diagnoses = {}
    # A change to a tape may make one of its steps fail, and the verdict must outlive that.
    with replaying(), contextlib.suppress(RuntimeError, IndexError):
        for place, (judge, name, out) in enumerate(failures):
            tape = judge.script.tape.only([name])
            if len(tape.steps) <= MAX_STEPS and tape.largest() <= MAX_ELEMENTS:
                diagnoses[place] = _Diagnosis(judge, name, out)
                if cause := diagnoses[place].by_mistakes():
                    return {place: cause}
        for passing in zip(*(each.by_noise() for each in diagnoses.values()), strict=False):
            common = set(passing[0]).intersection(*passing)
            # A budget that is far wider than the errors would cover anything.
            uses = {each: max(p[each] for p in passing) for each in common}
            if common := {each for each in common if uses[each] > MIN_USES.get(each[1], MIN_USE)}:
                tightest = max(sorted(common), key=lambda cause: sum(p[cause] for p in passing))
                return dict.fromkeys(diagnoses, tightest)
    return {}
