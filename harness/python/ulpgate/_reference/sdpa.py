"""scaled_dot_product_attention in a reference, with the roundings that fused kernels make.

PyTorch's own back ends are either opaque, or stricter than any kernel on tensor cores.
"""

from typing import Any

import torch
from torch.nn import functional


def _scores(q: torch.Tensor, k: torch.Tensor, bias: Any, scale: float) -> torch.Tensor:
    scores = q.float() @ k.float().mT * scale
    if bias is None:
        return scores
    return scores.masked_fill(~bias, -torch.inf) if bias.dtype == torch.bool else scores + bias


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Any, k: Any, v: Any, bias: Any, scale: float) -> Any:
        scores = _scores(q, k, bias, scale)
        # A row with no key gives zeros. In any other, the sum is at least 1.
        highest = scores.amax(-1, keepdim=True).clamp_min(torch.finfo(torch.float32).min)
        weights = (scores - highest).exp()
        # Some kernels sum the weights as they are, and some as they were rounded.
        total = weights.to(q.dtype).float().sum(-1, keepdim=True).clamp_min(0.5)
        out = (weights.to(q.dtype).float() @ v.float() / total).to(q.dtype)
        ctx.save_for_backward(q, k, v, bias, out, highest + total.log())
        ctx.scale = scale
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Any) -> Any:
        q, k, v, bias, out, log_total = ctx.saved_tensors
        grad = grad_out.float()
        probabilities = (_scores(q, k, bias, ctx.scale) - log_total).exp()
        row_sums = (grad * out.float()).sum(-1, keepdim=True)
        grad_scores = (probabilities * (grad @ v.float().mT - row_sums)).to(q.dtype).float()
        grad_q = grad_scores @ k.float() * ctx.scale
        grad_k = grad_scores.mT @ q.float() * ctx.scale
        grad_v = probabilities.to(q.dtype).float().mT @ grad
        return grad_q.to(q.dtype), grad_k.to(q.dtype), grad_v.to(q.dtype), None, None


def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    has_odd_mask = attn_mask is not None and (attn_mask.requires_grad or is_causal)
    if dropout_p or has_odd_mask or not query.dtype == key.dtype == value.dtype:
        return functional.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    if is_causal:
        shape = query.size(-2), key.size(-2)
        attn_mask = torch.ones(shape, dtype=torch.bool, device=query.device).tril()
    scale = query.size(-1) ** -0.5 if scale is None else scale
    return _Attention.apply(query, key, value, attn_mask, scale)
