"""Watches the step, hands each event to its judge, and makes the report."""

import collections
import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import Module

from ulpgate._audit.audit import References
from ulpgate._audit.cases import Outcome, report_of
from ulpgate._audit.ledger import Ledger, reals_in
from ulpgate._audit.operations import Operations
from ulpgate._audit.references import ModuleReferences
from ulpgate._audit.unseen import Unseen
from ulpgate._audit.updates import Update, require_all_reduce
from ulpgate._check.memory import describe_raised
from ulpgate._core import SetupError
from ulpgate._report import Report
from ulpgate._watch.calls import Call
from ulpgate._watch.flows import Flows
from ulpgate._watch.state import rank_and_ranks
from ulpgate._watch.values import plain_names, unwrapped
from ulpgate._watch.watcher import Watcher, patched

#: For each class of model, the audits of this process, by which `merge` tells one from the next.
_audits: collections.Counter[str] = collections.Counter()


class Auditor(Watcher):
    def __init__(self, model: Module, reference: Module | None, references: References) -> None:
        super().__init__()
        for each in (model, *([] if reference is None else [reference])):
            if not isinstance(each, Module):
                raise SetupError(
                    f"a model to audit is a torch.nn.Module, not {type(each).__name__}"
                )
        self._model, self._references = model, references
        self._names = plain_names(model)
        self._ledger = Ledger(self, model)
        self._modules = ModuleReferences(reference, references, self._ledger.plain_kernels)
        self._unseen = Unseen(self, self._ledger)
        self._operations = Operations(self, self._ledger, self._unseen)
        self._non_finite = self._operations.non_finite
        self._unchecked: dict[str, str] = {}
        self._backward_began = 0
        self._update: Update | None = None

    @contextlib.contextmanager
    def auditing(self) -> Iterator[None]:
        with self.watching(), self._unseen.watching(), contextlib.ExitStack() as exits:
            for module in self._model.modules():
                if module._compiled_call_impl is not None:
                    watched = self.watched_compiled(module)
                    exits.enter_context(patched(module, "_compiled_call_impl", watched))
            with self._operations:
                yield

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        with super().aside(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield

    def failed(self, error: Exception) -> None:
        why = f"the audit raised {describe_raised(error)}"
        self._unchecked.setdefault("a part of the step", why)

    def name_of(self, module: Module) -> str | None:
        return self._names.get(module)

    def wants(self, call: Call) -> bool:
        return self._modules.wants(call)

    def keep(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._modules.keep(tensor)

    def keep_weight(self, name: str, weight: torch.Tensor) -> torch.Tensor:
        return self._modules.keep_weight(name, weight)

    def add(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return first + second.reshape(first.shape)

    def are_equal(self, first: torch.Tensor, second: torch.Tensor | None) -> bool:
        return second is not None and torch.equal(first, second)

    def entering(self, call: Call, args: Any, kwargs: Any) -> None:
        self._ledger.is_after_backward = False
        self._modules.entering(call, args, kwargs)

    def left(self, call: Call, outputs: dict[str, torch.Tensor]) -> None:
        for path, tensor in outputs.items():
            self._unseen.returned(call, tensor)
            if call.parent is None:
                self._non_finite.require_finite(f"the model's {path}", reals_in(tensor))
        if self._modules.left(call):
            self._judge_modules(None)

    def before_backward(
        self, roots: list[torch.Tensor], nodes: list[Any], is_partial: bool
    ) -> None:
        self._backward_began = self.clock() if roots else self._backward_began
        self._non_finite.require_finite("the loss", reals_in(roots))
        for node in nodes:
            self._unseen.watch_backward(node)

    def _judge_modules(
        self, flows: Flows | None, keeps_graph: bool = False, is_last: bool = False
    ) -> None:
        ledger = self._ledger
        narrow_sums = {
            (self._names[unwrapped(self._model.get_submodule(case.module))], case.phase): case.dtype
            for case in ledger.cases
            if case.outcome.precision == "pytorch_sum"
        }
        for call, phase, outcome in self._modules.judge(flows, keeps_graph, is_last, narrow_sums):
            tensors = reals_in([port.value for port in call.outputs.values()])
            place = ledger.place_of(call, phase)
            case = ledger.add(call.module, place, next(iter(tensors), None), outcome)
            case.time = call.ended
            if phase == "backward" and flows is not None:
                ends = (flows.calls.get(each, 0) for each in call.subtree())
                case.time = max(self._backward_began, *ends)

    def after_backward(self, flows: Flows, keeps_graph: bool) -> None:
        self._ledger.is_after_backward = True
        self._ledger.note_owners()
        for name, weight in self._model.named_parameters():
            self._non_finite.require_finite(f"the gradient of {name}", reals_in(weight.grad))
        for call in flows.redrawn:
            outcome = Outcome(
                "fail", "its checkpoint draws other random numbers when it runs again"
            )
            self._ledger.add(call.module, self._ledger.place_of(call, "backward"), None, outcome)
        self._judge_modules(flows, keeps_graph)
        if self.optimizer is not None:  # which has run a closure
            self.before_update(self.optimizer)

    def before_update(self, optimizer: Any) -> None:
        self._ledger.note_owners(optimizer)
        if self._backward_began > self._operations.last_collective:
            require_all_reduce(self._ledger)
        plains = (each for kind, each in self._references.items() if isinstance(optimizer, kind))
        self._update = Update(self._ledger, optimizer, next(plains, None))

    def after_update(self, optimizer: Any) -> None:
        for name, weight in self._model.named_parameters():
            self._unseen.reading(reals_in(weight))
            self._non_finite.require_finite(name, reals_in(weight))
        update, self._update = self._update, None
        if update is not None:
            update.finish()

    def finish(self, error: BaseException | None) -> Report:
        if error is not None:
            self._unchecked["the rest of the step"] = f"it raised {type(error).__name__}"
        if error is None or isinstance(error, Exception):
            with self.aside():
                self._judge_modules(None, is_last=True)
        self._non_finite.conclude()
        unjudged = {}
        for case, call in reversed(self._ledger.unjudged):
            if case.kernel in self._ledger.plain_kernels:
                case.outcome.message = "the reference runs the same kernel: give it a plain one"
            elif self._modules.has_judged(call, case.phase):
                continue
            unjudged[case.module, case.phase, case.kernel] = case
        cases, notes = [*self._ledger.cases, *unjudged.values()], self._modules.notes()
        if not cases:
            self._unchecked["the step"] = "the block ran no arithmetic of PyTorch's"
        if names := sorted(self._operations.without_values):
            notes.append(f"Untested: {', '.join(names)}, on sparse or other special tensors.")
        kind, (rank, ranks) = type(unwrapped(self._model)).__name__, rank_and_ranks()
        _audits[kind] += 1
        shard = {"number": rank + 1, "count": ranks, "plan": f"{kind} {_audits[kind]}"}
        return report_of(cases, self._unchecked | self._modules.unchecked(), notes, shard)
