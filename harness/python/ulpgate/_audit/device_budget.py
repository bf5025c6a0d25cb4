"""An output's budget from a few noisy replays, pooled along its rows. No tensor leaves its device.

docs/audit.md gives the tests.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from ulpgate._audit.cases import Outcome
from ulpgate._audit.device_noise import DeviceNoise
from ulpgate._reference.dtypes import is_same, rounded, ulp_at
from ulpgate._reference.outcomes import Outcomes
from ulpgate._reference.replay import Replay, Rounding, Tensors
from ulpgate._reference.script import Script

#: The tests are applied after this many replays, until they pass.
STAGES = (4, 8, 16)
#: No further replay would change a verdict this far beyond the limit.
FAR_BEYOND = 30
DEVIATIONS = 8
#: A kernel may have this many times the noise of the reference's order.
MARGIN = 2
MIN_COLUMNS = 16


def _as_rows(values: torch.Tensor) -> torch.Tensor:
    columns = 1
    for size in reversed(values.shape):
        columns *= size if columns < MIN_COLUMNS else 1
    return values.reshape(-1, columns)


def errors_of(found: torch.Tensor, exact: torch.Tensor) -> torch.Tensor:
    """A NaN or an infinity has none if fp64, rounded, gives it too, and else an infinite one."""
    errors = found.double() - exact
    if errors.sum().isfinite():
        return errors
    is_right = is_same(found.double(), rounded(exact, found.dtype)) & ~errors.isfinite()
    return errors.nan_to_num_(math.inf, math.inf, -math.inf).masked_fill_(is_right, 0)


def _ratio(part: torch.Tensor, whole: torch.Tensor) -> torch.Tensor:
    return (part / whole).nan_to_num_(0, math.inf, -math.inf)


@dataclass
class Tests:
    """Each is a ratio to its limit."""

    element: float
    rms: float = 0.0
    bias: float = 0.0
    row_scales: float = 0.0

    def worst(self) -> tuple[float, str]:
        return max((value, name) for name, value in vars(self).items())

    def beyond(self, own: "Tests") -> "Tests":
        """What the reference's own output uses is allowed."""
        return Tests(*(v / max(1, 1.25 * vars(own)[name]) for name, v in vars(self).items()))


class Budget:
    """Of one output, whose last rounding is to `dtype`."""

    def __init__(self, exact: torch.Tensor, dtype: torch.dtype, is_gathered: bool) -> None:
        """Elements that are gathered have nothing to do with each other, and get one test."""
        self.exact, self._dtype, self._is_gathered = exact, dtype, is_gathered
        self._rows = _as_rows(exact.nan_to_num(0, 0, 0))
        self._energy = self._rows.square().mean(-1, keepdim=True)
        # They count each element about alike where errors are relative, as a rounding's are.
        weights = _ratio(self._rows, self._rows.square() + self._energy / 16)
        self._weights = _ratio(weights, (weights * self._rows).sum(-1, keepdim=True))
        self._squares = torch.zeros_like(self._rows)
        self._scales: list[torch.Tensor] = []

    def add(self, noisy: torch.Tensor, noise: DeviceNoise) -> None:
        noisy = noisy.clone(memory_format=torch.contiguous_format)
        if not self._is_gathered:
            noisy = noise.cast(noisy, self._dtype, False)
        errors = _as_rows(noisy.sub_(self.exact).nan_to_num_(0, 0, 0))
        self._squares.addcmul_(errors, errors)
        self._scales.append((errors * self._weights).sum(-1))

    def _limits(self, variance: torch.Tensor) -> torch.Tensor:
        if not self._is_gathered:
            pooled = variance.mean(-1, keepdim=True)
            shares = _ratio(self._rows.square(), self._energy).clamp_(min=1)
            variance = variance.maximum(pooled * shares)
        half_ulps = ulp_at(self._rows, self._dtype).mul_(0.5)
        return half_ulps.add_(variance.sqrt(), alpha=DEVIATIONS).add_(2.0**-126)

    def _variance(self) -> torch.Tensor:
        # What lies below fp32's rounding of the whole tensor is nothing.
        floor = 0 if self._is_gathered else self._energy.median() * 2.0**-50
        return self._squares / len(self._scales) + floor

    def tests(self, found: torch.Tensor) -> Tests:
        errors, variance = _as_rows(errors_of(found, self.exact)), self._variance()
        element = float(_ratio(errors.abs(), self._limits(variance)).max())
        if self._is_gathered or math.isinf(element):
            return Tests(element)
        totals = variance.sum(-1)
        freedom = float(_ratio(totals.square(), variance.square().sum(-1)).sum())
        scales, replayed = (errors * self._weights).sum(-1), torch.stack(self._scales)
        # Equal rows err alike, and so count once.
        distinct = len(scales.unique())
        freedom = max(freedom * distinct / len(scales), 1)
        rms = float(_ratio(errors.square().sum(-1), totals).mean()) ** 0.5
        spread = max(1, min(rms, MARGIN))
        # The variance of each row's scale, if its elements' errors were independent.
        chance = (variance * self._weights.square()).sum(-1) + 2.0**-44
        counts = (self._energy[:, 0] > 0) / chance
        if not (total := float(counts.sum())):
            return Tests(element, rms / (MARGIN * (1 + 4 / freedom**0.5)))
        rows = float((counts > 0).sum())
        coherence = max(float((replayed.square() * counts).sum(-1).mean()) / rows, 1) ** 0.5
        of_rows = (float((scales.square() * counts).sum()) / rows) ** 0.5
        deviation = max(float((replayed @ counts).square().mean()) ** 0.5, total**0.5) / total
        allowed = torch.finfo(self._dtype).eps / 8 + 2.0**-21
        return Tests(
            element,
            rms / (MARGIN * (1 + 4 / freedom**0.5)),
            abs(float(scales @ counts)) / total / (DEVIATIONS * deviation * spread + allowed),
            of_rows / (coherence * spread * (MARGIN + 5 / distinct**0.5)),
        )

    def describe(self, name: str, found: torch.Tensor, tests: Tests) -> tuple[str, list[int]]:
        """Why it fails, and the place of its worst element."""
        used, test = tests.worst()
        errors = errors_of(found, self.exact)
        ratios = _ratio(_as_rows(errors).abs(), self._limits(self._variance()))
        place = tuple(int(each) for each in torch.unravel_index(ratios.argmax(), errors.shape or 1))
        place = place[: errors.ndim]
        actual, expected = found[place].item(), self.exact[place].item()
        worst = f"{actual:.7g}, and fp64 gives {expected:.7g}"
        if math.isinf(used):
            return f"{name} has {worst}", list(place)
        rows, errors = self._rows, _as_rows(errors)
        size = float(_ratio(errors.norm(), rows.norm()))
        scale = float(_ratio((errors * rows).sum(), rows.square().sum()))
        if abs(scale) > 0.9 * size and rows.numel() > 1:
            what = f"{name} is {1 + scale:.6g} times what it should be"
        elif test == "row_scales":
            what = f"each row of {name} is scaled by an error of its own"
        else:
            what = f"{name} is off by {size:.2g} of its norm"
        excess = f"{max(used, 1.01):.3g} times the budget"
        return f"{what}: {excess}. Its worst element is {worst}", list(place)


def _staged(
    script: Script, forced: Outcomes, budgets: dict[str, Budget], narrow: torch.dtype | None
) -> Iterator[int]:
    """Fills the budgets, and pauses after each stage."""
    for number in range(STAGES[-1]):
        noise = DeviceNoise(number, narrow)
        values = Replay(script, noise, Rounding.at_points_too, forced).run()
        for name, budget in budgets.items():
            budget.add(values[name], noise)
        if number + 1 in STAGES:
            yield number + 1


@dataclass
class Judged:
    outcome: Outcome
    #: The test that is furthest beyond its limit.
    test: str
    #: How much of its budget the reference's own output uses.
    own_use: float


def judge_on_device(
    script: Script,
    exact: tuple[Tensors, Outcomes],
    found: Tensors,
    *,
    own: Tensors | None = None,
    narrow: torch.dtype | None = None,
    is_gathered: bool = False,
) -> dict[str, Judged]:
    """`own` are the reference's outputs. With `narrow`, every step may round to that dtype."""
    budgets = {}
    for name, each in found.items():
        dtypes = [each.dtype, torch.float32, *([own[name].dtype] if own else [])]
        coarsest = max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)
        budgets[name] = Budget(exact[0][name], coarsest, is_gathered)
    judged, open_ones = {}, dict(budgets)
    for replays in _staged(script, exact[1], open_ones, narrow):
        for name, budget in list(open_ones.items()):
            tests, own_use = budget.tests(found[name]), 0.0
            if own and tests.worst()[0] > 1:
                of_own = budget.tests(own[name])
                tests, own_use = tests.beyond(of_own), of_own.worst()[0]
            used, test = tests.worst()
            used = math.inf if math.isnan(used) else used
            outcome = Outcome(output=name, budget_used=used)
            judged[name] = Judged(outcome, test, own_use)
            if used > 1:
                outcome.verdict = "fail"
                outcome.message, outcome.index = budget.describe(name, found[name], tests)
            if used <= 1 or (used > FAR_BEYOND and replays > STAGES[0]):
                del open_ones[name]
        if not open_ones:
            break
    return judged
