"""Layers whose forward pass is right and whose gradient is wrong."""

from types import MethodType

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from .layers import GatedMLP, SoftCap, TokenLoss, upcast
from .models import EncoderBlock


class SwappedSwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up):
        ctx.save_for_backward(gate, up)
        return functional.silu(gate) * up

    @staticmethod
    def backward(ctx, grad):
        gate, up = ctx.saved_tensors
        sigmoid = gate.sigmoid()
        gate_grad = grad * up * sigmoid * (1 + gate * (1 - sigmoid))
        up_grad = grad * gate * sigmoid
        return up_grad, gate_grad


class SwappedGradientMLP(GatedMLP):
    def forward(self, x):
        return self.down(SwappedSwiGLU.apply(self.gate(x), self.up(x)))


class CapWithoutDerivative(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, limit):
        return limit * torch.tanh(logits / limit)

    @staticmethod
    def backward(ctx, grad):
        return grad, None


class StraightThroughCap(SoftCap):
    def forward(self, logits):
        return CapWithoutDerivative.apply(logits, self.limit)


class ScalarGradientCrossEntropy(torch.autograd.Function):
    """Reads the first token's incoming gradient as if it were every token's."""

    @staticmethod
    def forward(ctx, logits, labels):
        log_probabilities = logits.log_softmax(-1)
        ctx.save_for_backward(log_probabilities, labels)
        return -log_probabilities.gather(-1, labels[..., None]).squeeze(-1)

    @staticmethod
    def backward(ctx, grad):
        log_probabilities, labels = ctx.saved_tensors
        targets = functional.one_hot(labels, log_probabilities.shape[-1])
        return (log_probabilities.exp() - targets) * grad.flatten()[0], None


class ScalarGradientLoss(TokenLoss):
    def forward(self, logits, labels):
        return ScalarGradientCrossEntropy.apply(upcast(logits), labels)


class FreshDropoutBlock(EncoderBlock):
    def forward(self, x, mask):
        return checkpoint(super().forward, x, mask, use_reentrant=False, preserve_rng_state=False)


class TrainedPaddingEmbedding(nn.Embedding):
    def forward(self, indices):
        return functional.embedding(indices, self.weight)


def drop_weight_gradient(norm):
    def forward(self, x):
        wide = upcast(x)
        scale = torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.variance_epsilon)
        return self.weight.detach() * (wide * scale).to(x.dtype)

    norm.forward = MethodType(forward, norm)
