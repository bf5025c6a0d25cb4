"""Outputs on their way to the core, which holds its own real dtypes alone, and back."""

from typing import Any

import torch

from ulpgate._check.launcher import Bits
from ulpgate._reference.dtypes import is_real
from ulpgate._tensors import LONG_NAMES, short_name


def tensor_of(bits: Any, dtype: str) -> torch.Tensor:
    return torch.tensor(bits).view(getattr(torch, LONG_NAMES[dtype]))


def for_core(out: Any) -> Any:
    """An integer goes as its two halves."""
    out = torch.as_tensor(out).detach()
    if short_name(out.dtype) in LONG_NAMES:
        return out
    if is_real(out.dtype):
        return out.double()
    whole = (out.view(torch.uint8) if out.is_floating_point() else out).long()
    return torch.stack([whole >> 32, whole & 0xFFFFFFFF]).double()


def from_core(outputs: Bits, expected: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """In the order of `expected`."""
    found = {}
    for name, own in expected.items():
        if name not in outputs:
            continue
        values = tensor_of(*outputs[name])
        if not is_real(own.dtype):
            whole = values[0].long() << 32 | values[1].long()
            values = (
                whole.byte().view(own.dtype) if own.is_floating_point() else whole.to(own.dtype)
            )
        found[name] = values if short_name(own.dtype) in LONG_NAMES else values.to(own.dtype)
    return found
