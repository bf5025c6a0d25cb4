"""Backward passes through a kernel's own autograd function."""

import contextlib
from collections.abc import Callable

import torch

from ulpgate._sim.simulate import as_the_forward_pass

Tensors = dict[str, torch.Tensor]


def gradients_of(
    outputs: Tensors,
    grad_outputs: Callable[[], Tensors],
    leaves: Tensors,
    is_repeated: bool = False,
) -> Tensors:
    """If it `is_repeated`, they are those of a second pass over the same graph.

    A function may refuse that, but must not give other gradients.
    """

    def backward(keeps_graph: bool) -> Tensors:
        wanted, sent = list(leaves.values()), grad_outputs()
        roots = [outputs[name] for name in sent]
        try:
            gradients = torch.autograd.grad(
                roots, wanted, list(sent.values()), keeps_graph, materialize_grads=True
            )
        except RuntimeError as error:
            # A reentrant checkpoint works only under backward(), which also adds to every `.grad`.
            if "use_reentrant" not in str(error):
                raise
            for leaf in wanted:
                leaf.grad = torch.zeros_like(leaf)
            torch.autograd.backward(roots, list(sent.values()), keeps_graph)
            gradients = tuple(leaf.grad for leaf in wanted)
        return {f"grad_{name}": each for name, each in zip(leaves, gradients, strict=True)}

    found = None
    with as_the_forward_pass():
        if is_repeated:
            with contextlib.suppress(Exception):
                found = backward(keeps_graph=True)
                found = backward(keeps_graph=False)
        return found or backward(keeps_graph=False)
