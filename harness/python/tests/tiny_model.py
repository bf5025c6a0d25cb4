"""A small decoder, whose options plant faults and harmless changes. Run it to train it.

python tiny_model.py [OPTION=VALUE...]
"""

import ast
import os
import signal
import sys

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

WIDTH, HEADS, VOCABULARY, TOKENS = 64, 4, 50, 16


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(1 + torch.randn(WIDTH) / 10)
        self.eps, self.upcasts = 1e-6, True

    def forward(self, x):
        wide = x.float() if self.upcasts else x
        return self.weight * (wide * (wide.pow(2).mean(-1, keepdim=True) + self.eps).rsqrt()).to(
            x.dtype
        )


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.scale, self.is_causal, self.is_fused = 0.25, True, False

    def project(self, x):
        return self.q(x), self.k(x), self.v(x)

    def forward(self, x):
        q, k, v = (each.unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in self.project(x))
        if self.is_fused:
            mixed = functional.scaled_dot_product_attention(
                q, k, v, is_causal=self.is_causal, scale=self.scale
            )
        else:
            later = torch.ones(TOKENS, TOKENS, dtype=torch.bool).triu(1) & self.is_causal
            scores = (q @ k.mT * self.scale).masked_fill(later, -torch.inf)
            mixed = scores.softmax(-1, dtype=torch.float32).to(v.dtype) @ v
        return self.out(mixed.transpose(1, 2).flatten(2))


class JointAttention(Attention):
    def __init__(self, plain):
        nn.Module.__init__(self)
        parts = plain.q, plain.k, plain.v
        self.qkv = nn.utils.skip_init(nn.Linear, WIDTH, 3 * WIDTH)
        self.qkv.weight = nn.Parameter(torch.cat([each.weight for each in parts]))
        self.qkv.bias = nn.Parameter(torch.cat([each.bias for each in parts]))
        self.out, self.scale, self.is_causal, self.is_fused = plain.out, plain.scale, True, True

    def project(self, x):
        return self.qkv(x).chunk(3, -1)


class SteepSiLU(nn.Module):
    """Its gradient is 30% too large."""

    def forward(self, x):
        out = functional.silu(x)
        return out.detach() + 1.3 * (out - out.detach())


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.attention = Norm(), Attention()
        layers = (
            nn.Linear(WIDTH, 2 * WIDTH),
            nn.SiLU(),
            nn.Dropout(0.1),
            nn.Linear(2 * WIDTH, WIDTH),
        )
        self.mlp = nn.Sequential(*layers)
        self.residual = 1.0

    def forward(self, x):
        x = self.residual * x + self.attention(self.norm(x))
        return x + self.mlp(x)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(WIDTH, VOCABULARY)
        self.checkpoints = None

    def forward(self, tokens):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x) if self.checkpoints is None else checkpoint(block, x, **self.checkpoints)
        return self.head(x)


#: For each fault, its module and its phase. All lie in the second block.
FAULTS = {
    "scale": ("blocks.1.attention", "forward"),
    "mask": ("blocks.1.attention", "forward"),
    "epsilon": ("blocks.1.norm", "forward"),
    "slight epsilon": ("blocks.1.norm", "forward"),
    "upcast": ("blocks.1.norm", "forward"),
    "residual": ("blocks.1", "forward"),
    "gradient": ("blocks.1.mlp.1", "backward"),
}


def plant(block, fault):
    changes = {
        "scale": (block.attention, "scale", 1.0),
        "mask": (block.attention, "is_causal", False),
        "epsilon": (block.norm, "eps", 0.3),
        "slight epsilon": (block.norm, "eps", 1e-5),
        "upcast": (block.norm, "upcasts", False),
        "residual": (block, "residual", 0.9),
        "gradient": (block.mlp, "1", SteepSiLU()),
    }
    setattr(*changes[fault])


def make(dtype="float32", fused=False, joint=False, fault=None, checkpoints=None, weights=0):
    torch.manual_seed(weights)
    model = Decoder()
    model.checkpoints = checkpoints
    model.blocks[0].attention.is_fused = fused
    if joint:
        model.blocks[0].attention = JointAttention(model.blocks[0].attention)
    if fault:
        plant(model.blocks[1], fault)
    return model.to(getattr(torch, dtype))


def step(model, optimizer=None, data=0, autocast=None):
    """Returns the loss."""
    tokens = torch.randint(
        VOCABULARY, (2, TOKENS + 1), generator=torch.Generator().manual_seed(data)
    )
    with torch.autocast("cpu", autocast, enabled=autocast is not None):
        logits = model(tokens[:, :-1])
    loss = functional.cross_entropy(logits.float().flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()
    if optimizer is not None:
        optimizer.step()
    return loss.detach()


def train(steps=2, seed=0, data=0, lr=1e-3, killed_at=None, by_hand=False, syncs=True, **options):
    model, rank = make(**options), int(os.environ.get("RANK", 0))
    if "STORE" in os.environ:
        torch.distributed.init_process_group("gloo", os.environ["STORE"], world_size=2, rank=rank)
        model = nn.parallel.DistributedDataParallel(model)
        model.require_backward_grad_sync = syncs
    optimizer = None if by_hand else torch.optim.AdamW(model.parameters(), lr)
    torch.manual_seed(seed)
    for number in range(steps):
        if number == killed_at:
            model.blocks[1].register_forward_hook(lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        print(f"step {number} loss {step(model, optimizer, data + 10 * number + rank).item()!r}")
        for weight in model.parameters() if by_hand else ():
            weight.data -= lr * weight.grad
        model.zero_grad()


if __name__ == "__main__":
    train(**{k: ast.literal_eval(v) for k, v in (each.split("=") for each in sys.argv[1:])})
