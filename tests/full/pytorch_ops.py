"""Every op in PyTorch: with its own operations, and in each recipe's rounding order."""

from functools import partial

import torch
from plain_ops import wide
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

FEATURES = {
    "rms_norm": ["weight_offset"],
    "attention": ["gqa", "mask", "cross_length"],
    "linear": ["fp8"],
    "softmax": ["mask"],
    "cross_entropy": ["shards"],
}


def through(z, dtype):
    return z.to(dtype).to(z.dtype)


def own_rms_norm(x, weight, eps, weight_offset=0.0):
    if weight_offset:
        return own_rms_norm(wide(x), wide(weight) + weight_offset, eps).to(x.dtype)
    return functional.rms_norm(x, x.shape[-1:], weight, eps)


def rms_norm(x, weight, eps, weight_offset=0.0, *, is_llama):
    values = wide(x)
    normalised = values * torch.rsqrt(values.square().mean(-1, keepdim=True) + eps)
    normalised = through(normalised, x.dtype) if is_llama else normalised
    return (normalised * (wide(weight) + weight_offset)).to(x.dtype)


def seen_keys(queries, keys, keep, causal, align="top_left"):
    seen = torch.ones(queries, keys, dtype=torch.bool)
    seen = seen.tril(keys - queries if align == "bottom_right" else 0) if causal else seen
    return seen if keep is None else seen & keep


def own_attention(q, k, v, keep=None, *, causal, scale, align="top_left", backend):
    is_plain = keep is None and align == "top_left"
    mask = None if is_plain else seen_keys(q.shape[-2], k.shape[-2], keep, causal, align)
    with sdpa_kernel(backend):
        return functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=causal and is_plain, scale=scale, enable_gqa=True
        )


def masked_softmax(scores, seen):
    has_key = seen.any(-1, keepdim=True)
    return wide(scores).masked_fill(~seen & has_key, -torch.inf).softmax(-1) * has_key


def eager_attention(q, k, v, keep=None, *, causal, scale, align="top_left"):
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    seen = seen_keys(q.shape[-2], k.shape[-2], keep, causal, align)
    return masked_softmax(q @ k.mT * scale, seen).to(q.dtype) @ v


class Flash(torch.autograd.Function):
    """FlashAttention's order: each row's sum of grad_out · out comes from the rounded output."""

    @staticmethod
    def forward(ctx, q, k, v, seen, scale):
        scores = (wide(q) @ wide(k).mT * scale).masked_fill(~seen, -torch.inf)
        top = torch.full_like(scores[..., :1], -3e38)
        total = sums = 0
        for block, values in zip(scores.split(64, -1), wide(v).split(64, -2), strict=True):
            new_top = torch.maximum(top, block.amax(-1, keepdim=True))
            factor, weights, top = (top - new_top).exp(), (block - new_top).exp(), new_top
            total = total * factor + weights.sum(-1, keepdim=True)
            sums = sums * factor + through(weights, q.dtype) @ values
        total = total.clamp_min(0.5)
        out = (sums / total).to(q.dtype)
        ctx.save_for_backward(q, k, v, out, scores - (top + total.log()))
        ctx.scale = scale
        return out

    @staticmethod
    def backward(ctx, grad):
        q, k, v, out, logarithms = ctx.saved_tensors
        row_sums = (wide(grad) * wide(out)).sum(-1, keepdim=True)
        grad_scores = through(logarithms.exp() * (wide(grad) @ wide(v).mT - row_sums), q.dtype)
        grad_v = through(logarithms.exp(), q.dtype).mT @ wide(grad)
        grad_q, grad_k = grad_scores @ wide(k), grad_scores.mT @ wide(q)
        return grad_q * ctx.scale, grad_k * ctx.scale, grad_v, None, None


def flash_attention(q, k, v, keep=None, *, causal, scale, align="top_left"):
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    return Flash.apply(q, k, v, seen_keys(q.shape[-2], k.shape[-2], keep, causal, align), scale)


def own_swiglu(gate, up):
    return functional.silu(gate) * up


def fused_swiglu(gate, up):
    return own_swiglu(wide(gate), wide(up)).to(gate.dtype)


def own_swiglu_mlp(x, w_gate, w_up, w_down):
    return own_swiglu(x @ w_gate.T, x @ w_up.T) @ w_down.T


def swiglu_mlp(x, w_gate, w_up, w_down, *, points):
    def stored(name, z):
        return through(z, x.dtype) if name in points else z

    values = wide(x)
    gate, up = stored("gate", values @ wide(w_gate).T), stored("up", values @ wide(w_up).T)
    return (stored("hidden", functional.silu(gate) * up) @ wide(w_down).T).to(x.dtype)


def own_layer_norm(x, weight, bias, eps):
    return functional.layer_norm(x, x.shape[-1:], weight, bias, eps)


def fused_layer_norm(x, weight, bias, eps):
    return own_layer_norm(wide(x), wide(weight), wide(bias), eps).to(x.dtype)


def apex_layer_norm(x, weight, bias, eps):
    return own_layer_norm(wide(x), None, None, eps).to(x.dtype) * weight + bias


def linear(x, weight, x_scale=None, weight_scale=None, *, dtype):
    if x_scale is None:
        return functional.linear(x, weight)
    product = x.to(x_scale.dtype) @ weight.to(x_scale.dtype).T
    return (product * x_scale[:, None] * weight_scale).to(dtype)


def rope(x, cos, sin, interleaved, *, rounds_table, rounds_terms):
    if rounds_table:
        cos, sin = cos.to(x.dtype), sin.to(x.dtype)
    turned, rest = (x if rounds_terms else wide(x)).tensor_split([2 * cos.shape[-1]], -1)
    a, b = (turned[..., ::2], turned[..., 1::2]) if interleaved else turned.chunk(2, -1)
    pair = [a * cos - b * sin, b * cos + a * sin]
    joined = torch.stack(pair, -1).flatten(-2) if interleaved else torch.cat(pair, -1)
    return torch.cat([joined, rest], -1).to(x.dtype)


def own_softmax(x, keep=None, *, scale, causal):
    """It is as eager as can be without rounding the scores."""
    if keep is None and scale == 1:
        return x.masked_fill(~seen_keys(*x.shape[-2:], None, causal), -torch.inf).softmax(-1)
    return masked_softmax(wide(x) * scale, seen_keys(*x.shape[-2:], keep, causal)).to(x.dtype)


def eager_softmax(x, keep=None, *, scale, causal):
    return masked_softmax(x * scale, seen_keys(*x.shape[-2:], keep, causal)).to(x.dtype)


def cross_entropy(logits, target, shards=1, **attributes):
    return functional.cross_entropy(wide(logits), target, reduction="none", **attributes)


def implementations(dtype):
    """By op and name. Those called eager need `scores` allowed, if the op has that point."""
    return {
        "rms_norm": {
            "pytorch": own_rms_norm,
            "fused": partial(rms_norm, is_llama=False),
            "llama": partial(rms_norm, is_llama=True),
        },
        "attention": {
            "math": partial(own_attention, backend=SDPBackend.MATH),
            "pytorch": partial(own_attention, backend=SDPBackend.FLASH_ATTENTION),
            "flash": flash_attention,
            "eager": eager_attention,
        },
        "swiglu_mlp": {
            "pytorch": own_swiglu_mlp,
            "math": partial(swiglu_mlp, points=()),
            "fused": partial(swiglu_mlp, points=("hidden",)),
            "fused_activation": partial(swiglu_mlp, points=("gate", "up", "hidden")),
        },
        "swiglu": {"pytorch": own_swiglu, "fused": fused_swiglu},
        "layer_norm": {
            "pytorch": own_layer_norm,
            "fused": fused_layer_norm,
            "apex": apex_layer_norm,
        },
        "linear": {"pytorch": partial(linear, dtype=dtype)},
        "rope": {
            "fused": partial(rope, rounds_table=False, rounds_terms=False),
            "rounded_table": partial(rope, rounds_table=True, rounds_terms=False),
            "eager": partial(rope, rounds_table=True, rounds_terms=True),
        },
        "softmax": {"pytorch": own_softmax, "eager": eager_softmax},
        "cross_entropy": {"pytorch": cross_entropy},
    }
