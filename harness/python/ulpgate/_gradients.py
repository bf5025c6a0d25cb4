"""Backward passes through a kernel's own autograd function."""

import contextlib
from collections.abc import Callable

import torch

from ulpgate._simulate import as_the_forward_pass

Tensors = dict[str, torch.Tensor]


def gradients_of(
    outputs: list[torch.Tensor],
    grad_outputs: Callable[[], list[torch.Tensor]],
    leaves: Tensors,
    is_repeated: bool = False,
) -> Tensors:
    """If it `is_repeated`, they are those of a second pass over the same graph.

    A function may refuse that, but must not give other gradients.
    """

    def backward(keeps_graph: bool) -> Tensors:
        gradients = torch.autograd.grad(
            outputs, list(leaves.values()), grad_outputs(), keeps_graph, materialize_grads=True
        )
        return {f"grad_{name}": each for name, each in zip(leaves, gradients, strict=True)}

    found = None
    with as_the_forward_pass():
        if is_repeated:
            with contextlib.suppress(Exception):
                found = backward(keeps_graph=True)
                found = backward(keeps_graph=False)
        return found or backward(keeps_graph=False)
