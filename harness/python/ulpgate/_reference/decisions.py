"""Finding how a kernel has decided what noise or a tie leaves open.

The search turns single elements of each decision, within what is right for them, and keeps a turn
that brings the reference nearer to the kernel. The kernel is then judged against the reference with
those very decisions, so all that depends on one must agree with it.
"""

from collections.abc import Iterator
from typing import Any

import torch

from ulpgate import _core
from ulpgate._core import ReplayKind
from ulpgate._reference.budgets import Replays, roundings_of
from ulpgate._reference.dtypes import is_real, is_same, rounded, ulp_at, widen
from ulpgate._reference.influence import influence
from ulpgate._reference.operations import ORDERINGS, RANKINGS
from ulpgate._reference.outcomes import CASTS, Outcomes, decide
from ulpgate._reference.rankings import Ranking
from ulpgate._reference.replay import Replay, Tensors
from ulpgate._reference.script import Script
from ulpgate._reference.tape import Kind, Ref, Step, mapped

NOISY_REPLAYS = 24
#: A value may be off by its drift, by a permitted order's error, and by this many deviations.
DEVIATIONS = 6
#: Shares of that margin, by which operands are moved to find the other outcomes.
PUSHES = (0.25, -0.25, 0.5, -0.5, 1.0, -1.0)
#: Each round tries one element of a decision for each element of the outputs.
MAX_ROUNDS = 10
#: By the number of a step and the place of its operand, or by an output's name.
Margins = dict[tuple[int, int] | str, torch.Tensor]


def _real_places(step: Step) -> list[int]:
    places = [n for n, arg in enumerate(step.args) if isinstance(arg, Ref) and is_real(arg.dtype)]
    return places[-1:] if step.name == "copy" else places[:2]


def margins_of(script: Script, outcomes: Outcomes, outputs: list[str]) -> Margins:
    """How far a correct kernel may be off in the operands of decisions, and in these outputs."""

    def values_in(replay: Replay) -> Margins:
        seen: Margins = {}

        def watch(_: Replay, step: Step) -> None:
            if step.number in script.decisions and step.kind is not Kind.mask:
                for place in _real_places(step):
                    seen[step.number, place] = replay.read(step.args[place]).clone()

        results = replay.run(watch)
        return seen | {name: results[name] for name in outputs}

    exact, replays = values_in(Replay(script, forced=outcomes)), Replays(script, outcomes)

    def errors(kind: ReplayKind, count: int) -> Iterator[Margins]:
        for number in range(count):
            values = values_in(replays.make(kind, number))
            yield {
                key: (values[key] - each).abs_().nan_to_num_(0, 0, 0) for key, each in exact.items()
            }

    margins = {key: torch.zeros_like(each) for key, each in exact.items()}
    for found in errors(ReplayKind.noisy, NOISY_REPLAYS):
        for key, error in found.items():
            margins[key].addcmul_(error, error)
    margins = {
        key: each.div_(NOISY_REPLAYS).sqrt_().mul_(DEVIATIONS) for key, each in margins.items()
    }
    for kind, count in (
        (ReplayKind.permitted, len(roundings_of(script))),
        (ReplayKind.drifted, _core.drift_replays),
    ):
        largest: Margins = {}
        for found in errors(kind, count):
            largest = {key: error.maximum(largest.get(key, error)) for key, error in found.items()}
        margins = {key: each.add_(largest[key]) for key, each in margins.items()}
    return margins


class Search:
    def __init__(
        self, script: Script, outcomes: Outcomes, found: Tensors, reals: list[str]
    ) -> None:
        """`found` is what the kernel gave. Those that are not among `reals` must be equal."""
        self._script, self._reals = script, reals
        self._found = {name: widen(each) for name, each in found.items()}
        self._dtypes = {name: each.dtype for name, each in found.items()}
        self._margins = margins_of(script, outcomes, reals)
        self._forced: Outcomes = {}
        #: The decisions with more open elements, or more answers, than it could try.
        self.unfinished: list[Step] = []
        #: Where outputs depend on a decision whose other answers cannot all be tried.
        self.undecidable: Tensors = {}
        #: For each of the others, its outcomes when it is pushed up and down.
        self._extremes: dict[int, list[torch.Tensor]] = {}
        self._errors, self.outcomes = self._run(self._forced)

    def settle(self) -> None:
        for step in self._script.decisions.values():
            if not any(each.any() for each in self._errors.values()):
                break
            args, kwargs = self._operands(step)
            if step.number in self._script.pinned:
                self._leave_open(step, args, kwargs)
            elif step.kind is Kind.mask:
                self._turn(step, (self.outcomes[step.number] == 0).to(args[0].dtype))
            elif step.name in RANKINGS:
                self._settle_ranking(step, args[0])
            elif step.name not in ("eq", "ne"):
                pushed = [self._pushed(step, args, kwargs, push) for push in PUSHES]
                self._extremes[step.number] = pushed[2:4]
                for place, alternative in enumerate(pushed):
                    # A larger push is worth trying only where it gives something new.
                    is_new = place < 2 or ~is_same(alternative, pushed[place - 2])
                    self._turn(step, alternative, is_new)

    def loosened(self, kind: ReplayKind, number: int) -> Outcomes:
        """Each open element at random, for where too many feed one output to tell them apart."""
        if kind not in (ReplayKind.noisy, ReplayKind.drifted):
            return {}
        # Later roundings and comparisons must follow.
        first, generator = self.unfinished[0].number, torch.Generator().manual_seed(number)
        outcomes = {
            n: each for n, each in self.outcomes.items() if n < first or n not in self._extremes
        }
        for step in self.unfinished:
            if step.number in self._extremes:
                up, down = self._extremes[step.number]
                is_up = torch.rand(up.shape, generator=generator) < 0.5
                if kind is ReplayKind.drifted:
                    is_up = (up.double() + down.double() >= 0) | bool(number & 2)
                outcomes[step.number] = up.where(is_up ^ bool(number & 1), down)
        return outcomes

    def _run(self, forced: Outcomes) -> tuple[Tensors, Outcomes]:
        replay = Replay(self._script, forced=forced)
        exact = replay.run()
        return {name: self._error(name, exact[name]) for name in self._found}, replay.outcomes

    def _error(self, name: str, exact: torch.Tensor) -> torch.Tensor:
        """Zero where the kernel's output is right."""
        found = self._found[name]
        if name in self._reals:
            dtype = self._dtypes[name]
            limit = self._margins[name] + ulp_at(found.abs().maximum(exact.abs()), dtype) * 0.5001
            ratio = ((found - exact) / limit).abs_().nan_to_num_(1e20, 1e20)
            is_right = (ratio <= 1) | is_same(found, rounded(exact, dtype))
            return ratio.square_().log1p_().masked_fill_(is_right, 0)
        if found.is_floating_point() or found.dtype == torch.bool:
            return (~is_same(found, exact)).double()
        # Integers may hold several codes of four bits.
        differing = found.long() ^ exact.long()
        shifts = range(0, 8 * found.itemsize, 4)
        return sum((((differing >> shift) & 15) != 0).double() for shift in shifts)

    def _operands(self, step: Step) -> tuple[Any, Any]:
        seen = []

        def watch(replay: Replay, each: Step) -> None:
            if each.number == step.number:
                read = mapped(replay.read, [step.args, step.kwargs])
                seen.extend(mapped(lambda x: x.clone() if torch.is_tensor(x) else x, read))

        Replay(self._script, forced=self._forced).run(watch)
        return seen[0], seen[1]

    def _pushed(self, step: Step, args: list[Any], kwargs: Any, push: float) -> torch.Tensor:
        args, places = list(args), _real_places(step)
        # A rounding has its ties between two answers, and a threshold on one. A floor has none.
        has_ties = step.name == "round" or (step.name in CASTS and is_real(step.result.dtype))
        is_threshold = step.name in ORDERINGS and len(places) == 1
        has_ties |= is_threshold and step.number not in self._script.on_whole
        for place, sign in zip(places, (push, -push), strict=False):
            margin = self._margins[step.number, place]
            if has_ties:
                margin = margin + (args[place].abs() * 2.0**-21 + 1e-300).nan_to_num(0, 0, 0)
            args[place] = args[place] + sign * margin
        pushed, usual = decide(step, args, kwargs), self.outcomes[step.number]
        return pushed.where(pushed.isfinite(), usual)

    def _settle_ranking(self, step: Step, values: torch.Tensor) -> None:
        usual = self.outcomes[step.number]
        is_defined = step.named("stable") and not values.is_floating_point()
        if not usual.numel() or is_defined:
            return
        margins = self._margins.get((step.number, 0), torch.zeros(()))
        ranking = Ranking(step, values, margins, usual)
        labels = torch.arange(1, usual.numel() + 1).view(usual.shape)
        largest, alone = influence(self._script, self._forced, step, labels)
        exact = Replay(self._script, forced=self._forced).run()
        for name, found in self._found.items():
            places = largest[name][alone[name]] - 1
            # An output that holds the places themselves tells the kernel's answer.
            is_copy = torch.equal(usual.flatten()[places], exact[name][alone[name]].long())
            if len(places) and is_copy and name not in self._reals:
                given = torch.full((usual.numel(),), -1)
                given[places] = found[alone[name]].long()
                self._accept(step, ranking.adopted(given.view(usual.shape), usual))
                return
        rows = ranking.as_rows(labels)
        by_rows = ranking.as_outcome(rows[..., :1].expand(rows.shape))
        for alternative in ranking.alternatives():
            self._turn(step, alternative, labels=by_rows)
        largest, _ = influence(self._script, self._forced, step, by_rows * ranking.crowded_rows())
        for name, each in largest.items():
            self.undecidable[name] = (each > 0) | self.undecidable.get(name, False)

    def _leave_open(self, step: Step, args: list[Any], kwargs: Any) -> None:
        """For a decision that cannot be turned. It reaches its row of an output with as many."""
        usual = self.outcomes[step.number]
        if step.name in RANKINGS and usual.numel():
            margins = self._margins.get((step.number, 0), torch.zeros(()))
            others = list(Ranking(step, args[0], margins, usual).alternatives())
        elif step.kind is Kind.mask or step.name in ("eq", "ne") or not usual.numel():
            return
        else:
            others = [self._pushed(step, args, kwargs, push) for push in PUSHES[-2:]]
        is_open = torch.stack([~is_same(each, usual) for each in others]).any(0)
        rows = torch.atleast_1d(is_open).any(-1).flatten()
        for name, found in self._found.items():
            has_rows = found.ndim > 1 and found.shape[:-1].numel() == len(rows)
            reached = rows.view(*found.shape[:-1], 1) if has_rows else rows.any()
            self.undecidable[name] = reached.expand(found.shape) | self.undecidable.get(name, False)

    def _accept(self, step: Step, outcome: torch.Tensor) -> None:
        self._forced[step.number] = outcome
        self._errors, self.outcomes = self._run(self._forced)

    def _turn(
        self, step: Step, alternative: torch.Tensor, is_new: Any = True, labels: Any = None
    ) -> None:
        """Takes `alternative` where it fits better. Elements with one label turn together."""
        usual = self.outcomes[step.number]
        if labels is None:
            labels = torch.arange(1, usual.numel() + 1).view(usual.shape)
        is_open = torch.zeros(usual.numel() + 1, dtype=torch.bool)
        is_open[labels[~is_same(alternative, usual) & is_new]] = True
        for _ in range(MAX_ROUNDS):
            if not is_open.any():
                return
            largest, alone = influence(self._script, self._forced, step, labels * is_open[labels])
            is_tried = torch.zeros_like(is_open)
            for name, errors in self._errors.items():
                is_tried[largest[name][errors > 0]] = True
            is_tried &= is_open
            if not is_tried.any():
                return
            is_open &= ~is_tried
            usual = self.outcomes[step.number]
            tried = {step.number: alternative.where(is_tried[labels], usual)}
            errors = self._run(self._forced | tried)[0]
            is_better = is_tried & (self._gains(errors, largest, alone, len(is_open)) > 0)
            if is_better.any():
                self._accept(step, alternative.where(is_better[labels], usual))
        if step not in self.unfinished:
            self.unfinished.append(step)

    def _gains(self, errors: Tensors, largest: Tensors, alone: Tensors, count: int) -> torch.Tensor:
        """By label. The elements that depend on nothing else decide, if there are any."""
        gains = torch.zeros(2, count, dtype=torch.float64)
        has_own = torch.zeros(count, dtype=torch.bool)
        for name, after in errors.items():
            # A guard against dividing by zero is no tie.
            is_lost = ~self._found[name].isfinite() & (self._errors[name] > 0)
            gain = (self._errors[name] - after).masked_fill(is_lost, 0).flatten()
            gains[0].index_add_(0, largest[name].flatten(), gain * alone[name].flatten())
            gains[1].index_add_(0, largest[name].flatten(), gain)
            has_own[largest[name][alone[name]]] = True
        return gains[0].where(has_own, gains[1])
