"""Backward kernels with one bug each, written without sight of ulpgate's recipes or budgets.

The labels are model-labelled. Every forward pass is correct. Each function here takes the
output's gradient in fp32, then the op's arguments, and returns the fp32 gradients of its inputs.
"""

from functools import partial
from math import inf

import faulty_forward as forward
import torch
from faulty_forward import Fault, rounded, safe_softmax, split_matmul, sum_in, truncate


class Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx, run_forward, run_backward, *inputs):
        ctx.run_backward = run_backward
        ctx.inputs = inputs
        return run_forward(*inputs)

    @staticmethod
    def backward(ctx, grad):
        grads = ctx.run_backward(grad.float(), *ctx.inputs)
        grads = [grad.to(ctx.inputs[index].dtype) for index, grad in enumerate(grads)]
        return None, None, *grads, *[None] * (len(ctx.inputs) - len(grads))


def run(backward, *inputs, bug=None, **attributes):
    run_forward = partial(getattr(forward, backward.__name__), **attributes)
    return Kernel.apply(run_forward, partial(backward, bug=bug, **attributes), *inputs)


def rms_norm(grad, x, weight, eps, weight_offset=0.0, bug=None):
    mean_square = x.float().square().mean(-1, keepdim=True)
    rstd = (mean_square + (1e-12 if bug == "eps_hard_coded" else eps)).rsqrt()
    normalised = x.float() * rstd
    scaled = grad * (weight.float() + (0 if bug == "offset_forgotten" else weight_offset))
    projection = (scaled * normalised).mean(-1, keepdim=True)
    if bug == "mean_over_padded_width":
        projection = projection * x.shape[1] / (x.shape[1] + -x.shape[1] % 64)
    products = grad * normalised
    grad_weight = products.sum(0)
    if bug == "weight_atomics_in_16_bits":
        grad_weight = sum_in(x.dtype, products)
    return rstd * (scaled - normalised * projection), grad_weight


def attention(grad, q, k, v, keep=None, *, causal, scale, align="top_left", bug=None):
    dtype = q.dtype
    group = q.shape[1] // k.shape[1]
    q = q.float()
    k, v = (tensor.float().repeat_interleave(group, 1) for tensor in (k, v))
    offset = k.shape[2] - q.shape[2] if align == "bottom_right" else 0
    scores = forward.attention_scores(q, k, keep, causal, scale, offset)
    weights = safe_softmax(scores)
    grad_weights = grad @ v.mT
    delta = (weights * grad_weights).sum(-1, keepdim=True)
    if bug == "log_sum_exp_saved_in_16_bits":
        weights = (scores - rounded(scores.logsumexp(-1, keepdim=True), dtype)).exp()
    if bug == "empty_row_gives_nan":
        weights = weights.masked_fill(scores.amax(-1, keepdim=True) == -inf, torch.nan)
    grad_scores = weights * (grad_weights - delta) * scale
    grad_q = grad_scores @ k
    if bug == "query_atomics_in_16_bits":
        grad_q = sum_in(dtype, split_matmul(grad_scores, k, 32))
    grad_k = (grad_scores.mT @ q).unflatten(1, (-1, group))
    grad_v = (weights.mT @ grad).unflatten(1, (-1, group))
    if bug == "group_overwrites_kv_gradient":
        return grad_q, grad_k[:, :, -1], grad_v[:, :, -1]
    return grad_q, grad_k.sum(2), grad_v.sum(2)


def swiglu(grad, gate, up, bug=None):
    gate, up = gate.float(), up.float()
    sigmoid = gate.sigmoid()
    silu = gate * sigmoid
    if bug == "sigmoid_recovered_by_division":
        sigmoid = silu / gate
    slope = sigmoid + silu * (-gate).sigmoid()
    if bug == "slope_overflows":
        slope = sigmoid + silu * sigmoid * (-gate).exp()
    if bug == "slope_lacks_product_term":
        slope = sigmoid
    grad_gate, grad_up = grad * up * slope, grad * silu
    if bug == "truncating_store":
        return truncate(grad_gate), truncate(grad_up)
    return grad_gate, grad_up


def swiglu_mlp(grad, x, w_gate, w_up, w_down, bug=None):
    dtype = x.dtype
    x, w_gate, w_up, w_down = (tensor.float() for tensor in (x, w_gate, w_up, w_down))
    gate, up = x @ w_gate.T, x @ w_up.T
    hidden = gate * gate.sigmoid() * up
    grad_hidden = grad @ w_down
    if bug == "hidden_gradient_in_fp16":
        grad_hidden = rounded(grad_hidden, torch.float16)
    if bug == "gate_overwritten_by_silu":
        gate = gate * gate.sigmoid()
    grad_gate, grad_up = swiglu(grad_hidden, gate, up)
    grad_x = grad_gate @ w_gate + grad_up @ w_up
    if bug == "input_gradient_sums_in_16_bits":
        both = torch.cat([grad_gate, grad_up], 1)
        grad_x = sum_in(dtype, split_matmul(both, torch.cat([w_gate, w_up]), 16))
    if bug == "last_token_chunk_overwrites":
        start = (len(x) - 1) // 64 * 64
        grad, hidden = grad[start:], hidden[start:]
    return grad_x, grad_gate.T @ x, grad_up.T @ x, grad.T @ hidden


def layer_norm(grad, x, weight, bias, eps, bug=None):
    dtype = x.dtype
    x, weight, bias = x.float(), weight.float(), bias.float()
    centred = x - x.mean(-1, keepdim=True)
    variance = centred.square().mean(-1, keepdim=True)
    rstd = 1 / (variance.sqrt() + eps) if bug == "eps_outside_root" else (variance + eps).rsqrt()
    normalised = centred * rstd
    if bug == "input_recovered_from_output":
        normalised = (rounded(normalised * weight + bias, dtype) - bias) / weight
    scaled = grad * weight
    shift = 0 if bug == "mean_term_missing" else scaled.mean(-1, keepdim=True)
    projection = (scaled * normalised).mean(-1, keepdim=True)
    grad_bias = grad.sum(0)
    if bug == "bias_counts_clamped_tail_rows":
        grad_bias = grad_bias + (-len(x) % 4) * grad[-1]
    return rstd * (scaled - shift - normalised * projection), (grad * normalised).sum(0), grad_bias


def linear(grad, x, weight, bug=None):
    dtype = x.dtype
    x, weight = x.float(), weight.float()
    if bug == "gradient_cast_to_bf16":
        grad = rounded(grad, torch.bfloat16)
    if bug == "square_weight_not_transposed" and weight.shape[0] == weight.shape[1]:
        weight = weight.T
    grad_weight = grad.T @ x
    if bug == "weight_sums_chunks_in_16_bits":
        grad_weight = sum_in(dtype, split_matmul(grad.T, x, 32))
    if bug == "token_tail_dropped":
        end = len(x) // 8 * 8
        grad_weight = grad[:end].T @ x[:end]
    return grad @ weight, grad_weight


def rope(grad, x, cos, sin, interleaved, bug=None):
    if bug == "layout_flag_not_saved":
        interleaved = False
    if bug == "rotation_not_inverted":
        sin = -sin
    grad_x = forward.rope(grad, cos, -sin, interleaved)
    if bug == "copied_channels_get_no_gradient":
        grad_x[..., 2 * cos.shape[1] :] = 0
    if bug == "truncating_store":
        grad_x = truncate(grad_x)
    return (grad_x,)


def softmax(grad, x, keep=None, *, scale, causal, bug=None):
    if bug == "mask_not_reapplied":
        keep = None
    weights = forward.softmax(x.float(), keep, scale=scale, causal=causal)
    products = weights * grad
    delta = products.sum(-1, keepdim=True)
    if bug == "delta_sums_in_16_bits":
        delta = sum_in(x.dtype, products.split(1, -1))
    if bug == "delta_from_first_block":
        delta = products[..., :256].sum(-1, keepdim=True)
    return (weights * (grad - delta) * (1 if bug == "scale_forgotten" else scale),)


def cross_entropy(grad, logits, target, *, ignore_index, label_smoothing, shards=1, bug=None):
    rows, vocab = logits.shape
    probabilities = logits.float().softmax(-1)
    if bug == "log_sum_exp_saved_in_16_bits":
        log_sum_exp = rounded(logits.float().logsumexp(-1, keepdim=True), logits.dtype)
        probabilities = (logits.float() - log_sum_exp).exp()
    if bug == "small_probabilities_skipped":
        probabilities = probabilities.masked_fill(probabilities < 2**-12, 0)
    if bug == "first_row_gradient_broadcast":
        grad = grad[:1].expand(rows)
    classes = -(-vocab // shards) if bug == "smoothing_over_local_shard" else vocab
    one_hot = (torch.arange(vocab) == target[:, None]).float()
    residual = probabilities - (1 - label_smoothing) * one_hot - label_smoothing / classes
    return ((residual * grad[:, None]).masked_fill((target == ignore_index)[:, None], 0),)


def fault(backward, bug, dtype=torch.bfloat16, features=()):
    op = backward.__name__
    name = f"{op}.backward.{bug or 'control'}"
    return Fault(name, op, partial(run, backward, bug=bug), dtype, features)


FAULTS = [
    fault(rms_norm, "eps_hard_coded"),
    fault(rms_norm, "offset_forgotten", features=("weight_offset",)),
    fault(rms_norm, "mean_over_padded_width"),
    fault(rms_norm, "weight_atomics_in_16_bits"),
    fault(attention, "log_sum_exp_saved_in_16_bits"),
    fault(attention, "empty_row_gives_nan", features=("mask",)),
    fault(attention, "query_atomics_in_16_bits"),
    fault(attention, "group_overwrites_kv_gradient", features=("gqa",)),
    fault(swiglu_mlp, "hidden_gradient_in_fp16"),
    fault(swiglu_mlp, "gate_overwritten_by_silu"),
    fault(swiglu_mlp, "input_gradient_sums_in_16_bits"),
    fault(swiglu_mlp, "last_token_chunk_overwrites"),
    fault(swiglu, "sigmoid_recovered_by_division"),
    fault(swiglu, "slope_overflows"),
    fault(swiglu, "slope_lacks_product_term"),
    fault(swiglu, "truncating_store"),
    fault(layer_norm, "eps_outside_root"),
    fault(layer_norm, "input_recovered_from_output"),
    fault(layer_norm, "mean_term_missing"),
    fault(layer_norm, "bias_counts_clamped_tail_rows"),
    fault(linear, "gradient_cast_to_bf16", torch.float16),
    fault(linear, "square_weight_not_transposed"),
    fault(linear, "weight_sums_chunks_in_16_bits"),
    fault(linear, "token_tail_dropped"),
    fault(rope, "layout_flag_not_saved"),
    fault(rope, "rotation_not_inverted"),
    fault(rope, "copied_channels_get_no_gradient"),
    fault(rope, "truncating_store"),
    fault(softmax, "mask_not_reapplied", features=("mask",)),
    fault(softmax, "delta_sums_in_16_bits"),
    fault(softmax, "delta_from_first_block"),
    fault(softmax, "scale_forgotten"),
    fault(cross_entropy, "log_sum_exp_saved_in_16_bits"),
    fault(cross_entropy, "small_probabilities_skipped"),
    fault(cross_entropy, "first_row_gradient_broadcast"),
    fault(cross_entropy, "smoothing_over_local_shard", features=("shards",)),
]

CONTROLS = [
    fault(rms_norm, None, features=("weight_offset",)),
    fault(attention, None, features=("gqa", "cross_length", "mask")),
    fault(swiglu_mlp, None),
    fault(swiglu, None),
    fault(layer_norm, None),
    fault(linear, None),
    fault(rope, None),
    fault(softmax, None, features=("mask",)),
    fault(cross_entropy, None, features=("shards",)),
]
