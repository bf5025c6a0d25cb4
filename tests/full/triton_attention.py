"""Flash attention in Triton, where the weights go from one mma.sync's result into the next."""

import torch
import triton
import triton.language as tl


@triton.jit
def flash(q, k, v, out, seq, dim, scale, causal: tl.constexpr, width: tl.constexpr):
    tile: tl.constexpr = 64
    head = tl.program_id(1).to(tl.int64) * seq * dim
    queries = tl.program_id(0) * tile + tl.arange(0, tile)[:, None]
    channels = tl.arange(0, width)[None, :]
    is_query = (queries < seq) & (channels < dim)
    q_tile = tl.load(q + head + queries * dim + channels, is_query, 0.0)
    top = tl.full((tile, 1), float("-inf"), tl.float32)
    total = tl.zeros((tile, 1), tl.float32)
    sums = tl.zeros((tile, width), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * tile if causal else seq, tile):
        keys = start + tl.arange(0, tile)
        places = head + keys[:, None] * dim + channels
        is_key = (keys[:, None] < seq) & (channels < dim)
        scores = tl.dot(q_tile, tl.load(k + places, is_key, 0.0).T) * scale
        is_seen = keys[None, :] < (tl.minimum(queries + 1, seq) if causal else seq)
        scores = tl.where(is_seen, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1, keep_dims=True))
        weights = tl.exp(scores - new_top)
        factor = tl.exp(top - new_top)
        total = total * factor + tl.sum(weights, 1, keep_dims=True)
        sums = tl.dot(weights.to(q_tile.dtype), tl.load(v + places, is_key, 0.0), sums * factor)
        top = new_top
    tl.store(out + head + queries * dim + channels, sums / total, is_query)


def attention(q, k, v, causal, scale):
    batch, heads, seq, dim = q.shape
    out = torch.empty_like(q)
    width = max(triton.next_power_of_2(dim), 16)
    grid = (triton.cdiv(seq, 64), batch * heads)
    flash[grid](q, k, v, out, seq, dim, scale, causal, width, num_stages=2)
    return out
