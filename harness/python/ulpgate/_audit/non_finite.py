"""Which call first makes a NaN or an infinity, and whether that reaches a result."""

import math
from dataclasses import dataclass

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ulpgate._audit.cases import Case
from ulpgate._audit.problems import as_reals


@dataclass
class _Origin:
    case: Case
    message: str


def range_of(tensor: torch.Tensor) -> tuple[float, float]:
    tensor = as_reals(tensor)
    low, high = torch.stack((tensor.float() if tensor.itemsize == 1 else tensor).aminmax()).tolist()
    return low, high


class NonFinite:
    def __init__(self) -> None:
        #: For each storage that has one from an operation. A mask's infinities come from none.
        self._origins = WeakIdKeyDictionary()
        self._first: _Origin | None = None
        self._reached: dict[Case, str] = {}
        self._has_scaler = False

    def _origin_of(self, tensors: list[torch.Tensor]) -> _Origin | None:
        origins = (self._origins.get(each.untyped_storage()) for each in tensors)
        return min(filter(None, origins), key=lambda each: each.case.time, default=None)

    def hand_on(self, given: list[torch.Tensor], made: list[torch.Tensor]) -> None:
        """For an operation that only moves values."""
        if self._origins and (origin := self._origin_of(given)):
            self._origins.update({each.untyped_storage(): origin for each in made})

    def follow(
        self, case: Case, given: list[torch.Tensor], out: torch.Tensor, low: float, high: float
    ) -> bool:
        """`low` and `high` are the range of `out`. Returns whether the case is its origin."""
        if math.isfinite(low) and math.isfinite(high):
            return False
        has_nan = math.isnan(low)
        given = [each for each in given if not all(map(math.isfinite, range_of(each)))]
        origin = self._origin_of(given)
        if origin is None and given and not has_nan:
            return False
        if origin is None:
            what = "NaN" if has_nan else "infinity"
            count = int((out.isnan() if has_nan else out.isinf()).sum())
            source = "finite inputs"
            if given:
                source = (
                    "a NaN that it is given"
                    if any(t.isnan().any() for t in given)
                    else "infinities"
                )
            extent = f"{count:,} of {out.numel():,} elements"
            text = f"it makes the first {what}, in {extent}, from {source}"
            origin = _Origin(case, text)
            self._first = self._first or origin
        self._origins[out.untyped_storage()] = origin
        return origin.case is case

    def expect_overflow(self) -> None:
        """A gradient scaler has looked for it, and skips the step."""
        self._has_scaler = True

    def require_finite(self, what: str, tensors: list[torch.Tensor]) -> None:
        for tensor in tensors if self._origins else ():
            origin = self._origin_of([tensor])
            if origin is not None and not all(map(math.isfinite, range_of(tensor))):
                self._reached.setdefault(origin.case, f"{origin.message}. It reaches {what}")

    def conclude(self) -> None:
        reached = [c for c in self._reached if not (self._has_scaler and c.phase == "backward")]
        if case := min(reached, key=lambda each: each.time, default=None):
            if case.outcome.verdict != "fail":
                case.outcome.verdict, case.outcome.precision = "fail", ""
                case.outcome.message = self._reached[case]
        elif self._first is not None:
            later = (
                "A gradient scaler is there to catch it"
                if self._reached
                else "It reaches no result"
            )
            self._first.case.outcome.note("non_finite", f"{self._first.message}. {later}")
