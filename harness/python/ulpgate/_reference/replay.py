"""Runs a tape in fp64, with the errors that one of the core's arithmetics gives each step."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ulpgate import _core
from ulpgate._reference.operations import ROUNDS_ITS_ARGUMENT, UNITS
from ulpgate._reference.sdpa import plain_attention
from ulpgate._reference.tape import Kind, Ref, Step, Tape, mapped
from ulpgate._tensors import LONG_NAMES, short_name

#: A decision is in doubt if this many times the noise of a replay would turn it.
DECISION_MARGIN = 4
#: Past this many terms, the worst case of an accumulation would hide real faults.
MAX_TERMS = 256

#: By step and by result.
Outcomes = dict[tuple[int, int], torch.Tensor]


class UnmodelledError(Exception):
    """Its text names the operation."""


def _widened(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype.is_floating_point else dtype


def _is_narrow(dtype: torch.dtype) -> bool:
    return bool(dtype.is_floating_point and dtype.itemsize < 4)


def _stacked(matrices: torch.Tensor) -> Any:
    """As a NumPy array of rank 3, which shares their memory if they are contiguous."""
    return matrices.reshape(-1, *matrices.shape[-2:]).contiguous().numpy()


@dataclass
class Script:
    """A tape, with what all its replays need to know of it."""

    tape: Tape
    live: set[int]
    #: The storages whose values reach an output with no further rounding.
    final: set[int] = field(default_factory=set)
    #: Those that come from an exponential, which a kernel may hold at another scale.
    scaled: set[int] = field(default_factory=set)
    last_steps: dict[int, int] = field(default_factory=dict)
    #: The decisions of the exact run, and their real operands.
    outcomes: Outcomes = field(default_factory=dict)
    operands: dict[int, list[torch.Tensor]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.final = {ref.storage for ref in self.tape.outputs}
        for step in reversed(self.tape.steps):
            if step.kind in (Kind.move, Kind.cast) and step.writes() & self.final:
                dtypes = {ref.dtype for ref in step.results if ref}
                self.final |= {ref.storage for ref in step.reads() if ref.dtype in dtypes}
        for number, step in enumerate(self.tape.steps):
            read = {ref.storage for ref in step.reads()}
            keeps_scale = step.kind in (Kind.move, Kind.cast) or step.name in ("mul", "div")
            if step.name in ("exp", "exp2") or (keeps_scale and read & self.scaled):
                self.scaled |= step.writes()
            self.last_steps |= dict.fromkeys(read | step.writes(), number)
        for ref in self.tape.outputs:
            self.last_steps.pop(ref.storage, None)
        changed = set().union(*(step.writes() for step in self.tape.steps))
        self.constants = {
            key: value.to(_widened(value.dtype)) for key, value in self.tape.constants.items()
        }
        self.changed = changed & self.constants.keys()


class Replay:
    """One run. Each final storage also holds its values as they were before their last rounding.

    The first run is exact, and fixes the decisions. The others keep to those, so that their errors
    stay small and their shapes equal, and note in `turned` the ones that noise might have turned.
    """

    def __init__(
        self,
        script: Script,
        steps: _core.Steps | None,
        rounds: bool,
        forced: Outcomes | None = None,
    ) -> None:
        """With no `steps` it is exact. It makes the tape's casts only if it `rounds`."""
        self._script = script
        self._steps = steps
        self._rounds = rounds
        self._forced = forced
        self._is_first = False
        self._number = 0
        self.turned: Outcomes = {}
        self.doubtful: list[str] = []
        self._held = script.constants | {
            key: script.constants[key].clone() for key in script.changed
        }
        self._unrounded = {
            key: value.clone() if key in script.changed else value
            for key, value in script.constants.items()
            if key in script.final
        }

    def run(self, is_first: bool = False) -> list[torch.Tensor]:
        self._is_first = is_first
        for number, step in enumerate(self._script.tape.steps):
            self._number = number
            getattr(self, f"_{step.kind.name}")(step)
            for storage in {ref.storage for ref in step.reads()} | step.writes():
                if self._script.last_steps.get(storage) == number:
                    self._held.pop(storage, None)
                    self._unrounded.pop(storage, None)
        return [ref.within(self._unrounded[ref.storage]) for ref in self._script.tape.outputs]

    def _read(self, value: Any, unrounded_in: torch.dtype | None = None) -> Any:
        if isinstance(value, Ref):
            buffers = self._unrounded if value.dtype == unrounded_in else self._held
            return value.within(buffers[value.storage])
        if isinstance(value, torch.device):
            return torch.device("cpu")
        return _widened(value) if isinstance(value, torch.dtype) else value

    def _real(self, value: Any) -> Any:
        return self._read(value).double() if isinstance(value, Ref) else self._read(value)

    def _put(self, buffers: dict[int, torch.Tensor], ref: Ref, values: torch.Tensor) -> None:
        """`values` are the caller's own, and may become the storage."""
        if ref.storage not in buffers:
            size = self._script.tape.storages[ref.storage][0]
            if values.numel() == size and values.stride() == ref.strides and values.is_contiguous():
                buffers[ref.storage] = (
                    values.as_strided((size,), (1,))
                    if not values.storage_offset()
                    else values.flatten().clone()
                )
                return
            buffers[ref.storage] = torch.zeros(size, dtype=_widened(ref.dtype))
        ref.within(buffers[ref.storage]).copy_(values)

    def _noisy(self, z: torch.Tensor, units: float) -> torch.Tensor:
        """Changes `z` itself, if it is contiguous."""
        z = z.contiguous()
        if self._steps is not None and not self._is_first:
            self._steps.fp32(z.view(-1).numpy(), units)
        return z

    def _round(self, z: torch.Tensor, dtype: torch.dtype, is_scaled: bool = False) -> torch.Tensor:
        """Likewise."""
        z = z.contiguous()
        if _is_narrow(dtype) and short_name(dtype) not in LONG_NAMES:
            raise UnmodelledError(f"a cast to {dtype}")
        if self._steps is not None and self._rounds and _is_narrow(dtype) and z.numel():
            rows = z.view(-1, z.shape[-1] if z.ndim else 1)
            self._steps.cast(rows.numpy(), short_name(dtype), is_scaled)
        return z

    def _store(self, ref: Ref | None, z: torch.Tensor, is_exact: bool = False) -> None:
        if ref is None:
            return
        if ref.storage in self._script.final:
            self._put(self._unrounded, ref, z.clone())
        is_scaled = ref.storage in self._script.scaled
        self._put(self._held, ref, z if is_exact else self._round(z, ref.dtype, is_scaled))

    def _settled(self, step: Step, place: int, outcome: torch.Tensor) -> torch.Tensor:
        """What a discrete result is to be in this run."""
        key = self._number, place
        ref = step.results[place]
        reals = [self._read(each) for each in step.reads() if each.dtype.is_floating_point]
        if not reals or ref is None or ref.storage not in self._script.live:
            return outcome
        if self._is_first:
            self._script.outcomes[key] = outcome.clone()
            self._script.operands[self._number] = [each.clone() for each in reals]
        elif self._forced is not None:
            return self._forced.get(key, self._script.outcomes[key]).clone()
        elif not all(map(torch.equal, reals, exact := self._script.operands[self._number])):
            pushed = iter(
                e + DECISION_MARGIN * (r - e).nan_to_num(0, 0, 0)
                for r, e in zip(reals, exact, strict=True)
            )

            def read(value: Any) -> Any:
                is_real = isinstance(value, Ref) and value.dtype.is_floating_point
                return next(pushed) if is_real else self._read(value)

            turned = self._call(step, read)[place]
            if not torch.equal(turned.nan_to_num(), self._script.outcomes[key].nan_to_num()):
                self.turned[key] = turned
                self.doubtful.append(step.name)
        return self._script.outcomes[key].clone()

    @staticmethod
    def _call(step: Step, read: Any) -> list[Any]:
        result = step.func(*mapped(read, step.args), **mapped(read, step.kwargs))
        return list(result) if isinstance(result, list | tuple) else [result]

    def _decision(self, step: Step) -> None:
        for place, outcome in enumerate(self._call(step, self._read)):
            self._store(step.results[place], self._settled(step, place, outcome), is_exact=True)

    def _move(self, step: Step) -> None:
        first = step.results[0]
        assert first is not None

        def read_held(value: Any) -> Any:
            # A bound or a fill is rounded with the rest.
            if isinstance(value, float) and self._rounds and _is_narrow(first.dtype):
                return torch.tensor(value, dtype=torch.float64).to(first.dtype).item()
            return self._read(value)

        if first.storage in self._script.final:
            unrounded = self._call(step, lambda value: self._read(value, first.dtype))[0]
            if not step.is_in_place:
                self._put(self._unrounded, first, unrounded)
        values, *indices = self._call(step, read_held)
        for place, outcome in enumerate(indices, 1):
            self._store(step.results[place], self._settled(step, place, outcome), is_exact=True)
        if not step.is_in_place:
            self._put(self._held, first, values)

    def _cast(self, step: Step) -> None:
        source, (target,) = step.args[step.name == "copy"], step.results
        assert target is not None

        def copy(values: Any) -> torch.Tensor:
            values = torch.as_tensor(values, dtype=_widened(target.dtype))
            return values.expand(target.shape).clone(memory_format=torch.contiguous_format)

        if isinstance(source, Ref) and source.dtype == target.dtype:
            if target.storage in self._script.final:
                self._put(self._unrounded, target, copy(self._read(source, target.dtype)))
            self._put(self._held, target, copy(self._read(source)))
        elif isinstance(source, Ref) and source.dtype.is_floating_point:
            if not target.dtype.is_floating_point:
                raise UnmodelledError("a copy of real numbers into integers")
            is_wider = target.dtype.itemsize > source.dtype.itemsize
            self._store(target, copy(self._read(source)), is_exact=is_wider)
        else:
            self._store_made(target, copy(self._read(source)))

    def _store_made(self, ref: Ref, z: torch.Tensor) -> None:
        is_exact = not z.is_floating_point() or torch.equal(z.to(ref.dtype).double(), z)
        self._store(ref, z if is_exact else self._noisy(z, 2), is_exact)

    def _factory(self, step: Step) -> None:
        (ref,) = step.results
        assert ref is not None
        dtype = _widened(ref.dtype)
        if step.name in ("arange", "eye", "linspace", "logspace"):
            z = step.func(*step.args, dtype=dtype, device="cpu")
        else:
            is_given = "full" in step.name or step.name == "scalar_tensor"
            fill = step.args[-1] if is_given else int("ones" in step.name)
            z = torch.full(ref.shape, fill, dtype=dtype)
        self._store_made(ref, z)

    def _elementwise(self, step: Step) -> None:
        (ref,) = step.results
        assert ref is not None

        def read(value: Any) -> Any:
            # A kernel holds a constant in fp32.
            if (
                isinstance(value, float)
                and math.isfinite(value)
                and float(np.float32(value)) != value
            ):
                return self._noisy(torch.tensor(value, dtype=torch.float64), 1).item()
            operand = self._real(value)
            if isinstance(value, Ref) and value.dtype != ref.dtype and _is_narrow(ref.dtype):
                is_exact = value.dtype == torch.bool
                operand = operand if is_exact else self._round(operand.clone(), ref.dtype)
            if isinstance(value, Ref) and step.name in ROUNDS_ITS_ARGUMENT:
                return self._noisy(operand.clone(), _core.half_ulps["argument"])
            return operand

        self._store(ref, self._noisy(self._call(step, read)[0], UNITS[step.name]))

    def _sum(self, step: Step) -> None:
        x, (ref,) = self._real(step.args[0]), step.results
        assert ref is not None
        axes = step.args[1] if len(step.args) > 1 and step.args[1] and x.ndim else range(x.ndim)
        total = torch.zeros(ref.shape, dtype=torch.float64)
        if x.numel():
            terms = x.movedim(tuple(axes), tuple(range(-len(axes), 0))).reshape(total.numel(), -1)
            if self._steps is None:
                total.view(-1).copy_(terms.sum(-1))
            else:
                self._steps.row_sum(terms.contiguous().numpy(), total.view(-1).numpy())
        self._store(ref, total)

    def _product(self, step: Step) -> None:
        a, b = (self._real(each) for each in step.args[:2])
        total = torch.zeros(*a.shape[:-1], b.shape[-1], dtype=torch.float64)
        if self._steps is None or not (a.numel() and b.numel()):
            total = a @ b
        else:
            self._steps.dot(_stacked(a), _stacked(b.mT), _stacked(total))
        self._store(step.results[0], total)

    def _attention(self, step: Step) -> None:
        output, q, k, v, mask, grad_out, scale = arguments = mapped(self._read, step.args)
        (ref,) = step.results
        assert ref is not None
        if self._steps is None or not (q.numel() and k.numel() and v.numel()):
            self._store(ref, plain_attention(*arguments))
            return
        inputs = {"q": q, "k": k, "v": v, "grad_out": grad_out}
        if mask is not None:
            mask = mask.expand(*q.shape[:-1], k.shape[-2])
            if mask.dtype != torch.bool:
                # A row that is masked all over by the lowest value has lost its scores.
                top = mask.amax(-1, keepdim=True)
                is_lost = top.isfinite() & (top < -(2.0**60))
                inputs["q"] = q.masked_fill(is_lost, 0)
                mask = mask.where(~is_lost, mask - top).where(
                    is_lost | (mask > -(2.0**60)) | mask.isnan(), -torch.inf
                )
            inputs["keep" if mask.dtype == torch.bool else "bias"] = mask.double()
        total = torch.zeros(ref.shape, dtype=torch.float64)
        heads = {name: _stacked(each) for name, each in inputs.items() if each is not None}
        storage = short_name(ref.dtype) if self._rounds and _is_narrow(ref.dtype) else "fp32"
        attributes = {"causal": False, "scale": float(scale)}
        self._steps.formula("attention", output, heads, attributes, storage, _stacked(total))
        self._store(ref, total)

    def _accumulation(self, step: Step) -> None:
        """Any order of n terms errs by at most n half-ULPs of the sum of their sizes."""

        def on_reals(change: Any) -> list[Any]:
            def read(value: Any) -> Any:
                is_real = isinstance(value, Ref) and value.dtype.is_floating_point
                return change(self._read(value)) if is_real else self._read(value)

            return self._call(step, read)

        totals = self._call(step, self._read)
        parts = zip(
            step.results, totals, on_reals(torch.abs), on_reals(torch.ones_like), strict=True
        )
        for ref, total, mass, counts in parts:
            if ref is None or ref.storage not in self._script.live:
                continue
            terms = counts.abs().max().item() if counts.numel() else 0
            if terms > MAX_TERMS:
                raise UnmodelledError(f"{step.name} over more than {MAX_TERMS} terms")
            error = self._noisy(mass.clone(), terms + 1) - mass
            self._store(ref, total + error.where(mass.isfinite(), 0))

    def _item(self, step: Step) -> None:
        # The tape holds what Python made of the value, so that must be the exact one.
        if self._is_first:
            (value,) = self._call(step, self._read)
            if not math.isclose(value, step.item, rel_tol=2**-23 * isinstance(value, float)):
                raise UnmodelledError("Tensor.item() of a rounded value")
