"""One run of the plain model from the top, held to the live values at each module's boundary.

So each plain module gets its flags, its masks and its caches from its own plain caller, and its
activations from the live step.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.utils.checkpoint as checkpoints
from torch.nn import Module

from ulpgate._audit.segment import Segment, SegmentTracer
from ulpgate._reference.dtypes import is_real
from ulpgate._watch.calls import Call, Port
from ulpgate._watch.state import random_state, set_random_state
from ulpgate._watch.values import inner_module, inputs_of, outputs_of, positional_names, replaced
from ulpgate._watch.watcher import intercepting, patched


def _fits(tensor: torch.Tensor, port: Port) -> bool:
    live = port.value
    is_alike = is_real(live.dtype) == is_real(tensor.dtype)
    is_alike &= (live.dtype == torch.bool) == (tensor.dtype == torch.bool)
    return bool(is_alike and live.numel() == tensor.numel() > 0)


def paired(tensors: dict[str, torch.Tensor], ports: dict[str, Port]) -> dict[str, Port]:
    """For the plain tensors that have one, the live port: of that name, or else in that place."""
    pairs = {n: ports[n] for n, each in tensors.items() if n in ports and _fits(each, ports[n])}
    for (name, each), (other, port) in zip(tensors.items(), ports.items(), strict=False):
        is_renamed = name not in ports and other not in tensors
        is_place = not name.startswith("out[") or name[4:-1].isdigit() or not pairs
        if is_renamed and is_place and _fits(each, port):
            pairs[name] = port
    return pairs


def _with_function(function: Callable[..., Any], module: Module) -> Callable[..., Any]:
    """It takes the module first, or else only the arguments and some attributes by name."""

    def call(*args: Any, **kwargs: Any) -> Any:
        parameters = list(inspect.signature(function).parameters.values())
        rest = [p for p in parameters[len(args) :] if p.name not in kwargs and p.default is p.empty]
        is_first = parameters and parameters[0].name in ("self", "module", "mod", "m")
        is_open = any(each.kind is each.VAR_POSITIONAL for each in parameters)
        names = [each.name for each in rest if each.kind is not each.VAR_KEYWORD]
        if is_first or is_open or not all(hasattr(module, name) for name in names):
            return function(module, *args, **kwargs)
        return function(*args, **kwargs, **{name: getattr(module, name) for name in names})

    return call


@contextlib.contextmanager
def _without_checkpoints() -> Iterator[None]:
    """They would call a module again, in the midst of its caller's backward pass."""

    def directly(function: Callable[..., Any], _: bool, *args: Any) -> Any:
        return function(*args)

    with (
        patched(
            checkpoints, "_checkpoint_without_reentrant_generator", lambda *_, **__: iter([None])
        ),
        patched(
            checkpoints, "CheckpointFunction", type("Direct", (), {"apply": staticmethod(directly)})
        ),
    ):
        yield


@dataclass
class PlainRun:
    #: Those of the plain modules.
    names: dict[Module, str]
    #: For some live calls, what stands for the plain module's code.
    function_for: Callable[[Call], Callable[..., Any] | None]
    #: Live calls that count as a part of their caller.
    merged: set[Call]
    traced: set[Call]
    finish: Callable[[Segment, Module], None]
    #: Those that should have been merged, as only their outputs showed.
    misfits: set[Call] = field(default_factory=set)
    _stack: list[tuple[Segment, dict[str, list[Call]]]] = field(default_factory=list)

    def run(self, root: Call, module: Module, args: Any, kwargs: Any) -> None:
        self._root: Call | None = root
        self._known = set(self.names.values())
        with intercepting(self._call), _without_checkpoints():
            module(*args, **kwargs)

    def _candidates(self, call: Call) -> dict[str, list[Call]]:
        """By name, the live calls that the plain code may make next."""
        found: dict[str, list[Call]] = {}
        open_ones = call.children[::-1]
        while open_ones:
            child = open_ones.pop()
            if child in self.merged or child.name not in self._known:
                open_ones += child.children[::-1]
            elif child.ended:
                found.setdefault(child.name, []).append(child)
        return found

    def _live_call(self, module: Module, inputs: dict[str, torch.Tensor]) -> Call | None:
        if not self._stack:
            root, self._root = self._root, None
            return root
        waiting = self._stack[-1][1].get(self.names.get(module, "?"))
        if not waiting:
            return None
        call = waiting.pop(0)
        pairs = paired(inputs, call.inputs)
        left = [each.requires_grad for name, each in inputs.items() if name not in pairs]
        left += [bool(port.edges) for port in call.inputs.values() if port not in pairs.values()]
        if any(left) or (inputs and call.inputs and next(iter(inputs)) not in pairs):
            self.misfits.add(call)
            return None
        return call

    def _call(self, module: Module, proceed: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if inner_module(module) is not None:
            return inner_module(module)(*args, **kwargs)  # type: ignore[misc]
        parent = self._stack[-1][0] if self._stack else None
        inputs = inputs_of(module, args, kwargs)
        call = self._live_call(module, inputs)
        if call is None:
            return proceed(*args, **kwargs)
        if parent is not None:
            parent.pause()
        try:
            return self._judged_apart(call, parent, module, proceed, args, kwargs)
        finally:
            if parent is not None:
                parent.resume()

    def _judged_apart(
        self,
        call: Call,
        parent: Segment | None,
        module: Module,
        proceed: Any,
        args: Any,
        kwargs: Any,
    ) -> Any:
        inputs = inputs_of(module, args, kwargs)
        pairs, own_name = paired(inputs, call.inputs), call.name.rpartition(".")[2]
        ports = [*call.inputs.values(), *call.outputs.values()]
        device = max(
            (port.value.device for port in ports),
            key=lambda each: each.type != "cpu",
            default="cpu",
        )
        tracer = SegmentTracer(self._judged_apart.__code__, device) if call in self.traced else None
        segment = Segment(call, tracer)
        if parent is not None:
            parent.children.append(call)
            for path, port in pairs.items():
                parent.result(f"the argument {path} of {own_name}", port, inputs[path], call, False)
        # FSDP may have cast the live model's inputs.
        given = {
            p: segment.source(p, port, inputs[p] if parent else port.value)
            for p, port in pairs.items()
        }
        names = positional_names(module, len(args))
        args = [replaced(each, name, given) for name, each in zip(names, args, strict=True)]
        kwargs = {name: replaced(each, name, given) for name, each in kwargs.items()}
        function = self.function_for(call)
        set_random_state(call.random[0])
        self._stack.append((segment, self._candidates(call)))
        try:
            with segment.running():
                result = (_with_function(function, module) if function else proceed)(
                    *args, **kwargs
                )
        finally:
            self._stack.pop()
        outputs, drawn = outputs_of(module, result), random_state()
        pairs_of_states = [(drawn, call.random[0]), (drawn, call.random[1]), call.random]
        segment.draws_otherwise = not any(all(map(torch.equal, *each)) for each in pairs_of_states)
        made = paired(outputs, call.outputs)
        for path, port in made.items():
            segment.result(path, port, outputs[path], None, path == next(iter(outputs)))
        if outputs and next(iter(outputs)) not in made and (parent or not made):
            self.misfits.add(call)
        self.finish(segment, module)
        set_random_state(call.random[1])
        if parent is None:
            return result
        forced = {}
        for path, port in made.items():
            origin = next(
                (inputs[p] for p, each in pairs.items() if each.edges[:1] == port.edges[:1] != ()),
                None,
            )
            changed = next(
                (inputs[p] for p, each in given.items() if each is outputs[path] and each._version),
                None,
            )
            if origin is not None and origin.shape == outputs[path].shape:
                forced[path] = origin
            else:
                forced[path] = parent.source(f"{path} of {own_name}", port, outputs[path])
            if changed is not None and changed is not forced[path]:
                with parent.running():
                    changed.copy_(forced[path])
        for path in forced.keys() & {f"self.{name}" for name in vars(module)}:
            setattr(module, path.removeprefix("self."), forced[path])
        return replaced(result, "out", forced)
