"""PyTorch emulations of GPU kernels with one fault each, beside the same kernels without it.

Each op is a class whose methods are the kernel's stages. A fault is a subclass that changes one.
"""

from . import (
    adamw,
    add_rms_norm,
    attention_layouts,
    attention_scores,
    attention_softmax,
    geglu,
    grouped_linear,
    linear,
    linear_cross_entropy,
    moe_route,
    quantize,
)
from .fault import Fault

__all__ = ["FAULTS", "Fault"]

FAULTS: list[Fault] = [
    *attention_scores.FAULTS,
    *attention_softmax.FAULTS,
    *attention_layouts.FAULTS,
    *add_rms_norm.FAULTS,
    *geglu.FAULTS,
    *linear_cross_entropy.FAULTS,
    *quantize.FAULTS,
    *grouped_linear.FAULTS,
    *moe_route.FAULTS,
    *adamw.FAULTS,
    *linear.FAULTS,
]
