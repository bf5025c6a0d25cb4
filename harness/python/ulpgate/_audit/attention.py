"""Every back end of scaled_dot_product_attention as one formula, forward and backward."""

import math
from typing import Any

import torch
from torch.nn import functional

from ulpgate._audit.problems import Problem, Tensors, cuts_from_left
from ulpgate._reference.decompositions import wide

FORWARD = (
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_cudnn_attention",
)
OPERATIONS = (*FORWARD, *(f"{name}_backward" for name in FORWARD))


def _masked(scores: torch.Tensor, mask: Any, diagonal: int | None) -> torch.Tensor:
    if mask is not None:
        is_bool = mask.dtype == torch.bool
        scores = scores.masked_fill(~mask, -math.inf) if is_bool else scores + mask
    if diagonal is not None:
        later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device)
        scores = scores.masked_fill(later.triu(diagonal + 1), -math.inf)
    return scores


def _probabilities(scores: torch.Tensor) -> torch.Tensor:
    """A row with no key has zeros."""
    top = scores.detach().amax(-1, keepdim=True).clamp(min=torch.finfo(torch.float32).min)
    weights = (scores - top).exp()
    return weights / weights.sum(-1, keepdim=True).clamp(min=0.5)


def _attention(
    q: Any, k: Any, v: Any, mask: Any, kept: Any, grad_out: Any, out: Any, **attributes: Any
) -> Tensors:
    """Tensors are [batch, key heads, group, tokens, dim]. It rounds where tensor cores need it."""
    dtype, scale = q.dtype, attributes["scale"]

    def stored(values: torch.Tensor) -> torch.Tensor:
        return wide(values.to(dtype))

    def dropped(values: torch.Tensor) -> torch.Tensor:
        if kept is None:
            return values
        return values * kept * stored(values.new_full((), 1 / (1 - attributes["dropout"])))

    q, k, v = wide(q), wide(k), wide(v)
    probabilities = _probabilities(_masked(q @ k.mT * scale, mask, attributes["diagonal"]))
    weights = stored(dropped(probabilities))
    if grad_out is None:
        return {"out": (weights @ v).to(dtype)}
    grad = wide(grad_out)
    row_sums = (grad * wide(out)).sum(-1, keepdim=True)
    grad_scores = probabilities * (dropped(grad @ v.mT) - row_sums)
    # The efficient back end scales them before it rounds, so in fp16 more of them underflow.
    scaled = stored(grad_scores * scale)
    of_keys = {"grad_k": scaled.mT @ q, "grad_v": weights.mT @ grad}
    gradients = {name: stored(each).sum(2, keepdim=True) for name, each in of_keys.items()}
    gradients |= {"grad_q": scaled @ k, "grad_mask": grad_scores}
    return {name: each.to(dtype) for name, each in gradients.items()}


def problem_of(name: str, arguments: dict[str, Any], result: Any, kept: Any) -> Problem:
    """`kept` is the mask of its dropout, if it has one."""
    q, k, v = (arguments[key] for key in ("query", "key", "value"))
    queries, keys, key_heads = q.shape[-2], k.shape[-2], k.shape[1]

    def grouped(tensor: Any) -> Any:
        if tensor is None:
            return None
        tensor = tensor[(None,) * (4 - tensor.ndim)]
        return tensor.unflatten(1, (min(key_heads, tensor.shape[1]), -1))

    # FlashAttention aligns the last query with the last key.
    diagonal = keys - queries if name.removesuffix("_backward") == FORWARD[1] else 0
    tensors = {"q": q, "k": k, "v": v, "kept": kept, "out": arguments.get("out")}
    tensors["mask"] = arguments.get("attn_mask", arguments.get("attn_bias"))
    tensors["grad_out"] = arguments.get("grad_out", arguments.get("grad_out_"))
    attributes = {
        "scale": q.shape[-1] ** -0.5 if arguments["scale"] is None else arguments["scale"],
        "dropout": arguments["dropout_p"],
        "diagonal": diagonal if arguments["is_causal"] else None,
    }
    names = ["out"] if name in FORWARD else ["grad_q", "grad_k", "grad_v", "grad_mask"]
    found = {n: grouped(each) for n, each in zip(names, result, strict=False) if each is not None}
    problem = Problem(_attention, {n: grouped(t) for n, t in tensors.items()} | attributes, found)
    problem.starts = None
    problem.cuts = cuts_from_left(problem, (0, 1), 5)
    problem.terms, problem.spread = keys + q.shape[-1], 4 * max(keys // q.shape[-1], 1)
    return problem


def spelled_out(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """scaled_dot_product_attention in a plain model, which stands for eager attention as well."""
    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    scores = query @ key.mT * (query.size(-1) ** -0.5 if scale is None else scale)
    scores = wide(_masked(scores, attn_mask, 0 if is_causal else None))
    # In this form the contract finds the points of FlashAttention's backward pass.
    has_no_key = scores.detach().isneginf().all(-1, keepdim=True)
    probabilities = scores.masked_fill(has_no_key, 0).softmax(-1).masked_fill(has_no_key, 0)
    return functional.dropout(probabilities, dropout_p).to(value.dtype) @ value
