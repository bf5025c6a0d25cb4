"""The gradients that pass from one call to another in a backward pass.

Hooks on autograd's own nodes read them. Module hooks would add nodes, which changes the order in
which gradients are summed, and so their bits.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch

from .calls import Call, Edge, Graph, Port, has_edge, nodes_behind

#: Is given a gradient, and returns what is kept of it.
Keep = Callable[[torch.Tensor], Any]
Add = Callable[[Any, Any], Any]


class Flows:
    def __init__(self, graph: Graph, keep: Keep, add: Add, clock: Callable[[], int]) -> None:
        self._graph, self._keep, self.add, self._clock = graph, keep, add, clock
        #: For each edge, in the order of their arrival, each with the call that sent it.
        self._arrivals: dict[Edge, list[tuple[Call | None, Any]]] = defaultdict(list)
        self._handles: list[Any] = []
        #: The calls whose nodes the pass reaches, and those around them. Each has the time at which
        #: the last of its nodes sent a gradient out of it.
        self.calls: dict[Call, int] = {}
        #: A sender and a receiver between which a gradient passes, but by no argument or result.
        self.side_channels: set[tuple[Call | None, Call]] = set()
        #: The calls whose checkpoints have drawn other random numbers the second time.
        self.redrawn: set[Call] = set()
        #: Whether only some gradients were asked for.
        self.is_partial = False

    def total(self, port: Port, is_from: Callable[[Call | None], bool]) -> Any:
        """What some senders gave the port, or None."""
        arrivals = (each for edge in port.edges for each in self._arrivals.get(edge, ()))
        parts = [value for sender, value in arrivals if is_from(sender)]
        return functools.reduce(self.add, parts) if parts else None

    def senders(self, port: Port) -> set[Call | None]:
        return {sender for edge in port.edges for sender, _ in self._arrivals.get(edge, ())}

    def of_input(self, call: Call, port: Port) -> Any:
        return self.total(port, call.holds)

    def of_output(self, call: Call, port: Port) -> Any:
        return None if call.hands_on(port) else self.total(port, lambda each: not call.holds(each))

    def _arrive(self, edge: Edge, sender: Call | None, gradient: torch.Tensor | None) -> None:
        value = None if gradient is None else self._keep(gradient)
        if value is None:
            return
        arrivals = self._arrivals[edge]
        if len(arrivals) == 1 and arrivals[0][0] is sender:
            value = self.add(arrivals.pop()[1], value)
        arrivals.append((sender, value))

    def _is_wanted(self, sender: Call | None, node: Any, place: int) -> bool:
        """Whether the edge leads to another call. Notes it if it is no port."""
        mark = self._graph.mark_of(node)
        receiver = None if mark is None else mark.owner
        if mark is not None and receiver is sender:
            return False
        if receiver is not None and receiver.is_wanted:
            inner = [c for c in (sender.lineage() if sender else ()) if c.parent is receiver]
            ports = inner[0].inputs if inner else receiver.outputs
            edge = self._graph.edge(node, place)
            if not has_edge([*ports.values(), *receiver.weights.values()], edge):
                self.side_channels.add((sender, receiver))
        return any(call is not None and call.is_wanted for call in (sender, receiver))

    def _hook(self, node: Any, sender: Call | None) -> None:
        edges = {
            slot: self._graph.edge(earlier, place)
            for slot, (earlier, place) in enumerate(node.next_functions)
            if earlier is not None and self._is_wanted(sender, earlier, place)
        }

        def read(gradients: Any, _: Any) -> None:
            for slot, edge in edges.items():
                self._arrive(edge, sender, gradients[slot])
            if sender is not None:
                self.calls[sender] = self._clock()

        if edges:
            self._handles.append(node.register_hook(read))

    def _after_tensor_hooks(self, node: Any) -> None:
        """A hook on a parameter may change its gradient. That is charged to its only user."""
        edge = self._graph.edge(node, 0)

        def read(gradients: Any) -> None:
            if len({sender for sender, _ in self._arrivals.get(edge, ())}) == 1:
                self._arrive(edge, self._arrivals.pop(edge)[0][0], gradients[0])

        self._handles.append(node.register_prehook(read))

    def follow(self, roots: Iterable[tuple[Any, int, Any]], sender: Call | None) -> list[Any]:
        """Call it before autograd starts from these nodes, places and gradients.

        Returns all the nodes behind them.
        """
        nodes = []
        for node, place, gradient in roots:
            self._graph.claim(node, sender)
            if self._is_wanted(sender, node, place):
                self._arrive(self._graph.edge(node, place), sender, gradient)
            nodes.append(node)
        nodes = nodes_behind(nodes)
        for node in nodes:
            if (mark := self._graph.mark_of(node)) is not None:
                self._hook(node, mark.owner)
                if mark.owner is not None and mark.owner not in self.calls:
                    self.calls.update({c: self.calls.get(c, 0) for c in mark.owner.lineage()})
            elif hasattr(node, "variable") and node.variable._backward_hooks:
                self._after_tensor_hooks(node)
        return nodes

    def close(self) -> None:
        for handle in self._handles:
            handle.remove()
        self._handles.clear()
