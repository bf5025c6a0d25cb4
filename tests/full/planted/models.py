"""A decoder, an encoder, a mixture of experts and a convolutional net, each with its batch."""

from collections import OrderedDict

import torch
from torch import nn
from torch.nn import functional

from .layers import (
    Attention,
    GatedMLP,
    Mixture,
    RMSNorm,
    ScaledEmbedding,
    SoftCap,
    TokenLoss,
    upcast,
)

VOCABULARY, WIDTH, BATCH, LENGTH = 128, 96, 2, 32


class DecoderBlock(nn.Module):
    def __init__(self, mlp):
        super().__init__()
        self.attn_norm = RMSNorm(WIDTH)
        self.attn = Attention(WIDTH)
        self.mlp_norm = RMSNorm(WIDTH)
        self.mlp = mlp(WIDTH)

    def forward(self, x, mask, positions):
        x = x + self.attn(self.attn_norm(x), mask, positions)
        return x + self.mlp(self.mlp_norm(x))


class Decoder(nn.Module):
    def __init__(self, depth, mlp):
        super().__init__()
        self.embed = ScaledEmbedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(DecoderBlock(mlp) for _ in range(depth))
        self.norm = RMSNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.cap = SoftCap()
        self.loss = TokenLoss()

    def mask(self, documents):
        return (documents[:, None, :, None] == documents[:, None, None, :]).tril()

    def token_losses(self, x, labels):
        return self.loss(self.cap(self.head(self.norm(x))), labels)

    def forward(self, tokens, labels, positions, documents, weights):
        x = self.embed(tokens)
        mask = self.mask(documents)
        for block in self.blocks:
            x = block(x, mask, positions)
        return (self.token_losses(x, labels) * weights).mean()


class EncoderBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.attn = Attention(WIDTH, kv_heads=4, rotary=False)
        self.attn_norm = nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Dropout(0.1), nn.Linear(2 * WIDTH, WIDTH)
        )
        self.mlp_norm = nn.LayerNorm(WIDTH)

    def forward(self, x, mask):
        x = self.attn_norm(x + self.attn(x, mask, None))
        return self.mlp_norm(x + self.mlp(x))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = ScaledEmbedding(VOCABULARY, WIDTH)
        self.tags = nn.Embedding(4, WIDTH, padding_idx=0)
        self.position = nn.Parameter(0.1 * torch.randn(LENGTH, WIDTH))
        self.blocks = nn.ModuleList(EncoderBlock() for _ in range(2))
        self.head = nn.Linear(WIDTH, VOCABULARY)
        self.loss = TokenLoss()

    def forward(self, tokens, tags, present, labels):
        x = self.embed(tokens) + self.tags(tags) + self.position
        for block in self.blocks:
            x = block(x, present[:, None, None, :])
        return self.loss(self.head(x), labels)[present].mean()


class ConvNet(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.stages = nn.Sequential()
        for inputs, outputs in ((3, 32), (32, 64), (64, 64)):
            conv = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
            stage = OrderedDict(conv=conv, norm=norm(outputs), act=nn.SiLU())
            self.stages.append(nn.Sequential(stage))
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.head = nn.Linear(64, 10)

    def forward(self, images, labels):
        logits = self.head(self.pool(self.stages(images)).flatten(1))
        return functional.cross_entropy(upcast(logits), labels)


def random_tokens():
    return torch.randint(1, VOCABULARY, (BATCH, LENGTH))


def unpadded():
    return torch.arange(LENGTH) < torch.tensor([[LENGTH], [LENGTH - 9]])


def decoder(depth=3, mlp=GatedMLP):
    tokens = random_tokens()
    return Decoder(depth, mlp), {
        "tokens": tokens,
        "labels": tokens.roll(-1, 1),
        "positions": torch.arange(LENGTH).repeat(BATCH, 1),
        "documents": (torch.arange(LENGTH) >= torch.tensor([[LENGTH], [20]])).long(),
        "weights": 0.5 + torch.rand(BATCH, LENGTH),
    }


def mixture():
    return decoder(2, Mixture)


def encoder():
    return Encoder(), {
        "tokens": random_tokens(),
        "tags": torch.randint(4, (BATCH, LENGTH)),
        "present": unpadded(),
        "labels": random_tokens(),
    }


def convnet(norm=nn.BatchNorm2d):
    return ConvNet(norm), {"images": torch.randn(4, 3, 16, 16), "labels": torch.randint(10, (4,))}


def group_norm_convnet():
    return convnet(lambda channels: nn.GroupNorm(8, channels))


def late_positions(run):
    """A window from deep inside a long context."""
    run.batch["positions"] += 3000


def gapped_positions(run):
    """Some tokens were dropped, and the rest keep their positions."""
    run.batch["positions"] += 5 * (run.batch["positions"] // 12)


def outlier_channel(linear):
    """Trained models carry a few activations whose squares overflow fp16."""
    linear.bias.data[7] = 300.0


def large_filters(conv):
    conv.weight.data *= 400
