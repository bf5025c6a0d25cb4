"""One plain module's own code, cut off from the modules around it and within it.

Its sources are its inputs and its children's outputs, for which it gets the live values. Its
results are its children's inputs and its own outputs. Going backward, it gets the live gradients
of the results, and gives those of the sources and of its weights.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ulpgate._audit import attention
from ulpgate._audit.problems import Tensors
from ulpgate._audit.weights import Weight
from ulpgate._reference.dtypes import is_narrow, is_real
from ulpgate._reference.tape import Kind, Step
from ulpgate._reference.tracing import Tracer
from ulpgate._watch.calls import Call, Port
from ulpgate._watch.flows import Flows

#: A mask has zeros, and values below this.
MASKED = -9000


class SegmentTracer(Tracer):
    """A module that spells out an activation, or adds a bias apart, rounds between the steps."""

    attend = staticmethod(attention.spelled_out)

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        #: The steps within such operations, by their numbers, with the dtype that they may round to.
        self.inner: dict[int, torch.dtype] = {}

    def _decomposed(self, func: Any, kind: Kind | None, args: Any, kwargs: Any) -> Any:
        start, is_outermost = len(self.tape.steps), not self._decomposing
        result = super()._decomposed(func, kind, args, kwargs)
        name = func.overloadpacket.__name__
        is_loose = torch.Tag.pointwise in func.tags or name in ("addmm", "baddbmm", "gelu_backward")
        if is_outermost and is_loose and torch.is_tensor(result) and is_narrow(result.dtype):
            steps: list[Step] = self.tape.steps[start:]
            kinds = (Kind.elementwise, Kind.product)
            self.inner |= {step.number: result.dtype for step in steps if step.kind in kinds}
        return result


@dataclass(eq=False)
class Source:
    name: str
    port: Port
    leaf: torch.Tensor
    #: What the plain code was handed, and its version then.
    given: torch.Tensor
    version: int


@dataclass(eq=False)
class Result:
    name: str
    port: Port
    value: torch.Tensor
    #: The child that takes it, if it is not the module's own output.
    child: Call | None
    #: The source that it is, unchanged, on both sides.
    source: Source | None
    is_main: bool


@dataclass
class Comparison:
    """By the same names, what the live code and the plain code gave."""

    found: Tensors = field(default_factory=dict)
    own: Tensors = field(default_factory=dict)

    def add(self, name: str, found: torch.Tensor, own: torch.Tensor) -> None:
        while name in self.own:
            name += "'"
        self.found[name], self.own[name] = found.reshape(own.shape), own.detach()


def _with_plain_mask(found: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
    """Any low value masks as well as another."""
    if own.requires_grad or not is_real(own.dtype) or own.itemsize == 1:
        return found
    found = found.reshape(own.shape)
    is_masked = (own <= MASKED) & (found <= MASKED)
    return own.where(is_masked, found.to(own)) if bool(is_masked.any()) and bool((is_masked | (own == 0)).all()) else found


class Segment:
    def __init__(self, call: Call, tracer: SegmentTracer | None) -> None:
        self.call, self.tracer = call, tracer
        #: The live calls within it that are judged apart, and those that may yet be.
        self.children: list[Call] = []
        self.sources: list[Source] = []
        self.results: list[Result] = []
        self._exits = contextlib.ExitStack()

    def resume(self) -> None:
        if self.tracer is not None:
            self._exits.enter_context(self.tracer.tracing())

    def pause(self) -> None:
        self._exits.close()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self.resume()
        try:
            yield
        finally:
            self.pause()

    def source(self, name: str, port: Port, like: torch.Tensor) -> torch.Tensor:
        """The live values, in the form that the plain code would have got."""
        for known in self.sources if port.edges else ():
            is_same = known.port.edges[:1] == port.edges[:1] and known.given.shape == like.shape
            if is_same and known.given.dtype == like.dtype and known.given._version == known.version:
                return known.given
        leaf = port.value.detach().requires_grad_(bool(port.edges))
        if self.tracer is not None:
            self.tracer.tape.inputs[name] = self.tracer.ref(leaf)
        with self.running():
            given = leaf.reshape(like.shape).to(like.dtype, copy=True)
        self.sources.append(Source(name, port, leaf, given, given._version))
        return given

    def result(self, name: str, port: Port, tensor: torch.Tensor, child: Call | None, is_main: bool) -> None:
        unchanged = (s for s in self.sources if s.given is tensor and tensor._version == s.version)
        source = next((s for s in unchanged if s.port.edges[:1] == port.edges[:1]), None)
        with self.running():
            self.results.append(Result(name, port, tensor.clone(), child, source, is_main))

    def forward(self) -> Comparison:
        comparison = Comparison()
        for each in self.results:
            comparison.add(each.name, _with_plain_mask(each.port.value, each.value), each.value)
        return comparison

    def is_own(self, sender: Call | None) -> bool:
        """Whether a live call's code counts as this module's."""
        for call in sender.lineage() if sender else ():
            if call is self.call or call in self.children:
                return call is self.call
        return False

    def _seeds(self, flows: Flows) -> Iterator[tuple[Result, torch.Tensor]]:
        seen = set()
        for each in self.results:
            key = each.child, each.port.edges[:1]
            if each.source is None and key not in seen:
                seen.add(key)
                child = each.child
                gradient = flows.of_input(child, each.port) if child else flows.of_output(self.call, each.port)
                if gradient is not None:
                    yield each, gradient

    def cut_off(self, flows: Flows) -> str:
        """The result that has a gradient in the plain code, and none in the live code."""
        is_reached = any(flows.of_output(self.call, port) is not None for port in self.call.outputs.values())
        parent = self.call.parent
        for each in self.results:
            is_used = is_reached if each.child else each.is_main and (parent is None or parent in flows.calls)
            if is_used and each.value.requires_grad and not each.port.edges:
                return each.name
        return ""

    def backward(self, flows: Flows, weights_behind: Callable[[list[Any]], list[Weight]]) -> Comparison:
        seeds, comparison = list(self._seeds(flows)), Comparison()
        sent = {r.value: g.reshape(r.value.shape).to(r.value.dtype) for r, g in seeds if r.value.requires_grad}
        weights = weights_behind([each.value for each in self.results])
        wanted: list[tuple[str, torch.Tensor, Any]] = []
        for source in self.sources:
            parts = [g for result, g in seeds if result.port.edges[0] in source.port.edges]
            parts += [g for g in [flows.total(source.port, self.is_own)] if g is not None]
            if source.leaf.requires_grad:
                wanted.append((source.name, source.leaf, _total(flows, parts)))
        for weight in weights:
            if weight.port is not None:
                total = flows.total(weight.port, self.is_own)
                wanted.append((weight.name, weight.leaf, None if total is None else weight.part_of(total)))
        wanted = [each for each in wanted if each[2] is not None or not flows.is_partial]
        gradients: Any = [None] * len(wanted)
        if sent and wanted:
            with self.running():
                leaves_wanted = [leaf for _, leaf, _ in wanted]
                gradients = torch.autograd.grad(list(sent), leaves_wanted, list(sent.values()), True, allow_unused=True)
        for (name, leaf, found), own in zip(wanted, gradients, strict=True):
            if found is not None or own is not None:
                found, own = (torch.zeros_like(leaf) if g is None else g for g in (found, own))
                comparison.add(f"the gradient of {name}", found.to(own.dtype) if found.itemsize > own.itemsize else found, own)
        return comparison


def _total(flows: Flows, parts: list[torch.Tensor]) -> Any:
    return functools.reduce(flows.add, parts) if parts else None
