"""Attention with every feature in PyTorch, in each recipe's rounding order."""

import itertools

import torch
from plain_ops import wide


def through(z, dtype):
    return z.to(dtype).to(z.dtype)


def stored(z, dtype):
    """Rounded on the way forward alone."""
    return z + (through(z, dtype) - z).detach()


def scores_of(q, k, features, *, causal, scale, align, window, softcap, is_eager):
    """Tensors are [batch, heads, tokens, dim]. Hidden keys get minus infinity."""
    kept = (lambda z: z) if is_eager else wide
    scores = kept(q) @ kept(k).mT * scale
    if softcap:
        scores = torch.tanh(scores / softcap) * softcap
    if features["bias"] is not None:
        scores = scores + features["bias"]
    queries, keys = scores.shape[-2:]
    positions = torch.arange(queries)[:, None] + (keys - queries) * (align == "bottom_right")
    ahead = torch.arange(keys) - positions
    if features["alibi_slopes"] is not None:
        scores = scores - features["alibi_slopes"][:, None, None] * ahead.abs()
    left, right = (torch.inf if end == -1 else end for end in window)
    seen = (ahead >= -left) & (ahead <= (0 if causal else right))
    seen = seen if features["keep"] is None else seen & features["keep"]
    return wide(scores).masked_fill(~seen, -torch.inf)


def softmax_times(scores, v, sinks, recipe):
    """The output and the log-sum-exp."""
    last = scores.new_full((1, 1, 1), -torch.inf) if sinks is None else wide(sinks)[:, None, None]
    logits = torch.cat([scores, last.expand(*scores.shape[:-1], 1)], -1)
    top = logits.detach().amax(-1, keepdim=True)
    has_key = top > -torch.inf
    weights = (logits - top.where(has_key, 0)).exp()
    total = weights.sum(-1, keepdim=True) + ~has_key
    weights, dtype, v = weights[..., :-1], v.dtype, wide(v)
    if recipe == "eager":
        out = stored(weights / total, dtype) @ v
    elif recipe == "split":
        out = 0
        for part, values in zip(weights.split(512, -1), v.split(512, -2), strict=True):
            own = part.detach().sum(-1, keepdim=True).clamp_min(1e-30)
            out = out + stored(part / own @ values, dtype) * own / total
    else:
        out = (stored(weights, dtype) if recipe == "flash" else weights) @ v / total
    return out.to(dtype), (top + total.log()).squeeze(-1)


def sequences_of(q, k, v, starts, key_starts, table, lengths):
    """Each as a batch of one, with its heads first."""
    queries = (
        q.split(1) if starts is None else [q[None, a:b] for a, b in itertools.pairwise(starts)]
    )
    for number, own in enumerate(queries):
        if table is None:
            cached = [each[key_starts[number] : key_starts[number + 1]] for each in (k, v)]
        else:
            cached = [each[table[number]].flatten(0, 1)[: lengths[number]] for each in (k, v)]
        yield (
            own if starts is None else own.transpose(1, 2),
            *(x[None].transpose(1, 2) for x in cached),
        )


def attention(
    q,
    k,
    v,
    keep=None,
    bias=None,
    alibi_slopes=None,
    sinks=None,
    cu_seqlens_q=None,
    cu_seqlens_k=None,
    block_table=None,
    seq_lens=None,
    *,
    recipe,
    align="top_left",
    window=(-1, -1),
    softcap=0,
    **attributes,
):
    features = {"keep": keep, "bias": bias, "alibi_slopes": alibi_slopes}
    attributes |= {"align": align, "window": window, "softcap": softcap}

    def attend(q, k, v):
        k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
        scores = scores_of(q, k, features, is_eager=recipe == "eager", **attributes)
        # Only a cache is decoded in splits.
        is_whole = recipe == "split" and (block_table is None or not k.numel())
        return softmax_times(scores, v, sinks, "math" if is_whole else recipe)

    if cu_seqlens_q is None and block_table is None:
        return attend(q, k, v)
    sequences = sequences_of(q, k, v, cu_seqlens_q, cu_seqlens_k, block_table, seq_lens)
    outs, lses = zip(*itertools.starmap(attend, sequences), strict=True)
    if cu_seqlens_q is None:
        return torch.cat(outs), torch.cat(lses)
    return torch.cat(outs, 2)[0].transpose(0, 1), torch.cat(lses, 2)[0]
