"""Judges the calls of one forward pass, and their gradients, against the plain model.

A first run of the plain model finds the modules that have the live bits, which need no more. A
second run records the others, and judges them.
"""

import contextlib
import copy
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.nn import Module
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ulpgate._audit.cases import Outcome, Phase
from ulpgate._audit.ledger import module_of
from ulpgate._audit.module_judge import (
    ModuleJudge,
    differences_between,
    has_same_bits,
    of_epsilons,
    without_budget,
)
from ulpgate._audit.operations import COLLECTIVES
from ulpgate._audit.plain_run import PlainRun
from ulpgate._audit.problems import Tensors
from ulpgate._audit.segment import Comparison, Segment
from ulpgate._audit.unseen import function_of
from ulpgate._audit.weights import Link, Weight, Weights
from ulpgate._watch.calls import Call, nodes_behind
from ulpgate._watch.flows import Flows
from ulpgate._watch.state import random_state, set_random_state
from ulpgate._watch.values import plain_names

MAX_RUNS = 6
#: Failures this far beyond the budget may be work that has moved from one module to another.
MOVED = 3


class _Copying(TorchFunctionMode):
    """deepcopy refuses a tensor that has a graph."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__deepcopy__:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def copy_of(arguments: Any) -> Any:
    with _Copying():
        return copy.deepcopy(arguments)


def host_random_state() -> Any:
    """Python's and NumPy's, from which a model may draw which layers or spans to drop."""
    return random.getstate(), np.random.get_state()


def _set_host_random_state(state: Any) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])


class _Operators(TorchDispatchMode):
    """Notes the plain model's collectives and custom operators."""

    supports_higher_order_operators = True

    def __init__(self, kernels: set[str]) -> None:
        super().__init__()
        self.kernels, self.has_collectives = kernels, False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.has_collectives |= func.namespace in COLLECTIVES
        if func.namespace != "aten":
            self.kernels.add(func.name())
        return func(*args, **(kwargs or {}))


@dataclass
class Root:
    """A live call from which the plain model is run, with what it started from."""

    call: Call
    plain: Module
    arguments: Any
    host_random: Any
    is_training: dict[str, bool]
    #: The live buffers as they were. Those that are no state are dropped when the call ends.
    state: Tensors
    is_lazy: bool = False
    is_judged: bool = False

    def autocast(self) -> dict[str, torch.dtype]:
        """Accelerate turns it on in a `forward` that it gives the live model alone."""
        call = self.call
        is_within = "forward" in vars(call.module) and "forward" not in vars(self.plain)
        return call.autocast or (call.children[0].autocast if is_within and call.children else {})


@dataclass
class Judgement:
    call: Call
    outcomes: dict[Phase, Outcome]
    #: The calls within it that were judged apart.
    children: frozenset[Call]


@dataclass
class Comparer:
    root: Root
    flows: Flows | None
    function_for: Callable[[Call], Callable[..., Any] | None]
    judge: ModuleJudge
    links: list[Link]
    #: It adds the custom kernels that the plain model runs.
    kernels: set[str]
    _judgements: dict[Call, Judgement] = field(default_factory=dict)
    _merged: set[Call] = field(default_factory=set)
    _unequal: set[Call] = field(default_factory=set)
    #: The nodes at which the graphs of the segments that are finished end.
    _ends: set[Any] = field(default_factory=set)

    def __post_init__(self) -> None:
        call = self.root.call
        self._names = plain_names(self.root.plain, call.name)
        self._weights = Weights(
            self.root.plain, call.name, call.weights, self.root.state, self.links
        )
        self._operators = _Operators(self.kernels)
        self._leaking: set[Call] = set()
        for sender, receiver in self.flows.side_channels if self.flows else ():
            if call.holds(receiver) and sender is not None and call.holds(sender):
                self._merged |= {*sender.lineage()} ^ {*receiver.lineage()}
            elif call.holds(receiver):
                self._leaking.add(receiver)

    @contextlib.contextmanager
    def _as_live(self) -> Iterator[None]:
        modes = {module: module.training for module in self._names}
        with contextlib.ExitStack() as exits:
            exits.callback(set_random_state, random_state())
            exits.callback(_set_host_random_state, host_random_state())
            _set_host_random_state(self.root.host_random)
            exits.enter_context(torch.inference_mode(False))
            exits.enter_context(self._weights.in_place())
            exits.enter_context(torch.set_grad_enabled(self.flows is not None))
            for device in {"cpu", "cuda"} if torch.cuda.is_available() else {"cpu"}:
                dtype = self.root.autocast().get(device)
                exits.enter_context(torch.autocast(device, dtype, dtype is not None, False))
            exits.enter_context(self._operators)
            for module, name in self._names.items():
                exits.callback(setattr, module, "training", modes[module])
                module.training = self.root.is_training.get(
                    name, self.root.is_training[self.root.call.name]
                )
            yield

    def _weights_behind(self, tensors: list[torch.Tensor]) -> list[Weight]:
        nodes = nodes_behind((each.grad_fn for each in tensors), self._ends)
        self.kernels.update(map(function_of, nodes))
        self._ends |= {node for node in nodes if node.next_functions}
        leaves = (id(getattr(node, "variable", None)) for node in nodes)
        return [self._weights.by_leaf[each] for each in leaves if each in self._weights.by_leaf]

    def _backward(self, segment: Segment, plain: Module, flows: Flows) -> Any:
        """A comparison, or else the outcome."""
        if any(each.holds(segment.call) for each in flows.redrawn):
            return Comparison()
        if name := segment.cut_off(flows):
            return Outcome("fail", f"{name} gets no gradient, and the plain one does", name)
        if any(segment.is_own(call) for call in self._leaking):
            # As a gradient penalty's does. Only code that is the plain one's needs no more.
            live = segment.call.module
            is_same = type(live) is type(plain) and "forward" not in vars(live)
            why = "a gradient reaches it from outside the model, but by none of its outputs"
            is_plain = (
                is_same and not self.function_for(segment.call) and has_same_bits(segment.forward())
            )
            return Comparison() if is_plain else Outcome("inconclusive", why)
        for name, twin in self._weights.untied.items():
            if module_of(name) == segment.call.name:
                return Outcome("fail", f"{name} is not tied to {twin}, and the plain one is", name)
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            used = self._weights_behind([each.value for each in segment.results])
            return segment.backward(flows, used, self._weights)

    def _finish(self, segment: Segment, plain: Module) -> None:
        call, children = segment.call, frozenset(segment.children)
        self._seen.append(call)
        if call in self._judgements and self._judgements[call].children == children:
            self._weights_behind([each.value for each in segment.results])
            return
        self._judgements.pop(call, None)
        parts: dict[Phase, Any] = {"forward": segment.forward()}
        if self.flows is not None:
            parts["backward"] = self._backward(segment, plain, self.flows)
        outcomes = {}
        for phase, part in parts.items():
            if isinstance(part, Outcome):
                outcomes[phase] = part
            elif not part.found:
                continue
            elif has_same_bits(part) or self._operators.has_collectives:
                outcomes[phase] = without_budget(part, "the plain model talks to other ranks")
            elif segment.tracer is None:
                self._unequal.add(call)
                return
            elif phase == "forward" or outcomes.get("forward", Outcome()).verdict != "fail":
                with (
                    torch.no_grad(),
                    torch.autocast("cpu", enabled=False),
                    torch.autocast("cuda", enabled=False),
                ):
                    outcomes[phase] = self.judge.judge(segment, phase, part)
        if "forward" in outcomes:
            outcomes["forward"].judge_as(of_epsilons(call.module, plain))
        # The gradient of a wrong function says no more.
        if outcomes.get("forward", Outcome()).verdict == "fail":
            outcomes.pop("backward", None)
        self._qualify(segment, plain, outcomes)
        self._judgements[call] = Judgement(call, outcomes, children)

    def _qualify(self, segment: Segment, plain: Module, outcomes: dict[Phase, Outcome]) -> None:
        def is_in_scope(name: str) -> bool:
            prefixes = [f"{child.name}." for child in segment.children]
            return name.startswith(segment.call.name) and not name.startswith(tuple(prefixes))

        unknown = [name for name in self._weights.unknown if is_in_scope(name)]
        missing = [
            n for n, each in self._weights.by_name.items() if not each.links and is_in_scope(n)
        ]
        for outcome in outcomes.values():
            if outcome.verdict == "fail":
                outcome.causes = differences_between(segment.call.module, plain) + outcome.causes
                outcome.causes += [f"it lacks the weight {name}" for name in missing[:1]]
                outcome.causes += [f"the plain one lacks the weight {name}" for name in unknown[:1]]
            if outcome.verdict == "fail" and unknown and missing:
                outcome.verdict, outcome.index = "inconclusive", []
                outcome.message = (
                    f"the plain model has no weight with the name or the values of {unknown[0]}"
                )
        trained = [name for name in unknown if self._weights.unknown[name].edges]
        if trained and "backward" in outcomes:
            outcomes["backward"].judge_as(
                Outcome("inconclusive", f"the plain model has no {trained[0]}")
            )

    def _run(self) -> set[Call]:
        """Until each call has a judgement. Returns those that do not fit their plain ones."""
        for _ in range(MAX_RUNS):
            self._seen: list[Call] = []
            run = PlainRun(
                self._names,
                self.function_for,
                self._merged,
                self._unequal - self._judgements.keys(),
                self._finish,
            )
            with self._as_live():
                run.run(self.root.call, self.root.plain, *copy_of(self.root.arguments))
            self._ends.clear()
            misfits = run.misfits - {self.root.call}
            # The other ranks would not run again.
            if self._operators.has_collectives or not (
                misfits or set(self._seen) - self._judgements.keys()
            ):
                break
            self._merged |= misfits
            for call in {each for misfit in misfits for each in misfit.lineage()}:
                self._judgements.pop(call, None)
        self._judgements = {
            call: self._judgements.get(call) or self._undecided(call) for call in self._seen
        }
        return run.misfits

    @staticmethod
    def _undecided(call: Call) -> Judgement:
        outcome = Outcome("inconclusive", "its calls do not line up with the plain model's")
        return Judgement(call, {"forward": outcome}, frozenset())

    def _is_far_off(self, call: Call) -> bool:
        outcomes = self._judgements[call].outcomes.values()
        return any(each.verdict == "fail" and not 1 < each.budget_used < MOVED for each in outcomes)

    def _merge_moved_work(self) -> None:
        """Modules that fail together, and pass as one, have only shared their work otherwise."""
        families = {}
        for call, judgement in self._judgements.items():
            failed = [each for each in judgement.children if self._is_far_off(each)]
            if len(failed) + self._is_far_off(call) > 1:
                families[call] = failed
        if not families or self._operators.has_collectives:
            return
        before = dict(self._judgements)
        self._merged |= {each for failed in families.values() for each in failed}
        self._unequal |= families.keys()
        self._judgements = {call: each for call, each in before.items() if call not in families}
        self._run()
        for call, failed in families.items():
            joint = self._judgements.get(call)
            if joint is not None and all(
                each.verdict == "pass" for each in joint.outcomes.values()
            ):
                before = {c: each for c, each in before.items() if c not in failed} | {call: joint}
        self._judgements = before

    def compare(self) -> list[Judgement]:
        if self.root.call in self._run():
            outcome = Outcome(
                "fail", "what it returns has another form than what the plain one does"
            )
            self._judgements[self.root.call].outcomes = {"forward": outcome}
        self._merge_moved_work()
        return list(self._judgements.values())
