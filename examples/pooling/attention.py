"""Attention pooling: one learned query looks at the tokens that are not padding."""

import torch

BACKENDS = ["fused", "math"]
BACKEND = BACKENDS[0]


def softmax(scores: torch.Tensor) -> torch.Tensor:  # along rows
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    total = weights.sum(-1, keepdim=True)
    return weights / total


class Attention(torch.nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = torch.nn.Parameter(torch.randn(width) / width**0.5)

    def forward(self, rows: torch.Tensor, is_padding: torch.Tensor) -> torch.Tensor:
        keep = ~is_padding
        weights = softmax((rows @ self.query).where(keep, -torch.inf))[:, None]
        if BACKEND == "fused":
            return (weights @ rows)[:, 0]
        # The general path makes a result for every position, and only the first is used.
        return (weights.repeat(1, rows.shape[1], 1) @ rows)[:, 0]
