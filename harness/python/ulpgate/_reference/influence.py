"""Which elements of a decision each element of the outputs depends on.

Elements carry labels, which are whole numbers from 1, and each step hands on the largest. This only
guides a search, so a label that is wrong can never make a kernel pass.
"""

import contextlib
from typing import Any

import torch

from ulpgate._reference.outcomes import Outcomes
from ulpgate._reference.replay import Replay, Tensors
from ulpgate._reference.script import Script
from ulpgate._reference.tape import Kind, Ref, Step, mapped

#: They put the elements of some tensors in other places.
PLACING = {
    *("cat", "stack", "flip", "repeat", "roll", "tril", "triu", "constant_pad_nd", "embedding"),
    *("gather", "index", "_unsafe_index", "index_select", "masked_select"),
    *("index_add", "index_copy", "index_put", "scatter", "scatter_add"),
    *("select_backward", "select_scatter", "slice_backward", "slice_scatter"),
}
SAME_PLACES = {"_to_copy", "copy", "clone", "view", "masked_fill", "where", "__and__", "__or__"}


def _by_leading_axes(labels: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """For a step that mixes the elements of a row, and keeps the rows apart."""
    shared = 0
    while shared < min(labels.ndim, len(shape) - 1) and labels.shape[shared] == shape[shared]:
        shared += 1
    largest = labels.reshape(*shape[:shared], -1).amax(-1)
    return largest.view((*shape[:shared], *[1] * (len(shape) - shared)))


class _Labels:
    def __init__(self, script: Script, start: Step, labels: torch.Tensor) -> None:
        self._storages, self._start, self._first = script.tape.storages, start, labels
        self._buffers: dict[int, torch.Tensor] = {}

    def of(self, ref: Ref) -> torch.Tensor:
        if ref.storage in self._buffers:
            return ref.within(self._buffers[ref.storage])
        return torch.zeros((), dtype=torch.float64).expand(ref.shape)

    def watch(self, replay: Replay, step: Step) -> None:
        labelled = [ref for ref in step.reads if ref.storage in self._buffers and ref.numel()]
        if not labelled and step.number != self._start.number:
            return
        for ref in step.results:
            if ref is not None and ref.numel():
                labels = self._handed_on(replay, step, labelled, ref) if labelled else self._first
                size = self._storages[ref.storage][0]
                buffer = self._buffers.setdefault(
                    ref.storage, torch.zeros(size, dtype=labels.dtype)
                )
                ref.within(buffer).copy_(labels.clone())

    def _handed_on(self, replay: Replay, step: Step, labelled: list[Ref], result: Ref) -> Any:
        parts = []
        if step.name in PLACING:
            data = [ref for ref in step.reads if ref.dtype == result.dtype]
            data = (
                data[:1]
                if result.dtype == torch.int64 and step.name not in ("cat", "stack")
                else data
            )

            def read(value: Any) -> Any:
                if isinstance(value, float):
                    return 0.0
                return self.of(value).clone() if value in data else replay.read(value)

            with contextlib.suppress(RuntimeError):
                parts.append(step.func(*mapped(read, step.args), **mapped(read, step.kwargs)))
                labelled = [ref for ref in labelled if ref not in data]
        parts += [self._from_operand(step, ref, result.shape) for ref in labelled]
        return torch.stack([part.expand(result.shape) for part in parts]).amax(0)

    def _from_operand(self, step: Step, ref: Ref, shape: tuple[int, ...]) -> torch.Tensor:
        labels = self.of(ref)
        with contextlib.suppress(RuntimeError):
            if step.name in SAME_PLACES or torch.Tag.pointwise in step.func.tags:
                return labels.expand(shape)
            if step.name == "gather":
                return labels.expand(shape)
            if step.kind is Kind.product and ref is step.args[1]:
                return labels.amax(-2, keepdim=True).expand(shape)
            if step.name in ("sum", "amax", "amin") and (axes := step.named("dim")):
                return labels.amax(axes).view(shape)
        return _by_leading_axes(labels, shape)


def influence(
    script: Script, outcomes: Outcomes, step: Step, labels: torch.Tensor
) -> tuple[Tensors, Tensors]:
    """For each output, the largest label of `step` that reaches it, and whether no other does."""
    top = float(labels.max()) + 1
    rising = _Labels(script, step, labels.double())
    falling = _Labels(script, step, (top - labels.double()) * (labels > 0))

    def watch(replay: Replay, each: Step) -> None:
        rising.watch(replay, each)
        falling.watch(replay, each)

    Replay(script, forced=outcomes).run(watch)
    outputs = script.tape.outputs
    largest = {name: rising.of(ref).clamp(max=top - 1) for name, ref in outputs.items()}
    alone = {name: largest[name] + falling.of(ref) == top for name, ref in outputs.items()}
    return {name: each.long() for name, each in largest.items()}, alone
