"""Live outputs against a tape: on their own device, and by the full budget if they fail there."""

import contextlib
import functools

import torch

from ulpgate._audit.cases import Outcome
from ulpgate._audit.device_budget import Judged, errors_of, judge_on_device
from ulpgate._core import Verdict
from ulpgate._reference.causes import causes_of
from ulpgate._reference.contract import Allowances, Contract
from ulpgate._reference.dtypes import is_real, is_same
from ulpgate._reference.judge import Judge
from ulpgate._reference.outcomes import Outcomes
from ulpgate._reference.replay import Replay, Tensors, UnmodelledError
from ulpgate._reference.script import Script
from ulpgate._reference.tape import Kind, Tape

#: The elements of the largest tensor of a tape that is copied to the CPU, and of all its constants.
MAX_COPIED = 1 << 19
MAX_CONSTANTS = 1 << 22
#: The full budget passes nothing that is this many times beyond the device's.
APPEALED = 100
#: No noise turns these decisions.
CERTAIN = ("isnan", "isinf", "isneginf", "isposinf", "isfinite")
#: The share of a large output's elements that ties may explain.
MAX_TIED = 0.02
#: A reference's own output that uses this much of its budget has work that the tape missed.
UNMODELLED = 8
#: With no model of the noise: in units of the dtype's epsilon, up to which difference from the
#: reference's own output a kernel passes, and from which it fails.
NEAR = {2: 2, 4: 64}
FAR = {2: 8, 4: 1024}


def are_equal(found: torch.Tensor, own: torch.Tensor) -> bool:
    found, own = (each.view(torch.uint8) if each.itemsize == 1 else each for each in (found, own))
    return bool(torch.equal(found, own) or is_same(found, own).all())


def by_closeness(name: str, found: torch.Tensor, own: torch.Tensor, why: str) -> Outcome:
    """Against the reference's own output, where `why` says that there is no budget."""
    if are_equal(found, own):
        return Outcome(elements=found.numel(), correctly_rounded=found.numel())
    if not is_real(found.dtype):
        unequal = int((found != own).sum())
        return Outcome(
            "fail", f"{unequal:,} of the {found.numel():,} elements of {name} differ", name
        )
    coarsest = max(found.dtype, own.dtype, torch.float32, key=lambda each: torch.finfo(each).eps)
    if torch.is_autocast_enabled(found.device.type):
        coarsest = torch.get_autocast_dtype(found.device.type)
    right, errors = own.double().nan_to_num(0, 0, 0), errors_of(found, own.double())
    size = float((errors.norm() / right.norm()).nan_to_num(0))
    worst = float((errors.abs().max() / right.abs().max()).nan_to_num(0))
    units, width = max(size, worst / 4) / torch.finfo(coarsest).eps, max(coarsest.itemsize, 2)
    outcome = Outcome(output=name, budget_used=units / NEAR[width], elements=found.numel())
    if units > NEAR[width]:
        outcome.verdict = "fail" if units > FAR[width] else "inconclusive"
        outcome.message = f"{name} differs from the plain one by {size:.2g} of its norm"
        outcome.message += f", and there is no budget: {why}" * (outcome.verdict != "fail")
    return outcome


class TapeJudge:
    def __init__(
        self,
        tape: Tape,
        own: Tensors,
        contract: Contract,
        *,
        allowances: Allowances | None = None,
        is_gathered: bool = False,
    ) -> None:
        """`own` are the outputs that the traced code itself gave."""
        self._own, self._is_gathered = own, is_gathered
        self._script = Script(tape.only(tape.outputs), contract, allowances)
        tape = self._script.tape
        constants = sum(each.numel() for each in tape.constants.values())
        self.is_small = tape.largest() <= MAX_COPIED and constants <= MAX_CONSTANTS
        self.has_masks = bool(tape.names_of(Kind.mask))

    @functools.cached_property
    def _exact(self) -> tuple[Tensors, Outcomes]:
        tape = self._script.tape
        if names := list(dict.fromkeys(tape.escapes + tape.names_of(Kind.opaque))):
            raise UnmodelledError(", ".join(names))
        replay = Replay(self._script)
        return replay.run(), replay.outcomes

    @functools.cached_property
    def _full(self) -> Judge:
        judge = Judge(self._script.tape.on_cpu(), self._own, self._script.contract)
        judge.script = Script(judge.script.tape, self._script.contract, self._script.allowances)
        return judge

    def _on_device(self, found: Tensors, narrow: torch.dtype | None) -> dict[str, Judged]:
        exact = self._exact
        reals = {name: each for name, each in found.items() if is_real(each.dtype)}
        judged = judge_on_device(
            self._script, exact, reals, own=self._own, narrow=narrow, is_gathered=self._is_gathered
        )
        for name, each in found.items():
            if name not in reals:
                expected = self._own[name] if are_equal(each, self._own[name]) else exact[0][name]
                judged[name] = Judged(by_closeness(name, each, expected, ""), "element", 0)
            elif judged[name].own_use > UNMODELLED:
                why = "the reference does work that its recording lacks"
                judged[name] = Judged(by_closeness(name, each, self._own[name], why), "own", 0)
        return judged

    def _has_ties(self) -> bool:
        """Whether noise may turn one of its decisions."""
        script = self._script
        return any(
            step.kind is not Kind.mask
            and step.name not in CERTAIN
            and number not in script.on_whole
            for number, step in script.decisions.items()
        )

    def _appeal(self, found: Tensors, judged: dict[str, Judged]) -> None:
        """The full budget knows more of ties, masks and repeated values. It has no test of the
        rows' scales together."""
        may_differ = self.has_masks or self._has_ties()
        open_ones = [
            name
            for name, each in judged.items()
            if each.outcome.verdict == "fail"
            if may_differ or (each.test != "row_scales" and each.outcome.budget_used < APPEALED)
        ]
        if not open_ones:
            return
        judgements = self._full.judge({name: each.cpu() for name, each in found.items()}, None)
        undecided = [j.reason for j in judgements.values() if j.verdict is Verdict.inconclusive]
        for name in open_ones:
            verdict = judgements[name].verdict if name in judgements else Verdict.inconclusive
            if verdict is Verdict.passed:
                judged[name].outcome = Outcome(budget_used=judgements[name].budget_used)
            elif verdict is Verdict.inconclusive and may_differ and not self._full.undefined:
                judged[name].outcome.verdict = "inconclusive"
                judged[name].outcome.causes = undecided[:1]

    def _doubt_ties(self, found: Tensors, judged: dict[str, Judged]) -> None:
        """Without the full budget, a few elements that are far off may be ties."""
        for name, each in judged.items():
            own = self._own[name].double()
            is_far = (found[name].double() - own).abs() > own.abs().mean() / 16
            if each.outcome.verdict == "fail" and 0 < float(is_far.double().mean()) < MAX_TIED:
                each.outcome.verdict = "inconclusive"
                each.outcome.causes = ["a few ties or roundings are decided otherwise"]

    def judge_each(self, found: Tensors, narrow: torch.dtype | None = None) -> dict[str, Outcome]:
        """With `narrow`, every step and every term of a sum may round to that dtype."""
        try:
            judged = self._on_device(found, narrow)
        except UnmodelledError as error:
            why = f"the reference uses {error}"
            return {n: by_closeness(n, each, self._own[n], why) for n, each in found.items()}
        if narrow is None and self.is_small:
            self._appeal(found, judged)
        elif self._has_ties():
            self._doubt_ties(found, judged)
        for name, each in judged.items():
            exact = self._exact[0][name]
            if is_real(found[name].dtype) and not each.outcome.elements:
                each.outcome.measure(errors_of(found[name], exact), exact, found[name].dtype)
        return {name: each.outcome for name, each in judged.items()}

    def judge(self, found: Tensors, narrow: torch.dtype | None = None) -> Outcome:
        outcome = Outcome()
        for each in self.judge_each(found, narrow).values():
            outcome.merge(each)
        return outcome

    def causes_of(self, name: str, found: torch.Tensor) -> list[str]:
        """In the words of the reference's source."""
        with contextlib.suppress(UnmodelledError):
            if self.is_small:
                self._full.outcomes = self._full.outcomes or self._full.exact[1]
                causes = causes_of([(self._full, name, found.cpu())])
                return [f"matches if {text}" for text, _ in causes.values()]
        return []
