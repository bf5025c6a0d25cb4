"""PyTorch's fused optimiser steps and its operations on lists, one tensor at a time."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ulpgate._reference.decompositions import wide

Tensors = list[torch.Tensor]


def _gradient(grad: torch.Tensor, options: dict[str, Any]) -> torch.Tensor:
    values = wide(grad)
    if options.get("grad_scale") is not None:
        values = values / options["grad_scale"]
        grad.copy_(values)
    return -values if options["maximize"] else values


def _adam(*lists: Tensors, is_decoupled: bool, **options: Any) -> None:
    params, grads, means, squares, largest, steps = lists
    lr, beta1, beta2, decay = (options[key] for key in ("lr", "beta1", "beta2", "weight_decay"))
    for number, param in enumerate(params):
        grad, value = _gradient(grads[number], options), wide(param)
        if decay and is_decoupled:
            value = value * (1 - lr * decay)
        elif decay:
            grad = grad + value * decay
        # The products with 1 stand for kernels that hold beta in fp32, and subtract it there.
        one = torch.ones((), device=param.device)
        mean = wide(means[number]) * beta1 + grad * (1 - one * beta1)
        square = wide(squares[number]) * beta2 + grad * grad * (1 - one * beta2)
        means[number].copy_(mean)
        squares[number].copy_(square)
        if options["amsgrad"]:
            square = torch.maximum(wide(largest[number]), square)
            largest[number].copy_(square)
        first, second = (1 - (one * beta) ** steps[number] for beta in (beta1, beta2))
        param.copy_(value - lr / first * mean / (square.sqrt() / second.sqrt() + options["eps"]))


def _sgd(params: Tensors, grads: Tensors, velocities: Tensors, **options: Any) -> None:
    momentum = options["momentum"]
    for number, param in enumerate(params):
        grad = _gradient(grads[number], options) + wide(param) * options["weight_decay"]
        if velocities:
            velocity = grad
            if not options["is_first_step"]:
                velocity = wide(velocities[number]) * momentum + grad * (1 - options["dampening"])
            velocities[number].copy_(velocity)
            grad = grad + velocity * momentum if options["nesterov"] else velocity
        param.copy_(wide(param) - grad * options["lr"])


def _adagrad(
    params: Tensors, grads: Tensors, sums: Tensors, steps: Tensors, **options: Any
) -> None:
    for number, param in enumerate(params):
        grad = _gradient(grads[number], options) + wide(param) * options["weight_decay"]
        total = wide(sums[number]) + grad * grad
        sums[number].copy_(total)
        lr = options["lr"] / (1 + (steps[number] - 1) * options["lr_decay"])
        param.copy_(wide(param) - lr * grad / (total.sqrt() + options["eps"]))


_STEPS: dict[str, Callable[..., None]] = {
    "_fused_adam_": functools.partial(_adam, is_decoupled=False),
    "_fused_adamw_": functools.partial(_adam, is_decoupled=True),
    "_fused_sgd_": _sgd,
    "_fused_adagrad_": _adagrad,
}


def _for_each(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    plain = torch.linalg.vector_norm if name == "norm" else getattr(torch.ops.aten, name, None)
    if plain is None or not isinstance(args[0], list):
        return NotImplemented
    results = []
    for number in range(len(args[0])):
        own = [each[number] if isinstance(each, list) else each for each in args]
        if name.startswith("addc") and len(own) > 3:
            value = own.pop()
            kwargs = {"value": value[number].item() if isinstance(value, torch.Tensor) else value}
        results.append(plain(*own, **kwargs))
    return None if name.endswith("_") else results


def spelled_out(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Does the work of the operation `name`, or returns NotImplemented."""
    if name.startswith("_foreach_"):
        return _for_each(name.removeprefix("_foreach_"), args, kwargs)
    if name not in _STEPS:
        return NotImplemented
    if kwargs.get("found_inf") is None or not kwargs["found_inf"]:
        _STEPS[name](*args, **kwargs)
    return None
