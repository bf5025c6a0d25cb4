"""Sees each of PyTorch's operations as the step runs it, and has it judged."""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ulpgate._audit import attention, built_in, formulas, recipe
from ulpgate._audit.attention_dropout import DropoutMasks
from ulpgate._audit.cases import Case, Outcome
from ulpgate._audit.ledger import Ledger, Place, reals_in
from ulpgate._audit.non_finite import NonFinite, range_of
from ulpgate._audit.operation_judge import judge_problems
from ulpgate._audit.unseen import Unseen
from ulpgate._check.memory import describe_raised
from ulpgate._core import SetupError
from ulpgate._reference.dropout import fault_of_mask
from ulpgate._reference.tape import leaves, mapped
from ulpgate._reference.tracing import storage_of
from ulpgate._watch.state import random_state
from ulpgate._watch.values import local
from ulpgate._watch.watcher import Watcher

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
COLLECTIVES = ("c10d", "_c10d_functional", "c10d_functional", "_dtensor")
#: Their operations keep books, or copy.
BOOKKEEPING = ("profiler", "prim", "fsdp", "inductor", "_c10d_functional_autograd")
#: The elements of a dropout's mask whose rate is tested.
MAX_MASK = 1 << 20


def _is_builtin(func: Any) -> bool:
    """Whether neither a library nor another mode has put its own kernel in PyTorch's place."""
    replaced = {f"{func.name().replace('::', '/')}/{device}" for device in ("CPU", "CUDA")}
    return not (replaced & torch.library._impls or torch._C._len_torch_dispatch_stack())


@functools.cache
def _is_composite(func: Any) -> bool:
    """Whether it only calls other operations. In inference mode such a one arrives whole."""
    if not hasattr(func, "_op_dk") or func.name() == "aten::_fused_rms_norm":
        return False
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, func.name())
    is_known = torch._C._dispatch_has_kernel(func.name())
    return is_known and has_kernel(COMPOSITE) and not (has_kernel("CPU") or has_kernel("CUDA"))


@dataclass
class _Operation:
    func: Any
    is_builtin: bool
    #: By name. A higher-order operator has no names.
    arguments: dict[str, Any]
    #: If it has arithmetic: the same, with copies of those that it changes.
    before: dict[str, Any] | None = None
    #: If it has dropout within attention: the generators' state.
    random: list[torch.Tensor] | None = None
    result: Any = None


class Operations(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Or `torch.compile` would run eagerly, with other bits."""
        return True

    def __init__(self, watcher: Watcher, ledger: Ledger, unseen: Unseen) -> None:
        super().__init__()
        self._watcher, self._ledger, self._unseen = watcher, ledger, unseen
        self.non_finite = NonFinite()
        self.last_collective = 0
        #: Those with arithmetic on sparse, nested or quantised tensors, or on another library's.
        self.without_values: set[str] = set()
        self._recipes, self._masks = recipe.Recipes(), DropoutMasks()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(hasattr(kind, "__tensor_flatten__") for kind in types):
            return NotImplemented  # so that it runs its own operations, on plain tensors
        is_view = getattr(func, "is_view", False) and func.name() != "aten::lift_fresh"
        if is_view or not self._watcher.is_active:
            return func(*args, **kwargs)
        if _is_composite(func):
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        has_names = isinstance(func, torch._ops.OpOverload)
        arguments = formulas.bound(func, args, kwargs) if has_names else {"": [args, kwargs]}
        operation = _Operation(func, _is_builtin(func), arguments)
        with self._watcher.aside(), torch._C.DisableTorchFunction():
            self._before(operation)
        operation.result = func(*args, **kwargs)
        with self._watcher.aside(), torch._C.DisableTorchFunction():
            self._after(operation)
        return operation.result

    def _before(self, operation: _Operation) -> None:
        func, arguments = operation.func, operation.arguments
        self._unseen.reading(reals_in(arguments))
        if func.namespace != "aten" or not formulas.has_arithmetic(func):
            return
        if any(local(each) is not each for each in leaves(arguments, torch.Tensor)):
            self.without_values.add(formulas.name_of(func))
            return
        written = reals_in([arguments[name] for name in formulas.written_by(func)])
        changed = set(map(storage_of, written))

        def kept(value: Any) -> Any:
            return (
                value.clone() if torch.is_tensor(value) and storage_of(value) in changed else value
            )

        operation.before = mapped(kept, arguments) if changed else arguments
        operation.random = random_state() if arguments.get("dropout_p") else None

    def _after(self, operation: _Operation) -> None:
        func, arguments = operation.func, operation.arguments
        given, made = reals_in(arguments), reals_in(operation.result)
        if func.namespace in COLLECTIVES:
            self.last_collective = self._watcher.clock()
            self._unseen.forget(given + made)
            return
        if isinstance(func, torch._ops.OpOverload):
            made += reals_in([arguments[name] for name in formulas.written_by(func)])
        if not (made := list({id(each): each for each in made}.values())):
            return
        place = self._ledger.here(made + given)
        name = formulas.name_of(func) if func.namespace == "aten" else func.name()
        self._unseen.written(name, made, place)
        if call := built_in.call_of(func.name(), arguments, operation.result):
            self._as_built_in(call, operation, place)
        elif func.namespace not in ("aten", *BOOKKEEPING):
            self._ledger.leave_unjudged(name, "it is a custom operator", place, made[0])
        elif operation.before is None:
            self.non_finite.hand_on(given, made)
            if name in ("_to_copy", "arange") and made[0].itemsize <= 2:
                self._narrowed(
                    self._ledger.new_case(f"aten.{name}", place, made[0]), arguments, made[0]
                )
        else:
            self._computed(operation, operation.before, place, made)

    def _follow_range(self, case: Case, given: Any, out: torch.Tensor) -> bool:
        """Returns whether it makes a NaN or an infinity."""
        low, high = range_of(out)
        if text := recipe.near_limit(out, low, high):
            case.outcome.note("near_limit", text)
        return self.non_finite.follow(case, reals_in(given), out, low, high)

    def _narrowed(self, case: Case, arguments: dict[str, Any], out: torch.Tensor) -> None:
        """A cast has a case only if there is something to say of it."""
        if text := recipe.rounded_positions(arguments.get("self"), out):
            case.outcome.note("positions", text)
        if self._follow_range(case, arguments, out) or case.outcome.precision:
            self._ledger.cases.append(case)

    def _judge(self, operation: _Operation, before: dict[str, Any]) -> Outcome:
        func, result, name = operation.func, operation.result, formulas.name_of(operation.func)
        kept, rate = None, before.get("dropout_p", before.get("p", 0))
        if name in attention.OPERATIONS:
            if operation.random is not None:
                kept = self._masks.of(func, before, result, operation.random)
            problems = [attention.problem_of(name, before, result, kept)]
        else:
            problems = list(formulas.problems_of(func, before, operation.arguments, result))
            kept = result[1] if name == "native_dropout" and before["train"] is not False else None
        outcome = judge_problems(problems, operation.is_builtin)
        if outcome.verdict == "fail" and name == "_fused_adamw":
            outcome.causes += built_in.causes_of_update(before, operation.arguments)
        # What a causal mask hides was never drawn.
        if kept is not None and not before.get("is_causal"):
            fault = fault_of_mask(kept.reshape(-1)[:MAX_MASK], 1 - rate)
            outcome.judge_as(Outcome("fail" if fault else "pass", fault))
        return outcome

    def _as_built_in(self, call: built_in.Call, operation: _Operation, place: Place) -> None:
        out = reals_in(call.tensors)[-1]
        case = self._ledger.new_case(operation.func.name().replace("::", "."), place, out)
        try:
            case.outcome = call.judge()
            self._ledger.cases.append(case)
        except SetupError as error:
            case.outcome = Outcome("inconclusive", f"it is no call of {call.op}: {error}")
            self._ledger.unjudged.append((case, place.call))
        self._follow_range(case, operation.arguments, out)

    def _computed(
        self, operation: _Operation, before: dict[str, Any], place: Place, made: list[torch.Tensor]
    ) -> None:
        name = formulas.name_of(operation.func)
        case = self._ledger.new_case(
            f"aten.{operation.func.overloadpacket.__name__}", place, made[0]
        )
        try:
            case.outcome = self._judge(operation, before)
            self._ledger.cases.append(case)
        except Exception as error:
            why = f"it has no form in fp64 here: {describe_raised(error)}"
            case.outcome = Outcome("inconclusive", why)
            self._ledger.unjudged.append((case, place.call))
        if name.startswith("_amp_foreach"):
            self.non_finite.expect_overflow()
        # Fused attention's log-sum-exp has infinities for rows with no key, and for its padding.
        for out in made[:1] if name in attention.FORWARD else made:
            self._follow_range(case, before, out)
        if place.phase != "optimizer":
            self._recipes.follow(name, place.module, before, made[0], case.outcome)
