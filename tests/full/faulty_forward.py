"""Forward kernels with one bug each, written without sight of ulpgate's recipes or budgets.

The labels are model-labelled. With no `bug`, a kernel computes in fp32 and rounds once.
"""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import NamedTuple

import torch
import torch.nn.functional as F


class Fault(NamedTuple):
    name: str
    op: str
    fn: Callable
    dtype: torch.dtype
    features: tuple[str, ...]


def truncate(x, fraction_bits=7):
    """Drops the low bits of fp32 values; the default leaves bf16's."""
    return (x.contiguous().view(torch.int32) & -(1 << (23 - fraction_bits))).view(torch.float32)


def rounded(x, dtype):
    return x.to(dtype).float()


def sum_in(dtype, parts):
    """Adds fp32 partial results into an accumulator of `dtype`."""
    total = torch.zeros(())
    for part in parts:
        total = rounded(total + part, dtype)
    return total


def split_matmul(a, b, block):
    """Yields the partial products of a @ b, one for each block of the inner dimension."""
    for left, right in zip(a.split(block, -1), b.split(block, -2), strict=True):
        yield left @ right


def visible(rows, keys, keep, causal, offset=0):
    allowed = torch.ones(rows, keys, dtype=torch.bool)
    if causal:
        allowed = allowed.tril(offset)
    return allowed if keep is None else allowed & keep


def row_max(scores):
    """Zero for a row with no key, so that subtracting it gives no NaN."""
    peak = scores.amax(-1, keepdim=True)
    return peak.masked_fill(peak == -inf, 0)


def normalise(weights):
    total = weights.sum(-1, keepdim=True)
    return weights / total.masked_fill(total == 0, 1)


def safe_softmax(scores):
    return normalise((scores - row_max(scores)).exp())


def rms_norm(x, weight, eps, weight_offset=0.0, bug=None):
    gain = weight.float() + weight_offset
    if bug == "offset_added_before_upcast":
        gain = (weight + weight_offset).float()
    rstd = (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()
    return (x.float() * rstd * gain).to(x.dtype)


def attention_scores(q, k, keep, causal, scale, offset):
    allowed = visible(q.shape[2], k.shape[2], keep, causal, offset)
    return (q.float() @ k.float().mT * scale).masked_fill(~allowed, -inf)


def attention(q, k, v, keep=None, *, causal, scale, align="top_left", bug=None):
    heads, kv_heads = q.shape[1], k.shape[1]
    kv_head = torch.arange(heads) // (heads // kv_heads)
    if bug == "kv_head_by_modulo":
        kv_head = torch.arange(heads) % kv_heads
    offset = k.shape[2] - q.shape[2] if align == "bottom_right" else 0
    if bug == "causal_offset_clamped_at_zero":
        offset = max(offset, 0)
    weights = safe_softmax(attention_scores(q, k[:, kv_head], keep, causal, scale, offset))
    return (weights @ v[:, kv_head].float()).to(q.dtype)


def swiglu_mlp(x, w_gate, w_up, w_down):
    hidden = F.silu(x.float() @ w_gate.float().T) * (x.float() @ w_up.float().T)
    return (hidden @ w_down.float().T).to(x.dtype)


def swiglu(gate, up, bug=None):
    dtype = gate.dtype
    gate, up = gate.float(), up.float()
    sigmoid = gate.sigmoid()
    if bug == "sigmoid_overflows":
        sigmoid = gate.exp() / (1 + gate.exp())
    if bug == "exp_argument_clamped":
        sigmoid = gate.clamp(-10, 10).sigmoid()
    out = gate * sigmoid * up
    if bug == "truncating_store":
        out = truncate(out)
    if bug == "vector_tail_unwritten":
        out[:, out.shape[1] // 8 * 8 :] = 0
    return out.to(dtype)


def layer_norm(x, weight, bias, eps, bug=None):
    dtype, n = x.dtype, x.shape[-1]
    x = x.float()
    mean = x.mean(-1, keepdim=True)
    centred = x - mean
    variance = centred.square().mean(-1, keepdim=True)
    if bug == "one_pass_variance":
        variance = (x.square().mean(-1, keepdim=True) - mean.square()).clamp(min=0)
    if bug == "unbiased_variance":
        variance = variance * n / max(n - 1, 1)
    if bug == "padding_counted_in_variance":
        variance = variance + (-n % 128) * mean.square() / n
    if bug == "welford_merge_drops_delta":
        blocks = [block - block.mean(-1, keepdim=True) for block in x.split(256, -1)]
        variance = torch.cat(blocks, -1).square().mean(-1, keepdim=True)
    return (centred * (variance + eps).rsqrt() * weight.float() + bias.float()).to(dtype)


def linear(x, weight, bug=None):
    dtype = x.dtype
    x, weight = x.float(), weight.float()
    if bug == "tf32_operands":
        x, weight = truncate(x, 10), truncate(weight, 10)
    if bug == "operands_cast_to_fp16":
        x, weight = rounded(x, torch.float16), rounded(weight, torch.float16)
    if bug == "k_tail_dropped":
        end = x.shape[1] // 16 * 16
        x, weight = x[:, :end], weight[:, :end]
    if bug == "split_k_adds_in_16_bits":
        return sum_in(dtype, split_matmul(x, weight.T, 256)).to(dtype)
    return (x @ weight.T).to(dtype)


def pair_slices(pairs, interleaved):
    if interleaved:
        return slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    return slice(0, pairs), slice(pairs, 2 * pairs)


def rope(x, cos, sin, interleaved, bug=None):
    seq, pairs = cos.shape
    first, second = pair_slices(pairs, interleaved)
    if bug == "partner_at_half_of_head" and not interleaved:
        second = slice(x.shape[-1] // 2, x.shape[-1] // 2 + pairs)
    if bug == "position_in_16_bits":
        position = torch.arange(seq).to(x.dtype).long().clamp(max=seq - 1)
        cos, sin = cos[position], sin[position]
    if bug == "truncated_table":
        cos, sin = truncate(cos), truncate(sin)
    a, b = x[..., first].float(), x[..., second].float()
    out = x.to(torch.float32, copy=True)
    out[..., first] = a * cos - b * sin
    if bug == "reads_overwritten_partner":
        a = out[..., first]
    out[..., second] = b * cos + a * sin
    return out.to(x.dtype)


def softmax(x, keep=None, *, scale, causal, bug=None):
    allowed = visible(*x.shape[-2:], keep, causal)
    scaled = x.float() * scale
    if bug == "scaled_in_16_bits":
        scaled = rounded(scaled, x.dtype)
    scores = scaled.masked_fill(~allowed, -10000.0 if bug == "finite_mask_value" else -inf)
    peak = row_max(scaled if bug == "max_taken_before_mask" else scores)
    weights = (scores - peak).exp()
    if bug == "online_sum_not_rescaled":
        running_peak = torch.tensor(torch.finfo(torch.float32).min)
        total = 0
        for block in scores.split(128, -1):
            running_peak = running_peak.maximum(block.amax(-1, keepdim=True))
            total = total + (block - running_peak).exp().sum(-1, keepdim=True)
        return (weights / total.masked_fill(total == 0, 1)).to(x.dtype)
    return normalise(weights).to(x.dtype)


def cross_entropy(logits, target, *, ignore_index, label_smoothing, shards=1, bug=None):
    vocab = logits.shape[1]
    width = -(-vocab // shards)
    ignored = target < 0 if bug == "only_negative_targets_ignored" else target == ignore_index
    shifted = logits.float() - row_max(logits.float())
    total = sum(shard.exp().sum(-1) for shard in shifted.split(width, -1))
    if bug == "shard_padding_in_sum" and width * shards > vocab:
        total = total + (width * shards - vocab) * (-logits.float().amax(-1)).exp()
    log_total = total.log()
    if bug == "log_sum_in_16_bits":
        log_total = rounded(log_total, logits.dtype)
    loss = log_total - shifted.gather(1, target.masked_fill(ignored, 0)[:, None])[:, 0]
    if label_smoothing:
        if bug == "smoothing_over_other_classes":
            label_smoothing *= vocab / max(vocab - 1, 1)
        loss = (1 - label_smoothing) * loss + label_smoothing * (log_total - shifted.mean(-1))
    return loss.masked_fill(ignored, 0)


def fault(kernel, bug, dtype=torch.bfloat16, features=()):
    op = kernel.__name__
    return Fault(f"{op}.{bug or 'control'}", op, partial(kernel, bug=bug), dtype, features)


FAULTS = [
    fault(swiglu, "sigmoid_overflows"),
    fault(swiglu, "exp_argument_clamped"),
    fault(swiglu, "truncating_store"),
    fault(swiglu, "vector_tail_unwritten"),
    fault(layer_norm, "one_pass_variance", torch.float32),
    fault(layer_norm, "unbiased_variance"),
    fault(layer_norm, "padding_counted_in_variance"),
    fault(layer_norm, "welford_merge_drops_delta"),
    fault(linear, "tf32_operands", torch.float32),
    fault(linear, "operands_cast_to_fp16"),
    fault(linear, "k_tail_dropped"),
    fault(linear, "split_k_adds_in_16_bits"),
    fault(rope, "partner_at_half_of_head"),
    fault(rope, "position_in_16_bits"),
    fault(rope, "truncated_table"),
    fault(rope, "reads_overwritten_partner"),
    fault(softmax, "scaled_in_16_bits"),
    fault(softmax, "finite_mask_value", features=("mask",)),
    fault(softmax, "max_taken_before_mask"),
    fault(softmax, "online_sum_not_rescaled"),
    fault(cross_entropy, "only_negative_targets_ignored"),
    fault(cross_entropy, "shard_padding_in_sum", features=("shards",)),
    fault(cross_entropy, "log_sum_in_16_bits"),
    fault(cross_entropy, "smoothing_over_other_classes"),
    fault(attention, "kv_head_by_modulo", features=("gqa",)),
    fault(attention, "causal_offset_clamped_at_zero", features=("cross_length",)),
    fault(rms_norm, "offset_added_before_upcast", features=("weight_offset",)),
]

CONTROLS = [
    fault(rms_norm, None, features=("weight_offset",)),
    fault(attention, None, features=("gqa", "cross_length", "mask")),
    Fault("swiglu_mlp.control", "swiglu_mlp", swiglu_mlp, torch.bfloat16, ()),
    fault(swiglu, None),
    fault(layer_norm, None),
    fault(linear, None),
    fault(rope, None),
    fault(softmax, None, features=("mask",)),
    fault(cross_entropy, None, features=("shards",)),
]
