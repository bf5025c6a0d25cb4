"""Runs a tape in fp64, on the device of its constants, with the errors that a `Noise` gives it."""

import math
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any

import torch

from ulpgate import _core
from ulpgate._reference import sdpa
from ulpgate._reference.contract import Point
from ulpgate._reference.dtypes import is_continuous, is_narrow, is_real, rounded, widened
from ulpgate._reference.noise import CoreNoise, Noise, SumPoint
from ulpgate._reference.operations import ROUNDS_ITS_ARGUMENT, UNITS, UNKNOWN_UNITS
from ulpgate._reference.outcomes import Outcomes, decide, values_at
from ulpgate._reference.script import EXACT_ON_WHOLE, Script
from ulpgate._reference.tape import Ref, Step, mapped

FP32_UNIT = 2.0**-24
Tensors = dict[str, torch.Tensor]


class UnmodelledError(RuntimeError):
    """Its text names the operation."""


class Rounding(IntEnum):
    """Where a replay rounds."""

    nowhere = 0
    at_casts = 1
    at_points_too = 2


class Replay:
    """One run. Each final storage also holds its values as they were before their last rounding."""

    def __init__(
        self,
        script: Script,
        noise: Noise | None = None,
        rounding: Rounding = Rounding.nowhere,
        forced: Outcomes | None = None,
    ) -> None:
        """With no `noise`, its arithmetic is exact. A decision that is not `forced` is its own."""
        self._script, self._allowed = script, script.allowances
        self._noise, self._rounding, self._forced = noise, rounding, forced or {}
        self._device = script.tape.device
        self.outcomes: Outcomes = {}
        #: The largest maximum that a softmax has subtracted.
        self.largest_shift = 0.0
        #: The largest relative error of a value that Python has taken from a tensor.
        self._scalar_error = 0.0
        self._for_row_sums: dict[int, list[torch.Tensor]] = {}
        self._held: dict[int, torch.Tensor] = {}
        self._unrounded: dict[int, torch.Tensor] = {}
        self._unloaded = set(script.tape.constants)

    def _load(self, storages: Iterable[int]) -> None:
        script = self._script
        for storage in self._unloaded.intersection(storages):
            self._unloaded.remove(storage)
            values, is_changed = script.constant(storage), storage in script.changed
            self._held[storage] = values.clone() if is_changed else values
            if storage in script.final:
                self._unrounded[storage] = values.clone() if is_changed else values

    def run(self, watch: Callable[["Replay", Step], None] | None = None) -> Tensors:
        """`watch` is called before each step, and may `read` its operands."""
        script = self._script
        for step in script.tape.steps:
            self._load([*(ref.storage for ref in step.reads), *step.writes])
            if watch is not None:
                watch(self, step)
            if step.number in script.decisions:
                self._decision(step)
            else:
                getattr(self, f"_{step.kind.name}")(step)
            for storage in script.ends.get(step.number, ()):
                self._held.pop(storage, None)
                self._unrounded.pop(storage, None)
        outputs = script.tape.outputs
        self._load(ref.storage for ref in outputs.values())
        return {name: ref.within(self._unrounded[ref.storage]) for name, ref in outputs.items()}

    def read(self, value: Any, unrounded_in: torch.dtype | None = None) -> Any:
        if isinstance(value, Ref):
            is_unrounded = value.dtype == unrounded_in and value.storage in self._unrounded
            return value.within((self._unrounded if is_unrounded else self._held)[value.storage])
        if isinstance(value, torch.device):
            return self._device
        return widened(value) if isinstance(value, torch.dtype) else value

    def _operand(self, step: Step, value: Any) -> Any:
        """As a real number, with what the contract allows on the way into `step`."""
        if not isinstance(value, Ref):
            return self.read(value)
        operand, key = self.read(value).double(), (step.number, value.storage)
        if key in self._allowed.recomputed:
            operand = self._noisy(operand.clone(), 2 * self.largest_shift)
        return self._at_point(operand, self._allowed.operands.get(key))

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
            buffers[ref.storage] = values.new_zeros(size, dtype=widened(ref.dtype))
        ref.within(buffers[ref.storage]).copy_(values)

    def _noisy(self, z: torch.Tensor, units: float) -> torch.Tensor:
        """Changes `z` itself, if it is contiguous."""
        z = z.contiguous()
        if self._noise is None or not z.numel():
            return z
        if z.is_complex():
            return torch.view_as_complex(self._noise.fp32(torch.view_as_real(z), units))
        return self._noise.fp32(z, units)

    def _round(self, z: torch.Tensor, dtype: torch.dtype, is_scaled: bool = False) -> torch.Tensor:
        """Likewise."""
        z = z.contiguous()
        if not (self._rounding and is_narrow(dtype) and z.numel()):
            return z
        return rounded(z, dtype) if self._noise is None else self._noise.cast(z, dtype, is_scaled)

    def _at_point(self, z: torch.Tensor, point: Point | None) -> torch.Tensor:
        if point is None or self._rounding < Rounding.at_points_too:
            return z
        changed = self._round(z.clone(), point.dtype, point.is_scaled)
        # The reference does not overflow here, so neither may a kernel.
        return changed if changed.sum().isfinite() else changed.where(changed.isfinite(), z)

    def _store(self, step: Step, ref: Ref | None, z: torch.Tensor, is_exact: bool = False) -> None:
        if ref is None:
            return
        if is_real(ref.dtype):
            z = self._at_point(z, self._allowed.results.get(step.number))
        if ref.storage in self._script.final:
            is_read = (
                ref.storage in self._script.lineage.read or ref.storage in self._script.rewritten
            )
            self._put(self._unrounded, ref, z.clone() if is_read else z)
            if not is_read:
                return
        is_scaled = ref.storage in self._script.lineage.scaled
        self._put(self._held, ref, z if is_exact else self._round(z, ref.dtype, is_scaled))

    @staticmethod
    def _call(step: Step, read: Any) -> list[Any]:
        result = step.func(*mapped(read, step.args), **mapped(read, step.kwargs))
        return list(result) if isinstance(result, list | tuple) else [result]

    def _decision(self, step: Step) -> None:
        args, kwargs = mapped(self.read, step.args), mapped(self.read, step.kwargs)
        outcome = step.own if step.number in self._script.pinned else None
        outcome = self._forced.get(step.number) if outcome is None else outcome
        outcome = decide(step, args, kwargs) if outcome is None else outcome
        if step.number in self._script.decisions:
            self.outcomes[step.number] = outcome
        *others, last = step.results
        if others and step.number in self._script.decisions and step.name != "frexp":
            assert others[0] is not None
            self._put(self._held, others[0], values_at(step, args[0], outcome))
            if others[0].storage in self._script.final:
                unrounded = self.read(step.args[0], others[0].dtype)
                self._put(self._unrounded, others[0], values_at(step, unrounded, outcome))
        elif others:
            for ref, values in zip(others, self._call(step, self.read), strict=False):
                self._store(step, ref, values, is_exact=True)
        self._store(step, last, outcome.clone(), is_exact=True)

    def _mask(self, step: Step) -> None:
        self._decision(step)

    def _edit(self, step: Step) -> None:
        self._store(step, step.result, self._call(step, self.read)[0].clone(), is_exact=True)

    def _move(self, step: Step) -> None:
        first = step.result

        def read_held(value: Any) -> Any:
            # A bound or a fill is rounded with the rest.
            if isinstance(value, float) and self._rounding and is_narrow(first.dtype):
                return torch.tensor(value, dtype=torch.float64).to(first.dtype).item()
            return self.read(value)

        if first.storage in self._script.final:
            unrounded = self._call(step, lambda value: self.read(value, first.dtype))[0]
            if not step.is_in_place:
                self._put(self._unrounded, first, unrounded.clone())
        values, *indices = self._call(step, read_held)
        for ref, places in zip(step.results[1:], indices, strict=False):
            self._store(step, ref, places, is_exact=True)
        if not step.is_in_place:
            self._put(
                self._held, first, self._at_point(values, self._allowed.results.get(step.number))
            )

    def _cast(self, step: Step) -> None:
        source, target = step.args[step.name == "copy"], step.result

        def copy(values: Any) -> torch.Tensor:
            values = torch.as_tensor(values, dtype=widened(target.dtype), device=self._device)
            return values.expand(target.shape).clone(memory_format=torch.contiguous_format)

        if isinstance(source, Ref) and source.dtype == target.dtype:
            if target.storage in self._script.final:
                self._put(self._unrounded, target, copy(self.read(source, target.dtype)))
            self._put(self._held, target, copy(self.read(source)))
        elif isinstance(source, Ref) and is_real(source.dtype):
            is_wider = target.dtype.itemsize > source.dtype.itemsize
            stays = not {source.storage, target.storage} & self._script.rewritten
            is_shared = is_wider and stays and source.shape == target.shape
            values = self.read(source) if is_shared else copy(self.read(source))
            self._store(step, target, values, is_exact=is_wider)
        else:
            self._store_made(step, copy(self.read(source)))

    def _store_made(self, step: Step, z: torch.Tensor) -> None:
        ref = step.result
        if is_real(ref.dtype) and self._scalar_error:
            z = self._noisy(z, 2 * self._scalar_error / FP32_UNIT)
        is_exact = not is_real(ref.dtype) or torch.equal(rounded(z, ref.dtype), z)
        self._store(step, ref, z if is_exact else self._noisy(z, 2), is_exact)

    def _factory(self, step: Step) -> None:
        dtype = widened(step.result.dtype)
        if step.name in ("arange", "eye", "linspace", "logspace"):
            z = step.func(*step.args, dtype=dtype, device=self._device)
        else:
            is_given = "full" in step.name or step.name == "scalar_tensor"
            fill = step.args[-1] if is_given else int("ones" in step.name)
            z = torch.full(step.result.shape, fill, dtype=dtype, device=self._device)
        self._store_made(step, z)

    def _elementwise(self, step: Step) -> None:
        ref = step.result

        def read(value: Any) -> Any:
            if isinstance(value, float) and math.isfinite(value):
                # A kernel holds a constant in fp32. Any of them may come from an item().
                units = (math.frexp(value)[0] * 2**24 % 1 != 0) + 2 * self._scalar_error / FP32_UNIT
                return (
                    self._noisy(torch.tensor(value, dtype=torch.float64), units).item()
                    if units
                    else value
                )
            operand = self._operand(step, value)
            if isinstance(value, Ref) and value.dtype != ref.dtype and is_narrow(ref.dtype):
                is_exact = value.dtype == torch.bool
                operand = operand if is_exact else self._round(operand.clone(), ref.dtype)
            if isinstance(value, Ref) and step.name in ROUNDS_ITS_ARGUMENT and not may_be_exact:
                return self._noisy(operand.clone(), _core.half_ulps["argument"])
            return operand

        may_be_exact = step.name in EXACT_ON_WHOLE and step.number in self._script.on_whole
        z = self._call(step, read)[0]
        if step.number in self._allowed.shifts and isinstance(step.args[1], Ref):
            # A mask's lowest value is no score.
            top = self.read(step.args[1]).abs().nan_to_num(0, 0, 0)
            top = top.where((top < 2.0**60) & ((top - 65504).abs() > 64), 0)
            self.largest_shift = max(self.largest_shift, float(top.max()) if top.numel() else 0)
        for _, holder, probabilities in self._allowed.row_sums.values():
            if holder == step.number:
                self._for_row_sums[holder] = [self.read(probabilities)]
        is_exact = may_be_exact and torch.equal(rounded(z, ref.dtype), z)
        if is_exact or step.number in self._script.for_bits:
            self._store(step, ref, z, is_exact=True)
        else:
            self._store(step, ref, self._noisy(z, UNITS[step.name]))

    def _point_of_sum(self, step: Step) -> SumPoint:
        return self._allowed.sums.get(step.number, ("", torch.float32))

    def _sum(self, step: Step) -> None:
        x, ref = self._operand(step, step.args[0]), step.result
        axes = step.args[1] if len(step.args) > 1 and step.args[1] and x.ndim else range(x.ndim)
        total = x.new_zeros(ref.shape)
        if x.numel():
            terms = x.movedim(tuple(axes), tuple(range(-len(axes), 0))).reshape(total.numel(), -1)
            noise, point = self._noise, self._point_of_sum(step)
            total.view(-1).copy_(terms.sum(-1) if noise is None else noise.row_sum(terms, point))
        if step.number in self._allowed.row_sums and self._rounding is Rounding.at_points_too:
            total += self._error_of_row_sum(*self._allowed.row_sums[step.number][:2], total)
        self._store(step, ref, total)

    def _error_of_row_sum(self, product: int, holder: int, total: torch.Tensor) -> Any:
        """What the rounding of attention's output adds to each row's sum of grad_out · out."""
        (grad_out, values), (weights,) = self._for_row_sums[product], self._for_row_sums[holder]
        rows = grad_out.shape[:-1]
        if rows.numel() != total.numel() or weights.shape[-1] != values.shape[-1]:
            return 0
        out = weights.reshape(*rows, -1) @ values.mT
        assert self._allowed.storage is not None
        error = self._at_point(out, Point("output", self._allowed.storage)) - out
        return (grad_out * error).sum(-1).view(total.shape)

    def _product(self, step: Step) -> None:
        a, b = (self._operand(step, each) for each in step.args[:2])
        if any(product == step.number for product, _, _ in self._allowed.row_sums.values()):
            self._for_row_sums[step.number] = [a, b]
        if self._noise is None or not (a.numel() and b.numel()):
            total = a @ b
        else:
            total = self._noise.dot(a, b, self._point_of_sum(step))
        self._store(step, step.result, total)

    def _attention(self, step: Step) -> None:
        arguments, ref = mapped(self.read, step.args), step.result
        if isinstance(self._noise, CoreNoise) and all(each.numel() for each in arguments[1:4]):
            dtype = ref.dtype if self._rounding else torch.float32
            total = self._noise.attention(arguments, ref.shape, dtype, self._script.contract)
        else:
            total = sdpa.plain_attention(*arguments)
        self._store(step, ref, total)

    def _accumulation(self, step: Step) -> None:
        """Any order of n terms errs by at most n half-ULPs of the sum of their sizes.

        Many terms stay far below that: their roundings add up as noise, and an accumulator that
        truncates loses a share of the total.
        """

        def on_reals(change: Any) -> list[Any]:
            def read(value: Any) -> Any:
                is_changed = isinstance(value, Ref) and is_real(value.dtype)
                return change(self.read(value)) if is_changed else self.read(value)

            return self._call(step, read)

        totals = self._call(step, self.read)
        masses = totals if self._noise is None else on_reals(torch.abs)
        counts = totals if self._noise is None else on_reals(torch.ones_like)
        takes_tf32 = "tf32" in self._script.contract.allow and "convolution" in step.name
        for ref, total, mass, count in zip(step.results, totals, masses, counts, strict=True):
            if ref is None or ref.storage not in self._script.live:
                continue
            if self._noise is not None and total.numel():
                terms = max(float(count.abs().max()), 1.0)
                size = torch.minimum(
                    mass * (terms + 1), mass * 4 * terms**0.5 + total.abs() * terms / 4
                )
                size += takes_tf32 * 2**15 * (mass / terms**0.5 + total.abs())
                total = total + (self._noisy(size.clone(), 1) - size).where(size.isfinite(), 0)
            self._store(step, ref, total)

    def _unknown(self, step: Step) -> None:
        """Its operands are disturbed too, so that an ill-conditioned result gets more room."""
        is_smooth = all(ref is None or is_continuous(ref.dtype) for ref in step.results)

        def read(value: Any) -> Any:
            is_disturbed = is_smooth and isinstance(value, Ref) and is_continuous(value.dtype)
            return self._noisy(self.read(value).clone(), 4) if is_disturbed else self.read(value)

        for ref, z in zip(step.results, self._call(step, read), strict=True):
            if ref is not None and is_continuous(ref.dtype) and z.numel():
                size = z.abs().nan_to_num(0, 0, 0)
                if torch.Tag.pointwise not in step.func.tags or z.is_complex():
                    size += size.square().mean(-1, keepdim=z.ndim > 0).sqrt()
                size = size * (1 + 1j) if z.is_complex() else size
                z = z + (self._noisy(size.clone(), UNKNOWN_UNITS) - size)
            self._store(step, ref, z)

    def _item(self, step: Step) -> None:
        """The tape holds what Python made of the reference's own value."""
        (value,) = self._call(step, self.read)
        if isinstance(value, float) and step.item and math.isfinite(value - step.item):
            self._scalar_error = max(self._scalar_error, abs(value / step.item - 1))
        elif self._noise is None and not (self._rounding or self._forced):
            is_nan = math.isnan(value) and math.isnan(step.item)
            if value != step.item and not is_nan:
                raise UnmodelledError("Tensor.item() of a value that rounding decides")
