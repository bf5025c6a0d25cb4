"""GeGLU, and its faults."""

import math

import torch

from .fault import Kernel, fault
from .gradients import with_gradient_of
from .tiles import in_tail


def normal_cdf(gate, approximate):
    """Written so that neither form cancels for a negative gate."""
    if approximate == "none":
        return 0.5 * torch.erfc(-gate / math.sqrt(2))
    # The sigmoid is exactly 0 or 1 well before 30, and the clamp keeps the cube finite.
    gate = gate.clamp(-30, 30)
    return torch.sigmoid(math.sqrt(8 / math.pi) * (gate + 0.044715 * gate**3))


class Geglu(Kernel):
    op = "geglu"

    def run(self, gate, up, *, approximate):
        wide = gate.float()
        return (wide * self.cdf(wide, approximate) * up.float()).to(gate.dtype)

    def cdf(self, gate, approximate):
        return normal_cdf(gate, approximate)


class TailUsesQuickGelu(Geglu):
    """The scalar tail calls the sigmoid approximation."""

    def cdf(self, gate, approximate):
        quick = torch.sigmoid(1.702 * gate)
        return torch.where(in_tail(gate, -1, 8), quick, normal_cdf(gate, approximate))


class ArgumentClampedTooSoon(Geglu):
    """The argument is clamped to 4, so a large negative gate leaks 3e-5 of itself."""

    def cdf(self, gate, approximate):
        return normal_cdf(gate.clamp(-4, 4), approximate)


class BackwardAlwaysTanh(Geglu):
    """The backward pass differentiates the tanh form, whichever was asked for."""

    def cdf(self, gate, approximate):
        return with_gradient_of(normal_cdf(gate, approximate), normal_cdf(gate, "tanh"))


FAULTS = [
    fault(TailUsesQuickGelu),
    fault(ArgumentClampedTooSoon, dtype=torch.float16),
    fault(BackwardAlwaysTanh, dtype=torch.float32, backward=True),
]
