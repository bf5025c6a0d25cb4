"""Every op in PyTorch: with its own operations, and in each recipe's rounding order."""

from functools import partial

import torch
from plain_ops import wide
from pytorch_attention import attention, through
from pytorch_quantised import linear, quantize
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

FEATURES = {
    "rms_norm": ["weight_offset"],
    "attention": ["gqa", "mask", "cross_length"],
    "linear": ["fp8", "block_scales", "bias", "fp8_backward"],
    "add_rms_norm": ["weight_offset"],
    "quantize": ["tensor_scale"],
    "softmax": ["mask"],
    "cross_entropy": ["shards"],
}


#: Those of the implementations whose names end in "_with_features".
ATTENTION_FEATURES = [
    *FEATURES["attention"],
    "window",
    "softcap",
    "bias",
    "alibi",
    "sinks",
    "lse",
    "value_dim",
    "varlen",
    "paged",
]
FORWARD_ONLY = ("quantize", "adamw")
#: The points that the implementations whose names start with "eager" need allowed.
EAGER_POINTS = {
    "attention": ["scores"],
    "softmax": ["scores"],
    "moe_route": ["scores"],
    "adamw": ["steps"],
    "quantize": ["quotient", "scaled"],
}


def features_of(op, name):
    return ATTENTION_FEATURES if name.endswith("_with_features") else FEATURES.get(op, [])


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


def add_rms_norm(x, residual, weight, *, rounds_sum, **attributes):
    total = x + residual if rounds_sum else wide(x) + wide(residual)
    if attributes.pop("is_llama"):
        ones = torch.ones_like(weight)
        normalised = rms_norm(total, ones, attributes.pop("eps"), is_llama=False).to(x.dtype)
        out = wide(normalised) * (wide(weight) + attributes.get("weight_offset", 0))
    else:
        out = rms_norm(total, weight, is_llama=False, **attributes)
    return out.to(x.dtype), total.to(x.dtype)


def own_geglu(gate, up, approximate):
    return functional.gelu(gate, approximate=approximate) * up


def fused_geglu(gate, up, approximate):
    return own_geglu(wide(gate), wide(up), approximate).to(gate.dtype)


def linear_cross_entropy(x, weight, target, *, rounds_logits, **attributes):
    logits = wide(x @ weight.T) if rounds_logits else wide(x) @ wide(weight).T
    return functional.cross_entropy(logits, target, **attributes)


def grouped_linear(x, weight, ends):
    parts = x.tensor_split(ends[:-1].tolist())
    return torch.cat([part @ own.T for part, own in zip(parts, weight, strict=True)])


def moe_route(logits, *, top_k, scoring, renormalize, is_eager=False):
    scores = wide(logits).softmax(-1) if scoring == "softmax" else wide(logits).sigmoid()
    scores = scores + (through(scores, logits.dtype) - scores).detach() if is_eager else scores
    weights, experts = scores.topk(top_k, sorted=False)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, experts


def adamw(*tensors, step, beta1, beta2, widens, fused=False, **attributes):
    param, grad, exp_avg, exp_avg_sq = ((wide(t) if widens else t).clone() for t in tensors)
    optimiser = torch.optim.AdamW([param], betas=(beta1, beta2), fused=fused, **attributes)
    state = {"step": torch.tensor(step - 1.0), "exp_avg": exp_avg, "exp_avg_sq": exp_avg_sq}
    param.grad, optimiser.state[param] = grad, state
    optimiser.step()
    return tuple(each.to(tensors[0].dtype) for each in (param, exp_avg, exp_avg_sq))


def implementations(dtype):
    """By op and name."""
    return {
        "rms_norm": {
            "pytorch": own_rms_norm,
            "fused": partial(rms_norm, is_llama=False),
            "llama": partial(rms_norm, is_llama=True),
        },
        "attention": {
            **{
                f"{recipe}_with_features": partial(attention, recipe=recipe)
                for recipe in ("math", "flash", "split", "eager")
            },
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
        "linear": {
            "fused": partial(linear, dtype=dtype),
            "eager": partial(linear, dtype=dtype, is_eager=True),
        },
        "rope": {
            "fused": partial(rope, rounds_table=False, rounds_terms=False),
            "rounded_table": partial(rope, rounds_table=True, rounds_terms=False),
            "eager": partial(rope, rounds_table=True, rounds_terms=True),
        },
        "softmax": {"pytorch": own_softmax, "eager": eager_softmax},
        "cross_entropy": {"pytorch": cross_entropy},
        "add_rms_norm": {
            name: partial(
                add_rms_norm,
                rounds_sum=name in ("rounded_sum", "llama"),
                is_llama=name in ("llama", "vllm_native"),
            )
            for name in ("fused", "rounded_sum", "llama", "vllm_native")
        },
        "geglu": {"pytorch": own_geglu, "fused": fused_geglu},
        "linear_cross_entropy": {
            "fused": partial(linear_cross_entropy, rounds_logits=False),
            "liger": partial(linear_cross_entropy, rounds_logits=True),
        },
        "quantize": {"fused": quantize, "eager": partial(quantize, is_eager=True)},
        "grouped_linear": {"pytorch": grouped_linear},
        "moe_route": {"fused": moe_route, "eager": partial(moe_route, is_eager=True)},
        "adamw": {
            "fused": partial(adamw, widens=True),
            "pytorch": partial(adamw, widens=False, fused=True),
            "eager": partial(adamw, widens=False),
        },
    }
