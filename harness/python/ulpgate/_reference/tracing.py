"""Records a tape while a function runs in its own dtypes."""

import contextlib
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ulpgate._reference import optimisers, sdpa
from ulpgate._reference.decompositions import DECOMPOSITIONS
from ulpgate._reference.dtypes import is_continuous, is_packed, is_real
from ulpgate._reference.operations import ORDERINGS, RANKINGS, kind_of
from ulpgate._reference.source import Source, current_source
from ulpgate._reference.tape import Kind, Ref, Step, Tape, leaves, mapped

ESCAPES = {"numpy", "tolist", "data_ptr", "__array__", "__dlpack__"}
#: The most values of which `tolist()` makes a step each.
MAX_LISTED = 1024
STALE_VIEW = "a tensor that it has changed through view(dtype)"
#: PyTorch's own steps show these; oneDNN's and cuDNN's do not.
RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
#: A replay holds values and not bits, so for it these views are copies.
REINTERPRETATIONS = {"aten::view.dtype", "aten::view_as_real", "aten::view_as_complex"}


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def written_arguments(func: Any) -> list[str]:
    arguments = func._schema.arguments
    return [each.name for each in arguments if each.alias_info and each.alias_info.is_write]


def _laid_out_as(result: Any, native: Any) -> Any:
    """What follows may view a result, or count on its dtype, as PyTorch's own kernel gives it."""
    if isinstance(native, list | tuple):
        return type(native)(map(_laid_out_as, result, native))
    if not isinstance(native, torch.Tensor) or result is None:
        return result if native is not None else None
    if result.shape != native.shape or (result.dtype, result.stride()) == (
        native.dtype,
        native.stride(),
    ):
        return result
    return native.new_empty_strided(native.shape, native.stride()).copy_(result)


def _cloned(value: Any) -> Any:
    return value.clone() if isinstance(value, torch.Tensor) else value


def _copy_of(tensor: torch.Tensor) -> torch.Tensor:
    if is_packed(tensor.dtype):
        return tensor.view(torch.uint8).clone().view(tensor.dtype)
    return tensor.clone()


class Tracer(TorchDispatchMode):
    #: What stands for scaled_dot_product_attention.
    attend = staticmethod(sdpa.attend)

    def __init__(self, caller: CodeType, device: Any = "cpu") -> None:
        """Steps get their places in the source from the frames within `caller`."""
        super().__init__()
        self.tape = Tape(device=torch.device(device))
        self._caller = caller
        self._numbers: dict[int, int] = {}
        #: So that no address is used twice.
        self._kept: list[torch.Tensor] = []
        self._decomposing: list[Any] = []
        #: For each storage, those that should share its memory, and do not.
        self._aliases: dict[int, set[int]] = {}
        #: Those that have missed a write for that reason.
        self.stale: set[int] = set()
        self._first_node = torch._C._autograd._get_sequence_nr()
        self._sources: dict[int, Source] = {}

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        with _Functions(self.tape, self.attend), self:
            yield

    def ref(self, tensor: torch.Tensor, is_result: bool = False) -> Ref:
        tape = self.tape
        number = self._numbers.setdefault(storage_of(tensor), len(tape.storages))
        if number == len(tape.storages):
            size = tensor.untyped_storage().nbytes() // tensor.element_size()
            tape.storages.append((size, tensor.dtype))
            self._kept.append(tensor.detach())
            if not is_result:
                tape.constants[number] = _copy_of(
                    tensor.detach().as_strided((size,), (1,), 0).to(tape.device)
                )
        if tensor.dtype != tape.storages[number][1]:
            tape.escapes.append("one tensor's memory in two dtypes")
        offset = int(tensor.storage_offset())
        return Ref(number, tensor.dtype, tuple(tensor.shape), tensor.stride(), offset)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.name() == "aten::_conj":
            func = torch.ops.aten._conj_physical.default
        name = func.overloadpacket.__name__.removesuffix("_")
        kind = kind_of(name, args, kwargs) if func.namespace in ("aten", "ulpgate") else None
        written = written_arguments(func)
        if torch.Tag.inplace_view in func.tags and name not in ("resize", "set"):
            return func(*args, **kwargs)
        if func.name() in REINTERPRETATIONS:
            return self._reinterpret(func, name, args)
        if kind is Kind.mask and not list(leaves([args[1:], kwargs], torch.Tensor)):
            return self._draw(func, args, kwargs)
        with self:
            result = optimisers.spelled_out(func.overloadpacket.__name__, args, kwargs)
        if result is not NotImplemented:
            return result
        is_plain = written == ["self"] and kind in (Kind.move, Kind.cast)
        if written and not is_plain and "batch_norm" not in name:
            result = self._out_of_place(func, name, written, args, kwargs)
        else:
            result = self._decomposed(func, kind, args, kwargs)
        return self._record(func, name, kind, args, kwargs) if result is NotImplemented else result

    def _reinterpret(self, func: Any, name: str, args: Any) -> torch.Tensor:
        view = func(*args)
        if view.dtype == args[0].dtype:
            return view
        result, source = _copy_of(view), self.ref(args[0])
        step = self._step(Kind.decision if name == "view" else Kind.move, name, func, args, {})
        self._add(step, [result])
        group = self._aliases.setdefault(source.storage, {source.storage})
        group.add(step.result.storage)
        self._aliases[step.result.storage] = group
        return result

    def _draw(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func.name() == "aten::bernoulli":  # its tensor holds the probabilities
            return self._record(func, "bernoulli", None, args, kwargs)
        result = func(*args, **kwargs)
        rate = args[1] if len(args) > 1 else kwargs.get("p", 0.5)
        self._add(self._step(Kind.mask, "dropout", None, [result.clone(), rate], {}), [result])
        return result

    def _out_of_place(self, func: Any, name: str, written: Any, args: Any, kwargs: Any) -> Any:
        """An operation that works in place, or has `out=`, as its plain form and a copy."""
        plain = getattr(torch.ops.aten, name, None)
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        if plain is None or is_random or name in ("resize", "set"):
            return NotImplemented
        if len(written) != 1 or (written[0] != "self" and written[0] not in kwargs):
            return NotImplemented
        target = args[0] if written == ["self"] else kwargs[written[0]]
        with self:
            result = plain(*args, **{k: v for k, v in kwargs.items() if k not in written})
            if isinstance(target, list):
                for each, value in zip(target, result, strict=True):
                    each.copy_(value)
                return None
            return target.copy_(result) if target.shape == result.shape else NotImplemented

    def _decomposed(self, func: Any, kind: Kind | None, args: Any, kwargs: Any) -> Any:
        if func in self._decomposing:
            return NotImplemented
        if func.namespace == "prims" and hasattr(func, "impl_aten"):
            with self:
                return func.impl_aten(*args, **kwargs)
        if kind is None:
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        decomposition = DECOMPOSITIONS.get(func.name())
        if decomposition is None and kind is None and not func.is_view:
            decomposition = decomposition_table.get(func)
        if decomposition is None or not any(
            t.is_floating_point() for t in leaves(args, torch.Tensor)
        ):
            return NotImplemented
        # It also raises for arguments that a decomposition would let through. Batch norm does not
        # declare that it changes its statistics.
        is_unsafe = "batch_norm" in func.name()
        native = func(*(mapped(_cloned, args) if is_unsafe else args), **kwargs)
        is_complex = any(each.is_complex() for each in leaves([native, args], torch.Tensor))
        if is_complex or self._is_view(native, args):
            return NotImplemented
        self._decomposing.append(func)
        try:
            with self:
                result = decomposition(*args, **kwargs)
                return result if result is NotImplemented else _laid_out_as(result, native)
        finally:
            self._decomposing.pop()

    @staticmethod
    def _is_view(result: Any, args: Any) -> bool:
        given = set(map(storage_of, leaves(args, torch.Tensor)))
        made = set(map(storage_of, leaves(result, torch.Tensor)))
        return bool(made) and made <= given

    def _step(self, kind: Kind, name: str, func: Any, args: Any, kwargs: Any) -> Step:
        def as_ref(value: Any) -> Any:
            return self.ref(value) if isinstance(value, torch.Tensor) else value

        number = len(self.tape.steps)
        step = Step(number, kind, name, func, mapped(as_ref, args), mapped(as_ref, kwargs), [])
        if (node := torch._C._current_autograd_node()) is not None:
            step.is_backward, step.node = True, node._sequence_nr() - self._first_node
            step.source = self._sources.get(step.node, Source())
        else:
            step.node = torch._C._autograd._get_sequence_nr() - 1 - self._first_node
            step.source = current_source(self._caller)
            self._sources.setdefault(step.node, step.source)
        return step

    def _add(self, step: Step, results: list[Any]) -> None:
        step.results = [self.ref(r, True) if isinstance(r, torch.Tensor) else None for r in results]
        if any(ref.storage in self.stale for ref in step.reads):
            self.tape.escapes.append(STALE_VIEW)
        for storage in step.writes:
            self.stale |= self._aliases.get(storage, set()) - {storage}
        self.tape.steps.append(step)

    def _record(self, func: Any, name: str, kind: Kind | None, args: Any, kwargs: Any) -> Any:
        step = self._step(Kind.opaque, name, func, args, kwargs)
        result = func(*args, **kwargs)
        step.is_in_place = bool(written_arguments(func))
        if not step.is_in_place and self._is_view(result, args):
            return result
        results = list(result) if isinstance(result, list | tuple) else [result]
        if step.is_in_place and (
            written_arguments(func) != ["self"] or kind not in (Kind.move, Kind.cast)
        ):
            # Any of its tensors may be among those that it changed.
            results += leaves([args, kwargs], torch.Tensor)
        elif torch.Tag.nondeterministic_seeded not in func.tags:
            made = [t.dtype for t in leaves(results, torch.Tensor)]
            dtypes = made + [t.dtype for t in leaves(args, torch.Tensor)]
            is_discrete = made and not any(map(is_continuous, made)) and not step.is_in_place
            if is_discrete and kind is not Kind.factory:
                kind = Kind.decision
            elif any(dtype.is_complex for dtype in dtypes) and kind not in (Kind.move, Kind.item):
                kind = Kind.opaque if step.is_in_place else Kind.unknown
            step.kind = kind or Kind.unknown
        if isinstance(result, bool | int | float):
            step.item = result
        if name in RANKINGS | ORDERINGS and not results[-1].is_floating_point():
            step.own = results[-1].detach().to(self.tape.device, copy=True)
        self._add(step, results)
        return result


def _listed(tensor: torch.Tensor) -> Any:
    return [_listed(each) for each in tensor] if tensor.ndim else tensor.item()


class _Functions(TorchFunctionMode):
    """Sees the calls that never reach the dispatcher, or reach it too late."""

    def __init__(self, tape: Tape, attend: Callable[..., Any]) -> None:
        super().__init__()
        self._tape, self._attend = tape, attend

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "tolist" and args[0].numel() <= MAX_LISTED:
            return _listed(args[0].detach())
        if name in ESCAPES and is_real(args[0].dtype):
            self._tape.escapes.append(f"Tensor.{name}")
        if name in RECURRENT:
            with (
                torch.backends.mkldnn.flags(enabled=False),
                torch.backends.cudnn.flags(enabled=False),
            ):
                return func(*args, **(kwargs or {}))
        if func is functional.scaled_dot_product_attention:
            func = self._attend
        return func(*args, **(kwargs or {}))
