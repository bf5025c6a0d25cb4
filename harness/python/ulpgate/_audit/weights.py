"""Gives a plain model the live one's weights, also where those are renamed or fused."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from ulpgate._watch.calls import Port
from ulpgate._watch.values import joined, plain_names

Tensors = dict[str, torch.Tensor]


@dataclass
class Weight:
    name: str
    #: What stands in the plain model.
    leaf: torch.Tensor
    #: The live weight that holds it, if one does.
    port: Port | None = None
    is_transposed: bool = False
    offset: int = 0

    def part_of(self, gradient: torch.Tensor) -> torch.Tensor:
        assert self.port is not None
        gradient = gradient.reshape(self.port.value.shape)
        flat = (gradient.mT if self.is_transposed else gradient).reshape(-1)
        return flat[self.offset :][: self.leaf.numel()].view(self.leaf.shape)


def members_of(model: torch.nn.Module, name: str, kind: str) -> Iterator[tuple[str, Tensors, str]]:
    """The full name of each of its "_parameters" or "_buffers", its holder, and its key there."""
    for module, prefix in plain_names(model, name).items():
        holder = getattr(module, kind)
        yield from ((joined(prefix, key), holder, key) for key in holder if holder[key] is not None)


def _tiled(name: str, port: Port, free: Tensors) -> list[Weight]:
    """The plain weights that make up a live one, end to end, if there are such."""
    scope = name.rpartition(".")[0].rpartition(".")[0]
    for is_transposed in (False, True)[: 1 + (port.value.ndim == 2)]:
        flat, found, offset = (port.value.mT if is_transposed else port.value).reshape(-1), [], 0
        others = {key: each for key, each in free.items() if key.startswith(scope)}
        while offset < len(flat):
            parts = {key: flat[offset:][: each.numel()] for key, each in others.items()}
            is_there = (k for k, part in parts.items() if torch.equal(part, others[k].to(part).flatten()))
            # Biases of zeros are all alike, so the nearest in the order of the model is taken.
            if (key := next(is_there, None)) is None:
                break
            leaf = parts[key].view(others.pop(key).shape).detach()
            found.append(Weight(key, leaf.requires_grad_(bool(port.edges)), port, is_transposed, offset))
            offset += leaf.numel()
        if offset == len(flat):
            return found
    return []


class Weights:
    def __init__(self, plain: torch.nn.Module, name: str, live: dict[str, Port], state: Tensors) -> None:
        """`state` has the buffers that are the live model's too."""
        self._plain, self._name, self._state = plain, name, state
        own = {full: holder[key] for full, holder, key in members_of(plain, name, "_parameters")}
        self.by_name: dict[str, Weight] = {}
        made: dict[Port, Weight] = {}
        for full, weight in own.items():
            if (port := live.get(full)) is not None and port.value.shape == weight.shape:
                leaf = port.value.detach().requires_grad_(bool(port.edges))
                self.by_name[full] = made.setdefault(port, Weight(full, leaf, port))
        free = {full: weight for full, weight in own.items() if full not in self.by_name}
        #: The live weights that the plain model lacks.
        self.unknown: dict[str, Port] = {}
        for full, port in live.items():
            if port not in made and full.startswith(name):
                tiles = _tiled(full, port, free)
                self.by_name |= {tile.name: tile for tile in tiles}
                free = {key: each for key, each in free.items() if key not in self.by_name}
                self.unknown |= {} if tiles else {full: port}
        first = next((port.value for port in live.values()), None)
        for full, weight in free.items():
            self.by_name[full] = Weight(full, weight.detach() if first is None else weight.detach().to(first))
        self.by_leaf = {id(each.leaf): each for each in self.by_name.values()}
        self._device = None if first is None else first.device

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """The plain model is as it was afterwards, whatever it does to its buffers."""
        parameters = list(members_of(self._plain, self._name, "_parameters"))
        buffers = list(members_of(self._plain, self._name, "_buffers"))
        before = [(holder, key, holder[key]) for _, holder, key in parameters + buffers]
        try:
            for full, holder, key in parameters:
                holder[key] = self.by_name[full].leaf
            for full, holder, key in buffers:
                holder[key] = self._state.get(full, holder[key]).to(self._device, copy=True)
            yield
        finally:
            for holder, key, value in before:
                holder[key] = value
