"""Sees each of PyTorch's operations as the step runs it, and has it judged."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from ulpgate._audit import attention, attention_dropout, formulas, recipe
from ulpgate._audit.cases import Case, Outcome, Phase
from ulpgate._audit.non_finite import NonFinite, range_of
from ulpgate._audit.operation_judge import judge_problems
from ulpgate._audit.unseen import Checksums, custom_function
from ulpgate._check.memory import describe_raised
from ulpgate._reference.dropout import fault_of_mask
from ulpgate._reference.tape import leaves, mapped
from ulpgate._watch.calls import Call
from ulpgate._watch.state import random_state
from ulpgate._watch.values import local
from ulpgate._watch.watcher import Watcher

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
COLLECTIVES = ("c10d", "_c10d_functional", "c10d_functional", "_dtensor")
#: Their operations keep books, or copy.
BOOKKEEPING = ("profiler", "prim", "fsdp", "inductor", "_c10d_functional_autograd", *COLLECTIVES)
#: The elements of a dropout's mask whose rate is tested.
MAX_MASK = 1 << 20


@dataclass(frozen=True)
class Place:
    module: str
    phase: Phase
    call: Call | None
    #: The autograd.Function that is running, if one is.
    function: str = ""


def reals_in(value: Any) -> list[torch.Tensor]:
    return [t for t in leaves(value, torch.Tensor) if formulas.is_judged(t) and local(t) is t]


def _is_builtin(func: Any) -> bool:
    """Whether neither a library nor another mode has put its own kernel in PyTorch's place."""
    prefix = f"aten/{func.name().partition('::')[2]}/"
    keys = [key.removeprefix(prefix) for key in torch.library._impls if key.startswith(prefix)]
    return not {"CPU", "CUDA"} & set(keys)


@functools.cache
def _is_composite(func: Any) -> bool:
    """Whether it only calls other operations. In inference mode such a one arrives whole."""
    if not hasattr(func, "_op_dk") or func.name() == "aten::_fused_rms_norm":
        return False
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, func.name())
    is_known = torch._C._dispatch_has_kernel(func.name())
    return is_known and has_kernel(COMPOSITE) and not (has_kernel("CPU") or has_kernel("CUDA"))


def _fault_of_rate(kept: torch.Tensor, dropout: float) -> str:
    return fault_of_mask(kept.reshape(-1)[:MAX_MASK], 1 - dropout)


class Operations(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Or `torch.compile` would run eagerly, with other bits."""
        return True

    def __init__(self, watcher: Watcher, place_of: Callable[[list[torch.Tensor]], Place]) -> None:
        """`place_of` is given an operation's tensors."""
        super().__init__()
        self._watcher, self._place_of = watcher, place_of
        self.cases: list[Case] = []
        #: Each with the call in which it ran. A reference for that call may stand for it.
        self.unjudged: list[tuple[Case, Call | None]] = []
        self.non_finite = NonFinite()
        self.last_collective = 0
        self._recipes, self._checksums = recipe.Recipes(), Checksums()
        #: By the output of a fused attention, the mask of its dropout.
        self._masks = WeakIdKeyDictionary()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(hasattr(kind, "__tensor_flatten__") for kind in types):
            return NotImplemented  # so that it runs its own operations, on plain tensors
        if (
            types
            or not self._watcher.is_active
            or (getattr(func, "is_view", False) and func.name() != "aten::lift_fresh")
        ):
            return func(*args, **kwargs)
        if _is_composite(func):
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        has_modes = torch._C._len_torch_dispatch_stack() > 0
        before = None
        with self._watcher.aside():
            before = self._before(func, args, kwargs)
        result = func(*args, **kwargs)
        with self._watcher.aside(), torch._C.DisableTorchFunction():
            self._after(func, args, kwargs, before, result, has_modes)
        return result

    def _before(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Its arguments, with copies of those that it changes, and the generators' state."""
        for tensor in reals_in([args, kwargs]):
            self.require_seen(
                tensor,
                is_made=isinstance(tensor.grad_fn, torch.autograd.function.BackwardCFunction),
            )
        if func.namespace != "aten" or not formulas.has_arithmetic(func):
            return None
        arguments = formulas.bound(func, args, kwargs)
        written = [arguments[name] for name in formulas.written_by(func)]
        changed = {each.untyped_storage()._cdata for each in reals_in(written)}

        def kept(value: Any) -> Any:
            is_real = torch.is_tensor(value) and local(value) is value
            return value.clone() if is_real and value.untyped_storage()._cdata in changed else value

        state = random_state() if arguments.get("dropout_p") else None
        return mapped(kept, arguments) if changed else arguments, state

    def new_case(self, kernel: str, place: Place, tensor: torch.Tensor) -> Case:
        time = self._watcher.clock()
        return Case(
            time, place.module, place.phase, kernel, "operation", tensor.dtype, tensor.device
        )

    def leave_unjudged(self, kernel: str, why: str, place: Place, tensor: torch.Tensor) -> None:
        case = self.new_case(kernel, place, tensor)
        case.outcome = Outcome(
            "inconclusive", f"{why}. Give reference= or references= to judge its module"
        )
        self.unjudged.append((case, place.call))

    def require_seen(
        self, tensor: torch.Tensor, is_made: bool = False, place: Place | None = None
    ) -> None:
        """If it `is_made` within the step, then an operation in sight must have made it."""
        writer = self._checksums.changed_since(tensor)
        if writer is None and is_made and not self._checksums.is_known(tensor):
            node = tensor.grad_fn
            mark = node and self._watcher.graph.mark_of(node)
            self._checksums.forget(tensor)
            writer = place or self._place_of([tensor])
            if node is not None and place is None and not mark:
                writer = Place(
                    writer.module, writer.phase, writer.call, node.name().removesuffix("Backward")
                )
            elif place is None:
                return
        if writer is not None:
            why = "it writes a tensor out of the sight of PyTorch's dispatcher"
            self.leave_unjudged(writer.function or "a custom kernel", why, writer, tensor)

    def triton_launched(self, name: str, tensors: list[torch.Tensor]) -> None:
        if self._watcher.is_active and tensors:
            with self._watcher.aside():
                self.leave_unjudged(
                    name, "it is a Triton kernel", self._place_of(tensors), tensors[0]
                )
                for tensor in tensors:
                    self._checksums.forget(tensor)

    def _after(
        self, func: Any, args: Any, kwargs: Any, before: Any, result: Any, has_modes: bool
    ) -> None:
        given, made = reals_in([args, kwargs]), reals_in(result)
        if func.namespace in COLLECTIVES:
            self.last_collective = self._watcher.clock()
            for tensor in given + made:
                self._checksums.forget(tensor)
            return
        arguments = formulas.bound(func, args, kwargs) if hasattr(func, "_schema") else {}
        if arguments:
            made += reals_in([arguments[name] for name in formulas.written_by(func)])
        made = list({id(each): each for each in made}.values())
        if not made:
            return
        place = self._place_of(made + given)
        name = formulas.name_of(func) if arguments else func.name()
        if name.startswith(("empty", "new_empty", "zeros", "lift_fresh", "clone")):
            place = Place(place.module, place.phase, place.call, custom_function())
        for tensor in made:
            self._checksums.written(tensor, place)
        if name == "lift_fresh" and place.function and not made[0].untyped_storage().resizable():
            self.leave_unjudged(place.function, "it computes with NumPy", place, made[0])
        elif func.namespace not in ("aten", *BOOKKEEPING):
            self.leave_unjudged(func.name(), "it is a custom operator", place, made[0])
        elif before is None:
            self._moved(name, arguments, given, made, place)
        else:
            case = self.new_case(f"aten.{func.overloadpacket.__name__}", place, made[0])
            self._judge(case, func, before, arguments, result, has_modes, place)
            self._follow(case, name, before[0], made)

    def _moved(self, name: str, arguments: Any, given: Any, made: Any, place: Place) -> None:
        self.non_finite.hand_on(given, made)
        if name not in ("_to_copy", "arange") or made[0].itemsize > 2:
            return
        case, out = self.new_case(f"aten.{name}", place, made[0]), made[0]
        if text := recipe.rounded_positions(arguments.get("self"), out):
            case.outcome.note("positions", text)
        low, high = range_of(out)
        is_origin = self.non_finite.follow(case, given, out, low, high)
        if text := recipe.near_limit(out, low, high):
            case.outcome.note("near_limit", text)
        if is_origin or case.outcome.precision:
            self.cases.append(case)

    def _mask_of(self, func: Any, name: str, before: Any, result: Any) -> Any:
        arguments, state = before
        if state is None:
            return None
        if "efficient" in name:
            seeds = (
                result[2:]
                if name in attention.FORWARD
                else [arguments[f"philox_{key}"] for key in ("seed", "offset")]
            )
            return attention_dropout.of_efficient_attention(arguments, *seeds)
        if name in attention.FORWARD:
            self._masks[result[0].untyped_storage()] = (
                func,
                arguments | {"query": None, "key": None, "value": None},
                state,
            )
            return attention_dropout.by_probing(func, arguments, state)
        if arguments["out"].untyped_storage() not in self._masks:
            raise LookupError("its forward pass, which drew the mask of its dropout, was not seen")
        forward, options, state = self._masks[arguments["out"].untyped_storage()]
        tensors = {key: arguments[key] for key in ("query", "key", "value")}
        return attention_dropout.by_probing(forward, options | tensors, state)

    def _judge(
        self,
        case: Case,
        func: Any,
        before: Any,
        after: Any,
        result: Any,
        has_modes: bool,
        place: Place,
    ) -> None:
        name, arguments = formulas.name_of(func), before[0]
        try:
            fault = ""
            if name in attention.OPERATIONS:
                kept = self._mask_of(func, name, before, result)
                problems: Any = [attention.problem_of(name, arguments, result, kept)]
                if kept is not None and not arguments["is_causal"]:
                    fault = _fault_of_rate(kept, arguments["dropout_p"])
            else:
                problems = formulas.problems_of(func, arguments, after, result)
                if name == "native_dropout" and arguments["train"] is not False:
                    fault = _fault_of_rate(result[1], arguments["p"])
            case.outcome = judge_problems(problems, _is_builtin(func) and not has_modes)
            case.outcome.judge_as(Outcome("fail" if fault else "pass", fault))
            self.cases.append(case)
        except Exception as error:
            case.outcome = Outcome(
                "inconclusive", f"it has no form in fp64 here: {describe_raised(error)}"
            )
            self.unjudged.append((case, place.call))

    def _follow(self, case: Case, name: str, arguments: Any, made: list[torch.Tensor]) -> None:
        if name.startswith("_amp_foreach"):
            self.non_finite.expect_overflow()
        # Fused attention's log-sum-exp has infinities for rows with no key, and for its padding.
        for out in made[:1] if name in attention.FORWARD else made:
            low, high = range_of(out)
            self.non_finite.follow(case, reals_in(arguments), out, low, high)
            if text := recipe.near_limit(out, low, high):
                case.outcome.note("near_limit", text)
        if case.phase != "optimizer":
            self._recipes.follow(name, case.module, arguments, made[0], case.outcome)
