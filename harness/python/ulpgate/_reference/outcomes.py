"""The discrete result of a step, from its operands."""

from typing import Any

import torch

from ulpgate._reference.dtypes import is_real, widen, widened
from ulpgate._reference.tape import Kind, Step

#: By the number of the step.
Outcomes = dict[int, torch.Tensor]
CASTS = ("_to_copy", "copy")
#: A NaN is what these look for, or can pass on.
TAKE_NAN = {"isnan", "isinf", "isfinite", "eq", "ne", "view", "dropout"}


def decide(step: Step, args: list[Any], kwargs: dict[str, Any]) -> torch.Tensor:
    """The last of its results."""
    target = step.results[-1]
    assert target is not None
    if step.kind is Kind.mask:
        return args[0].clone()
    if step.name == "view":
        source = step.reads[0].dtype
        bits = args[0].to(source) if is_real(source) else args[0]
        return widen(bits.clone(memory_format=torch.contiguous_format).view(target.dtype))
    if step.name in CASTS:
        values = args[step.name == "copy"].expand(target.shape)
        is_packed = widened(target.dtype) != target.dtype and not is_real(target.dtype)
        return values.clone() if is_packed else widen(values.to(target.dtype, copy=True))
    result = step.func(*args, **kwargs)
    return result[-1] if isinstance(result, list | tuple) else result


def is_undefined(step: Step, args: list[Any]) -> bool:
    """Whether hardware and libraries disagree on it, as they do on NaN as an integer."""
    reals = [each for each in args[step.name == "copy" :] if isinstance(each, torch.Tensor)]
    reals = [each for each in reals if each.is_floating_point()]
    target = step.result.dtype
    if step.name in TAKE_NAN or not reals:
        return False
    if step.name not in CASTS or target == torch.bool:
        return any(bool(each.isnan().any()) for each in reals)
    if is_real(target):
        info = torch.finfo(target)
        return not bool((reals[0].abs() <= info.max * (1 + info.eps / 4)).all())
    limits = torch.iinfo(target)
    return not bool(((reals[0] > limits.min - 1.0) & (reals[0] < limits.max + 1.0)).all())


def ranked_axis(step: Step) -> int | None:
    """None if a ranking is over all the elements."""
    axis = step.named("dim")
    return None if axis is None or not step.reads[0].shape else axis % len(step.reads[0].shape)


def values_at(step: Step, values: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """The values that go with the places of a ranking."""
    axis = ranked_axis(step)
    if axis is None:
        return values.flatten()[places].clone()
    if places.ndim == values.ndim:
        return values.gather(axis, places)
    return values.gather(axis, places.unsqueeze(axis)).squeeze(axis)
