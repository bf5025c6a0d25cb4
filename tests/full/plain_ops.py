"""The built-in ops in plain PyTorch. Their casts are the roundings that the contract allows."""

import torch
from torch.nn import functional


def wide(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def rms_norm(x, weight, eps):
    normalised = wide(x) * torch.rsqrt(wide(x).square().mean(-1, keepdim=True) + eps)
    return normalised.to(x.dtype) * weight


def attention(q, k, v, causal, scale):
    scores = wide(q) @ wide(k).mT * scale
    if causal:
        future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        scores = scores.masked_fill(future, -torch.inf)
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return (wide(weights.to(q.dtype)) @ wide(v) / weights.sum(-1, keepdim=True)).to(q.dtype)


def swiglu_mlp(x, w_gate, w_up, w_down):
    hidden = functional.silu(functional.linear(x, w_gate)) * functional.linear(x, w_up)
    return functional.linear(hidden, w_down)


PLAIN = {"rms_norm": rms_norm, "attention": attention, "swiglu_mlp": swiglu_mlp}
