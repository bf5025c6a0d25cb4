"""The cases of an audit as they come, and the module and the phase to which each is charged."""

from dataclasses import dataclass
from typing import Any, Literal

import torch

from ulpgate._audit.cases import Case, Outcome, Phase
from ulpgate._reference.dtypes import is_continuous
from ulpgate._reference.tape import leaves
from ulpgate._reference.tracing import storage_of
from ulpgate._watch.calls import Call
from ulpgate._watch.state import is_in_backward
from ulpgate._watch.values import local
from ulpgate._watch.watcher import Watcher


def reals_in(value: Any) -> list[torch.Tensor]:
    """This rank's part of each floating-point tensor that has plain values."""
    tensors = (local(each) for each in leaves(value, torch.Tensor))
    return [t for t in tensors if t is not None and is_continuous(t.dtype) and t.numel()]


def module_of(weight: str) -> str:
    return weight.rpartition(".")[0]


@dataclass(frozen=True)
class Place:
    module: str
    phase: Phase
    call: Call | None = None


class Ledger:
    def __init__(self, watcher: Watcher, model: torch.nn.Module) -> None:
        self._watcher, self.model = watcher, model
        #: As reports show them: with the names of PyTorch's wrappers in them.
        self.names = {module: name for name, module in model.named_modules()}
        self.cases: list[Case] = []
        #: Each with the call in which it ran. A reference for that call may stand for it.
        self.unjudged: list[tuple[Case, Call | None]] = []
        #: The custom kernels that a reference has run too, and so says nothing of.
        self.plain_kernels: set[str] = set()
        #: What runs outside the modules then, such as clipping, is part of the update.
        self.is_after_backward = False
        #: By their storages, the module of each weight, gradient and optimiser's state.
        self._owners: dict[int, str] = {}

    def note_owners(self, optimizer: Any = None) -> None:
        self._owners.clear()
        for name, weight in self.model.named_parameters():
            state = {} if optimizer is None else optimizer.state.get(weight, {})
            tensors = reals_in([weight, weight.grad, state])
            self._owners.update(dict.fromkeys(map(storage_of, tensors), module_of(name)))

    def place_of(self, call: Call | None, phase: Phase) -> Place:
        return Place("" if call is None else self.names[call.module], phase, call)

    def here(self, tensors: list[torch.Tensor]) -> Place:
        """Of the operation that is running. Its result is the first of its `tensors`."""
        watcher = self._watcher
        if watcher.thread.calls or is_in_backward():
            return self.place_of(watcher.current, "forward" if watcher.thread.calls else "backward")
        if watcher.optimizer is None and not self.is_after_backward:
            return Place("", "forward")
        storages = list(map(storage_of, tensors))
        owners = {self._owners[each] for each in storages if each in self._owners}
        if len(owners) != 1:
            return Place("", "optimizer")
        self._owners[storages[0]] = owners.pop()
        return Place(self._owners[storages[0]], "optimizer")

    def new_case(
        self,
        kernel: str,
        place: Place,
        like: torch.Tensor | None,
        level: Literal["operation", "module"] = "operation",
    ) -> Case:
        like = next(self.model.parameters(), torch.empty(0)) if like is None else like
        time = self._watcher.clock()
        return Case(time, place.module, place.phase, kernel, level, like.dtype, like.device)

    def add(self, owner: Any, place: Place, like: torch.Tensor | None, outcome: Outcome) -> Case:
        """A case of a whole module or optimiser."""
        case = self.new_case(type(owner).__name__, place, like, "module")
        case.outcome = outcome
        self.cases.append(case)
        return case

    def leave_unjudged(self, kernel: str, why: str, place: Place, like: torch.Tensor) -> None:
        case = self.new_case(kernel, place, like)
        advice = "Give reference= or references= to judge what calls it"
        case.outcome = Outcome("inconclusive", f"{why}. {advice}")
        self.unjudged.append((case, place.call))
