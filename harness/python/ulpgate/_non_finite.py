"""Whether a NaN or an infinity in an input reaches the output, as it does the reference's."""

from collections.abc import Callable
from typing import Any

import torch

Run = Callable[[dict[str, torch.Tensor]], Any]


def _count_non_finite(outputs: Any) -> int | None:
    """None if the call refused its inputs, which does not hide them."""
    if not isinstance(outputs, dict):
        return None
    tensors = [each for each in outputs.values() if isinstance(each, torch.Tensor)]
    return sum(int((~each.double().isfinite()).sum()) for each in tensors)


def hidden_non_finite(reals: dict[str, torch.Tensor], kernel: Run, reference: Run) -> list[str]:
    """Such as "a NaN in x". Each is tried in the last element."""
    hidden = []
    for name, tensor in reals.items():
        for word, value in (("a NaN", torch.nan), ("an infinity", torch.inf)) * (
            tensor.numel() > 0
        ):
            spoiled = tensor.clone()
            spoiled[(-1,) * tensor.dim()] = value
            inputs = reals | {name: spoiled}
            if _count_non_finite(reference(inputs)) and _count_non_finite(kernel(inputs)) == 0:
                hidden.append(f"{word} in {name}")
    return hidden
