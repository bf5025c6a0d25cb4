"""The verdict on one operation. Each piece goes only as far as it must to pass.

First comes fp64 and a bound that needs no replay, then a few replays on the device, and last the
full budget on the CPU.
"""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import torch

from ulpgate._audit.cases import Outcome
from ulpgate._audit.device_budget import errors_of
from ulpgate._audit.problems import SMALL_PIECE, Problem
from ulpgate._audit.tape_judge import TapeJudge
from ulpgate._reference.contract import Contract
from ulpgate._reference.dtypes import is_continuous, is_narrow, is_packed, widened
from ulpgate._reference.replay import FP32_UNIT
from ulpgate._reference.tape import leaves
from ulpgate._reference.tracing import Tracer
from ulpgate._tensors import short_name

#: Half-ULPs of fp32 that any operation may be off, and so many more for the root of its terms.
UNITS = 8
UNITS_FOR_TERMS = 3
TF32_UNITS = 2**15


def _open_elements(problem: Problem, name: str, exact: torch.Tensor, outcome: Outcome) -> Any:
    """Those beyond the bound that needs no replay, or None."""
    found = problem.found[name]
    columns = 1 if problem.is_pointwise or not found.ndim else found.shape[-1]
    units = UNITS if problem.is_pointwise else UNITS + UNITS_FOR_TERMS * problem.terms**0.5
    units += TF32_UNITS * ("tf32" in problem.allows)
    start: Any = problem.arguments.get(problem.cancels_from.get(name, ""))
    tensors = [found, exact, *([start.expand(found.shape)] if torch.is_tensor(start) else [])]
    height = max(SMALL_PIECE // columns, 1) if found.is_cpu else found.numel()
    parts = []
    for own, right, *first in zip(
        *(t.reshape(-1, columns).split(height) for t in tensors), strict=True
    ):
        errors = errors_of(own, right)
        sizes = right.abs().nan_to_num_(0, 0)
        if columns > 1:
            sizes += torch.linalg.vector_norm(sizes, dim=-1, keepdim=True) / columns**0.5
        for each in first:
            sizes += each.abs().nan_to_num_(0, 0)
        ulps = outcome.measure(errors, right, found.dtype)
        limits = sizes.mul_(units * FP32_UNIT).add_(ulps, alpha=0.5).clamp_(min=2.0**-126)
        ratios = errors.abs_().div_(limits)
        largest = float(ratios.max())
        outcome.budget_used = max(outcome.budget_used, largest if largest <= 1 else 0)
        parts.append(None if largest <= 1 else ~(ratios <= 1))
    if all(part is None for part in parts):
        return None
    blocks = tensors[0].reshape(-1, columns).split(height)
    masks = [
        b.new_zeros(b.shape, dtype=torch.bool) if p is None else p
        for b, p in zip(blocks, parts, strict=True)
    ]
    return torch.cat(masks).view(found.shape)


def _traced(problem: Problem) -> TapeJudge:
    # A tape holds whole storages, and a piece is a view of a large one.
    problem = problem.changed(lambda _, tensor: tensor.detach().clone())
    tracer = Tracer(_traced.__code__, next(iter(problem.found.values())).device)
    with tracer.tracing():
        own = problem.run(lambda value: value)
    tracer.tape.inputs = {
        name: tracer.ref(each) for name, each in problem.arguments.items() if torch.is_tensor(each)
    }
    tracer.tape.outputs = {name: tracer.ref(each) for name, each in own.items()}
    return TapeJudge(tracer.tape, own, Contract(problem.allows), is_gathered=problem.is_pointwise)


def _replayed(problem: Problem, is_builtin: bool) -> Outcome:
    judge = _traced(problem)
    outcome = judge.judge(problem.found)
    outcome.index = problem.index_in_whole(outcome.output, outcome.index)
    given = leaves([problem.arguments, problem.found], torch.Tensor)
    narrow = next((each.dtype for each in given if is_narrow(each.dtype)), None)
    if outcome.verdict != "fail" or narrow is None or narrow.itemsize == 1:
        return outcome
    if judge.judge(problem.found, narrow).verdict != "pass":
        return outcome
    cause = f"keeps sums or other steps in {short_name(narrow)}, and not in fp32"
    if not is_builtin:
        return dataclasses.replace(outcome, causes=[f"it {cause}"])
    message = f"PyTorch's own kernel {cause}: {outcome.message}"
    return Outcome(message=message, output=outcome.output, precision="pytorch_sum")


def judge_problems(problems: Iterable[Problem], is_builtin: bool) -> Outcome:
    """A kernel that `is_builtin` is PyTorch's own, whose roundings are known and no fault."""
    outcome = Outcome()
    for problem in problems:
        # What the pieces share is widened once.
        shared: dict[int, torch.Tensor] = {}
        whole = {id(each) for each in leaves(problem.arguments, torch.Tensor)}

        def widen(value: Any, shared: Any = shared, whole: Any = whole) -> Any:
            if isinstance(value, torch.dtype):
                return widened(value)
            if (
                not torch.is_tensor(value)
                or not is_continuous(value.dtype)
                or is_packed(value.dtype)
            ):
                return value
            if id(value) in whole and id(value) not in shared:
                shared[id(value)] = value.to(widened(value.dtype))
            return shared[id(value)] if id(value) in whole else value.to(widened(value.dtype))

        for piece in problem.pieces():
            exact = {name: each.double() for name, each in piece.run(widen).items()}
            masks = {
                name: _open_elements(piece, name, each, outcome) for name, each in exact.items()
            }
            masks = {name: each for name, each in masks.items() if each is not None}
            if masks and outcome.verdict != "fail":
                piece = dataclasses.replace(
                    piece, found={name: piece.found[name] for name in masks}
                )
                if piece.is_pointwise and next(iter(masks.values())).ndim:
                    piece = piece.gathered(torch.stack(list(masks.values())).any(0))
                outcome.judge_as(_replayed(piece, is_builtin))
    outcome.budget_used = math.inf if math.isnan(outcome.budget_used) else outcome.budget_used
    return outcome
