"""What a check against a reference is asked to do."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ulpgate._core import SetupError
from ulpgate._reference.contract import USUAL_POINTS, Contract
from ulpgate._reference.modules import module_of
from ulpgate._reference.sizes import Limit
from ulpgate._reference.weights import Side, Weights

FEATURES = (
    "in_place",
    "reuses_output",
    "strided",
    "any_strides",
    "fixed_sizes",
    "fixed_weights",
    "backward",
)


@dataclass
class Request:
    fn: Callable[..., Any]
    reference: Callable[..., Any]
    inputs: Any
    keywords: dict[str, Any]
    name: str
    failures: str
    dtypes: list[Any]
    device: Any
    backward: bool
    ulp: int | None
    seed: int
    contract: Contract
    features: list[str]
    require: list[str]
    cases: list[str] | None
    limits: dict[str, Limit] = field(default_factory=dict)
    shapes: Any = None

    def __post_init__(self) -> None:
        own = getattr(self.fn, "weights", None)
        sides = Side(module_of(self.reference)), Side(module_of(self.fn))
        self.weights = own if isinstance(own, Weights) else Weights(*sides)
        if self.cases:
            # Reports name a case of one output as "given.grad_x".
            parts = [name.partition(".") for name in self.cases]
            self.cases = [case for case, _, _ in parts]
            self.backward |= any(
                output.startswith("grad_") or case in ("grad_of_sum", "grad_small")
                for case, _, output in parts
            )
        for what, names, known in (
            ("forbid", self.contract.forbid, USUAL_POINTS),
            ("features", self.features, FEATURES),
        ):
            if unknown := [name for name in names if name not in known]:
                listing = ", ".join(known)
                raise SetupError(f"with reference=, {what}= takes {listing}, not {unknown[0]!r}")
