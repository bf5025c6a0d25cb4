"""Ways to change a backward pass and leave the forward pass exact."""

import torch


class _Substitute(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value, surrogate, change):
        ctx.change = change
        return value.clone()

    @staticmethod
    def backward(ctx, gradient):
        return None, ctx.change(gradient), None


def with_gradient_of(value, surrogate):
    """Return `value`, but differentiate `surrogate`."""
    return _Substitute.apply(value.detach(), surrogate, lambda gradient: gradient)


def map_gradient(value, change):
    """Return `value`, and pass its gradient through `change`."""
    return _Substitute.apply(value.detach(), value, change)


def gradient_where(keep, value):
    """Return `value`, with no gradient where `keep` is false."""
    return torch.where(keep, value, value.detach())
