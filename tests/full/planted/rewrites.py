"""Other forms of the plain layers, equal to them in exact arithmetic."""

from types import MethodType

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from .layers import Attention, GatedMLP, LowRankAdapter, Mixture, Rotary, ScaledEmbedding, upcast
from .models import Decoder, DecoderBlock


class SdpaAttention(Attention):
    def attend(self, query, key, value, mask):
        return functional.scaled_dot_product_attention(query, key, value, mask, scale=self.scale)


class OnlineAttention(Attention):
    """Softmax over blocks of keys with a running maximum, as flash attention has it."""

    def attend(self, query, key, value, mask):
        peak, mass, total = torch.tensor(-1e30), 0, 0
        blocks = zip(key.split(8, -2), value.split(8, -2), mask.split(8, -1), strict=True)
        for keys, values, visible in blocks:
            scores = upcast((query * self.scale) @ keys.mT).masked_fill(~visible, -torch.inf)
            higher = torch.maximum(peak, scores.detach().amax(-1, keepdim=True))
            weights, decay = (scores - higher).exp(), (peak - higher).exp()
            mass = mass * decay + weights.sum(-1, keepdim=True)
            total = total * decay + weights.to(values.dtype) @ values
            peak = higher
        return (total / mass).to(value.dtype)


def stack_linears(*linears):
    weight = torch.cat([linear.weight.detach() for linear in linears])
    stacked = nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    stacked.weight = nn.Parameter(weight)
    return stacked


class FusedAttention(SdpaAttention):
    def project(self, x):
        return self.qkv(x).split(self.widths, -1)


def fuse_qkv(attention):
    parts = attention.query, attention.key, attention.value
    attention.widths = [part.out_features for part in parts]
    attention.qkv = stack_linears(*parts)
    del attention.query, attention.key, attention.value
    attention.__class__ = FusedAttention


class FusedGateUp(nn.Module):
    def __init__(self, mlp):
        super().__init__()
        self.gate_up_proj = stack_linears(mlp.gate_proj, mlp.up_proj)
        self.down_proj = mlp.down_proj

    def forward(self, x):
        gate, up = self.gate_up_proj(x).chunk(2, -1)
        return self.down_proj(gate * torch.sigmoid(gate) * up)


class SplitProjection(nn.Module):
    """GPT-2's joint query, key and value projection as three linear layers."""

    def __init__(self, joint):
        super().__init__()
        self.parts = nn.ModuleList()
        for weight, bias in zip(joint.weight.chunk(3, 1), joint.bias.chunk(3), strict=True):
            part = nn.Linear(*weight.shape)
            part.weight = nn.Parameter(weight.detach().T.contiguous())
            part.bias = nn.Parameter(bias.detach().clone())
            self.parts.append(part)

    def forward(self, x):
        return torch.cat([part(x) for part in self.parts], -1)


class SplitSumLinear(nn.Linear):
    def forward(self, x):
        halves = zip(x.chunk(2, -1), self.weight.chunk(2, -1), strict=True)
        total = sum(functional.linear(part, weight) for part, weight in halves)
        return total if self.bias is None else total + self.bias.to(total.dtype)


class FullPrecisionLinear(nn.Linear):
    def forward(self, x):
        with torch.autocast("cpu", enabled=False):
            return functional.linear(upcast(x), upcast(self.weight), self.bias)


class MergedAdapter(LowRankAdapter):
    def forward(self, x):
        update = self.expand.weight @ self.shrink.weight
        return functional.linear(x, self.base.weight + self.scale * update)


class DividedEmbedding(ScaledEmbedding):
    def forward(self, tokens):
        return functional.embedding(tokens, self.weight) / self.embedding_dim**-0.5


def divide_embedding(embedding):
    def forward(self, tokens):
        rows = functional.embedding(tokens, self.weight, self.padding_idx)
        return rows / self.embed_scale.to(rows.dtype).reciprocal()

    embedding.forward = MethodType(forward, embedding)


def native_rms_norm(norm):
    eps = norm.eps if hasattr(norm, "eps") else norm.variance_epsilon
    native = nn.RMSNorm(norm.weight.shape, eps)
    native.weight = norm.weight
    return native


class SpelledLayerNorm(nn.LayerNorm):
    def forward(self, x):
        variance, mean = torch.var_mean(upcast(x), -1, correction=0, keepdim=True)
        return ((x - mean) / (variance + self.eps).sqrt() * self.weight + self.bias).to(x.dtype)


class ComplexRotary(Rotary):
    def forward(self, x, positions):
        angles = self.angles(positions)
        turned = torch.complex(*upcast(x).chunk(2, -1)) * torch.complex(angles.cos(), angles.sin())
        return torch.cat([turned.real, turned.imag], -1).to(x.dtype)


class SpelledSiLU(nn.Module):
    def forward(self, x):
        return x * torch.sigmoid(x)


class SpelledGELU(nn.Module):
    def forward(self, x):
        return 0.5 * x * (1 + torch.erf(x * 0.5**0.5))


class ChunkedMLP(GatedMLP):
    def forward(self, x):
        return torch.cat([GatedMLP.forward(self, part) for part in x.split(12, 1)], 1)


class ChunkedLossDecoder(Decoder):
    def token_losses(self, x, labels):
        parts = zip(x.split(8, 1), labels.split(8, 1), strict=True)
        return torch.cat([Decoder.token_losses(self, *part) for part in parts], 1)


class DenseMixture(Mixture):
    """Runs every expert on every token, with a weight of zero where it was not chosen."""

    def forward(self, x):
        tokens = x.flatten(0, 1)
        weights, chosen = self.router(tokens)
        dense = weights.new_zeros(len(tokens), len(self.experts)).scatter(1, chosen, weights)
        outputs = torch.stack([expert(tokens) for expert in self.experts], 1)
        return (outputs * dense[..., None]).sum(1).view_as(x)


class WideResidualBlock(DecoderBlock):
    def forward(self, x, mask, positions):
        wide = upcast(x) + self.attn(self.attn_norm(x), mask, positions)
        return (wide + self.mlp(self.mlp_norm(wide).to(x.dtype))).to(x.dtype)


class RenamedBlock(nn.Module):
    def __init__(self, block):
        super().__init__()
        self.ln_1, self.mixer = block.attn_norm, block.attn
        self.feed_forward = nn.Sequential(block.mlp_norm, block.mlp, nn.Dropout(0.0))

    def forward(self, x, mask, positions):
        mixed = self.mixer(self.ln_1(x), mask, positions)
        return x + (mixed + self.feed_forward(x + mixed))


class Checkpointed(nn.Module):
    def __init__(self, inner, reentrant=False):
        super().__init__()
        self.inner = inner
        self.reentrant = reentrant

    def forward(self, *inputs):
        return checkpoint(self.inner, *inputs, use_reentrant=self.reentrant)


class UnfoldedConv(nn.Conv2d):
    def forward(self, x):
        patches = functional.unfold(x, self.kernel_size, padding=self.padding, stride=self.stride)
        rows = functional.linear(patches.mT, self.weight.flatten(1), self.bias)
        return rows.mT.unflatten(-1, (x.shape[-2] // self.stride[0], -1)).contiguous()


class SplitSumConv(nn.Conv2d):
    def forward(self, x):
        halves = zip(x.chunk(2, 1), self.weight.chunk(2, 1), strict=True)
        return sum(self._conv_forward(part, weight, None) for part, weight in halves)


def channels_last(run):
    run.model.to(memory_format=torch.channels_last)
    run.batch["images"] = run.batch["images"].contiguous(memory_format=torch.channels_last)
