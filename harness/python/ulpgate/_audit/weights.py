"""Gives a plain model the live one's weights, also where those are renamed, fused or split."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch

from ulpgate._watch.calls import Port
from ulpgate._watch.values import joined, plain_names

Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Link:
    """A block of a plain weight that is a block of a live one. One of them is a whole weight."""

    plain: str
    live: str
    is_transposed: bool = False
    axis: int = 0
    length: int = 0
    plain_start: int = 0
    live_start: int = 0

    def of_plain(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.narrow(self.axis, self.plain_start, self.length) if self.length else tensor

    def of_live(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.mT if self.is_transposed else tensor
        return tensor.narrow(self.axis, self.live_start, self.length) if self.length else tensor


@dataclass
class Weight:
    name: str
    #: What stands in the plain model.
    leaf: torch.Tensor
    #: None if no live weight holds any of it.
    links: list[Link] = field(default_factory=list)


def members_of(model: torch.nn.Module, name: str, kind: str) -> Iterator[tuple[str, Tensors, str]]:
    """The full name of each of its "_parameters" or "_buffers", its holder, and its key there."""
    for module, prefix in plain_names(model, name).items():
        holder = getattr(module, kind)
        yield from (
            (joined(prefix, key), holder, key) for key, each in holder.items() if each is not None
        )


def _starts(whole: torch.Tensor, part: torch.Tensor, axis: int) -> Iterator[int]:
    """Where along the axis `whole` has the values of `part`."""
    length, corner = part.shape[axis], (0,) * (part.ndim - 1)
    edge = whole.movedim(axis, -1)[corner][: whole.shape[axis] - length + 1]
    for start in (edge == part.reshape(-1)[0]).nonzero().flatten().tolist():
        if torch.equal(whole.narrow(axis, start, length), part):
            yield start


def _links_between(
    plain: str, own: torch.Tensor, live: str, values: torch.Tensor
) -> Iterator[Link]:
    for is_transposed in (False, True)[: 1 + (values.ndim == 2)] if own.ndim == values.ndim else ():
        other = values.mT if is_transposed else values
        unequal = [axis for axis in range(own.ndim) if own.shape[axis] != other.shape[axis]]
        if len(unequal) > 1 or not (own.numel() and other.numel()):
            continue
        own, axis = own.detach().to(other), (unequal or [0])[0]
        if not own.ndim:
            yield from [Link(plain, live)] * torch.equal(own, other)
        elif own.shape[axis] <= other.shape[axis]:
            for start in _starts(other, own, axis):
                yield Link(plain, live, is_transposed, axis, own.shape[axis], 0, start)
        else:
            for start in _starts(own, other, axis):
                yield Link(plain, live, is_transposed, axis, other.shape[axis], start, 0)


def _overlap(first: Link, second: Link) -> bool:
    def meet(start: int, other: int) -> bool:
        is_apart = start + first.length <= other or other + second.length <= start
        return not (is_apart and first.length and first.axis == second.axis)

    is_plain = first.plain == second.plain and meet(first.plain_start, second.plain_start)
    return is_plain or (first.live == second.live and meet(first.live_start, second.live_start))


def links_by_value(plain: Tensors, live: Tensors) -> list[Link]:
    """Constant weights fit anywhere, so the nearest name comes first, and then the same size."""

    def nearness(pair: tuple[str, str]) -> tuple[int, bool]:
        parts = zip(*(name.split(".")[:-1] for name in pair), strict=False)
        shared = list(itertools.takewhile(lambda each: each[0] == each[1], parts))
        return -len(shared), plain[pair[0]].numel() != live[pair[1]].numel()

    links: list[Link] = []
    left = {("plain", k): t.numel() for k, t in plain.items()} | {
        ("live", k): t.numel() for k, t in live.items()
    }
    for own, other in sorted(((own, other) for other in live for own in plain), key=nearness):
        if left["plain", own] and left["live", other]:
            candidates = _links_between(own, plain[own], other, live[other])
            if link := next(
                (c for c in candidates if not any(_overlap(c, e) for e in links)), None
            ):
                links.append(link)
                left["plain", own] -= link.of_plain(plain[own]).numel()
                left["live", other] -= link.of_plain(plain[own]).numel()
    return links


class Weights:
    def __init__(
        self,
        plain: torch.nn.Module,
        name: str,
        live: dict[str, Port],
        state: Tensors,
        known: list[Link],
    ) -> None:
        """`state` has the buffers that are the live model's too.

        It adds to the `known` links, which still hold once the live weights have been updated.
        """
        self._plain, self._name, self._state, self._live = plain, name, state, live
        own = {full: holder[key] for full, holder, key in members_of(plain, name, "_parameters")}
        named = {
            full
            for full, each in own.items()
            if full in live and live[full].value.shape == each.shape
        }
        taken = {live[full] for full in named}
        others = {
            full: port.value
            for full, port in live.items()
            if port not in taken and full.startswith(name)
        }
        free = {full: each for full, each in own.items() if full not in named}
        if not any(link.plain in free for link in known):
            known += links_by_value(free, others)
        links = [link for link in known if link.plain in free and link.live in others]
        #: The live weights that the plain model lacks.
        self.unknown = {full: live[full] for full in others.keys() - {link.live for link in links}}
        #: Trained weights that are another's in the plain model and not in the live one.
        firsts = {id(own[full]): full for full in reversed(own) if full in named}
        twins = {full: firsts[id(own[full])] for full in named if live[full].edges}
        self.untied = {k: v for k, v in twins.items() if live[k].edges != live[v].edges}
        self._unnamed = list(others)
        self._like = next((port.value for port in live.values()), None)
        made: dict[Port, Weight] = {}
        self.by_name = {
            full: made.setdefault(live[full], self._of_name(full))
            if full in named
            else self._of_links(full, each, [link for link in links if link.plain == full])
            for full, each in own.items()
        }
        self.by_leaf = {id(each.leaf): each for each in self.by_name.values()}

    def _of_name(self, name: str) -> Weight:
        port = self._live[name]
        return Weight(
            name, port.value.detach().requires_grad_(bool(port.edges)), [Link(name, name)]
        )

    def _of_links(self, name: str, own: torch.Tensor, links: list[Link]) -> Weight:
        like = self._live[links[0].live].value if links else self._like
        leaf = own.detach().to(own if like is None else like, copy=True)
        for link in links:
            link.of_plain(leaf).copy_(link.of_live(self._live[link.live].value))
        return Weight(
            name, leaf.requires_grad_(any(self._live[k.live].edges for k in links)), links
        )

    def live_gradient(
        self, weight: Weight, own: torch.Tensor | None, total: Callable[[Port], torch.Tensor | None]
    ) -> torch.Tensor | None:
        """In the form of the plain one's `own`. `total` gives that of a live weight."""
        if weight.links[0] == Link(weight.name, weight.name):
            return total(self._live[weight.name])
        expected = torch.zeros_like(weight.leaf) if own is None else own
        found = expected.clone()
        for link in weight.links:
            # Of live weights with equal values, the one that it stands for shows only now.
            values = self._live[link.live].value
            twins = [
                self._live[n]
                for n in self._unnamed
                if torch.equal(self._live[n].value.to(values), values)
            ]
            totals = [
                torch.zeros_like(values) if (g := total(port)) is None else g for port in twins
            ]
            blocks = [link.of_live(each.reshape(values.shape)) for each in totals]
            errors = [float((each - link.of_plain(expected)).norm()) for each in blocks]
            link.of_plain(found).copy_(blocks[errors.index(min(errors))] if blocks else 0)
        return found

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """The plain model is as it was afterwards, whatever it does to its buffers."""
        parameters = list(members_of(self._plain, self._name, "_parameters"))
        buffers = list(members_of(self._plain, self._name, "_buffers"))
        before = [(holder, key, holder[key]) for _, holder, key in parameters + buffers]
        device = None if self._like is None else self._like.device
        try:
            for full, holder, key in parameters:
                holder[key] = self.by_name[full].leaf
            for full, holder, key in buffers:
                holder[key] = self._state.get(full, holder[key]).to(device, copy=True)
            yield
        finally:
            for holder, key, value in before:
                holder[key] = value
