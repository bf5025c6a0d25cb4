"""Turns the events of a run into the lines of a trace."""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import multiprocessing.util
import operator
import os
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.nn import Module
from torch.nn.utils.parametrize import ParametrizationList

from .calls import Call, Port
from .files import Files
from .flows import Flows
from .state import uses_tf32
from .summary import Summary, hash_of_state, summarise
from .values import joined, local, plain_names, settings_of, unwrapped
from .watcher import Watcher, patched


def _outermost(module: Module) -> Module:
    """The model that holds it, for a script that calls a model's parts, or its `forward`."""
    modules = [each for each in gc.get_objects() if issubclass(type(each), Module)]
    children = [(each, vars(each).get("_modules", {}).items()) for each in modules]
    parents = {id(child): each for each, own in children for _, child in own}
    seen = {id(module)}
    while id(module) in parents and id(parents[id(module)]) not in seen:
        module = parents[id(module)]
        seen.add(id(module))
    return module


class Recorder(Watcher):
    def __init__(self, folder: Path, steps: int | None) -> None:
        super().__init__()
        self._folder, self._steps = folder, steps
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._files: Files | None = None
        self._step = 0
        self._names: weakref.WeakKeyDictionary[Module, str] = weakref.WeakKeyDictionary()
        self._roots: list[str] = []
        #: By name, the last that was seen of each weight, and its gradients since it changed.
        self._weights: dict[str, Summary] = {}
        self._gradients: dict[str, Summary] = {}
        #: Those that cannot have changed since, by their memory and its version.
        self._unchanged: dict[tuple[int, int, int], Summary] = {}
        self._before_update: list[tuple[str, torch.Tensor, Any, Summary, Summary | None]] = []
        self._updated: set[str] = set()
        self._may_have_changed = False
        #: With no optimiser the last update is seen only at the end, so its modules are held.
        self._held: list[Module] = []
        self._has_optimizer = self._has_closure = False
        #: By the call that is running, its module's running statistics as they were.
        self._statistics: dict[int, dict[str, Summary]] = {}
        #: By which a gradient scaler has multiplied the next loss.
        self._scale = 1.0

    @property
    def files(self) -> Files:
        if self._files is None:
            self._files = Files(self._folder)
            atexit.register(self.close)
            # A forked child leaves without atexit.
            multiprocessing.util.Finalize(None, self.close, exitpriority=0)
        return self._files

    def close(self) -> None:
        if not self.is_stopped:
            with self.aside():
                self._note_updates_by_hand()
        error = getattr(sys, "last_value", None)
        self._end("exit" if error is None else f"its process raised {type(error).__name__}")

    def _end(self, reason: str) -> None:
        if self._files is not None and not self.is_stopped:
            self.is_stopped = True
            with contextlib.suppress(OSError):
                self._files.write({"end": reason})

    def failed(self, error: Exception) -> None:
        reason = f"{type(error).__name__}: {error}"
        if not self.is_stopped:
            print(f"ulpgate: the trace ends here: {reason}", file=sys.stderr)
        self._end(reason)
        self.is_stopped = True

    def _write(self, kind: str, line: dict[str, Any]) -> None:
        if not self.is_stopped:
            self.files.write({kind: line.pop(kind), "step": self._step, **line})
            if self.files.is_full:
                self.failed(OverflowError("it has reached 1 GiB. Give --steps"))

    def name_of(self, module: Module) -> str | None:
        is_root = not self.thread.calls
        # A parametrisation runs while its model is being made, too.
        is_apart = isinstance(module, ParametrizationList) or torch.utils.data.get_worker_info()
        if is_root and is_apart:
            return None
        if module not in self._names and is_root:
            has_weights = next(module.parameters(), None) is not None
            model = _outermost(module) if has_weights else module
            known = self._names.get(model)
            prefix = type(model).__name__ if known is None else known
            if has_weights and known is None:
                earlier = self._roots.count(prefix)
                self._roots.append(prefix)
                prefix = "" if len(self._roots) == 1 else prefix + f"#{earlier + 1}" * (earlier > 0)
            self._names.update(plain_names(model, prefix))
        return self._names.get(module)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        scale = torch.amp.GradScaler.scale

        def scale_and_note(scaler: Any, outputs: Any) -> Any:
            scaled = scale(scaler, outputs)
            if self.is_active:
                self._scale = scaler.get_scale()
            return scaled

        with super().watching(), patched(torch.amp.GradScaler, "scale", scale_and_note):
            yield

    def wants(self, call: Call) -> bool:
        return True

    def keep(self, tensor: torch.Tensor) -> Summary:
        return summarise(tensor)

    def add(self, first: Summary, second: Summary) -> Summary:
        return first + second

    def are_equal(self, first: Summary, second: Summary | None) -> bool:
        return second is not None and first.hash == second.hash

    def _summary_of_weight(self, weight: torch.Tensor) -> Summary:
        key = id(weight), weight.data_ptr(), 0 if weight.is_inference() else weight._version
        if key not in self._unchanged:
            self._unchanged[key] = summarise(weight)
        return self._unchanged[key]

    def keep_weight(self, name: str, weight: torch.Tensor) -> Summary:
        summary = self._weights[name] = self._summary_of_weight(weight)
        return summary

    def _write_update(self, name: str, settings: Any, **summaries: Summary | None) -> None:
        stored = {key: each and self.files.store(each) for key, each in summaries.items()}
        self._write("update", {"update": name, "time": self.clock(), "settings": settings} | stored)
        self._updated.add(name)

    def _note_updates_by_hand(self) -> None:
        """Weights may change with no optimiser, or once more after it."""
        for name, weight in self._named_weights() if self._may_have_changed else ():
            before, values = self._weights.get(name), local(weight)
            if before and values is not None and before.shape == list(values.shape):
                after = self._weights[name] = self._summary_of_weight(values)
                if after.dtype == before.dtype and not self.are_equal(after, before):
                    gradient = self._gradients.get(name)
                    self._write_update(name, {}, before=before, gradient=gradient, after=after)
        self._may_have_changed = False

    def _named_weights(self) -> list[tuple[str, torch.Tensor]]:
        found: dict[int, tuple[str, torch.Tensor]] = {}
        for module, name in self._names.items():
            for own, weight in module.named_parameters(recurse=False):
                found.setdefault(id(weight), (joined(name, own), weight))
        return list(found.values())

    def entering(self, call: Call, args: Any, kwargs: Any) -> None:
        buffers = call.module.named_buffers(recurse=False)
        statistics = {f"self.{n}": summarise(t) for n, t in buffers if n.startswith("running_")}
        self._statistics[call.started] = statistics
        if call.parent is not None:
            return
        self._note_updates_by_hand()
        self._held = []
        if self._updated:
            self._step += 1
            self._updated, self._gradients = set(), {}
            if self._step == self._steps:
                self._end("steps")

    def _stored(self, summaries: dict[str, Summary | None]) -> dict[str, str]:
        return {path: self.files.store(each) for path, each in summaries.items() if each}

    @staticmethod
    def _own_weights(call: Call) -> dict[str, Port]:
        """Those of its module, and of the parts that it did not call."""
        called, found = {child.module for child in call.children}, {}
        parts = [(call.module, call.name)]
        for part, name in parts:  # which grows
            names = (
                joined(name, own)
                for own, _ in part.named_parameters(recurse=False, remove_duplicate=False)
            )
            found.update({each: call.weights[each] for each in names if each in call.weights})
            children = [(unwrapped(c), joined(name, own)) for own, c in part.named_children()]
            parts += [each for each in children if each[0] not in called]
        return found

    def left(self, call: Call, outputs: dict[str, torch.Tensor]) -> None:
        if self.is_stopped:
            return
        ports = {"inputs": call.inputs, "outputs": call.outputs, "weights": self._own_weights(call)}
        is_on_gpu = any(each.is_cuda for each in outputs.values())
        is_tf32 = is_on_gpu and uses_tf32(
            "Convolution" in call.nodes or "Conv" in str(type(call.module))
        )
        precisions = [str(dtype).removeprefix("torch.") for dtype in call.autocast.values()]
        line: dict[str, Any] = {
            "call": call.started,
            "ended": call.ended,
            "parent": call.parent and call.parent.started,
            "module": call.name,
            "class": type(call.module).__name__.removeprefix("FSDP"),
            "settings": settings_of(vars(call.module)),
            "precision": next(iter(precisions), "tf32" if is_tf32 else None),
            "random": list(map(hash_of_state, call.random)),
            "nodes": call.nodes,
            "compiled": call.is_compiled,
        }
        for kind, own in ports.items():
            line[kind] = self._stored({path: port.value for path, port in own.items()})
        line["inputs"] |= self._stored(dict(self._statistics.pop(call.started)))
        line["constant"] = {
            kind: [path for path, port in ports[kind].items() if not port.edges]
            for kind in ("inputs", "outputs")
        }
        self._write("call", line)

    def before_backward(
        self, roots: list[torch.Tensor], nodes: list[Any], is_partial: bool
    ) -> None:
        if not roots:
            return
        outside = [n for n in nodes if (mark := self.graph.mark_of(n)) and mark.owner is None]
        labels = [node._saved_target for node in outside if hasattr(type(node), "_saved_target")]
        line: dict[str, Any] = {
            "backward": self.clock(),
            "scale": self._scale,
            "partial": is_partial,
        }
        for kind, tensors, scale in (("losses", roots, self._scale), ("labels", labels, 1.0)):
            plain = [values for each in tensors if (values := local(each)) is not None]
            line[kind] = self._stored({str(n): summarise(t) / scale for n, t in enumerate(plain)})
        self._write("backward", line)

    def _sent_to_weights(self, flows: Flows) -> dict[Call, dict[str, Summary]]:
        """By each call's own code. A weight that has two names goes by its first."""
        sent: dict[Call, dict[str, Summary]] = {call: {} for call in flows.calls}
        for root in [call for call in flows.calls if call.parent is None]:
            for port, name in {port: name for name, port in reversed(root.weights.items())}.items():
                for sender in flows.senders(port):
                    if sender is not None and root.holds(sender):
                        is_sender = functools.partial(operator.is_, sender)
                        sent[sender][name] = flows.total(port, is_sender)
        return sent

    def after_backward(self, flows: Flows, keeps_graph: bool) -> None:
        self._unchanged.clear()
        self._may_have_changed = True
        self._held = [] if self._has_optimizer else list(self._names)
        sent, scale, self._scale = self._sent_to_weights(flows), self._scale, 1.0
        for call in sorted((c for c in flows.calls if c.ended), key=lambda each: -each.started):
            kinds: dict[str, dict[str, Any]] = {
                "inputs": {n: flows.of_input(call, port) for n, port in call.inputs.items()},
                "outputs": {n: flows.of_output(call, port) for n, port in call.outputs.items()},
                "weights": sent[call],
            }
            line = {
                "gradients": call.started,
                "nodes": call.nodes,
                "redrawn": call in flows.redrawn,
            }
            for kind, own in kinds.items():
                line[kind] = self._stored({n: each / scale for n, each in own.items() if each})
            self._write("gradients", line)
            for name, each in sent[call].items():
                earlier = self._gradients.get(name)
                self._gradients[name] = each / scale if earlier is None else earlier + each / scale
        if self.optimizer is not None:  # which has run a closure
            self._has_closure = True

    def _gradient_of(self, weight: torch.Tensor, optimizer: Any) -> Summary | None:
        gradient: Summary | None = None if weight.grad is None else self._keep_gradient(weight.grad)
        # A fused optimiser undoes a gradient scaler's work itself.
        scale = getattr(optimizer, "grad_scale", None)
        return gradient if gradient is None or scale is None else gradient / float(scale)

    def before_update(self, optimizer: Any) -> None:
        names = {id(weight): name for name, weight in self._named_weights()}
        self._before_update, self._has_optimizer, self._held = [], True, []
        pairs = [(each, group) for group in optimizer.param_groups for each in group["params"]]
        for number, (weight, group) in enumerate(pairs):
            if weight.requires_grad and (values := local(weight)) is not None:
                name = names.get(id(weight), f"{type(optimizer).__name__}[{number}]")
                before = self._weights.get(name)
                if before is None or before.shape != list(values.shape):
                    before = summarise(values)
                gradient = self._gradient_of(weight, optimizer)
                self._before_update.append((name, weight, settings_of(group), before, gradient))

    def after_update(self, optimizer: Any) -> None:
        self._unchanged.clear()
        self._may_have_changed = True
        # A closure may have been the first to call the model.
        names = {id(weight): name for name, weight in self._named_weights()}
        for name, weight, settings, before, gradient in self._before_update:
            name = names.get(id(weight), name)
            gradient = self._gradient_of(weight, optimizer) if self._has_closure else gradient
            after = self._weights[name] = summarise(local(weight))
            self._write_update(name, settings, before=before, gradient=gradient, after=after)
        self._before_update, self._has_closure = [], False


#: It lasts as long as the process.
_watching = contextlib.ExitStack()


def start(folder: str, steps: int | None) -> None:
    _watching.enter_context(Recorder(Path(folder), steps).watching())
