"""The record of a reported fault, and the right implementations that the faults share.

Every op here computes in fp32 and rounds once, at the end.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F


@dataclass(frozen=True)
class Fault:
    """A kernel with the bug of the public report at `report`, and the same kernel without it."""

    name: str
    op: str
    faulty: Callable
    fixed: Callable
    dtype: torch.dtype
    features: tuple[str, ...]
    backward: bool
    report: str


def register(faults, op, dtype, report, features=(), *, backward=False):
    """Decorate a kernel that has a `bug` switch, to append its two variants to `faults`."""

    def add(kernel):
        faulty, fixed = partial(kernel, bug=True), partial(kernel, bug=False)
        faults.append(Fault(kernel.__name__, op, faulty, fixed, dtype, features, backward, report))
        return kernel

    return add


def ceil_div(a, b):
    return -(-a // b)


def next_power_of_two(n):
    return 1 << (n - 1).bit_length()


def read_with_strides(t, strides):
    """What a kernel loads if it walks t's memory with `strides`; zeros past the allocation."""
    stored = t.untyped_storage().nbytes() // t.element_size()
    memory = t.as_strided((stored,), (1,), 0)[t.storage_offset() :]
    reach = 1 + sum((size - 1) * step for size, step in zip(t.shape, strides, strict=True))
    if reach > len(memory):
        memory = F.pad(memory, (0, reach - len(memory)))
    return memory.as_strided(t.shape, strides)


def inverse_rms(x, eps):
    return torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps)


def rms_norm(x, weight, eps=1e-6, weight_offset=0.0):
    wide = x.float()  # One cast, so that autograd also rounds dx once.
    return (wide * inverse_rms(wide, eps) * (weight.float() + weight_offset)).to(x.dtype)


def centre(x):
    """Subtract each row's mean; the second pass removes the rounding error of the first."""
    x = x.float()
    x = x - x.mean(-1, keepdim=True)
    return x - x.mean(-1, keepdim=True)


def layer_norm(x, weight, bias, eps=1e-5):
    centred = centre(x)
    return (centred * inverse_rms(centred, eps) * weight.float() + bias.float()).to(x.dtype)


def mask_scores(scores, keep=None, causal=False, align="top_left"):
    """Set the scores that a query must not see to -inf."""
    if causal:
        seq, keys = scores.shape[-2:]
        offset = keys - seq if align == "bottom_right" else 0
        future = torch.arange(keys) > torch.arange(seq)[:, None] + offset
        scores = scores.masked_fill(future, -math.inf)
    return scores if keep is None else scores.masked_fill(~keep, -math.inf)


def finite_or_zero(peak):
    """The shift to use for a maximum that is -inf when everything under it is masked."""
    return peak.masked_fill(peak == -math.inf, 0.0)


def probabilities(scores, peak=None):
    """Softmax of the last axis, shifted by `peak`; zeros where a row has no weight."""
    if peak is None:
        peak = scores.amax(-1, keepdim=True)
    weights = (scores - finite_or_zero(peak.detach())).exp()
    total = weights.sum(-1, keepdim=True)
    return weights / total.masked_fill(total == 0, 1.0)


def softmax(x, keep=None, scale=1.0, causal=False):
    return probabilities(mask_scores(x.float() * scale, keep, causal)).to(x.dtype)


def attention_scale(q, scale):
    return q.shape[-1] ** -0.5 if scale is None else scale


def per_query_head(kv, q):
    """Keys or values in fp32, with one copy for each query head."""
    return kv.float().repeat_interleave(q.shape[1] // kv.shape[1], dim=1)


def attention_scores(q, k, keep, causal, scale, align):
    scores = q.float() @ per_query_head(k, q).mT * attention_scale(q, scale)
    return mask_scores(scores, keep, causal, align)


def attention(q, k, v, keep=None, causal=False, scale=None, align="top_left"):
    p = probabilities(attention_scores(q, k, keep, causal, scale, align))
    return (p @ per_query_head(v, q)).to(q.dtype)


def rope(x, cos, sin, interleaved=False):
    pairs = cos.shape[-1]
    if interleaved:
        first, second = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    else:
        first, second = slice(0, pairs), slice(pairs, 2 * pairs)
    a, b = x[..., first].float(), x[..., second].float()
    out = x.clone(memory_format=torch.contiguous_format)
    out[..., first] = a * cos - b * sin
    out[..., second] = a * sin + b * cos
    return out


def linear(x, weight):
    return (x.float() @ weight.float().T).to(x.dtype)


def swiglu(gate, up):
    return (F.silu(gate.float()) * up.float()).to(gate.dtype)


def silu_slope(gate):
    return torch.sigmoid(gate) * (1 + gate * torch.sigmoid(-gate))


def mlp_hidden(x, w_gate, w_up):
    """The fp32 input of the down projection."""
    x = x.float()
    return swiglu(linear(x, w_gate), linear(x, w_up))


def swiglu_mlp(x, w_gate, w_up, w_down):
    return linear(mlp_hidden(x, w_gate, w_up), w_down).to(x.dtype)


def row_losses(log_p, target, ignore_index, label_smoothing, smoothed_over=slice(None)):
    """Losses from log-probabilities; smoothing averages the columns `smoothed_over`."""
    ignored = target == ignore_index
    loss = -log_p.gather(1, target.masked_fill(ignored, 0)[:, None])[:, 0]
    if label_smoothing:
        loss = (1 - label_smoothing) * loss - label_smoothing * log_p[:, smoothed_over].mean(-1)
    return loss.masked_fill(ignored, 0.0)


def log_probabilities(logits):
    shifted = logits.float() - logits.detach().float().amax(-1, keepdim=True)
    return shifted - shifted.exp().sum(-1, keepdim=True).log()


def cross_entropy(logits, target, ignore_index=-100, label_smoothing=0.0, shards=1):
    return row_losses(log_probabilities(logits), target, ignore_index, label_smoothing)
