"""Which steps of a tape make each value, and which use it."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from ulpgate._reference.dtypes import is_narrow, is_real
from ulpgate._reference.tape import Kind, Step, Tape

#: They hand values on, and compute nothing.
CARRIERS = (Kind.move, Kind.cast, Kind.edit)


class Lineage:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self.writers: dict[int, list[Step]] = defaultdict(list)
        self.readers: dict[int, list[Step]] = defaultdict(list)
        for step in tape.steps:
            for storage in step.writes:
                self.writers[storage].append(step)
            for storage in {ref.storage for ref in step.reads}:
                self.readers[storage].append(step)
        self.read = set(self.readers)
        #: The storages that come from an exponential, which a kernel may hold at another scale.
        self.scaled = self.spread(
            lambda step: step.name in ("exp", "exp2"),
            lambda step: step.kind in CARRIERS or step.name in ("mul", "div"),
        )
        #: Those whose values have been rounded to 16 bits or fewer.
        self.narrow = {key for key, (_, dtype) in enumerate(tape.storages) if is_narrow(dtype)}
        for step in tape.steps:
            reals = {ref.storage for ref in step.reads if is_real(ref.dtype)}
            if step.kind in CARRIERS and reals and reals <= self.narrow:
                self.narrow |= step.writes

    def spread(
        self, starts: Callable[[Step], bool], passes: Callable[[Step], bool] | None = None
    ) -> set[int]:
        """What the steps that `start` make, and what steps that `pass` it on make of that."""
        found: set[int] = set()
        for step in self._tape.steps:
            hands_on = step.kind in CARRIERS if passes is None else passes(step)
            if starts(step) or (hands_on and any(ref.storage in found for ref in step.reads)):
                found |= step.writes
        return found

    def _back_from(self, storage: int) -> Iterator[Step]:
        open_ones, seen = [storage], {storage}
        while open_ones:
            for step in self.writers[open_ones.pop()]:
                yield step
                if step.kind in CARRIERS:
                    new = {ref.storage for ref in step.reads if is_real(ref.dtype)} - seen
                    open_ones += new
                    seen |= new

    def carriers_of(self, storage: int) -> list[Step]:
        """The steps that bring its values from where they are computed."""
        return [step for step in self._back_from(storage) if step.kind in CARRIERS]

    def makers_of(self, storage: int) -> list[Step]:
        """The steps that compute them."""
        return [step for step in self._back_from(storage) if step.kind not in CARRIERS]

    def users_of(self, storage: int) -> list[Step]:
        """The steps that compute with them."""
        open_ones, seen, found = [storage], {storage}, []
        while open_ones:
            for step in self.readers[open_ones.pop()]:
                if step.kind in CARRIERS:
                    open_ones += step.writes - seen
                    seen |= step.writes
                else:
                    found.append(step)
        return found

    def is_used(self, storage: int) -> bool:
        """Whether any arithmetic depends on them."""
        return any(step.kind is not Kind.decision for step in self.users_of(storage))
