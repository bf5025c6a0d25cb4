"""Watches the step, hands each event to its judge, and gathers the cases."""

import collections
import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.nn.parallel import DistributedDataParallel

from ulpgate._audit.audit import References
from ulpgate._audit.cases import Case, Outcome, Phase, report_of
from ulpgate._audit.operations import Operations, Place, reals_in
from ulpgate._audit.references import ModuleReferences
from ulpgate._audit.unseen import seeing_triton
from ulpgate._audit.updates import Update
from ulpgate._check.memory import describe_raised
from ulpgate._core import SetupError
from ulpgate._report import Report
from ulpgate._watch.calls import Call
from ulpgate._watch.flows import Flows
from ulpgate._watch.state import is_in_backward
from ulpgate._watch.values import local, plain_names, unwrapped
from ulpgate._watch.watcher import Watcher, patched

Module = torch.nn.Module
#: For each class of model, the audits of this process, by which `merge` tells one from the next.
_audits: collections.Counter[str] = collections.Counter()


def _ranks() -> tuple[int, int]:
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return (
        (torch.distributed.get_rank(), torch.distributed.get_world_size())
        if is_distributed
        else (0, 1)
    )


class Auditor(Watcher):
    def __init__(self, model: Module, reference: Module | None, references: References) -> None:
        super().__init__()
        for name, each in (("its first argument", model), ("reference=", reference or model)):
            if not isinstance(each, Module):
                raise SetupError(
                    f"audit takes a torch.nn.Module as {name}, not {type(each).__name__}"
                )
        self._model, self._references = model, references
        self._names = plain_names(model)
        #: As reports show them: with the names of PyTorch's wrappers in them.
        self._shown = {module: name for name, module in model.named_modules()}
        self._modules = ModuleReferences(self._names, reference, references)
        self._operations = Operations(self, self._place_of)
        self._cases: list[Case] = []
        self._unchecked: dict[str, str] = {}
        self._backward_began = 0
        self._is_after_backward = False
        self._update: Update | None = None
        #: By their storages, the module of each weight, gradient and optimiser's state.
        self._owners: dict[int, str] = {}
        self._hooks = contextlib.ExitStack()

    @contextlib.contextmanager
    def auditing(self) -> Iterator[None]:
        with self._hooks, self.watching(), seeing_triton(self._operations.triton_launched):
            for module in self._shown:
                if module._compiled_call_impl is not None:
                    self._hooks.enter_context(
                        patched(module, "_compiled_call_impl", self.watched_compiled(module))
                    )
            with self._operations:
                yield

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        with super().aside(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield

    def failed(self, error: Exception) -> None:
        self._unchecked.setdefault(
            "a part of the step", f"the audit raised {describe_raised(error)}"
        )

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

    def _module_of(self, call: Call | None) -> str:
        return "" if call is None else self._shown[call.module]

    def _place_of(self, tensors: list[torch.Tensor]) -> Place:
        call = self.current
        if self.thread.calls:
            return Place(self._module_of(call), "forward", call)
        if is_in_backward():
            return Place(self._module_of(call), "backward", call)
        if self.optimizer is None and not self._is_after_backward:
            return Place("", "forward", None)
        storages = [each.untyped_storage()._cdata for each in tensors if local(each) is each]
        owners = {self._owners[each] for each in storages if each in self._owners}
        owner = owners.pop() if len(owners) == 1 else ""
        self._owners.update(dict.fromkeys(storages[:1], owner) if owner else {})
        return Place(owner, "optimizer", None)

    def _weights(self) -> Iterator[tuple[str, str, torch.Tensor]]:
        """Each with its module's name and its own."""
        for name, weight in self._model.named_parameters():
            yield name.rpartition(".")[0], name, weight

    def _note_owners(self, optimizer: Any = None) -> None:
        self._owners.clear()
        for module, _, weight in self._weights():
            state = optimizer.state.get(weight, {}) if optimizer is not None else {}
            tensors = [
                local(t) for t in (weight, weight.grad, *state.values()) if torch.is_tensor(t)
            ]
            self._owners.update(
                {each.untyped_storage()._cdata: module for each in reals_in(tensors)}
            )

    def entering(self, call: Call, args: Any, kwargs: Any) -> None:
        self._is_after_backward = False
        self._modules.entering(call, args, kwargs)

    def left(self, call: Call, outputs: dict[str, torch.Tensor]) -> None:
        for path, tensor in outputs.items():
            for values in reals_in(local(tensor)):
                node = tensor.grad_fn
                function = (
                    node.name().removesuffix("Backward")
                    if isinstance(node, BackwardCFunction)
                    else ""
                )
                place = Place(
                    self._module_of(call),
                    "forward",
                    call,
                    "torch.compile" if call.is_compiled else function,
                )
                self._operations.require_seen(values, bool(place.function), place)
                if call.parent is None:
                    self._operations.non_finite.require_finite(f"the model's {path}", values)
        if self._modules.left(call):
            self._judge_modules(None, False)

    def before_backward(self, roots: list[torch.Tensor], nodes: list[Any]) -> None:
        if roots:
            self._backward_began = self.clock()
        for root in reals_in(roots):
            self._operations.non_finite.require_finite("the loss", root)
        for node in nodes:
            if isinstance(node, BackwardCFunction):
                self._hooks.enter_context(
                    node.register_hook(self._after_custom_backward(node.name()))
                )

    def _after_custom_backward(self, name: str) -> Callable[..., None]:
        def require_seen(gradients: Any, given: Any) -> None:
            with self.aside():
                place = self._place_of([])
                place = Place(place.module, "backward", place.call, name.removesuffix("Backward"))
                sent = {each.untyped_storage()._cdata for each in reals_in(given)}
                for each in reals_in(gradients):
                    self._operations.require_seen(
                        each, each.untyped_storage()._cdata not in sent, place
                    )

        return require_seen

    def _judge_modules(self, flows: Flows | None, keeps_graph: bool, is_last: bool = False) -> None:
        narrow_sums = {
            (
                self._names[self._model.get_submodule(case.module)] if case.module else "",
                case.phase,
            ): case.dtype
            for case in self._operations.cases
            if case.outcome.precision == "pytorch_sum" and case.phase != "optimizer"
        }
        for call, phase, outcome in self._modules.judge(flows, keeps_graph, is_last, narrow_sums):
            tensors = [port.value for port in (*call.outputs.values(), *call.inputs.values())]
            tensor = next(iter(reals_in(tensors) or tensors), torch.empty(0))
            time = (
                call.ended
                if phase == "forward" or flows is None
                else self._end_of_backward(call, flows)
            )
            kernel = type(call.module).__name__
            self._cases.append(
                Case(
                    time,
                    self._module_of(call),
                    phase,
                    kernel,
                    "module",
                    tensor.dtype,
                    tensor.device,
                    outcome,
                )
            )

    def _end_of_backward(self, call: Call, flows: Flows) -> int:
        return max(self._backward_began, *(flows.calls.get(each, 0) for each in call.subtree()))

    def after_backward(self, flows: Flows, keeps_graph: bool) -> None:
        self._is_after_backward = True
        self._note_owners()
        for _, name, weight in self._weights():
            for gradient in reals_in(None if weight.grad is None else local(weight.grad)):
                self._operations.non_finite.require_finite(f"the gradient of {name}", gradient)
        for call in flows.redrawn:
            why = "its checkpoint draws other random numbers when it runs again, so the gradients are of another function"
            outcome = Outcome("fail", why, causes=["the checkpoint does not restore the generator"])
            weight = next(self._model.parameters(), torch.empty(0))
            self._add_case(
                f"{self._module_of(call)}.", "backward", type(call.module).__name__, weight, outcome
            )
        self._judge_modules(flows, keeps_graph)
        if self.optimizer is not None:  # which has run a closure
            self.before_update(self.optimizer)

    def _plain_optimizer(self, optimizer: Any) -> Any:
        return next(
            (each for kind, each in self._references.items() if isinstance(optimizer, kind)), None
        )

    def _add_case(
        self, name: str, phase: Phase, kernel: str, tensor: torch.Tensor, outcome: Outcome
    ) -> Case:
        module = name.rpartition(".")[0]
        self._cases.append(
            Case(
                self.clock(), module, phase, kernel, "module", tensor.dtype, tensor.device, outcome
            )
        )
        return self._cases[-1]

    def _require_all_reduce(self) -> None:
        """DDP's gradients must have met the other ranks' since the last backward pass began."""
        if not self._backward_began or self._operations.last_collective > self._backward_began:
            return
        for wrapper, name in self._shown.items():
            if (
                isinstance(wrapper, DistributedDataParallel)
                and wrapper.process_group.size() > 1
                and not wrapper._comm_hooks
            ):
                why = "the optimiser steps on this rank's own gradients: they were not all-reduced"
                outcome = Outcome(
                    "fail",
                    why,
                    causes=[
                        "no_sync() covers the last backward pass, or the wrapper was not called"
                    ],
                )
                self._add_case(
                    f"{name}.",
                    "backward",
                    type(wrapper).__name__,
                    next(wrapper.parameters()),
                    outcome,
                )

    def before_update(self, optimizer: Any) -> None:
        self._note_owners(optimizer)
        if self.optimizer is None:
            self._require_all_reduce()
        names = {id(weight): name for _, name, weight in self._weights()}
        self._update = Update(optimizer, names, self._plain_optimizer(optimizer), _ranks()[1] > 1)

    def after_update(self, optimizer: Any) -> None:
        update, self._update, kernel = self._update, None, type(optimizer).__name__
        assert update is not None
        for name, weight, outcome in update.outcomes():
            self._add_case(name, "optimizer", kernel, weight, outcome)
        if self._plain_optimizer(optimizer) is not None:
            unjudged = self._operations.unjudged
            unjudged[:] = [(case, call) for case, call in unjudged if case.phase != "optimizer"]
        for _, name, weight in self._weights():
            for values in reals_in(local(weight)):
                self._operations.require_seen(values)
                self._operations.non_finite.require_finite(name, values)
        if _ranks()[1] > 1:
            self._add_case(
                "", "optimizer", kernel, next(self._model.parameters()), Outcome()
            ).details = update.replicas()

    def finish(self, error: BaseException | None) -> Report:
        if error is not None:
            self._unchecked["the rest of the step"] = f"it raised {type(error).__name__}"
        if error is None or isinstance(error, Exception):
            with self.aside():
                self._judge_modules(None, False, is_last=True)
        operations = self._operations
        operations.non_finite.conclude()
        unjudged = {
            (case.module, case.phase, case.kernel): case
            for case, call in reversed(operations.unjudged)
            if not self._modules.has_judged(call, case.phase)
        }
        cases = [*operations.cases, *unjudged.values(), *self._cases]
        if not cases:
            self._unchecked["the step"] = "the block ran no arithmetic of PyTorch's"
        kind, (rank, ranks) = type(unwrapped(self._model)).__name__, _ranks()
        _audits[kind] += 1
        shard = {"number": rank + 1, "count": ranks, "plan": f"{kind} {_audits[kind]}"}
        return report_of(
            cases, self._unchecked | self._modules.unchecked(), self._modules.notes(), shard
        )
