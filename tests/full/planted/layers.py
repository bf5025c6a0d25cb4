"""The plain layers of the models that are written here."""

import torch
from torch import nn
from torch.nn import functional


def upcast(tensor):
    """At least fp32; fp64 stays, so that two forms can be compared exactly."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


class ScaledEmbedding(nn.Embedding):
    def reset_parameters(self):
        nn.init.normal_(self.weight, std=0.05)

    def forward(self, tokens):
        return super().forward(tokens) * self.embedding_dim**0.5


class RMSNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(1 + 0.1 * torch.randn(width))
        self.eps = 1e-5

    def forward(self, x):
        wide = upcast(x)
        scale = torch.rsqrt(wide.square().mean(-1, keepdim=True) + self.eps)
        return self.weight * (wide * scale).to(x.dtype)


class Rotary(nn.Module):
    def __init__(self, head_width):
        super().__init__()
        self.head_width = head_width
        self.base = 500_000.0

    def frequencies(self):
        return self.base ** (-torch.arange(0, self.head_width, 2) / self.head_width)

    def angles(self, positions):
        return positions[:, None, :, None] * self.frequencies()

    def forward(self, x, positions):
        angles = self.angles(positions)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        first, second = x.chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


class Attention(nn.Module):
    def __init__(self, width, heads=4, kv_heads=2, rotary=True):
        super().__init__()
        self.head_width = width // heads
        self.groups = heads // kv_heads
        self.scale = self.head_width**-0.5
        self.window = None
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, kv_heads * self.head_width, bias=False)
        self.value = nn.Linear(width, kv_heads * self.head_width, bias=False)
        self.rotary = Rotary(self.head_width) if rotary else None
        self.out = nn.Linear(width, width)
        # The default initialisation leaves attention almost uniform, unlike a trained model's.
        for projection in (self.query, self.key):
            nn.init.normal_(projection.weight, std=width**-0.5)

    def project(self, x):
        return self.query(x), self.key(x), self.value(x)

    def share(self, heads):
        return heads.repeat_interleave(self.groups, 1)

    def attend(self, query, key, value, mask):
        scores = (query @ key.mT * self.scale).masked_fill(~mask, -torch.inf)
        return upcast(scores).softmax(-1).to(value.dtype) @ value

    def forward(self, x, mask, positions):
        query, key, value = (
            part.unflatten(-1, (-1, self.head_width)).transpose(1, 2) for part in self.project(x)
        )
        if self.rotary is not None:
            query, key = self.rotary(query, positions), self.rotary(key, positions)
        if self.window:
            mask = mask.triu(1 - self.window)
        mixed = self.attend(query, self.share(key), self.share(value), mask)
        return self.out(mixed.transpose(1, 2).flatten(2))


class GatedMLP(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gate = nn.Linear(width, 2 * width, bias=False)
        self.up = nn.Linear(width, 2 * width, bias=False)
        self.act = nn.SiLU()
        self.down = nn.Linear(2 * width, width, bias=False)

    def forward(self, x):
        return self.down(self.act(self.gate(x)) * self.up(x))


class Router(nn.Module):
    def __init__(self, width, experts):
        super().__init__()
        self.score = nn.Linear(width, experts, bias=False)
        self.renormalize = True

    def forward(self, x):
        weights, chosen = upcast(self.score(x)).softmax(-1).topk(2)
        if self.renormalize:
            weights = weights / weights.sum(-1, keepdim=True)
        return weights.to(x.dtype), chosen


class Mixture(nn.Module):
    def __init__(self, width, experts=4):
        super().__init__()
        self.router = Router(width, experts)
        self.experts = nn.ModuleList(GatedMLP(width) for _ in range(experts))

    def forward(self, x):
        tokens = x.flatten(0, 1)
        weights, chosen = self.router(tokens)
        total = torch.zeros_like(tokens)
        for index, expert in enumerate(self.experts):
            rows, slots = torch.where(chosen == index)
            total = total.index_add(0, rows, expert(tokens[rows]) * weights[rows, slots, None])
        return total.view_as(x)


class SoftCap(nn.Module):
    limit = 3.0

    def forward(self, logits):
        return self.limit * torch.tanh(logits / self.limit)


class TokenLoss(nn.Module):
    def forward(self, logits, labels):
        flat = upcast(logits).flatten(0, 1)
        return functional.cross_entropy(flat, labels.flatten(), reduction="none").view_as(labels)


class LowRankAdapter(nn.Module):
    """Rank-stabilised LoRA."""

    rank, alpha = 8, 4.0

    def __init__(self, base):
        super().__init__()
        self.base = base.requires_grad_(False)
        self.shrink = nn.Linear(base.in_features, self.rank, bias=False)
        self.expand = nn.Linear(self.rank, base.out_features, bias=False)
        nn.init.normal_(self.expand.weight, std=0.05)
        self.scale = self.alpha / self.rank**0.5

    def forward(self, x):
        return self.base(x) + self.expand(self.shrink(x)) * self.scale
