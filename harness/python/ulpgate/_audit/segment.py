"""One plain module's own code, cut off from the modules around it and within it.

Its sources are its inputs and its children's outputs, for which it gets the live values. Its
results are its children's inputs and its own outputs. Going backward, it gets the live gradients
of the results, and gives those of the sources and of its weights.
"""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ulpgate._audit import attention
from ulpgate._audit.problems import Tensors
from ulpgate._audit.weights import Weight, Weights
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
        #: By their numbers, the steps within such operations, and the dtype they may round to.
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
    return (
        own.where(is_masked, found.to(own))
        if bool(is_masked.any()) and bool((is_masked | (own == 0)).all())
        else found
    )


class Segment:
    def __init__(self, call: Call, tracer: SegmentTracer | None) -> None:
        self.call, self.tracer = call, tracer
        #: The live calls within it that are judged apart, and those that may yet be.
        self.children: list[Call] = []
        self.sources: list[Source] = []
        self.results: list[Result] = []
        #: Whether both sides drew random numbers, and not the same ones.
        self.draws_otherwise = False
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
            if (
                is_same
                and known.given.dtype == like.dtype
                and known.given._version == known.version
            ):
                return known.given
        leaf = port.value.detach().requires_grad_(bool(port.edges))
        if self.tracer is not None:
            self.tracer.tape.inputs[name] = self.tracer.ref(leaf)
        with self.running():
            given = leaf.reshape(like.shape).to(like.dtype, copy=True)
        self.sources.append(Source(name, port, leaf, given, given._version))
        return given

    def result(
        self, name: str, port: Port, tensor: torch.Tensor, child: Call | None, is_main: bool
    ) -> None:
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
                gradient = (
                    flows.of_input(child, each.port)
                    if child
                    else flows.of_output(self.call, each.port)
                )
                if gradient is not None:
                    yield each, gradient

    def cut_off(self, flows: Flows) -> str:
        """The result that has a gradient in the plain code, and none in the live code."""
        is_reached = any(
            flows.of_output(self.call, port) is not None for port in self.call.outputs.values()
        )
        parent = self.call.parent
        for each in self.results:
            is_used = (
                is_reached
                if each.child
                else each.is_main and (parent is None or parent in flows.calls)
            )
            if is_used and each.value.requires_grad and not each.port.edges:
                return each.name
        return ""

    def _live_gradient(self, flows: Flows, seeds: list[tuple[Result, Any]], port: Port) -> Any:
        """What its own code gave the port, and the children to which it handed that on."""
        parts = [each for result, each in seeds if result.port.edges[0] in port.edges]
        parts += [each for each in [flows.total(port, self.is_own)] if each is not None]
        return functools.reduce(flows.add, parts) if parts else None

    def backward(self, flows: Flows, used: list[Weight], weights: Weights) -> Comparison:
        """`used` are the weights that its own code has used."""
        seeds, comparison = list(self._seeds(flows)), Comparison()
        sources = [each for each in self.sources if each.leaf.requires_grad]
        wanted: list[Source | Weight] = [*sources, *used]
        gradients: Any = [None] * len(wanted)
        sent = {each.value: seed for each, seed in seeds if each.value.requires_grad}
        if sent and wanted:
            with self.running():
                # A live gradient may be wider than the plain one, whose rounding is then noise.
                cast = [seed.reshape(each.shape).to(each.dtype) for each, seed in sent.items()]
                leaves = [each.leaf for each in wanted]
                is_shared = bool(flows.side_channels)  # and so its graph may be needed again
                gradients = torch.autograd.grad(
                    list(sent), leaves, cast, is_shared, allow_unused=True
                )
        for each, own in zip(wanted, gradients, strict=True):
            own = own.to_dense() if own is not None and own.is_sparse else own
            total = functools.partial(self._live_gradient, flows, seeds)
            found = (
                total(each.port)
                if isinstance(each, Source)
                else weights.live_gradient(each, own, total)
            )
            if found is not None or (own is not None and not flows.is_partial):
                found, own = (torch.zeros_like(each.leaf) if g is None else g for g in (found, own))
                found = found.to(own.dtype) if found.itemsize > own.itemsize else found
                comparison.add(f"the gradient of {each.name}", found, own)
        return comparison
