"""The arguments of a call by name, and what the reference does with them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ulpgate._check.gradients import gradients_of
from ulpgate._check.memory import Placed
from ulpgate._core import SetupError
from ulpgate._frameworks import PyTorch
from ulpgate._reference.tape import Tape
from ulpgate._reference.tracing import Tracer
from ulpgate._tensors import bits_of, is_tensor, short_name

Tensors = dict[str, torch.Tensor]


def named_leaves(tree: Any, stem: str) -> dict[str, Any]:
    return {stem + pytree.keystr(path): leaf for path, leaf in pytree.tree_leaves_with_path(tree)}


class Arguments:
    """Those of a call, with the tensors among them named after the reference's parameters."""

    def __init__(self, reference: Any, inputs: Any, keywords: dict[str, Any]) -> None:
        if isinstance(inputs, dict):
            inputs, keywords = (), inputs | keywords
        args = tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,)
        try:
            parameters = inspect.signature(getattr(reference, "forward", reference)).parameters
            names = [name for name, p in parameters.items() if p.kind < p.VAR_POSITIONAL]
        except (TypeError, ValueError):
            names = []
        names += [f"input{number}" for number in range(len(names), len(args))]
        self._leaves: dict[str, Any] = {}
        for name, value in [*zip(names, args, strict=False), *keywords.items()]:
            self._leaves |= named_leaves(value, name)
        self._structure = pytree.tree_structure((args, keywords))
        if self._structure.num_leaves != len(self._leaves):
            raise SetupError("an argument is given both by position and by keyword")
        for name, leaf in self._leaves.items():
            if is_tensor(leaf) and not isinstance(leaf, torch.Tensor | float | int):
                raise SetupError(f"reference= takes PyTorch tensors, and {name} is not one")
        self.tensors: Tensors = {
            name: leaf for name, leaf in self._leaves.items() if isinstance(leaf, torch.Tensor)
        }
        reals = [name for name, tensor in self.tensors.items() if tensor.is_floating_point()]
        if not reals:
            raise SetupError("reference= needs inputs=, with a floating-point tensor among them")
        self.reals = reals
        self.differentiated = [name for name in reals if self.tensors[name].requires_grad] or reals

    def call(self, function: Callable[..., Any], tensors: Tensors) -> Any:
        args, kwargs = pytree.tree_unflatten((self._leaves | tensors).values(), self._structure)
        return function(*args, **kwargs)


def describe(tensors: Tensors) -> str:
    return " ".join(f"{name}={short_name(t.dtype)}{list(t.shape)}" for name, t in tensors.items())


def place(tensor: torch.Tensor, bits: Any = None) -> Placed:
    """A copy between guard zones, with other `bits` if there are any."""
    bits = bits_of(tensor) if bits is None else bits
    return Placed(bits, short_name(tensor.dtype), tensor.stride(), PyTorch(tensor.device))


def _copy_of(gradient: torch.Tensor, output: torch.Tensor) -> torch.Tensor:
    """In the output's dtype. One with strides of zero keeps them."""
    if gradient.numel() > 1 and not any(gradient.stride()):
        return gradient[(0,) * gradient.dim()].to(output, copy=True).expand(gradient.shape)
    return gradient.to(output, copy=True)


@dataclass
class Traced:
    """What the reference did."""

    tape: Tape
    #: What it returned, the inputs that it changed, and the gradients.
    outputs: Tensors
    changed: list[str]
    grad_outputs: Tensors = field(default_factory=dict)

    def gradients_for(self, outputs: Tensors) -> Tensors:
        return {name: _copy_of(each, outputs[name]) for name, each in self.grad_outputs.items()}


def trace(
    reference: Any, arguments: Arguments, given: Tensors, seed: int | None, is_of_sum: bool = False
) -> Traced:
    """With a `seed` for the gradients of the outputs, it goes backward too.

    If it `is_of_sum`, they are ones with strides of zero, as `out.sum().backward()` sends.
    """
    is_backward = seed is not None
    tracer = Tracer()
    with torch.inference_mode(False), torch.set_grad_enabled(is_backward):
        tensors = {name: place(tensor).tensor for name, tensor in given.items()}
        leaves = {
            name: tensors[name].requires_grad_() for name in arguments.differentiated * is_backward
        }
        with tracer.tracing():
            tensors |= {name: leaf.clone() for name, leaf in leaves.items()}
            start = len(tracer.tape.steps)
            returned = named_leaves(arguments.call(reference, tensors), "out")
        written = set().union(*(step.writes() for step in tracer.tape.steps[start:]))
        changed = [name for name, each in tensors.items() if tracer.ref(each).storage in written]
        outputs = {name: each for name, each in returned.items() if isinstance(each, torch.Tensor)}
        traced = Traced(tracer.tape, outputs | {name: tensors[name] for name in changed}, changed)
        if seed is not None:
            generator = torch.Generator().manual_seed(seed)
            for name, each in outputs.items():
                if each.requires_grad and is_of_sum:
                    one = torch.ones((), dtype=each.dtype, device=each.device)
                    traced.grad_outputs[name] = one.expand(each.shape)
                elif each.requires_grad:
                    values = torch.randn(each.shape, generator=generator, device="cpu")
                    traced.grad_outputs[name] = values.to(_gradient_dtype(each, given)).to(each)
            with tracer.tracing():
                traced.outputs |= gradients_of(
                    outputs, lambda: traced.gradients_for(outputs), leaves
                )
    traced.outputs = {name: each.detach() for name, each in traced.outputs.items()}
    tracer.tape.outputs = [tracer.ref(each) for each in traced.outputs.values()]
    return traced


def _gradient_dtype(output: torch.Tensor, given: Tensors) -> torch.dtype:
    """A reference in fp64 and its kernel must get the same values."""
    first = next(each.dtype for each in given.values() if each.is_floating_point())
    return first if output.dtype == torch.float64 else output.dtype
