"""The budget of a large output whose rows come from the same rows of the inputs.

The reference is traced again on a few rows at a time. A sample gets the full budget. Each other
row gets as few replays as clear all its elements, and the full budget only if those do not.
"""

from collections.abc import Callable, Iterator

import torch

from ulpgate._core import Judgement, ReplayKind, Verdict
from ulpgate._reference.budgets import Replays, fill, roundings_of, start_recording
from ulpgate._reference.dtypes import is_same, rounded, ulp_at
from ulpgate._reference.replay import Replay
from ulpgate._reference.script import Script
from ulpgate._reference.tape import Tape
from ulpgate._tensors import view_of

MIN_ELEMENTS = 1 << 18
BLOCK_ELEMENTS = 1 << 18
SAMPLED_ELEMENTS = 1 << 16
MIN_SAMPLED_ROWS = 16
MAX_SAMPLED_ROWS = 512
#: As for built-in ops: a variance is estimated as if this many more replays had no error.
PRIOR_REPLAYS = 3
MAX_REPLAYS = 12
#: Fewer than the element test allows in any output this large.
DEVIATIONS = 13
SUSPECTS_PER_MEASURE = 2

#: From the leading shape of the per-row tensors and some of their rows, to the tape on those.
OnRows = Callable[[torch.Size, torch.Tensor], Tape]


class NotByRowsError(Exception):
    """The output's rows depend on each other, or the reference takes no other sizes."""


def _sample_of(rows: int, cols: int) -> torch.Tensor:
    """The first, the last, and one from each of some equal parts."""
    count = min(max(SAMPLED_ELEMENTS // cols, MIN_SAMPLED_ROWS), MAX_SAMPLED_ROWS, rows)
    shares = torch.rand(count, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    places = ((torch.arange(count) + shares) * (rows / count)).long().clamp(max=rows - 1)
    return torch.cat([places, torch.tensor([0, rows - 1])]).unique()


class ByRows:
    def __init__(self, script: Script, name: str, exact: torch.Tensor, on_rows: OnRows) -> None:
        self._script, self._name, self._on_rows = script.only([name]), name, on_rows
        self._shape = exact.shape
        self._exact = exact.reshape(-1, exact.shape[-1])
        self._height = max(BLOCK_ELEMENTS // exact.shape[-1], 1)
        self._sample = _sample_of(*self._exact.shape)
        self._part(self._sample[:3])

    def _part(self, rows: torch.Tensor) -> tuple[Script, Replay]:
        """The script on these rows, and its exact run, which must give what the whole gives."""
        try:
            tape = self._on_rows(self._shape[:-1], rows)
            script = Script(tape.only(tape.outputs), self._script.contract).only([self._name])
            replay = Replay(script)
            own = replay.run()[self._name].view(len(rows), -1)
            whole = self._exact[rows]
            tolerance = 1e-11 * whole.nan_to_num(0, 0, 0).abs().amax(-1, keepdim=True)
            if (
                own.shape == whole.shape
                and (is_same(own, whole) | ((own - whole).abs() <= tolerance)).all()
            ):
                return script, replay
        except Exception as error:
            raise NotByRowsError from error
        raise NotByRowsError

    def _replays(self, rows: torch.Tensor) -> Replays:
        script, exact = self._part(rows)
        return Replays(script, exact.outcomes)

    def _excess(self, out: torch.Tensor, rows: torch.Tensor, script: Script) -> torch.Tensor:
        """How far each element lies beyond the last rounding and the permitted orders."""
        exact, values = self._exact[rows], out[rows].double()
        reach = torch.zeros_like(exact)
        for rounding in roundings_of(script)[1:]:
            permitted = Replay(script, rounding=rounding).run()[self._name].view(exact.shape)
            reach = reach.maximum((permitted - exact).abs_())
        excess = (values - exact).abs_().sub_(reach)
        # A 16-bit result may round the other way for a little fp32 noise.
        reach += exact.abs()
        excess -= (
            ulp_at(reach, out.dtype).mul_(0.5).add_(reach, alpha=2.0**-22 * (out.itemsize < 4))
        )
        return excess.nan_to_num_(torch.inf).masked_fill_(is_same(values, exact), 0)

    def _left_open(self, out: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        excess = self._excess(out, rows, self._part(rows)[0])
        is_open = excess.amax(-1) > 0
        rows, excess = rows[is_open], excess[is_open]
        if not len(rows):
            return rows
        replays, places = self._replays(rows), (excess > 0).nonzero(as_tuple=True)
        exact, excess, squares = self._exact[rows][places], excess[places], 0.0
        is_open = torch.ones_like(excess, dtype=torch.bool)
        for number in range(1, MAX_REPLAYS + 1):
            noisy = replays.make(ReplayKind.noisy, number).run()[self._name].view(len(rows), -1)
            squares += (noisy[places] - exact).square()
            is_open &= ~(excess <= DEVIATIONS * (squares / (number + PRIOR_REPLAYS)) ** 0.5)
            if not is_open.any():
                break
        return rows[places[0][is_open].unique()]

    def _rank(self, out: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The rows that fp64, rounded once, does not clear, and those that are furthest off."""
        unequal, scores = [], []
        for values, exact in zip(
            out.split(self._height), self._exact.split(self._height), strict=True
        ):
            wide = values.double()
            unequal.append((wide != rounded(exact, out.dtype)).any(-1))
            errors = (wide - exact).nan_to_num_(0, 0, 0)
            energy = exact.nan_to_num(0, 0, 0).square_().sum(-1).clamp(min=1e-300)
            bias = (errors * exact).nansum(-1).abs() / energy
            scores.append(torch.stack([errors.square_().sum(-1) / energy, bias]))
        worst = torch.cat(scores, 1).topk(min(SUSPECTS_PER_MEASURE, len(out))).indices
        return torch.cat(unequal).nonzero().flatten(), worst.flatten()

    def _suspects(self, out: torch.Tensor) -> Iterator[torch.Tensor]:
        """In batches no larger than the sample, of which there is at least one."""
        unequal, batch = self._rank(out)
        unequal = unequal[~torch.isin(unequal, self._sample)]
        for rows in unequal.split(self._height) if len(unequal) else ():
            if len(batch) >= len(self._sample):
                yield batch
                batch = batch[:0]
            batch = torch.cat([batch, self._left_open(out, rows)])
        yield batch

    def judge(self, out: torch.Tensor, ulp: int | None) -> Judgement:
        exact = self._exact.view(self._shape)
        judgements = []
        for suspects in self._suspects(out.reshape(self._exact.shape)):
            rows = torch.cat([self._sample, suspects]).unique()
            replays, own = self._replays(rows), self._exact[rows].nan_to_num(0, 0, 0)
            noisy = replays.make(ReplayKind.noisy, 0).run()[self._name].view(own.shape)
            share = (noisy - own).nan_to_num(0, 0, 0).norm(dim=-1) / own.norm(dim=-1)
            sizes = self._exact.norm(dim=-1).nan_to_num(0, 0, 0) / own.shape[-1] ** 0.5
            recording = start_recording(self._script, self._name, exact, out.dtype)
            recording.narrow_to(rows.tolist(), (share.nanmedian().nan_to_num() * sizes).tolist())
            fill({self._name: recording}, replays.all())
            judgements.append(recording.judge(view_of(out), ulp))
            if judgements[-1].verdict is Verdict.failed:
                break
        return max(judgements, key=lambda each: (each.verdict.value, each.budget_used))
