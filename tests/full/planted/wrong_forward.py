"""Layers whose forward pass is wrong."""

from types import MethodType

import torch
from torch import nn
from torch.nn import functional

from .layers import Attention, RMSNorm, Rotary
from .models import Decoder


class AdditiveMaskAttention(Attention):
    def attend(self, query, key, value, mask):
        bias = mask.to(query.dtype)
        return functional.scaled_dot_product_attention(query, key, value, bias, scale=self.scale)


class TiledHeadsAttention(Attention):
    def share(self, heads):
        return heads.repeat(1, self.groups, 1, 1)


class CrossDocumentDecoder(Decoder):
    def mask(self, documents):
        return super().mask(torch.zeros_like(documents))


def ignore_padding(attention):
    def forward(self, hidden_states, attention_mask=None, **options):
        return type(self).forward(self, hidden_states, attention_mask=None, **options)

    attention.forward = MethodType(forward, attention)


def default_global_base(rotary):
    """Gemma 3's global layers fall back to 10,000, the base of its local ones."""
    rotary.full_attention_inv_freq.copy_(rotary.sliding_attention_inv_freq)


class CountingRotary(Rotary):
    def angles(self, positions):
        return super().angles(torch.arange(positions.shape[1]).expand_as(positions))


class AutocastRotary(Rotary):
    def angles(self, positions):
        # Autocast narrows the operands of a matrix product, whatever they were cast to.
        return (positions[:, None, :, None].float() @ self.frequencies()[None]).float()


class NarrowRMSNorm(RMSNorm):
    def forward(self, x):
        return self.weight * x * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.eps)


class NarrowGroupNorm(nn.GroupNorm):
    def forward(self, x):
        groups = x.reshape(len(x), self.num_groups, -1)
        centred = groups - groups.mean(-1, keepdim=True)
        normed = centred * torch.rsqrt((centred * centred).mean(-1, keepdim=True) + self.eps)
        return normed.view_as(x) * self.weight[:, None, None] + self.bias[:, None, None]


class BiasedBatchNorm(nn.BatchNorm2d):
    """Normalises rightly, but keeps a running variance without Bessel's correction."""

    def forward(self, x):
        with torch.no_grad():
            variance, mean = torch.var_mean(x, (0, 2, 3), correction=0)
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance, self.momentum)
            self.num_batches_tracked += 1
        return functional.batch_norm(x, None, None, self.weight, self.bias, True, eps=self.eps)
