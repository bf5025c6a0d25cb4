"""The plain model and functions of an audit: what is kept for them, and when they are run."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import Module
from torch.utils.weak import WeakIdKeyDictionary

from ulpgate._audit.audit import References
from ulpgate._audit.cases import Outcome, Phase
from ulpgate._audit.module_judge import ModuleJudge
from ulpgate._audit.modules import Comparer, Root, copy_of, host_random_state
from ulpgate._audit.tape_judge import are_equal
from ulpgate._audit.weights import Link, members_of
from ulpgate._check.memory import describe_raised
from ulpgate._core import SetupError
from ulpgate._watch.calls import Call
from ulpgate._watch.flows import Flows
from ulpgate._watch.values import plain_names

#: Buffers that are a model's state, as weights are, even in a pass that does not change them.
STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def _is_copy(first: torch.Tensor, second: torch.Tensor) -> bool:
    is_alike = (first.shape, first.dtype, first.device) == (
        second.shape,
        second.dtype,
        second.device,
    )
    return is_alike and are_equal(first, second)


class ModuleReferences:
    def __init__(self, model: Module | None, functions: References, kernels: set[str]) -> None:
        """It adds to `kernels` the custom ones that the plain code runs."""
        for kind, function in functions.items():
            if not (isinstance(kind, type) and callable(function)):
                raise SetupError(
                    f"references= takes a function for each class, not {kind!r}: {function!r}"
                )
        self._model, self._kernels = model, kernels
        self._functions = {
            kind: each for kind, each in functions.items() if issubclass(kind, Module)
        }
        self._plain = {
            name: each for each, name in (plain_names(model) if model is not None else {}).items()
        }
        members = members_of(model, "", "_parameters") if model is not None else ()
        self._weights = {name: holder[key] for name, holder, key in members}
        self._frozen: set[str] = set()
        self._links: list[Link] = []
        self._roots: list[Root] = []
        self._copies = WeakIdKeyDictionary()
        self._judged: dict[Call, set[Phase]] = {}
        self._used: set[type] = set()
        self._has_run = False

    def _function_for(self, call: Call) -> Callable[..., Any] | None:
        kind = next((each for each in type(call.module).__mro__ if each in self._functions), None)
        self._used |= {kind} if kind else set()
        return self._functions[kind] if kind else None

    def wants(self, call: Call) -> bool:
        return call.name in self._plain or self._function_for(call) is not None

    def keep(self, tensor: torch.Tensor) -> torch.Tensor:
        """A copy, since the step may change it. One that passes many boundaries has one copy."""
        known = self._copies.get(tensor)
        if known is None or not _is_copy(known, tensor):
            with torch.inference_mode(False):
                known = self._copies[tensor] = tensor.detach().clone()
        return known

    def keep_weight(self, name: str, weight: torch.Tensor) -> torch.Tensor:
        own: Any = self._weights.get(name)
        if own is not None and own.requires_grad and not weight.requires_grad:
            self._frozen.add(name)
        is_apart = (
            type(own) is torch.nn.Parameter
            and not own.is_meta
            and own.data_ptr() != weight.data_ptr()
        )
        return own.detach() if is_apart and _is_copy(own, weight) else self.keep(weight)

    def entering(self, call: Call, args: Any, kwargs: Any) -> None:
        if not call.is_wanted or (call.parent is not None and call.parent.is_wanted):
            return
        buffers = members_of(call.module, call.name, "_buffers")
        with torch.inference_mode(False):
            root = Root(
                call,
                self._plain.get(call.name, call.module),
                copy_of((args, kwargs)),
                host_random_state(),
                {name: each.training for each, name in plain_names(call.module, call.name).items()},
                {name: holder[key].clone() for name, holder, key in buffers},
            )
        root.is_lazy = any(map(torch.nn.parameter.is_lazy, call.module.parameters()))
        self._roots.append(root)

    def left(self, call: Call) -> bool:
        """Returns whether there is a call to judge now, since no gradient will come to it."""
        root = next((each for each in self._roots if each.call is call), None)
        if root is not None:
            after = {
                name: holder[key]
                for name, holder, key in members_of(call.module, call.name, "_buffers")
            }
            root.state = {
                name: each
                for name, each in root.state.items()
                if name.endswith(STATISTICS) or (name in after and not _is_copy(each, after[name]))
            }
        return call.parent is None and any(map(self._has_no_graph, self._roots))

    @staticmethod
    def _has_no_graph(root: Root) -> bool:
        is_checkpointed = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
        *_, top = root.call.lineage()
        has_edges = any(port.edges for port in root.call.outputs.values())
        return (
            bool(root.call.ended)
            and not (has_edges or is_checkpointed)
            and (top is root.call or not torch.is_grad_enabled())
        )

    def judge(
        self, flows: Flows | None, keeps_graph: bool, is_last: bool, narrow_sums: Any
    ) -> Iterator[tuple[Call, Phase, Outcome]]:
        """The calls that the backward pass has reached, or with none, that have no graph."""
        judge = ModuleJudge(narrow_sums)
        for root in list(self._roots):
            is_due = is_last or (root.call in flows.calls if flows else self._has_no_graph(root))
            if is_due and root.call.ended and (flows is not None or not root.is_judged):
                yield from self._judge(root, flows, judge)
                root.is_judged = self._has_run = True
            if is_due and not keeps_graph:
                self._roots.remove(root)
                for call in root.call.subtree():
                    call.inputs, call.outputs, call.weights = {}, {}, {}

    def _judge(
        self, root: Root, flows: Flows | None, judge: ModuleJudge
    ) -> Iterator[tuple[Call, Phase, Outcome]]:
        if root.is_lazy:
            why = "its lazy weights were made in this very pass: run one before the audit"
            yield root.call, "forward", Outcome("inconclusive", why)
            return
        try:
            judgements = Comparer(
                root, flows, self._function_for, judge, self._links, self._kernels
            ).compare()
        except Exception as error:
            yield (
                root.call,
                "forward",
                Outcome("inconclusive", f"the plain model raised {describe_raised(error)}"),
            )
            return
        for judgement in judgements:
            call = judgement.call
            # A module within one that has a function is its own plain one.
            if self._model is None and self._function_for(call) is None:
                self._judged[call] = set()
                continue
            self._judged[call] = {"forward", "backward"} if flows else {"forward"}
            for phase, outcome in judgement.outcomes.items():
                if phase == "backward" or not root.is_judged:
                    yield call, phase, outcome

    def has_judged(self, call: Call | None, phase: Phase) -> bool:
        """Whether the code of that call has met a plain one's."""
        lineage = call.lineage() if call else ()
        return phase in next((self._judged[each] for each in lineage if each in self._judged), ())

    def unchecked(self) -> dict[str, str]:
        why = "the block made no call of it that the audit could see"
        unused = {
            f"references= for {kind.__name__}": why
            for kind in self._functions
            if kind not in self._used
        }
        return unused | (
            {"the model against reference=": why}
            if self._model is not None and not self._has_run
            else {}
        )

    def notes(self) -> list[str]:
        if self._model is not None:
            frozen = sorted(self._frozen)
            listed = ", ".join(frozen[:3]) + f" and {len(frozen) - 3} more" * (len(frozen) > 3)
            return [f"Frozen, though the plain model trains them: {listed}."] * bool(frozen)
        return ["Operations are judged as they are called. A wrong formula needs reference=."]
