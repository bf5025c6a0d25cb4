"""scaled_dot_product_attention in a reference, as one step that the built-in op's formula replays.

PyTorch's own back ends are either opaque, or stricter than any kernel on tensor cores.
"""

from typing import Any

import torch
from torch.nn import functional

_LIBRARY = torch.library.Library("ulpgate", "DEF")
_LIBRARY.define(
    "ulpgate_attention(str output, Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? grad_out,"
    " float scale) -> Tensor"
)


def plain_attention(
    output: str, q: Any, k: Any, v: Any, mask: Any, grad_out: Any, scale: float
) -> Any:
    """`output` is "out" or a gradient. It works in fp32 or wider, and rounds once."""
    dtype, wide = q.dtype, torch.promote_types(q.dtype, torch.float32)
    q, k, v = (each.to(wide) for each in (q, k, v))
    scores = q @ k.mT * scale
    if mask is not None:
        scores = (
            scores.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
        )
    probabilities = scores.softmax(-1).masked_fill(scores.amax(-1, keepdim=True).isneginf(), 0)
    if output == "out":
        return (probabilities @ v).to(dtype)
    grad = grad_out.to(wide)
    if output == "grad_v":
        return (probabilities.mT @ grad).to(dtype)
    row_sums = (grad * (probabilities @ v)).sum(-1, keepdim=True)
    grad_scores = probabilities * (grad @ v.mT - row_sums) * scale
    return (grad_scores @ k if output == "grad_q" else grad_scores.mT @ q).to(dtype)


def inputs_of_op(q: Any, k: Any, v: Any, mask: Any, grad_out: Any) -> dict[str, torch.Tensor]:
    """As the built-in op's formula takes them."""
    inputs = {"q": q, "k": k, "v": v} | ({} if grad_out is None else {"grad_out": grad_out})
    if mask is not None:
        mask = mask.expand(*q.shape[:-1], k.shape[-2])
        if mask.dtype != torch.bool:
            # A row that is masked all over by the lowest value has lost its scores.
            top = mask.amax(-1, keepdim=True)
            is_lost = top.isfinite() & (top < -(2.0**60))
            inputs["q"] = q.masked_fill(is_lost, 0)
            mask = mask.where(~is_lost, mask - top).where(
                is_lost | (mask > -(2.0**60)) | mask.isnan(), -torch.inf
            )
        inputs["keep" if mask.dtype == torch.bool else "bias"] = mask.double()
    return inputs


_LIBRARY.impl("ulpgate_attention", plain_attention, "CompositeExplicitAutograd")


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Any, k: Any, v: Any, mask: Any, scale: float) -> Any:
        ctx.save_for_backward(q, k, v, mask)
        ctx.scale = scale
        return torch.ops.ulpgate.ulpgate_attention("out", q, k, v, mask, None, scale)

    @staticmethod
    def backward(ctx: Any, grad_out: Any) -> Any:
        step = torch.ops.ulpgate.ulpgate_attention
        gradients = (
            step(f"grad_{name}", *ctx.saved_tensors, grad_out, ctx.scale) for name in "qkv"
        )
        return *gradients, None, None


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
    heads = torch.broadcast_shapes(*(each.shape[:-2] for each in (query, key, value)))
    query, key, value = (each.expand(*heads, -1, -1) for each in (query, key, value))
    return _Attention.apply(query, key, value, attn_mask, scale)
