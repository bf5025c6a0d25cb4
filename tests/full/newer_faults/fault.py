"""The record that pairs a faulty kernel with its fix."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import torch


@dataclass
class Fault:
    name: str
    op: str
    features: list[str]
    faulty: Callable
    fixed: Callable
    dtype: torch.dtype = torch.bfloat16
    backward: bool = False
    attributes: dict = field(default_factory=dict)


def fault(kernel, *features, dtype=torch.bfloat16, backward=False, **attributes):
    """Pair the class `kernel` with its base class, which is the kernel without the fault."""
    name = re.sub(r"(?<!^)(?=[A-Z])", "_", kernel.__name__).lower()
    return Fault(
        name=f"{kernel.op}_{name}",
        op=kernel.op,
        features=list(features),
        faulty=kernel(dtype).run,
        fixed=kernel.__base__(dtype).run,
        dtype=dtype,
        backward=backward,
        attributes=attributes,
    )


@dataclass
class Kernel:
    """`dtype` is the output's where the inputs don't say, as when all of them are fp8."""

    dtype: torch.dtype
