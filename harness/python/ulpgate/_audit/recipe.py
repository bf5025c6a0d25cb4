"""Places where each operation is right, and the recipe that joins them loses precision."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ulpgate._audit.cases import Outcome
from ulpgate._reference.dtypes import is_narrow
from ulpgate._reference.tape import leaves
from ulpgate._tensors import short_name

REDUCTIONS = {"mean", "sum", "var", "var_mean"}
ROOTS = {"rsqrt", "sqrt"}
#: The additions to one 16-bit total, by one module, from which it is a long sum.
LONG_SUM = 16
#: The error of an angle, in radians, that is worth a word.
COARSE_ANGLE = 1 / 32
NEAR_FP16_LIMIT = 2.0**15


@dataclass
class _History:
    """Of a 16-bit tensor's values."""

    is_statistic: bool = False
    additions: int = 0
    module: str = ""


class Recipes:
    def __init__(self) -> None:
        self._histories = WeakIdKeyDictionary()

    def _history(self, tensor: torch.Tensor) -> _History:
        history: _History = self._histories.get(tensor.untyped_storage(), _History())
        return history

    def follow(
        self, name: str, module: str, arguments: dict[str, Any], out: torch.Tensor, outcome: Outcome
    ) -> None:
        """Notes in `outcome` what this operation completes."""
        if not is_narrow(out.dtype) or out.itemsize == 1:
            return
        dtype, given = short_name(out.dtype), list(leaves(arguments, torch.Tensor))
        histories = [self._history(each) for each in given]
        own = _History(module=module)
        is_root = name in ROOTS or (name == "pow" and arguments.get("exponent") in (0.5, -0.5))
        if name in REDUCTIONS:
            own.is_statistic = out.numel() > 1
        elif is_root and histories[0].is_statistic:
            outcome.note(
                "no_upcast", f"a norm has no upcast: its statistics are rounded to {dtype}"
            )
        elif name in ("add", "div", "mul", "sub") and histories:
            own.is_statistic = histories[0].is_statistic and given[0].numel() == out.numel()
        if name == "add" and len(given) == 2:
            own.additions = 1 + max(each.additions * (each.module == module) for each in histories)
        if own.additions == LONG_SUM:
            outcome.note("long_sum", f"{LONG_SUM} terms or more are added one by one in {dtype}")
        if name in ("sin", "cos"):
            largest = float(given[0].abs().max())
            if (error := largest * torch.finfo(out.dtype).eps / 2) >= COARSE_ANGLE:
                text = (
                    f"angles up to {largest:.4g} are held in {dtype}, to within {error:.2g} radians"
                )
                outcome.note("positions", text)
        self._histories[out.untyped_storage()] = own


def rounded_positions(given: Any, out: torch.Tensor) -> str:
    """Of a cast, or with no `given` of an arange: what it does to positions, if it rounds them."""
    if not is_narrow(out.dtype) or out.itemsize == 1 or out.numel() < 2:
        return ""
    row = out.reshape(-1)[: max(out.shape)].double()
    if given is not None:
        before = given.reshape(-1)[: len(row)].double()
        if not bool((before.diff() == 1).all()) or bool(before.frac().any()):
            return ""
    merged = int((row.diff() == 0).sum())
    extent = f"{merged:,} of {len(row):,}"
    text = f"positions are held in {short_name(out.dtype)}, so {extent} equal the one before"
    return text * (merged > 0)


def near_limit(out: torch.Tensor, low: float, high: float) -> str:
    """A mask's lowest value is meant to be there."""
    if out.dtype != torch.float16 or max(-low, high) < NEAR_FP16_LIMIT:
        return ""
    largest = float(out.masked_fill(~out.isfinite() | (out < -65000), 0).abs().max())
    return f"a value of {largest:.0f} is near fp16's limit of 65504" * (largest >= NEAR_FP16_LIMIT)


def lost_update(before: torch.Tensor, after: torch.Tensor, gradient: torch.Tensor) -> str:
    """Of samples of a weight."""
    moved = gradient != 0
    count, lost = int(moved.sum()), int((moved & (before == after)).sum())
    share, dtype = lost / max(count, 1), short_name(after.dtype)
    text = f"the update is too small to change {share:.0%} of its {dtype} values"
    return text * (2 * lost > count)
