"""Backward faults, each modelled on a public bug report. `bug=False` gives the repaired kernel.

Every forward pass is right. Tile sizes and dispatch thresholds that a report does not give are
typical values. Memory that a kernel leaves unwritten reads as zero.
"""

from functools import partial

import reported_common as right
import torch
import torch.nn.functional as F

FAULTS: list[right.Fault] = []
fault = partial(right.register, FAULTS, backward=True)


class Kernel(torch.autograd.Function):
    """Pairs `forward(*inputs)` with `gradients(dout, *inputs)`, which covers the leading inputs."""

    @staticmethod
    def forward(ctx, forward, gradients, *inputs):
        ctx.gradients = gradients
        ctx.save_for_backward(*inputs)
        return forward(*inputs)

    @staticmethod
    def backward(ctx, dout):
        inputs = ctx.saved_tensors
        grads = ctx.gradients(dout, *inputs)
        rounded = [grad.to(t.dtype) for grad, t in zip(grads, inputs, strict=False)]
        return None, None, *rounded, *[None] * (len(inputs) - len(rounded))


@fault("rms_norm", torch.bfloat16, "https://github.com/linkedin/Liger-Kernel/pull/376")
def rms_norm_overwrites_dout(x, weight, eps=1e-6, weight_offset=0.0, *, bug):
    """dx is written over the incoming gradient, which a residual branch may still need."""

    def gradients(dout, x, weight):
        dout = dout.contiguous()
        rstd = right.inverse_rms(x, eps)
        normed = x.float() * rstd
        dweight = (dout.float() * normed).sum(0)
        g = dout.float() * (weight.float() + weight_offset)
        dx = dout if bug else torch.empty_like(dout)
        # A store through .data, like a kernel's, leaves the version counter alone.
        dx.data.copy_(rstd * (g - normed * (g * normed).mean(-1, keepdim=True)))
        return dx, dweight

    forward = partial(right.rms_norm, eps=eps, weight_offset=weight_offset)
    return Kernel.apply(forward, gradients, x, weight)


@fault("layer_norm", torch.bfloat16, "https://github.com/tenstorrent/tt-metal/issues/53204")
def layer_norm_running_sum_lost(x, weight, bias, eps=1e-5, *, bug):
    """For rows too wide for local memory, each block resets the sum of dout * weight * normed."""

    def gradients(dout, x, weight, bias):
        n, block = x.shape[-1], 128
        dout, centred = dout.float(), right.centre(x)
        rstd = right.inverse_rms(centred, eps)
        normed = centred * rstd
        g = dout * weight.float()
        start = (n - 1) // block * block if bug and n > 4096 else 0
        projection = (g * normed)[:, start:].sum(-1, keepdim=True) / n
        dx = rstd * (g - g.mean(-1, keepdim=True) - normed * projection)
        return dx, (dout * normed).sum(0), dout.sum(0)

    return Kernel.apply(partial(right.layer_norm, eps=eps), gradients, x, weight, bias)


def _score_gradients(dout, q, v, p, scale):
    """The gradient of q @ k.T, and each row's sum of p * dp."""
    dp = dout.float() @ right.per_query_head(v, q).mT
    delta = (p * dp).sum(-1, keepdim=True)
    return p * (dp - delta) * right.attention_scale(q, scale), delta


def _sum_into_kv_heads(grad, kv_head, kv_heads):
    """Add query head h's gradient to kv head `kv_head[h]`; indices out of range are lost."""
    batch, heads, keys, dim = grad.shape
    return grad.new_zeros(batch, heads, keys, dim).index_add_(1, kv_head, grad)[:, :kv_heads]


@fault("attention", torch.bfloat16, "https://github.com/Dao-AILab/flash-attention/issues/1947")
def attention_padded_keys_unmasked(
    q, k, v, keep=None, causal=False, scale=None, align="top_left", *, bug
):
    """Zero keys that pad the last tile get weight exp(-lse), whose overflow puts NaN in dq."""

    def gradients(dout, q, k, v):
        scores = right.attention_scores(q, k, keep, causal, scale, align)
        p = right.probabilities(scores)
        ds, delta = _score_gradients(dout, q, v, p, scale)
        dq = ds @ right.per_query_head(k, q)
        if bug and k.shape[2] % 64:
            lse = right.finite_or_zero(scores.logsumexp(-1, keepdim=True))
            padded_key = k.new_zeros(k.shape[-1])
            dq = dq - (-lse).exp() * delta * padded_key
        dk, dv = ds.mT @ q.float(), p.mT @ dout.float()
        return dq, *(grad.unflatten(1, (k.shape[1], -1)).sum(2) for grad in (dk, dv))

    forward = partial(right.attention, keep=keep, causal=causal, scale=scale, align=align)
    return Kernel.apply(forward, gradients, q, k, v)


@fault(
    "attention",
    torch.float16,
    "https://github.com/XunhaoLai/native-sparse-attention-triton/issues/27",
    ("gqa",),
)
def attention_group_divisor_swapped(
    q, k, v, keep=None, causal=False, scale=None, align="top_left", *, bug
):
    """With grouped heads, dk and dv confuse the group size with the number of kv heads."""

    def gradients(dout, q, k, v):
        heads, kv_heads = q.shape[1], k.shape[1]
        group = heads // kv_heads
        kv_head = torch.arange(heads) // (kv_heads if bug and group > 1 else group)
        p = right.probabilities(right.attention_scores(q, k, keep, causal, scale, align))
        ds, _ = _score_gradients(dout, q, v, p, scale)
        dk = _sum_into_kv_heads(ds.mT @ q.float(), kv_head, kv_heads)
        dv = _sum_into_kv_heads(p.mT @ dout.float(), kv_head, kv_heads)
        return ds @ right.per_query_head(k, q), dk, dv

    forward = partial(right.attention, keep=keep, causal=causal, scale=scale, align=align)
    return Kernel.apply(forward, gradients, q, k, v)


@fault("softmax", torch.bfloat16, "https://github.com/tenstorrent/tt-metal/issues/53208")
def softmax_row_tiles_floored(x, keep=None, scale=1.0, causal=False, *, bug):
    """The count of 32-row tiles is rounded down, so a partial last tile gets no gradient."""

    def gradients(dout, x):
        p, dout = right.softmax(x.float(), keep, scale, causal), dout.float()
        dx = p * (dout - (p * dout).sum(-1, keepdim=True)) * scale
        tiles = x.shape[2] // 32 if bug else right.ceil_div(x.shape[2], 32)
        dx[:, :, 32 * tiles :] = 0
        return (dx,)

    return Kernel.apply(partial(right.softmax, keep=keep, scale=scale, causal=causal), gradients, x)


@fault("rope", torch.float16, "https://github.com/pytorch/pytorch/issues/194719", ("any_strides",))
def rope_dout_read_with_input_strides(x, cos, sin, interleaved=False, *, bug):
    """The incoming gradient is addressed with x's strides instead of its own."""

    def gradients(dout, x, cos, sin):
        loaded = right.read_with_strides(dout, x.stride()) if bug else dout
        return (right.rope(loaded, cos, -sin, interleaved),)

    return Kernel.apply(partial(right.rope, interleaved=interleaved), gradients, x, cos, sin)


@fault("linear", torch.bfloat16, "https://github.com/linkedin/Liger-Kernel/pull/830")
def linear_dweight_low_precision_sum(x, weight, *, bug):
    """dweight is summed over chunks of 256 tokens in the weight's dtype, not in fp32."""

    def gradients(dout, x, weight):
        dout = dout.float()
        dweight = torch.zeros(weight.shape, dtype=weight.dtype if bug else torch.float32)
        for dout_chunk, x_chunk in zip(dout.split(256), x.float().split(256), strict=True):
            dweight += dout_chunk.T @ x_chunk
        return dout @ weight.float(), dweight

    return Kernel.apply(right.linear, gradients, x, weight)


@fault("swiglu", torch.float16, "https://github.com/NervanaSystems/ngraph/pull/3118")
def swiglu_sigmoid_overflows(gate, up, *, bug):
    """The sigmoid is recomputed as e^x / (e^x + 1), which is NaN for gates above about 88."""

    def gradients(dout, gate, up):
        dout, gate = dout.float(), gate.float()
        sigmoid = gate.exp() / (gate.exp() + 1) if bug else torch.sigmoid(gate)
        slope = sigmoid * (1 + gate * torch.sigmoid(-gate))
        return dout * up.float() * slope, dout * gate * sigmoid

    return Kernel.apply(right.swiglu, gradients, gate, up)


@fault("swiglu_mlp", torch.bfloat16, "https://github.com/axolotl-ai-cloud/axolotl/pull/3892")
def swiglu_mlp_saved_buffers_overwritten(x, w_gate, w_up, w_down, *, bug):
    """The saved projections are overwritten by their gradients, so a second backward is wrong."""
    saved = []

    def forward(x, w_gate, w_up, w_down):
        saved.extend(right.linear(x.float(), w) for w in (w_gate, w_up))
        return right.linear(right.swiglu(*saved), w_down).to(x.dtype)

    def gradients(dout, x, w_gate, w_up, w_down):
        (gate, up), dout, x = saved, dout.float(), x.float()
        dw_down = dout.T @ right.swiglu(gate, up)
        dhidden = dout @ w_down.float()
        dgate, dup = dhidden * up * right.silu_slope(gate), dhidden * F.silu(gate)
        if bug:
            dgate, dup = gate.copy_(dgate), up.copy_(dup)
        return dgate @ w_gate.float() + dup @ w_up.float(), dgate.T @ x, dup.T @ x, dw_down

    return Kernel.apply(forward, gradients, x, w_gate, w_up, w_down)


@fault("cross_entropy", torch.bfloat16, "https://github.com/linkedin/Liger-Kernel/issues/678")
def cross_entropy_scalar_dout(
    logits, target, ignore_index=-100, label_smoothing=0.0, shards=1, *, bug
):
    """The incoming gradient is loaded as a scalar, so every row is scaled by the first row's."""

    def gradients(dout, logits, target):
        ignored = (target == ignore_index)[:, None]
        grad = right.probabilities(logits.float()) - label_smoothing / logits.shape[-1]
        grad[torch.arange(len(target)), target.masked_fill(ignored[:, 0], 0)] -= 1 - label_smoothing
        return (grad.masked_fill(ignored, 0.0) * (dout[:1] if bug else dout)[:, None],)

    forward = partial(
        right.cross_entropy, ignore_index=ignore_index, label_smoothing=label_smoothing
    )
    return Kernel.apply(forward, gradients, logits, target)
