"""Checks a fused MLP with bf16 weights, on an input of the dtype that is named."""

import sys

import torch
from torch.nn.functional import linear, silu

import ulpgate


def plain_mlp(x: torch.Tensor, w_gate: torch.Tensor, w_up: torch.Tensor) -> torch.Tensor:
    return silu(linear(x, w_gate)) * linear(x, w_up)


def fused_mlp(x: torch.Tensor, w_gate: torch.Tensor, w_up: torch.Tensor) -> torch.Tensor:
    gate, up = linear(x, torch.cat([w_gate, w_up])).float().chunk(2, dim=-1)
    return (silu(gate) * up).to(x.dtype)


if __name__ == "__main__":
    torch.manual_seed(0)
    w_gate, w_up = (torch.randn(2, 256, 128) / 11).bfloat16()
    x = torch.randn(32, 128).to(getattr(torch, sys.argv[1]))
    try:
        inputs = {"x": x, "w_gate": w_gate, "w_up": w_up}
        report = ulpgate.check(fused_mlp, reference=plain_mlp, inputs=inputs)
    except ulpgate.SetupError as error:
        print(f"set-up error: {error}")
        sys.exit(2)
    print(report)
    sys.exit(0 if report else 1)
