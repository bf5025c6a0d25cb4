"""The fused residual add and RMS norm, and its faults."""

import torch

from .fault import Kernel, fault
from .gradients import gradient_where, with_gradient_of
from .tiles import in_tail, indices


class AddRmsNorm(Kernel):
    op = "add_rms_norm"

    def run(self, x, residual, weight, *, eps, weight_offset=0.0):
        total = x.float() + residual.float()
        inverse = torch.rsqrt(self.squares(total).mean(-1, keepdim=True) + eps)
        out = self.second_pass(total, x) * inverse * (weight.float() + weight_offset)
        return out.to(x.dtype), self.residual_out(total).to(residual.dtype)

    def squares(self, total):
        return total.square()

    def second_pass(self, total, x):
        return total

    def residual_out(self, total):
        return total


class SquaresInHalf(AddRmsNorm):
    """The square is taken before the upcast, and overflows fp16 from 256."""

    def squares(self, total):
        return with_gradient_of(total.to(self.dtype).square().float(), total.square())


class WideRowsAddTwice(AddRmsNorm):
    """Columns that don't fit in registers are summed again, after the residual was overwritten."""

    def second_pass(self, total, x):
        again = torch.where(indices(total, -1) < 4096, total, total + x.float())
        return with_gradient_of(again, total)


class ResidualGradientLostInTail(AddRmsNorm):
    """The backward pass's scalar tail doesn't add the gradient of residual_out."""

    def residual_out(self, total):
        return gradient_where(~in_tail(total, -1, 8), total)


FAULTS = [
    fault(SquaresInHalf, dtype=torch.float16),
    fault(WideRowsAddTwice),
    fault(ResidualGradientLostInTail, backward=True),
]
