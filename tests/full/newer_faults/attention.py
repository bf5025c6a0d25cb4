"""Attention with every feature and no fault."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import torch

from .fault import Kernel
from .tiles import indices

TILE = 64


@dataclass
class Problem:
    """A dense batch, or one sequence of a ragged one, as [batch, heads, seq, dim] in fp32."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    keep: torch.Tensor | None
    bias: torch.Tensor | None
    slopes: torch.Tensor | None
    sinks: torch.Tensor | None
    causal: bool
    scale: float
    align: str
    window: tuple[int, int]
    softcap: float | None
    offset: int = 0

    @property
    def seq(self):
        return self.q.shape[2]

    @property
    def keys(self):
        return self.k.shape[2]

    @property
    def p(self):
        return indices(self.q, 2)[:, None] + self.offset

    @property
    def j(self):
        return indices(self.k, 2)

    def per_query_head(self, tensor):
        return tensor.repeat_interleave(self.q.shape[1] // tensor.shape[1], dim=1)


def four_dimensional(tensor):
    return tensor[(None,) * (4 - tensor.dim())]


def sequence_part(tensor, index, seq, keys):
    """Cut one sequence's part from a tensor that broadcasts to the scores."""
    if tensor is None:
        return None
    tensor = four_dimensional(tensor)
    return tensor[index % tensor.shape[0], None, :, :seq, :keys]


def upcast(tensor):
    return None if tensor is None else tensor.float()


class Attention(Kernel):
    op = "attention"
    returns_lse = False

    def run(
        self,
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
        causal,
        scale,
        align="top_left",
        window=None,
        softcap=None,
    ):
        whole = Problem(
            q=q.float(),
            k=k.float(),
            v=v.float(),
            keep=None if keep is None else keep.bool(),
            bias=upcast(bias),
            slopes=upcast(alibi_slopes),
            sinks=upcast(sinks),
            causal=causal,
            scale=scale,
            align=align,
            window=tuple(window or (-1, -1)),
            softcap=softcap,
        )
        problems = self.split(whole, cu_seqlens_q, cu_seqlens_k, block_table, seq_lens)
        offsets = self.offsets(problems) if align == "bottom_right" else [0] * len(problems)
        results = [
            self.attend(replace(problem, offset=offset))
            for problem, offset in zip(problems, offsets, strict=True)
        ]
        outs, lses = zip(*results, strict=True)
        if cu_seqlens_q is None:
            out = torch.cat(outs)
            lse = torch.cat(lses)
        else:
            out = torch.cat(outs, dim=2)[0].transpose(0, 1)
            lse = torch.cat(lses, dim=2)[0]
        out = out.to(q.dtype).contiguous()
        return (out, lse) if self.returns_lse else out

    def split(self, whole, cu_seqlens_q, cu_seqlens_k, block_table, seq_lens):
        if cu_seqlens_q is None and block_table is None:
            return [whole]
        queries = whole.q.split(1) if cu_seqlens_q is None else self.unpack(whole.q, cu_seqlens_q)
        if block_table is None:
            keys = self.unpack_keys(whole.k, cu_seqlens_k)
            values = self.unpack_keys(whole.v, cu_seqlens_k)
        else:
            tables = list(zip(block_table.long(), seq_lens.tolist(), strict=True))
            keys = [self.gather(whole.k, pages, length) for pages, length in tables]
            values = [self.gather_values(whole.v, pages, length) for pages, length in tables]
        problems = []
        for index, (q, k, v) in enumerate(zip(queries, keys, values, strict=True)):
            keep = sequence_part(whole.keep, index, q.shape[2], k.shape[2])
            bias = sequence_part(whole.bias, index, q.shape[2], k.shape[2])
            problems.append(replace(whole, q=q, k=k, v=v, keep=keep, bias=bias))
        return problems

    def unpack(self, packed, bounds):
        return [packed[start:end].transpose(0, 1)[None] for start, end in pairwise(bounds.tolist())]

    def unpack_keys(self, packed, bounds):
        return self.unpack(packed, bounds)

    def slots(self, cache, pages, length):
        page_size = cache.shape[1]
        j = torch.arange(length, device=cache.device)
        return pages[j // page_size] * page_size + j % page_size

    def gather(self, cache, pages, length):
        return cache.flatten(0, 1)[self.slots(cache, pages, length)].transpose(0, 1)[None]

    def gather_values(self, cache, pages, length):
        return self.gather(cache, pages, length)

    def offsets(self, problems):
        return [problem.keys - problem.seq for problem in problems]

    def attend(self, problem):
        return self.reduce(problem, self.scores(problem))

    def scores(self, problem):
        scores = self.products(problem)
        if problem.softcap:
            scores = self.cap(problem, scores)
        if problem.bias is not None:
            scores = scores + self.bias(problem)
        if problem.slopes is not None:
            scores = scores - self.slopes(problem)[:, None, None] * self.distance(problem)
        return scores.masked_fill(~self.visible(problem), -math.inf)

    def products(self, problem):
        return problem.q @ problem.per_query_head(problem.k).mT * problem.scale

    def cap(self, problem, scores):
        return problem.softcap * torch.tanh(scores / problem.softcap)

    def bias(self, problem):
        return problem.bias

    def slopes(self, problem):
        return problem.slopes

    def distance(self, problem):
        return (problem.p - problem.j).abs()

    def visible(self, problem):
        p, j = problem.p, problem.j
        left, right = problem.window
        visible = problem.q.new_ones(problem.seq, problem.keys, dtype=torch.bool)
        if problem.causal:
            visible &= j <= p
        if left >= 0:
            visible &= j >= p - left
        if right >= 0:
            visible &= j <= p + right
        return visible if problem.keep is None else visible & problem.keep

    def sink_logits(self, problem):
        """One logit for each row: -inf where there are no sinks."""
        shape = (*problem.q.shape[:3], 1)
        if problem.sinks is None:
            return problem.q.new_full(shape, -math.inf)
        return problem.sinks[:, None, None].expand(shape)

    def softmax(self, problem, scores):
        logits = torch.cat([scores, self.sink_logits(problem)], dim=-1)
        peak = logits.detach().amax(-1, keepdim=True)
        empty = peak == -math.inf
        terms = (logits - peak.masked_fill(empty, 0)).exp()
        total = terms.sum(-1, keepdim=True).masked_fill(empty, 1)
        return terms[..., :-1] / total, (peak + total.log()).squeeze(-1)

    def reduce(self, problem, scores):
        weights, lse = self.softmax(problem, scores)
        return weights @ problem.per_query_head(problem.v), lse


class AttentionWithLse(Attention):
    returns_lse = True
