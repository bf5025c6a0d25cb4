"""Sees each call of a module, each backward pass and each step of an optimiser."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import Module
from torch.optim import optimizer as optimizers
from torch.utils._python_dispatch import _disable_current_modes

from .calls import Call, Graph, Port
from .flows import Flows
from .state import autocast_state, has_real_tensors, is_in_backward, random_state
from .values import inner_module, inputs_of, joined, local, outputs_of, unwrapped

#: Is given a module, what calls it, and the arguments.
Handler = Callable[[Module, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


@contextlib.contextmanager
def patched(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def intercepting(handle: Handler) -> contextlib.AbstractContextManager[None]:
    """A module's hooks run within the handler. Hooks of our own would turn off fast paths."""
    original = Module._call_impl

    def call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return original(module, *args, **kwargs)
        return handle(module, functools.partial(original, module), args, kwargs)

    return patched(Module, "_call_impl", call)


def is_sharded(module: Module) -> bool:
    """Whether FSDP gathers weights as it is called."""
    is_fsdp2 = any(kind.__name__ == "FSDPModule" for kind in type(module).__mro__)
    return is_fsdp2 or "_flat_param" in module._parameters or "_flat_param" in vars(module)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.is_paused = False


class Watcher:
    """A subclass says what is kept of tensors, and what becomes of each event."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.clock = functools.partial(next, itertools.count(1))
        self.thread = _Thread()
        self.is_stopped = False
        #: The one whose step is running.
        self.optimizer: Any = None
        self._nested_steps = 0
        self._flows: Flows | None = None
        #: Calls that a reentrant checkpoint has made with no graph, and will make again.
        self._to_repeat: list[Call] = []
        self._unwatched_call = Module._call_impl

    def name_of(self, module: Module) -> str | None:
        """None for a module that is part of its caller's code."""
        raise NotImplementedError

    def wants(self, call: Call) -> bool:
        """Whether to keep its tensors, and those of the calls within it."""
        raise NotImplementedError

    def keep(self, tensor: torch.Tensor) -> Any:
        raise NotImplementedError

    def keep_weight(self, name: str, weight: torch.Tensor) -> Any:
        raise NotImplementedError

    def add(self, first: Any, second: Any) -> Any:
        raise NotImplementedError

    def are_equal(self, first: Any, second: Any) -> bool:
        raise NotImplementedError

    def failed(self, error: Exception) -> None:
        """Its own error must not end the user's step."""
        raise NotImplementedError

    def entering(self, call: Call, args: Any, kwargs: Any) -> None:
        """Before anything of the call is kept."""

    def left(self, call: Call, outputs: dict[str, torch.Tensor]) -> None: ...
    def before_backward(
        self, roots: list[torch.Tensor], nodes: list[Any], is_partial: bool
    ) -> None: ...
    def after_backward(self, flows: Flows, keeps_graph: bool) -> None: ...
    def before_update(self, optimizer: Any) -> None: ...
    def after_update(self, optimizer: Any) -> None: ...

    @property
    def is_active(self) -> bool:
        return not (self.is_stopped or self.thread.is_paused) and has_real_tensors()

    @property
    def current(self) -> Call | None:
        return self.thread.calls[-1] if self.thread.calls else self.graph.running()

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """For the watcher's own work, which neither it nor the user's modes see."""
        was_paused, self.thread.is_paused = self.thread.is_paused, True
        try:
            with _disable_current_modes(), torch.no_grad():
                yield
        except Exception as error:
            self.failed(error)
        finally:
            self.thread.is_paused = was_paused

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        engine, compile_in_place = torch.autograd._engine_run_backward, Module.compile

        def compile_and_watch(module: Module, *args: Any, **kwargs: Any) -> None:
            with patched(Module, "_call_impl", self._unwatched_call):
                compile_in_place(module, *args, **kwargs)
            module._compiled_call_impl = self.watched_compiled(module)

        with (
            intercepting(self._call),
            patched(Module, "compile", compile_and_watch),
            patched(
                torch.autograd, "_engine_run_backward", functools.partial(self._backward, engine)
            ),
            optimizers.register_optimizer_step_pre_hook(self._before_step),
            optimizers.register_optimizer_step_post_hook(self._after_step),
        ):
            yield

    def watched_compiled(self, module: Module) -> Callable[..., Any]:
        """What `module.compile()` has left in place of its call."""
        compiled = module._compiled_call_impl
        return lambda *args, **kwargs: self._call(module, compiled, args, kwargs)

    def _call(self, module: Module, proceed: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        is_compiled = "_orig_mod" in module._modules or module._compiled_call_impl is not None
        call = None
        if self.is_active and (is_compiled or inner_module(module) is None):
            with self.aside():
                call = self._enter(unwrapped(module), is_compiled, args, kwargs)
        with contextlib.ExitStack() as exits:
            if is_compiled:  # which sees PyTorch as it is, and so compiles the same code
                exits.enter_context(patched(Module, "_call_impl", self._unwatched_call))
            if call is None:
                return proceed(*args, **kwargs)
            self.thread.calls.append(call)
            exits.callback(self.thread.calls.pop)
            if call.is_wanted and is_sharded(call.module) and not is_compiled:
                gathered = functools.partial(self._gathered, call)
                exits.enter_context(module.register_forward_pre_hook(gathered, with_kwargs=True))
            result = proceed(*args, **kwargs)
        with self.aside():
            self._leave(call, result)
        return result

    def _ports(self, call: Call, tensors: Any, maker: Call | None) -> dict[str, Port]:
        edges = {path: self.graph.edges_of(each, maker) for path, each in tensors.items()}
        if not call.is_wanted:
            return {}
        return {path: Port(self.keep(local(each)), edges[path]) for path, each in tensors.items()}

    def _enter(self, module: Module, is_compiled: bool, args: Any, kwargs: Any) -> Call | None:
        name = self.name_of(module)
        if name is None:
            return None
        inputs, parent = inputs_of(module, args, kwargs), self.current
        if is_in_backward():
            return self._enter_again(Call(module, name, parent, 0), inputs)
        call = Call(module, name, parent, self.clock(), is_compiled=is_compiled)
        is_within = parent is not None and parent.is_wanted
        call.is_wanted = is_within or self.wants(call)
        self.entering(call, args, kwargs)
        call.inputs = self._ports(call, inputs, parent)
        if parent is not None:
            parent.children.append(call)
            call.weights = parent.weights if is_within else {}
        call.random.append(random_state())
        call.autocast = autocast_state()
        if call.is_wanted and not is_within and (is_compiled or not is_sharded(module)):
            self._keep_weights(call, module, name)
        # Within a custom function, forward gradients are off too.
        if not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()):
            self._to_repeat.append(call)
        return call

    def _enter_again(self, repeat: Call, inputs: dict[str, torch.Tensor]) -> Call:
        """A checkpoint runs it. If its first call had no graph, that one takes this one's."""
        self._require_same_draws(repeat.module)
        firsts = [each for each in self._to_repeat if each.module is repeat.module]
        if len(firsts) > 1 and firsts[0].is_wanted:
            kept = {path: self.keep(local(each)) for path, each in inputs.items()}
            firsts = [
                each
                for each in firsts
                if all(self.are_equal(p.value, kept.get(n)) for n, p in each.inputs.items())
            ]
        if not firsts:
            return repeat
        self._to_repeat.remove(firsts[-1])
        self._take_edges(firsts[-1].inputs, inputs, repeat.parent)
        return firsts[-1]

    def _require_same_draws(self, module: Module) -> None:
        """The outermost module that a checkpoint runs again must start from its first state."""
        if self._flows is None or self.thread.calls:
            return
        calls = [each for each in (*self._flows.calls, *self._to_repeat) if each.module is module]
        calls = [each for each in calls if len(each.random) == 2]
        now = random_state()
        is_kept = (
            all(map(torch.equal, first.random[0], each))
            for first in calls
            for each in (now, first.random[1])
        )
        if calls and not any(is_kept):
            self._flows.redrawn.add(calls[-1].parent or calls[-1])

    def _take_edges(self, ports: dict[str, Port], tensors: Any, maker: Call | None) -> None:
        for path, tensor in tensors.items():
            edges = self.graph.edges_of(tensor, maker)
            if path in ports:
                ports[path].edges = edges

    def _gathered(self, call: Call, module: Module, args: Any, kwargs: Any) -> None:
        """FSDP has made its weights whole, and cast its inputs."""
        if not is_in_backward():
            with self.aside():
                call.inputs = self._ports(call, inputs_of(module, args, kwargs), call.parent)
                self._keep_weights(call, module, call.name)

    def _keep_weights(self, call: Call, module: Module, prefix: str) -> None:
        ports: dict[int, Port] = {}
        parts = [(module, prefix)]
        for part, name in parts:  # which grows
            for own, weight in part._parameters.items():
                if weight is not None and own != "_flat_param" and local(weight) is not None:
                    if id(weight) not in ports:
                        value = self.keep_weight(joined(name, own), local(weight))
                        ports[id(weight)] = Port(value, self.graph.edges_of(weight, call))
                    call.weights[joined(name, own)] = ports[id(weight)]
            children = [(unwrapped(c), joined(name, own)) for own, c in part.named_children()]
            parts += [each for each in children if not is_sharded(each[0])]

    def _leave(self, call: Call, result: Any) -> None:
        outputs = outputs_of(call.module, result)
        if is_in_backward():
            self._take_edges(call.outputs, outputs, call)
            return
        call.outputs = self._ports(call, outputs, call)
        call.ended = self.clock()
        call.random.append(random_state())
        self.left(call, outputs)

    def _keep_gradient(self, gradient: torch.Tensor) -> Any:
        with self.aside():
            values = local(gradient.to_dense() if gradient.is_sparse else gradient)
            return None if values is None else self.keep(values)
        return None

    def _add_gradients(self, first: Any, second: Any) -> Any:
        with self.aside():
            return self.add(first, second)
        return first

    def _backward(self, engine: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not self.is_active or self.thread.calls:
            return engine(*args, **kwargs)
        roots, gradients, keeps_graph, _, wanted = args[:5]
        is_outermost = self._flows is None
        flows = self._flows = self._flows or Flows(
            self.graph, self._keep_gradient, self._add_gradients, self.clock
        )
        try:
            with self.aside():
                flows.is_partial |= bool(wanted)
                tensors = [each for each in roots if isinstance(each, torch.Tensor)]
                starts = [
                    (root.grad_fn, root.output_nr, gradient)
                    for root, gradient in zip(roots, gradients, strict=False)
                    if isinstance(root, torch.Tensor) and root.grad_fn is not None
                ]
                nodes = flows.follow(starts, self.current)
                self.before_backward(tensors if is_outermost else [], nodes, bool(wanted))
            result = engine(*args, **kwargs)
        finally:
            if is_outermost:
                self._flows = None
                flows.close()
        if is_outermost:
            self._to_repeat = [each for each in self._to_repeat if each.parent not in flows.calls]
            with self.aside():
                self.after_backward(flows, keeps_graph)
        return result

    def _before_step(self, optimizer: Any, *_: Any) -> None:
        if self.is_active and not torch.compiler.is_compiling():
            self._nested_steps += 1
            if self._nested_steps == 1:
                with self.aside():
                    self.before_update(optimizer)
                self.optimizer = optimizer

    def _after_step(self, optimizer: Any, *_: Any) -> None:
        if self.is_active and not torch.compiler.is_compiling():
            self._nested_steps -= 1
            if not self._nested_steps:
                self.optimizer = None
                self._to_repeat.clear()
                with self.aside():
                    self.after_update(optimizer)
