"""The calls of modules, and the nodes of autograd's graph that each made."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

#: Where a tensor's gradient arrives: the number of a node or of a leaf, and which of its results.
Edge = tuple[int, int]


@dataclass(eq=False)
class Port:
    """A tensor that enters or leaves a call."""

    #: What the watcher kept of it.
    value: Any
    #: None if it gets no gradient. A view of a whole tensor has that one's too, since its gradient
    #: goes there once it is changed in place.
    edges: tuple[Edge, ...] = ()


@dataclass(eq=False)
class Call:
    module: torch.nn.Module
    #: As `plain_names` gives it.
    name: str
    parent: Call | None
    #: On the watcher's clock.
    started: int
    ended: int = 0
    children: list[Call] = field(default_factory=list)
    #: Whether its tensors are kept.
    is_wanted: bool = False
    is_compiled: bool = False
    inputs: dict[str, Port] = field(default_factory=dict)
    outputs: dict[str, Port] = field(default_factory=dict)
    #: By their full names. The calls within one that is wanted share this.
    weights: dict[str, Port] = field(default_factory=dict)
    #: The nodes of its own code, as "Rsqrt", each with the fewest bytes of their dtypes.
    nodes: dict[str, int] = field(default_factory=dict)
    #: As it began: by the type of device, the dtype of autocast.
    autocast: dict[str, torch.dtype] = field(default_factory=dict)
    #: The generators' states before and after.
    random: list[list[torch.Tensor]] = field(default_factory=list)

    def lineage(self) -> Iterator[Call]:
        """Itself, and the calls around it."""
        call: Call | None = self
        while call is not None:
            yield call
            call = call.parent

    def holds(self, other: Call | None) -> bool:
        return other is not None and self in other.lineage()

    def subtree(self) -> Iterator[Call]:
        yield self
        for child in self.children:
            yield from child.subtree()

    def hands_on(self, output: Port) -> bool:
        """Whether that output is one of its inputs, unchanged."""
        return bool(output.edges) and has_edge(self.inputs.values(), output.edges[0])


def has_edge(ports: Iterable[Port], edge: Edge) -> bool:
    return any(edge in port.edges for port in ports)


def nodes_behind(starts: Iterable[Any], ends: Container[Any] = ()) -> list[Any]:
    """These nodes of autograd's graph and those that they lead to, nearest first, up to `ends`."""
    nodes = list(dict.fromkeys(each for each in starts if each is not None))
    seen = set(nodes)
    for node in nodes:  # which grows
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in seen and earlier not in ends:
                seen.add(earlier)
                nodes.append(earlier)
    return nodes


@dataclass
class Mark:
    number: int
    #: None outside all modules.
    owner: Call | None


class Graph:
    """Marks are kept in the nodes, so that watching keeps no graph alive."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._leaves = WeakIdKeyDictionary()

    def mark_of(self, node: Any) -> Mark | None:
        mark: Mark | None = node.metadata.get(self)
        return mark

    @staticmethod
    def leaf_of(node: Any) -> torch.Tensor | None:
        """Also through a cast, which autocast shares between calls."""
        if node.name() == "ToCopyBackward0":
            node = node.next_functions[0][0]
        return node.variable if node.name() == "torch::autograd::AccumulateGrad" else None

    def _leaf_edge(self, leaf: torch.Tensor) -> Edge:
        if leaf not in self._leaves:
            self._leaves[leaf] = next(self._numbers)
        return self._leaves[leaf], 0

    def edge(self, node: Any, place: int) -> Edge:
        """Of a node that has been claimed."""
        leaf = self.leaf_of(node)
        return (node.metadata[self].number, place) if leaf is None else self._leaf_edge(leaf)

    def claim(self, node: Any, owner: Call | None) -> None:
        """Gives `owner` the nodes behind this one that have none."""
        open_ones = [node]
        while open_ones:
            node = open_ones.pop()
            if node is None or self in node.metadata or self.leaf_of(node) is not None:
                continue
            node.metadata[self] = Mark(next(self._numbers), owner)
            open_ones += [earlier for earlier, _ in node.next_functions]
            if owner is not None:
                name = node.name().rpartition("::")[2].partition("Backward")[0]
                sizes = [each.dtype.itemsize for each in getattr(node, "_input_metadata", ())[:1]]
                owner.nodes[name] = min([owner.nodes.get(name, 8), *sizes])

    def edges_of(self, tensor: torch.Tensor, owner: Call | None) -> tuple[Edge, ...]:
        """`owner` has made what lies behind it and is not yet claimed."""
        if not tensor.requires_grad:
            return ()
        if tensor.grad_fn is None:
            return (self._leaf_edge(tensor),)
        self.claim(tensor.grad_fn, owner)
        own, base = self.edge(tensor.grad_fn, tensor.output_nr), tensor._base
        is_whole = base is not None and base.numel() == tensor.numel()
        if is_whole and base.grad_fn and base.is_contiguous() and tensor.is_contiguous():
            self.claim(base.grad_fn, owner)
            return own, self.edge(base.grad_fn, base.output_nr)
        return (own,)

    def running(self) -> Call | None:
        """The owner of the node that autograd is running on this thread."""
        node = torch._C._current_autograd_node()
        mark = None if node is None else self.mark_of(node)
        return None if mark is None else mark.owner
