"""A tape, with what all its replays need to know of it."""

import functools
from collections import defaultdict

import torch

from ulpgate._reference.contract import Allowances, Contract, allowances_for
from ulpgate._reference.dtypes import is_continuous, is_real, widen
from ulpgate._reference.lineage import CARRIERS, Lineage
from ulpgate._reference.operations import RANKINGS
from ulpgate._reference.tape import Kind, Step, Tape
from ulpgate._tensors import LONG_NAMES, short_name

#: On whole numbers and powers of two, these give what a dtype can hold exactly in any kernel.
EXACT_ON_WHOLE = {"add", "sub", "rsub", "mul", "exp2", "pow"}
GIVE_SHAPES = {"nonzero", "masked_select", "_unique2", "unique_consecutive", "repeat_interleave"}
CLAMPS = {"clamp", "clamp_max", "clamp_min", "minimum", "maximum"}


MAX_KEPT = 1 << 19


def _is_whole(values: torch.Tensor) -> bool:
    # A few values show it of nearly every tensor that is not.
    parts = (values[:: len(values) // 1000 + 1], values) if is_real(values.dtype) else ()
    return not any(widen(part).nan_to_num(0, 0, 0).frac().any() for part in parts)


class Script:
    def __init__(
        self, tape: Tape, contract: Contract, allowances: Allowances | None = None
    ) -> None:
        """`allowances` are those of a longer tape that this one was cut from."""
        self.tape, self.contract = tape, contract
        self.lineage = Lineage(tape)
        self.allowances = allowances or allowances_for(tape, self.lineage, contract)
        self.changed = set().union(*(step.writes for step in tape.steps)) & tape.constants.keys()
        outputs = {ref.storage for ref in tape.outputs.values()}
        self.live = outputs | {ref.storage for step in tape.steps for ref in step.reads}
        #: The storages whose values reach an output with no further rounding.
        self.final = set(outputs)
        for step in reversed(tape.steps):
            if step.kind in (Kind.move, Kind.cast) and step.writes & self.final:
                dtypes = {ref.dtype for ref in step.results if ref}
                self.final |= {ref.storage for ref in step.reads if ref.dtype in dtypes}
        #: Those that are written more than once, or were constants.
        self.rewritten = {key for key, own in self.lineage.writers.items() if len(own) > 1}
        self.rewritten |= self.changed
        #: By their numbers, the steps that a correct kernel may decide otherwise.
        self.decisions = {step.number: step for step in tape.steps if self._decides(step)}
        #: Those on which a shape or a Python value depends, so that the tape fits no other outcome.
        self.pinned = self._steps_before_shapes() & self.decisions.keys()
        #: The steps whose operands are all whole numbers or the results of decisions.
        self.on_whole = self._steps_on_whole_numbers()
        #: The additions that round a value by a magic number, so that its bits can be read.
        self.for_bits = {
            step.number
            for step in tape.steps
            if step.name == "add"
            and {s.name for s in self.lineage.users_of(step.result.storage)} == {"view"}
        }
        last = {key: step.number for step in tape.steps for key in self._touched(step)}
        #: By a step's number, the storages that no later step needs.
        self.ends: dict[int, list[int]] = defaultdict(list)
        for storage in last.keys() - outputs:
            self.ends[last[storage]].append(storage)

    @functools.cached_property
    def _small_constants(self) -> dict[int, torch.Tensor]:
        return {k: widen(v) for k, v in self.tape.constants.items() if v.numel() <= MAX_KEPT}

    def constant(self, storage: int) -> torch.Tensor:
        """In fp64. Large ones are widened each time, so that they take memory only while in use."""
        kept = self._small_constants.get(storage)
        return widen(self.tape.constants[storage]) if kept is None else kept

    def only(self, names: list[str]) -> "Script":
        if names == list(self.tape.outputs):
            return self
        return Script(self.tape.only(names), self.contract, self.allowances)

    def saturates(self, name: str) -> bool:
        """Whether that output is clamped before its last rounding."""
        origins = self.lineage.carriers_of(self.tape.outputs[name].storage)
        return any(step.name in CLAMPS for step in origins)

    @staticmethod
    def _touched(step: Step) -> set[int]:
        return step.writes | {ref.storage for ref in step.reads}

    def _decides(self, step: Step) -> bool:
        last = step.results[-1] if step.results else None
        if last is None or last.storage not in self.live:
            return False
        is_ranking = step.name in RANKINGS and last.dtype == torch.int64
        if step.kind is Kind.mask or (is_ranking and len(step.results) > 1):
            return True
        if step.kind is Kind.decision:
            return step.name.startswith("arg") or any(is_real(ref.dtype) for ref in step.reads)
        if step.kind is not Kind.cast or not step.reads:
            return False
        source = step.reads[-1]
        if not is_real(source.dtype) or source.dtype == last.dtype:
            return False
        if not is_continuous(last.dtype):
            return True
        # Later steps use the very value that is rounded to 8 bits. Only online softmax may round
        # at another scale.
        is_used = self.lineage.is_used(last.storage) and last.storage not in self.lineage.scaled
        return last.dtype.itemsize == 1 and (is_used or short_name(last.dtype) not in LONG_NAMES)

    def _steps_before_shapes(self) -> set[int]:
        needed, found = set[int](), set()
        for step in reversed(self.tape.steps):
            discrete = {ref.storage for ref in step.reads if not is_real(ref.dtype)}
            if step.name in GIVE_SHAPES or isinstance(step.item, int):
                needed |= discrete
            elif step.name in ("index", "index_put"):
                needed |= {ref.storage for ref in step.reads[1:] if ref.dtype == torch.bool}
            if step.writes & needed:
                found.add(step.number)
                needed |= discrete
        return found

    def _steps_on_whole_numbers(self) -> set[int]:
        whole = {key for key, (_, dtype) in enumerate(self.tape.storages) if not is_real(dtype)}
        whole |= {key for key, values in self.tape.constants.items() if _is_whole(values)}
        found = set()
        for step in self.tape.steps:
            if is_on_whole := all(ref.storage in whole for ref in step.reads):
                found.add(step.number)
            keeps = step.kind in (*CARRIERS, Kind.factory) or step.name in EXACT_ON_WHOLE
            is_decided = step.number in self.decisions and step.kind is not Kind.move
            if step.kind is Kind.decision or is_decided or (is_on_whole and keeps):
                whole |= step.writes
            elif step.results and step.results[0] and is_real(step.results[0].dtype):
                whole.discard(step.results[0].storage)
        return found
