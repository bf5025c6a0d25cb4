"""Saves three implementations' results on one input, each beside that input."""

import torch

EPS = 1e-6


def first_try(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + EPS) * weight


def upcast(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + EPS)).to(x.dtype) * weight


def framework(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, EPS)


if __name__ == "__main__":
    torch.manual_seed(0)
    inputs = {
        "x": torch.randn(256, 4096).bfloat16(),
        "weight": (1 + torch.randn(4096) / 4).bfloat16(),
    }
    for norm in (first_try, upcast, framework):
        torch.save({**inputs, "eps": EPS, "out": norm(**inputs)}, f"{norm.__name__}.pt")
