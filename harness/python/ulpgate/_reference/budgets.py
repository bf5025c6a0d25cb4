"""The budgets of a traced function's outputs."""

from collections import OrderedDict
from dataclasses import dataclass

import torch

from ulpgate import _core
from ulpgate._core import ReplayKind, SetupError
from ulpgate._reference.replay import Outcomes, Replay, Script, UnmodelledError
from ulpgate._reference.tape import Tape
from ulpgate._tensors import short_name, view_of

BYTES_FOR_AN_ELEMENT = 4 * (_core.noise_replays + _core.drift_replays) + 64
MAX_KEPT_ELEMENTS = 1 << 20


@dataclass
class Budget:
    """Of one output."""

    exact: torch.Tensor
    #: None for integers, which must be equal, and for an empty tensor.
    recording: _core.Recording | None
    #: The elements that would move if noise turned a decision.
    fragile: torch.Tensor

    def judge(self, out: torch.Tensor, ulp: int | None) -> _core.Judgement:
        assert self.recording is not None
        return self.recording.judge(view_of(out), ulp)


@dataclass
class Budgets:
    outputs: list[Budget]
    #: The operations whose decisions make elements fragile.
    doubtful: list[str]

    def elements(self) -> int:
        return sum(budget.exact.numel() for budget in self.outputs)


def _flat(values: torch.Tensor) -> object:
    return values.contiguous().view(-1).numpy()


def _require_memory(tape: Tape) -> None:
    needed = BYTES_FOR_AN_ELEMENT * sum(torch.Size(ref.shape).numel() for ref in tape.outputs)
    present = _core.usable_memory()
    if needed > present:
        raise SetupError(
            f"the budget of these outputs needs {needed / 1e9:.3g} GB of memory, and this process "
            f"may use {present / 1e9:.3g} GB. Give smaller inputs."
        )


def _mark_fragile(script: Script, turned: Outcomes, budgets: list[Budget]) -> bool:
    try:
        others = Replay(script, None, rounds=False, forced=turned).run()
    except RuntimeError:  # the decision gives a shape
        others = [torch.full(each.exact.shape, torch.nan) for each in budgets]
    has_moved = False
    for budget, other in zip(budgets, others, strict=True):
        exact = budget.exact.double()
        largest = exact.nan_to_num(0, 0, 0).abs().max().item() if exact.numel() else 0
        moved = ~other.double().isclose(exact, 0, 1e-11 * largest, equal_nan=True)
        budget.fragile |= moved
        has_moved = has_moved or bool(moved.any())
    return has_moved


def _derive(script: Script, dtypes: list[torch.dtype], allows_tf32: bool) -> Budgets:
    steps = _core.Steps(allows_tf32)
    budgets = Budgets([], [])
    for exact, dtype in zip(
        Replay(script, steps, rounds=False).run(is_first=True), dtypes, strict=True
    ):
        is_real = dtype.is_floating_point and exact.numel() > 0
        recording = (
            _core.Recording(short_name(dtype), exact.shape, _flat(exact)) if is_real else None
        )
        budgets.outputs.append(Budget(exact, recording, torch.zeros_like(exact, dtype=torch.bool)))
    # A kernel may make the function's casts, or none of them.
    runs = [(ReplayKind.permitted, 0, rounds) for rounds in (True, False)]
    runs += [(ReplayKind.noisy, number, True) for number in range(_core.noise_replays)]
    runs += [(ReplayKind.drifted, number, False) for number in range(_core.drift_replays)]
    for kind, number, rounds in runs:
        replay = Replay(script, steps.replay(kind, number), rounds)
        for budget, values in zip(budgets.outputs, replay.run(), strict=True):
            if budget.recording is not None:
                budget.recording.add(kind, _flat(values))
        if replay.turned and _mark_fragile(script, replay.turned, budgets.outputs):
            budgets.doubtful = list(dict.fromkeys(budgets.doubtful + replay.doubtful))
    return budgets


_recent: OrderedDict[str, Budgets] = OrderedDict()


def budgets_for(tape: Tape, dtypes: list[torch.dtype], allows_tf32: bool) -> Budgets:
    """`dtypes` are those that the outputs are rounded to. The latest budgets are remembered."""
    live = tape.prune()
    if unknown := tape.unknown():
        raise UnmodelledError(", ".join(unknown))
    _require_memory(tape)
    key = f"{tape.fingerprint()} {dtypes} {allows_tf32}"
    with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.device("cpu"):
        try:
            budgets = _recent.pop(key, None) or _derive(Script(tape, live), dtypes, allows_tf32)
        except (RuntimeError, IndexError) as error:
            raise UnmodelledError(f"a step that fails in fp64 ({error})") from error
    _recent[key] = budgets
    while sum(each.elements() + 1000 for each in list(_recent.values())) > MAX_KEPT_ELEMENTS:
        _recent.popitem(last=False)
    return budgets
