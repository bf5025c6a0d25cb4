"""Forward faults, each modelled on a public bug report. `bug=False` gives the repaired kernel.

Tile sizes and dispatch thresholds that a report does not give are typical values. Memory that a
kernel leaves unwritten reads as zero.
"""

import math
from functools import partial

import reported_common as right
import torch
import torch.nn.functional as F

FAULTS: list[right.Fault] = []
fault = partial(right.register, FAULTS)


@fault(
    "rms_norm", torch.float16, "https://github.com/ModelTC/LightLLM/issues/1467", ("any_strides",)
)
def rms_norm_column_stride_dropped(x, weight, eps=1e-6, weight_offset=0.0, *, bug):
    """The statistics honour x's column stride, but the scaling pass takes it to be 1."""
    loaded = right.read_with_strides(x, (x.stride(0), 1)) if bug else x
    factor = weight.float() + weight_offset
    return (loaded.float() * right.inverse_rms(x, eps) * factor).to(x.dtype)


@fault("rms_norm", torch.float16, "https://github.com/apple/coremltools/pull/2822")
def rms_norm_eps_after_rescale(x, weight, eps=1e-6, weight_offset=0.0, *, bug):
    """Rows are divided by their largest magnitude to avoid overflow, and eps is left unscaled."""
    peak = x.float().abs().amax(-1, keepdim=True)
    if not bug:
        peak = peak.clamp(min=1.0)
        eps = eps / peak.square()
    scaled = x.float() / peak
    return (scaled * right.inverse_rms(scaled, eps) * (weight.float() + weight_offset)).to(x.dtype)


@fault(
    "rms_norm",
    torch.bfloat16,
    "https://github.com/NVIDIA/Megatron-LM/pull/6859",
    ("weight_offset",),
)
def rms_norm_offset_unused(x, weight, eps=1e-6, weight_offset=0.0, *, bug):
    """The offset weight is computed, and then the raw weight is used."""
    factor = weight.float() + weight_offset
    return right.rms_norm(x, weight if bug else factor, eps)


@fault("layer_norm", torch.float32, "https://github.com/tracel-ai/burn/issues/5607")
def layer_norm_one_pass_variance(x, weight, bias, eps=1e-5, *, bug):
    """The variance is E[x^2] - E[x]^2, which cancels when a row's mean dwarfs its spread."""
    centred = right.centre(x)
    if bug:
        variance = (x.float().square().mean(-1) - x.float().mean(-1).square()).clamp(min=0.0)
    else:
        variance = centred.square().mean(-1)
    normed = centred * torch.rsqrt(variance + eps)[:, None]
    return (normed * weight.float() + bias.float()).to(x.dtype)


@fault("layer_norm", torch.bfloat16, "https://github.com/unslothai/unsloth/pull/1867")
def layer_norm_padding_in_variance(x, weight, bias, eps=1e-5, *, bug):
    """The lanes that pad a row to a power of two each add mean^2 to the sum of squares."""
    n = x.shape[-1]
    centred = right.centre(x)
    squares = centred.square().sum(-1, keepdim=True)
    if bug:
        padding = right.next_power_of_two(n) - n
        squares = squares + padding * x.float().mean(-1, keepdim=True).square()
    return (centred * torch.rsqrt(squares / n + eps) * weight.float() + bias.float()).to(x.dtype)


@fault("attention", torch.bfloat16, "https://github.com/flashinfer-ai/flashinfer/issues/4267")
def attention_finite_initial_max(
    q, k, v, keep=None, causal=False, scale=None, align="top_left", *, bug
):
    """The running maximum of the unscaled logits starts at -5e4, so lower rows come out zero."""
    scores = right.attention_scores(q, k, keep, causal, scale, align)
    start = -5e4 * abs(right.attention_scale(q, scale)) if bug else -math.inf
    p = right.probabilities(scores, scores.amax(-1, keepdim=True).clamp(min=start))
    return (p @ right.per_query_head(v, q)).to(q.dtype)


@fault("attention", torch.float16, "https://github.com/FlashML-org/FreeToken/pull/177", ("gqa",))
def attention_head_tile_crosses_group(
    q, k, v, keep=None, causal=False, scale=None, align="top_left", *, bug
):
    """A tile of up to 16 query heads shares one kv head, even if it straddles two groups."""
    group = q.shape[1] // k.shape[1]
    head = torch.arange(q.shape[1])
    if bug:
        head = head - head % min(group, 16)
    kv_head = head // group
    return right.attention(q, k[:, kv_head], v[:, kv_head], keep, causal, scale, align)


@fault(
    "attention",
    torch.float32,
    "https://github.com/pytorch/executorch/pull/22443",
    ("cross_length",),
)
def attention_causal_corner(q, k, v, keep=None, causal=False, scale=None, align="top_left", *, bug):
    """The causal mask is anchored at the bottom right when the top left is asked for."""
    return right.attention(q, k, v, keep, causal, scale, "bottom_right" if bug else align)


@fault(
    "attention",
    torch.float16,
    "https://github.com/flashinfer-ai/flashinfer/pull/4401",
    ("cross_length",),
)
def attention_empty_key_split(
    q, k, v, keep=None, causal=False, scale=None, align="top_left", *, bug
):
    """Short queries split the keys, and a split that a query cannot see puts NaN in the merge."""
    split, keys = 256, k.shape[2]
    if q.shape[2] > 16 or keys <= split:
        return right.attention(q, k, v, keep, causal, scale, align)
    scores = right.attention_scores(q, k, keep, causal, scale, align)
    scores = F.pad(scores, (0, -keys % split), value=-math.inf).unflatten(-1, (-1, split))
    peaks = scores.amax(-1, keepdim=True)
    weights = (scores - (peaks if bug else right.finite_or_zero(peaks))).exp()
    rescale = (peaks - right.finite_or_zero(peaks.amax(-2, keepdim=True))).exp()
    weights = (weights * rescale).flatten(-2)[..., :keys]
    total = weights.sum(-1, keepdim=True)
    return (weights @ right.per_query_head(v, q) / total.masked_fill(total == 0, 1.0)).to(q.dtype)


@fault("softmax", torch.float16, "https://github.com/NVIDIA/apex/issues/1390", ("mask",))
def softmax_empty_row_uniform(x, keep=None, scale=1.0, causal=False, *, bug):
    """Masked scores get a finite fill, so a row with no key is uniform instead of zero."""
    scores = right.mask_scores(x.float() * scale, keep, causal)
    if bug:
        scores = scores.clamp(min=torch.finfo(torch.float32).min)
    return right.probabilities(scores).to(x.dtype)


@fault("softmax", torch.float32, "https://github.com/m0at/rvllm/pull/1")
def softmax_idle_lanes_in_max(x, keep=None, scale=1.0, causal=False, *, bug):
    """In rows narrower than a warp, idle lanes feed 0 to the maximum and low rows underflow."""
    scores = right.mask_scores(x.float() * scale, keep, causal)
    peak = scores.amax(-1, keepdim=True)
    if bug and x.shape[-1] < 32:
        peak = peak.clamp(min=0.0)
    return right.probabilities(scores, peak).to(x.dtype)


@fault("rope", torch.bfloat16, "https://github.com/vllm-project/vllm-ascend/pull/15688")
def rope_sin_at_padded_offset(x, cos, sin, interleaved=False, *, bug):
    """In a packed [cos, sin] table, sin is read from the pair count rounded to a power of two."""
    seq, pairs = cos.shape
    start = right.next_power_of_two(pairs) if bug else pairs
    table = F.pad(torch.cat([cos, sin], dim=-1).flatten(), (0, pairs))
    return right.rope(x, cos, table.as_strided((seq, pairs), (2 * pairs, 1), start), interleaved)


@fault("rope", torch.bfloat16, "https://github.com/NVIDIA/Megatron-LM/pull/6890")
def rope_head_block_overrun(x, cos, sin, interleaved=False, *, bug):
    """A partial last block of heads runs unmasked and also rotates the next token's first heads."""
    heads = x.shape[1]
    block = min(8, 1 << (heads.bit_length() - 1))
    overrun = -heads % block if bug else 0
    work = x.to(torch.float32, copy=True)
    if overrun:
        spilled = work[:, :overrun, 1:]
        spilled.copy_(right.rope(spilled, cos[:-1], sin[:-1], interleaved))
    return right.rope(work, cos, sin, interleaved).to(x.dtype)


@fault("linear", torch.float16, "https://github.com/ml-explore/mlx/pull/3854")
def linear_split_k_spills(x, weight, *, bug):
    """With few tokens, k is split at multiples of 16 but read in unbounded tiles of 32."""
    tokens, k = x.shape
    tile = 32
    alignment = 16 if bug else tile
    splits = next((s for s in (4, 3, 2) if k % (s * alignment) == 0), 1)
    if tokens > 16 or splits == 1:
        return right.linear(x, weight)
    part = k // splits
    read = right.ceil_div(part, tile) * tile
    spans = [slice(start, start + read) for start in range(0, k, part)]
    return sum(right.linear(x[:, span].float(), weight[:, span]) for span in spans).to(x.dtype)


_packed_weights = {}


@fault("linear", torch.float32, "https://github.com/ooples/AiDotNet.Tensors/pull/583")
def linear_stale_packed_weight(x, weight, *, bug):
    """The packed weight is cached by address, so an in-place update of the weight is missed."""
    key = (weight.data_ptr(), weight.shape, weight.stride(), weight.dtype)
    cached_key, _, packed = _packed_weights.get(bug, (None, None, None))
    if key != cached_key or not (bug or torch.equal(packed, weight.float())):
        packed = weight.detach().to(torch.float32, copy=True)
        # Holding the weight keeps the allocator from giving its address to another tensor.
        _packed_weights[bug] = (key, weight.detach(), packed)
    return right.linear(x, packed)


@fault("linear", torch.float32, "https://github.com/tensorflow/tensorflow/issues/29374")
def linear_grid_limit(x, weight, *, bug):
    """Each token is a batch entry on a grid axis of at most 65535; the rest are never computed."""
    out = right.linear(x, weight)
    if bug:
        out[65535:] = 0
    return out


@fault("swiglu", torch.bfloat16, "https://github.com/vllm-project/vllm/pull/28366")
def swiglu_groups_left_over(gate, up, *, bug):
    """From 4096 columns, 8 warps share the groups of 128 evenly and the remainder is skipped."""
    n = gate.shape[-1]
    groups = right.ceil_div(n, 128)
    warps = 8 if n >= 4096 and (bug or groups % 8 == 0) else 1
    done = min(n, groups // warps * warps * 128)
    return F.pad(right.swiglu(gate[:, :done], up[:, :done]), (0, n - done))


@fault("swiglu_mlp", torch.bfloat16, "https://github.com/vllm-project/vllm/pull/29219")
def swiglu_mlp_output_aliases_workspace(x, w_gate, w_up, w_down, *, bug):
    """The output shares the activations' buffer, and overwrites unread rows if it is wider."""
    (tokens, h), i, tile = x.shape, w_gate.shape[0], 64
    workspace = torch.empty(tokens * max(h, i), dtype=torch.float32)
    hidden = workspace[: tokens * i].view(tokens, i)
    hidden.copy_(right.mlp_hidden(x, w_gate, w_up).detach())
    out = (workspace if bug else torch.empty_like(workspace))[: tokens * h].view(tokens, h)
    down = w_down.detach().float()
    for start in range(0, tokens, tile):
        out[start : start + tile] = right.linear(hidden[start : start + tile], down)
    return out.to(x.dtype)


@fault(
    "cross_entropy",
    torch.float32,
    "https://github.com/NVIDIA/Megatron-LM/issues/7464",
    ("shards",),
)
def cross_entropy_local_smoothing(
    logits, target, ignore_index=-100, label_smoothing=0.0, shards=1, *, bug
):
    """Label smoothing averages the first shard's log-probabilities, not the whole vocabulary's."""
    columns = slice(right.ceil_div(logits.shape[-1], shards) if bug else None)
    log_p = right.log_probabilities(logits)
    return right.row_losses(log_p, target, ignore_index, label_smoothing, columns)


@fault("cross_entropy", torch.float32, "https://github.com/Dao-AILab/flash-attention/issues/1930")
def cross_entropy_masked_first_block(
    logits, target, ignore_index=-100, label_smoothing=0.0, shards=1, *, bug
):
    """The online log-sum-exp turns to NaN when the first block of logits is all -inf."""
    logits = logits.float()
    peak = logits.new_full((len(logits), 1), -math.inf)
    total = torch.zeros_like(peak)
    for block in logits.split(4096, dim=-1):
        new_peak = torch.maximum(peak, block.amax(-1, keepdim=True))
        shift = new_peak if bug else right.finite_or_zero(new_peak)
        total = total * (peak - shift).exp() + (block - shift).exp().sum(-1, keepdim=True)
        peak = new_peak
    return right.row_losses(logits - peak - total.log(), target, ignore_index, label_smoothing)
