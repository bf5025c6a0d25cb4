"""One step of AdamW, and its faults."""

import math

import torch

from .fault import Kernel, fault
from .tiles import in_tail


class AdamW(Kernel):
    op = "adamw"

    def run(self, param, grad, exp_avg, exp_avg_sq, *, lr, beta1, beta2, eps, weight_decay, step):
        first = beta1 * exp_avg.float() + (1 - beta1) * grad.float()
        second = beta2 * exp_avg_sq.float() + (1 - beta2) * grad.float().square()
        denominator = self.denominator(second, self.correction(beta2, step), eps)
        update = lr / self.correction(beta1, step) * first / denominator
        updated = self.decay(param.float(), 1 - lr * weight_decay) - update
        return updated.to(param.dtype), first.to(exp_avg.dtype), second.to(exp_avg_sq.dtype)

    def correction(self, beta, step):
        return 1 - beta**step

    def denominator(self, second, correction, eps):
        return second.sqrt() / math.sqrt(correction) + eps

    def decay(self, param, factor):
        return param * factor


class EpsBeforeCorrection(AdamW):
    """The correction is folded into the step size, and so scales eps too."""

    def denominator(self, second, correction, eps):
        return (second.sqrt() + eps) / math.sqrt(correction)


class CorrectionEndsEarly(AdamW):
    """The power is skipped after 1,000 steps, when 0.999 ** step is still 0.37."""

    def correction(self, beta, step):
        return 1.0 if step > 1000 else super().correction(beta, step)


class TailSkipsDecay(AdamW):
    """The scalar tail after the last vector of four has no weight decay."""

    def decay(self, param, factor):
        tail = in_tail(param.flatten(), 0, 4).reshape(param.shape)
        return torch.where(tail, param, param * factor)


FAULTS = [
    fault(EpsBeforeCorrection),
    fault(CorrectionEndsEarly),
    fault(TailSkipsDecay, dtype=torch.float32),
]
