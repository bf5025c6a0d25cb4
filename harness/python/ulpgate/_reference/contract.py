"""Where a kernel may round beside the reference's own casts.

A reference that spells out a norm, a softmax, attention or a loss gets the rounding points of the
built-in op, under the same names. They are found from what each step of its tape reads.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import torch

from ulpgate._reference.dtypes import is_real
from ulpgate._reference.lineage import CARRIERS, Lineage
from ulpgate._reference.tape import Kind, Ref, Step, Tape

#: Points that are allowed unless they are forbidden.
USUAL_POINTS = (
    *("normalised", "scaled", "statistics", "grad_normalised", "products"),
    *("weights", "summands", "probabilities", "output", "grad_probabilities", "grad_scores"),
    *("grad_heads", "unscaled"),
)
#: Those that need `allow=`, as do the reference's variables.
POINTS_ON_REQUEST = ("tf32", "partial_sums", "fp8_accumulator", "scores")
ROOTS = ("rsqrt", "sqrt")


@dataclass(frozen=True)
class Contract:
    allow: tuple[str, ...] = ()
    forbid: tuple[str, ...] = ()


@dataclass(frozen=True)
class Point:
    name: str
    dtype: torch.dtype
    #: Whether the kernel may hold the value at another scale.
    is_scaled: bool = False


@dataclass
class Allowances:
    """Steps go by their numbers."""

    #: The 16-bit dtype in which a kernel stores values, if it has one.
    storage: torch.dtype | None = None
    #: By the step, and the storage that it reads.
    operands: dict[tuple[int, int], Point] = field(default_factory=dict)
    results: dict[int, Point] = field(default_factory=dict)
    #: The points of sums and products, and the dtype of their parts.
    sums: dict[int, tuple[str, torch.dtype]] = field(default_factory=dict)
    #: The sum of softmax's gradient that FlashAttention takes from its rounded output, with the
    #: product of grad_out and V, and the step and the operand that hold the probabilities.
    row_sums: dict[int, tuple[int, int, Ref]] = field(default_factory=dict)
    #: The steps that subtract a row's maximum before an exponential.
    shifts: set[int] = field(default_factory=set)
    #: Probabilities that a backward pass may work out again from their log-sum-exp.
    recomputed: set[tuple[int, int]] = field(default_factory=set)

    def names(self) -> set[str]:
        return {point.name for point in (*self.operands.values(), *self.results.values())}


def storage_dtype(tape: Tape) -> torch.dtype | None:
    refs = (*tape.inputs.values(), *tape.outputs.values())
    return next((r.dtype for r in refs if is_real(r.dtype) and r.dtype.itemsize == 2), None)


def variables_of(tape: Tape) -> dict[str, list[Step]]:
    """The steps that compute what the reference's variables hold."""
    last = {(s.source, s.node): s for s in tape.steps if s.source.variable and not s.is_backward}
    found = defaultdict(list)
    for step in last.values():
        if step.kind is not Kind.item and is_real(step.result.dtype):
            found[step.source.variable].append(step)
    return found


def is_long_sum(step: Step) -> bool:
    """Whether it has enough terms for a kernel to sum them in parts."""
    if step.kind not in (Kind.sum, Kind.product):
        return False
    terms = step.reads[0].numel() // max(step.result.numel(), 1)
    return (step.reads[0].shape[-1] if step.kind is Kind.product else terms) > 2


class _Finder:
    def __init__(self, tape: Tape, lineage: Lineage, contract: Contract) -> None:
        self.tape, self.lineage, self.contract = tape, lineage, contract
        self.found = Allowances(storage_dtype(tape))
        self.arithmetic = [step for step in tape.steps if step.kind not in CARRIERS]
        #: The storages that hold one number for each row, from a sum over it.
        self.reduced: set[int] = set()
        for step in tape.steps:
            reals = self.reals(step)
            is_handed_on = step.kind in (*CARRIERS, Kind.elementwise) and reals <= self.reduced
            if step.kind is Kind.sum or (reals and is_handed_on):
                self.reduced |= step.writes

    @staticmethod
    def reals(step: Step) -> set[int]:
        return {ref.storage for ref in step.reads if is_real(ref.dtype)}

    def point(self, name: str, is_scaled: bool = False) -> Point | None:
        storage = self.found.storage
        is_allowed = storage is not None and name not in self.contract.forbid
        return Point(name, storage, is_scaled) if is_allowed else None

    def round_reads(
        self, steps: Iterable[Step], storages: set[int], name: str, is_scaled: bool = False
    ) -> None:
        if point := self.point(name, is_scaled):
            for step in steps:
                for storage in (self.reals(step) & storages) - self.lineage.narrow:
                    self.found.operands.setdefault((step.number, storage), point)

    def round_results(self, steps: Iterable[Step], name: str, is_scaled: bool = False) -> None:
        if point := self.point(name, is_scaled):
            self.found.results |= {step.number: point for step in steps}

    def made_by(self, steps: Iterable[Step]) -> set[int]:
        numbers = {step.number for step in steps}
        return self.lineage.spread(lambda step: step.number in numbers)

    def backward_of(self, steps: Iterable[Step]) -> list[Step]:
        nodes = {step.node for step in steps if not step.is_backward}
        return [step for step in self.arithmetic if step.is_backward and step.node in nodes]

    def first_products(self, backward: list[Step]) -> list[Step]:
        """The multiplications of the gradient as it arrives."""
        later = self.made_by(step for step in backward if step.kind is Kind.elementwise)
        later |= self.reduced
        return [s for s in backward if s.name == "mul" and not self.reals(s) & later]

    def norms(self) -> None:
        def is_root(step: Step) -> bool:
            is_power = step.name == "pow" and step.args[1] in (0.5, -0.5)
            return (step.name in ROOTS or is_power) and self.reals(step) <= self.reduced

        factors = self.lineage.spread(is_root, lambda step: self.reals(step) <= self.reduced)
        normalising = [
            step
            for step in self.arithmetic
            if step.name in ("mul", "div") and self.reals(step) & factors
            if self.reals(step) - self.reduced
        ]
        forward = [step for step in normalising if not step.is_backward]
        normalised = self.made_by(forward)
        users = [step for step in self.arithmetic if self.reals(step) & normalised]
        weighting = [step for step in users if step.name == "mul" and not step.is_backward]
        self.round_reads(users, normalised, "normalised")
        adding = [step for step in self.arithmetic if step.name == "add" and not step.is_backward]
        self.round_reads(adding, self.made_by(weighting), "scaled")

        backward = self.backward_of(forward + weighting)
        centring = [step for step in backward if step.name == "sub"]
        saved = self.lineage.spread(lambda step: not step.is_backward) & self.reduced
        self.round_reads(
            [s for s in self.arithmetic if s.is_backward], factors & saved, "statistics"
        )
        self.round_reads(centring, saved, "statistics")
        self.round_reads(backward, self.made_by(self.first_products(backward)), "grad_normalised")
        terms = self.made_by(step for step in backward if step.name == "mul")
        for step in self.arithmetic:
            # The terms of a weight's gradient are summed over rows, and not along them.
            if step.is_backward and step.kind is Kind.sum and self._is_over_rows(step):
                self.round_reads([step], terms, "products")

    @staticmethod
    def _is_over_rows(step: Step) -> bool:
        axes, rank = step.named("dim") or [], len(step.reads[0].shape)
        return bool(axes) and rank - 1 not in [axis % rank for axis in axes]

    def softmaxes(self) -> None:
        for step in self.arithmetic:
            if step.name in ("exp", "exp2") and not step.is_backward:
                weights = self.lineage.spread(
                    lambda each, step=step: each is step,  # type: ignore[misc]
                    lambda s: (
                        (s.kind in CARRIERS or s.name in ("mul", "div")) and not s.is_backward
                    ),
                )
                users = [each for each in self.arithmetic if self.reals(each) & weights]
                if sums := [s for s in users if s.kind is Kind.sum and not s.is_backward]:
                    self._softmax(step, weights, users, sums)

    def _softmax(self, exp: Step, weights: set[int], users: list[Step], sums: list[Step]) -> None:
        before = [s for storage in self.reals(exp) for s in self.lineage.makers_of(storage)]
        self.found.shifts |= {step.number for step in before if step.name == "sub"}
        of_sums = [s for total in sums for s in self.lineage.users_of(total.result.storage)]
        dividing = [s for s in of_sums if s.name in ("div", "reciprocal") and not s.is_backward]
        if not dividing:
            if any(step.name == "log" for step in of_sums):
                self._loss(self.backward_of([exp]))
            return
        backward = self.backward_of([exp, *dividing])
        later = [step for step in users if step.is_backward]
        self.found.recomputed |= {(s.number, key) for s in later for key in self.reals(s) & weights}
        self.round_reads(later, weights, "output")
        products = self.first_products(backward)
        self.round_reads(backward, self.made_by(products), "products")
        outside = [s for s in self.arithmetic if s.is_backward and s not in backward]
        self.round_reads(outside, self.made_by(backward[-1:]), "grad_scores")
        if with_values := [s for s in users if s.kind is Kind.product and not s.is_backward]:
            self.round_reads(with_values, weights, "weights", is_scaled=True)
            self.round_reads(sums, weights, "summands", is_scaled=True)
            self._attention(before, with_values, products, weights)

    def _attention(
        self, before: list[Step], with_values: list[Step], products: list[Step], weights: set[int]
    ) -> None:
        scoring = list(before)
        for step in scoring:  # which grows, back to the product of the queries and the keys
            for storage in self.reals(step) if step.kind is Kind.elementwise else ():
                scoring += [each for each in self.lineage.makers_of(storage) if each not in scoring]
        if "scores" in self.contract.allow:
            self.round_results([step for step in scoring if step.name != "sub"], "scores")
        with_keys = [step for step in scoring if step.kind is Kind.product]
        backward = [s for s in self.backward_of(with_values + with_keys) if s.kind is Kind.product]
        # Tensor cores take 16-bit factors.
        for step in backward:
            self.round_reads([step], self.reals(step), "grad_scores", is_scaled=True)
            if any(each.kind is Kind.sum for each in self.lineage.users_of(step.result.storage)):
                self.round_results([step], "grad_heads")
        for step in products if self.point("output") else ():
            held = [ref for ref in step.reads if ref.storage in weights]
            makers = [s for key in self.reals(step) - weights for s in self.lineage.makers_of(key)]
            for total in self.lineage.users_of(step.result.storage):
                if total.kind is Kind.sum and held and len(makers) == 1 and makers[0] in backward:
                    self.found.row_sums[total.number] = makers[0].number, step.number, held[0]

    def _loss(self, backward: list[Step]) -> None:
        """A fused loss stores its gradients in the forward pass, and scales them later."""
        gradients = [
            step
            for ref in self.tape.outputs.values()
            for step in self.lineage.makers_of(ref.storage)
            if step.is_backward
        ]
        if backward:
            self.round_results([backward[-1], *gradients], "unscaled", is_scaled=True)

    def on_request(self) -> None:
        allow, storage = self.contract.allow, self.found.storage
        variables = variables_of(self.tape)
        for name in variables.keys() & (set(allow) - {*POINTS_ON_REQUEST, *USUAL_POINTS}):
            self.round_results(variables[name], name)
        bytewide = {
            key for key, (_, dtype) in enumerate(self.tape.storages) if dtype.itemsize == 1
        } & self.lineage.narrow
        of_fp8 = bytewide | self.lineage.spread(
            lambda s: s.kind in CARRIERS and bool(self.reals(s) & bytewide)
        )
        for step in self.arithmetic:
            is_product = step.kind is Kind.product
            if is_product and "fp8_accumulator" in allow and self.reals(step) <= of_fp8:
                self.found.sums[step.number] = "fp8_accumulator", torch.float32
            elif is_long_sum(step) and "partial_sums" in allow and storage:
                self.found.sums[step.number] = "partial_sums", storage
            elif is_product and "tf32" in allow and self.reals(step) - self.lineage.narrow:
                self.found.sums[step.number] = "tf32", torch.float32


def allowances_for(tape: Tape, lineage: Lineage, contract: Contract) -> Allowances:
    finder = _Finder(tape, lineage, contract)
    finder.norms()
    finder.softmaxes()
    finder.on_request()
    return finder.found
