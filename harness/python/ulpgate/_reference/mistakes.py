"""Mistakes that kernels make, each as a change to the reference's tape."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import torch

from ulpgate._check.memory import row_major
from ulpgate._reference.contract import storage_dtype
from ulpgate._reference.dtypes import is_narrow, is_real, rounded, ulp_at
from ulpgate._reference.lineage import Lineage
from ulpgate._reference.tape import Kind, Ref, Step, Tape
from ulpgate._tensors import short_name

ARITHMETIC = (Kind.elementwise, Kind.sum, Kind.product, Kind.attention, Kind.accumulation)
VECTOR_WIDTHS = (4, 8, 16, 32, 64)
NARROW = (torch.bfloat16, torch.float16, torch.float8_e4m3fn)
ROOT_TWO = math.sqrt(2)
Change = Callable[..., torch.Tensor]


@dataclass
class Mistake:
    #: It completes "matches if".
    text: str
    tape: Tape
    #: The name with which `allow=` accepts it.
    point: str = ""
    #: The step whose result it rounds, and to what, if that is all that it does.
    rounding: tuple[Step, torch.dtype] | None = None
    #: It has a number that was chosen to fit, and so fits many other faults a little.
    is_fitted: bool = False


def _gelu_tanh(x: torch.Tensor) -> torch.Tensor:
    return (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh()


#: What a kernel may have in place of a function, from that function's operand.
OTHER_FUNCTIONS: dict[str, dict[str, Change]] = {
    "sigmoid": {
        "GELU takes the place of SiLU": lambda x: 0.5 + 0.5 * (x / ROOT_TWO).erf(),
        "GELU's tanh form takes the place of SiLU": lambda x: 0.5 + 0.5 * _gelu_tanh(x),
        "hardswish takes the place of SiLU": lambda x: (x / 6 + 0.5).clamp(0, 1),
        "the sigmoid is exp(x) / (1 + exp(x)), which overflows": lambda x: (
            rounded(x.exp(), torch.float32) / (1 + rounded(x.exp(), torch.float32))
        ),
    },
    "erf": {
        "GELU has its tanh form": lambda x: _gelu_tanh(x * ROOT_TWO),
        "GELU is x · sigmoid(1.702 x)": lambda x: 2 * (1.702 * ROOT_TWO * x).sigmoid() - 1,
    },
    "round": {
        "the fraction is truncated, and not rounded": torch.trunc,
        "it rounds down": torch.floor,
        "it rounds up": torch.ceil,
    },
    "floor": {"it rounds up, and not down": torch.ceil, "it rounds to nearest": torch.round},
    "ceil": {"it rounds down, and not up": torch.floor, "it rounds to nearest": torch.round},
}


def truncated(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    step = ulp_at(values.contiguous(), dtype)
    return (values / step).trunc() * step


def _as_tf32(values: torch.Tensor) -> torch.Tensor:
    fraction, exponent = values.frexp()
    return (fraction * 2048).round().ldexp(exponent - 11)


def with_steps(tape: Tape, changes: dict[Step, list[Step]]) -> Tape:
    return dataclasses.replace(
        tape, steps=[s for step in tape.steps for s in changes.get(step, [step])]
    )


def with_argument(step: Step, place: int, value: Any) -> Step:
    return dataclasses.replace(step, args=[*step.args[:place], value, *step.args[place + 1 :]])


class Mistakes:
    def __init__(self, tape: Tape) -> None:
        # The tapes that are made here share this one's list of storages, which grows.
        self.tape = dataclasses.replace(tape, storages=list(tape.storages))
        self._lineage = Lineage(tape)
        self._storage = storage_dtype(tape)
        self.arithmetic = [step for step in tape.steps if step.kind in ARITHMETIC]
        self._last = {(s.source, s.is_backward): s for s in tape.steps if s.results}

    def name_of(self, step: Step) -> str:
        """ "`p` (line 12)". A step within one of PyTorch's functions is named by its operation."""
        source = step.source
        outputs = [
            n
            for n, ref in self.tape.outputs.items()
            if step in self._lineage.makers_of(ref.storage)
        ]
        if not source.line:
            return f"`{outputs[0]}`" if outputs else f"the result of {step.name}"
        whole = f"`{source.variable or source.text}` (line {source.line})"
        last = self._last[source, step.is_backward]
        is_last = step is last or step in self._lineage.makers_of(last.result.storage)
        if step.is_backward:
            return f"`{outputs[0]}`" if outputs else f"the {step.name} in the gradient of {whole}"
        return whole if is_last else f"the {step.name} within {whole}"

    def point_of(self, step: Step, dtype: torch.dtype) -> str:
        """The variable that holds the step's result, if `allow=` would let it be rounded so."""
        is_named = self.name_of(step).startswith(f"`{step.source.variable}` ")
        return step.source.variable if is_named and dtype == self._storage else ""

    def _new_ref(self, shape: tuple[int, ...]) -> Ref:
        self.tape.storages.append((int(torch.Size(shape).numel()), torch.float32))
        return Ref(len(self.tape.storages) - 1, torch.float32, shape, tuple(row_major(shape)), 0)

    @staticmethod
    def _edit(step: Step, change: Change, args: list[Any], result: Ref, order: int = 1) -> Step:
        number = -4 * step.number - order
        return dataclasses.replace(
            step,
            number=number,
            kind=Kind.edit,
            name="edit",
            func=change,
            args=args,
            kwargs={},
            results=[result],
            is_in_place=False,
        )

    def on_result(self, step: Step, change: Change, *more: Any) -> list[Step]:
        """The change gets the result before any rounding."""
        held = self._new_ref(step.result.shape)
        edit = self._edit(step, lambda z: change(z, *more), [held], step.result)
        return [dataclasses.replace(step, results=[held]), edit]

    def on_operands(self, step: Step, change: Change, places: tuple[int, ...] = (0,)) -> list[Step]:
        edits = []
        for place in places:
            held = self._new_ref(step.args[place].shape)
            edits.append(self._edit(step, change, [step.args[place]], held, 2 + place))
            step = with_argument(step, place, held)
        return [*edits, step]

    def instead(self, step: Step, change: Change, *args: Any) -> list[Step]:
        return [self._edit(step, change, list(args), step.result)]

    def _mistake(self, text: str, changes: dict[Step, list[Step]], point: str = "") -> Mistake:
        return Mistake(text, with_steps(self.tape, changes), point)

    def all(self) -> Iterator[Mistake]:
        """Of two that fit equally well, the earlier is the better explanation."""
        yield from self._of_inputs()
        yield from self._of_epsilons()
        yield from self._of_masks()
        yield from self._of_functions()
        yield from self._of_terms()
        yield from self._of_roundings()
        yield from self._of_missing_steps()

    def _of_inputs(self) -> Iterator[Mistake]:
        constants = self.tape.constants
        inputs = {
            n: r for n, r in self.tape.inputs.items() if r.storage in constants and is_real(r.dtype)
        }

        def with_inputs(text: str, changed: dict[int, torch.Tensor]) -> Mistake:
            return Mistake(text, dataclasses.replace(self.tape, constants=constants | changed))

        for (first, a), (second, b) in combinations(list(inputs.items())[:8], 2):
            if dataclasses.replace(a, storage=b.storage) == b:
                swapped = {a.storage: constants[b.storage], b.storage: constants[a.storage]}
                yield with_inputs(f"`{first}` and `{second}` are swapped", swapped)
        for name, ref in inputs.items():
            if ref.dtype.itemsize > 2 and self._storage is not None:
                cut = truncated(constants[ref.storage].double(), self._storage).to(ref.dtype)
                text = f"`{name}` is truncated to {short_name(self._storage)}"
                yield with_inputs(text, {ref.storage: cut})
        for dtype in NARROW[:2]:
            changed = {
                name: {r.storage: rounded(constants[r.storage], dtype)}
                for name, r in inputs.items()
                if r.dtype != dtype and r.dtype.itemsize > 1
            }
            for name, own in changed.items():
                yield with_inputs(f"`{name}` goes through {short_name(dtype)}", own)
            if len(changed) > 1:
                every = {key: value for own in changed.values() for key, value in own.items()}
                yield with_inputs(f"every input goes through {short_name(dtype)}", every)

    def constant_name(self, step: Step, value: float) -> str:
        names = [name for name, given in self.tape.scalars.items() if given == value]
        if names:
            return f"`{names[0]}`"
        role = {"div": "divisor", "mul": "factor"}.get(step.name, "constant")
        return (
            f"the {role} {value:g} in {self.name_of(step).removeprefix(f'the {step.name} within ')}"
        )

    def _of_epsilons(self) -> Iterator[Mistake]:
        for step in self.arithmetic:
            if step.name == "add" and isinstance(eps := step.args[1], float):
                name, plain = self.constant_name(step, eps), with_argument(step, 1, 0.0)
                floor = self.instead(step, torch.clamp_min, step.args[0], eps)
                yield self._mistake(f"{name} is a floor, and is not added", {step: floor})
                for root in self._lineage.users_of(step.result.storage):
                    if root.name in ("rsqrt", "sqrt"):
                        power = 1 if root.name == "sqrt" else -1
                        moved = self.on_result(root, lambda z, e, p: (z**p + e) ** p, eps, power)
                        text = f"{name} is added outside the square root"
                        yield self._mistake(text, {step: [plain], root: moved})

    def _of_masks(self) -> Iterator[Mistake]:
        for step in self.tape.steps:
            if step.name in ("triu", "tril"):
                diagonal = step.named("diagonal")
                for other in (diagonal + 1, diagonal - 1):
                    text = f"the mask {self.name_of(step)} has the diagonal {other}, not {diagonal}"
                    yield self._mistake(text, {step: [with_argument(step, 1, other)]})
            for place, value in enumerate(step.args):
                if isinstance(value, float) and value == -math.inf:
                    text = f"{self.name_of(step)} masks with -10,000, and not with -inf"
                    yield self._mistake(text, {step: [with_argument(step, place, -1e4)]})

    def _of_functions(self) -> Iterator[Mistake]:
        for name, others in OTHER_FUNCTIONS.items():
            steps = [step for step in self.tape.steps if step.name == name]
            for text, other in others.items() if steps else ():
                changes = {step: self.instead(step, other, step.args[0]) for step in steps}
                yield self._mistake(f"in {self.name_of(steps[0])}, {text}", changes)
        for step in self.arithmetic:
            makers = self._lineage.makers_of(step.reads[0].storage) if step.reads else []
            if step.name in ("exp", "exp2") and [each.name for each in makers] == ["sub"]:
                changes = {
                    makers[0]: self.instead(makers[0], torch.clone, makers[0].args[0]),
                    step: self.on_result(step, rounded, torch.float32),
                }
                yield self._mistake(
                    f"the maximum is not subtracted before {self.name_of(step)}", changes
                )
            if step.name == "exp":
                text = f"{self.name_of(step)} takes 1.44 for log2(e)"
                yield self._mistake(
                    text, {step: self.on_operands(step, lambda x: x * 1.44 * math.log(2))}
                )
            if step.name == "pow" and step.args[1] == 2 and step.reads[0].shape:
                centred = self.on_operands(step, lambda x: x - x.mean(-1, keepdim=True))
                text = f"the variance is taken in {self.name_of(step)}, and not the mean square"
                yield self._mistake(text, {step: centred})

    def _of_terms(self) -> Iterator[Mistake]:
        groups: dict[int, list[tuple[Step, int]]] = defaultdict(list)
        for step in self.arithmetic:
            axes = (
                [-1]
                if step.kind is Kind.product
                else step.named("dim")
                if step.kind is Kind.sum
                else []
            )
            if axes and len(axes) == 1 and step.reads[0].shape:
                groups[step.reads[0].shape[axes[0]]].append((step, axes[0]))
        for terms, group in groups.items():
            tails = {1, *(terms % width for width in VECTOR_WIDTHS)} - {0, terms}
            for tail in sorted(tails):
                places = torch.arange(terms - tail, terms)
                changes = {
                    step: self.on_operands(step, lambda x, a=axis, p=places: x.index_fill(a, p, 0))
                    for step, axis in group
                }
                last = "the last term" if tail == 1 else f"the last {tail} terms"
                for step, changed in changes.items():
                    yield self._mistake(
                        f"{self.name_of(step)} leaves out {last} of its sum", {step: changed}
                    )
                if len(changes) > 1:
                    yield self._mistake(f"every sum of {terms:,} terms leaves out {last}", changes)

    def _of_roundings(self) -> Iterator[Mistake]:
        casts = [
            s
            for s in self.tape.steps
            if s.kind is Kind.cast and s.reads and is_narrow(s.result.dtype)
        ]
        for step in [*casts, *self.arithmetic]:
            dtype = step.result.dtype
            if is_narrow(dtype) and step.reads[-1].dtype.itemsize >= dtype.itemsize + (
                step in casts
            ):
                text = f"{self.name_of(step)} truncates to {short_name(dtype)}, and does not round"
                yield self._mistake(text, {step: self.on_result(step, truncated, dtype)})
        for step in self.arithmetic:
            for dtype in NARROW:
                if dtype != step.result.dtype:
                    text = f"{self.name_of(step)} is rounded to {short_name(dtype)}"
                    tape = with_steps(self.tape, {step: self.on_result(step, rounded, dtype)})
                    yield Mistake(text, tape, self.point_of(step, dtype), (step, dtype))
        products = [step for step in self.arithmetic if step.kind is Kind.product]
        if products and self._storage is None:
            changes = {step: self.on_operands(step, _as_tf32, (0, 1)) for step in products}
            yield self._mistake("the factors of products are rounded to tf32", changes, "tf32")
        if storage := self._storage:
            # A mean is one of PyTorch's functions, whose sum is not rounded on its own.
            steps = [step for step in self.arithmetic if step.kind is not Kind.sum]
            changes = {step: self.on_result(step, rounded, storage) for step in steps}
            text = f"every step is rounded to {short_name(storage)}: nothing is converted to fp32"
            yield self._mistake(text, changes)

    def _of_missing_steps(self) -> Iterator[Mistake]:
        for step in self.arithmetic:
            operands = [ref for ref in step.reads if ref.shape == step.result.shape]
            for ref in operands if step.kind is Kind.elementwise else ():
                text = f"{self.name_of(step)} lacks its {step.name}".replace(
                    f"the {step.name} within ", ""
                )
                yield self._mistake(text, {step: self.instead(step, torch.Tensor.double, ref)})
