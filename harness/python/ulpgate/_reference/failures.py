"""A failure against a reference is shrunk, explained and saved."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from ulpgate import _core
from ulpgate._core import Trial, Verdict
from ulpgate._reference.arguments import Arguments
from ulpgate._reference.causes import causes_of
from ulpgate._reference.judge import Judge
from ulpgate._reference.recorded import Recorded
from ulpgate._reference.sizes import sliced_dimensions

#: Of each dtype's failures. The later ones mostly show the same fault.
MAX_DIAGNOSED = 3
MAX_SHRUNK = 2
#: Runs the kernel on other arguments, if the reference takes them.
Attempt = Callable[[Arguments], tuple[Recorded, Trial] | None]


def _is_judged_wrong(trial: Trial) -> bool:
    return trial.judgement is not None and trial.judgement.verdict is Verdict.failed


def _budget_used(trial: Trial) -> float:
    return trial.judgement.budget_used if trial.judgement else 0


def _fails_alike(small: Trial, large: Trial) -> bool:
    """One that has become marginal, or fails otherwise, would mislead whoever replays it."""

    def manner(trial: Trial) -> tuple[object, ...]:
        words = re.split(r"\d", trial.failure)[0]
        return trial.verdict, trial.output, words, trial.has_objection, _is_judged_wrong(trial)

    used = _budget_used(small), _budget_used(large)
    return manner(small) == manner(large) and (used[1] <= 1 or used[0] >= min(used[1], 2))


class Failures:
    def __init__(self, check: _core.RecordedCheck, folder: str, may_shrink: bool) -> None:
        self._check, self._folder = check, folder
        self._to_shrink = MAX_SHRUNK * may_shrink
        #: The first, and then the worst.
        self._to_diagnose: list[tuple[Trial, Judge, torch.Tensor]] = []

    def _shrunk(self, recorded: Recorded, trial: Trial, attempt: Attempt) -> tuple[Recorded, Trial]:
        smallest = recorded, trial
        for name in [each.name for each in sliced_dimensions(recorded.arguments)]:
            for dimension in [
                d for d in sliced_dimensions(smallest[0].arguments) if d.name == name
            ]:
                for size in dimension.smaller():
                    tried = attempt(dimension.resized(size))
                    if tried is not None and _fails_alike(tried[1], trial):
                        smallest = tried
                        break
        return smallest

    def handle(self, recorded: Recorded, trial: Trial, attempt: Attempt) -> None:
        small, small_trial = recorded, trial
        if self._to_shrink > 0:
            self._to_shrink -= 1
            small, small_trial = self._shrunk(recorded, trial, attempt)
        if small is not recorded:
            trial.remark("shrunk", f"it still fails at {small.description}")
        if _is_judged_wrong(trial) and not trial.has_objection:
            out = recorded.found_in(trial.outputs)[trial.output]
            first, *others = *self._to_diagnose, (trial, recorded.judging, out)
            others.sort(key=lambda each: -_budget_used(each[0]))
            self._to_diagnose = [first, *others][:MAX_DIAGNOSED]
        # A failure that no output shows needs the kernel itself.
        command = [Path(sys.executable).name, "-m", "ulpgate", "replay"] * _is_judged_wrong(
            small_trial
        )
        self._check.save(trial, small_trial, small, self._folder, command)

    def explain(self) -> None:
        """Once all cases have run."""
        failures = [(judge, trial.output, out) for trial, judge, out in self._to_diagnose]
        for place, cause in causes_of(failures).items():
            self._to_diagnose[place][0].explain([cause])
