"""What the reference does with its arguments."""

from dataclasses import dataclass, field
from typing import Any

import torch

from ulpgate._check.gradients import gradients_of
from ulpgate._check.memory import Placed
from ulpgate._frameworks import PyTorch
from ulpgate._reference import modules
from ulpgate._reference.arguments import Arguments, Tensors, is_number, returned_values
from ulpgate._reference.seeds import seeded
from ulpgate._reference.tape import Tape
from ulpgate._reference.tracing import STALE_VIEW, Tracer
from ulpgate._tensors import bits_of, short_name


def place(tensor: torch.Tensor, bits: Any = None) -> Placed:
    """A copy between guard zones, with other `bits` if there are any."""
    bits = bits_of(tensor) if bits is None else bits
    return Placed(bits, short_name(tensor.dtype), tensor.stride(), PyTorch(tensor.device))


@dataclass(frozen=True)
class Backward:
    """How the gradients of the outputs are made."""

    seed: int
    scale: float = 1.0
    #: They are ones with strides of zero, as `out.sum().backward()` sends.
    is_of_sum: bool = False
    #: Or they are these.
    given: Tensors | None = None

    def gradients_for(self, outputs: Tensors, usual: torch.dtype) -> Tensors:
        """A reference in fp64 and its kernel both get values of the `usual` dtype."""
        generator, found = torch.Generator().manual_seed(self.seed), {}
        for name, each in outputs.items():
            dtype = usual if each.dtype == torch.float64 else each.dtype
            if each.requires_grad and self.given is not None:
                found[name] = self.given[name]
            elif each.requires_grad and self.is_of_sum:
                found[name] = torch.ones((), dtype=dtype, device=each.device).expand(each.shape)
            elif each.requires_grad:
                values = torch.randn(each.shape, generator=generator, device="cpu") * self.scale
                found[name] = values.to(each.device, dtype)
        return found


@dataclass
class Traced:
    tape: Tape
    #: What it returned, the inputs and buffers that it changed, and the gradients.
    outputs: Tensors = field(default_factory=dict)
    #: What it returned beside tensors and numbers.
    others: dict[str, Any] = field(default_factory=dict)
    changed: list[str] = field(default_factory=list)
    #: By the name of the output, that of the buffer.
    buffers: dict[str, str] = field(default_factory=dict)
    grad_outputs: Tensors = field(default_factory=dict)
    parameters: Tensors = field(default_factory=dict)


def _as_tensor(number: Any) -> torch.Tensor:
    if isinstance(number, int):
        return torch.tensor(number, device="cpu")
    # As a product it gets the errors of any item() that it comes from.
    return torch.ones((), dtype=torch.float64, device="cpu") * float(number)


def _own_name(name: str, arguments: Arguments) -> str:
    return f"self.{name}" if name in arguments.leaves or name == "out" else name


def _forward(reference: Any, arguments: Arguments, tensors: Tensors, tracer: Tracer) -> Traced:
    traced, module = Traced(tracer.tape), modules.module_of(reference)
    buffers, start = modules.buffers_of(module), len(tracer.tape.steps)
    with tracer.tracing():
        returned = returned_values(arguments.call(reference, tensors))
        for name, value in returned.items():
            if torch.is_tensor(value) or is_number(value):
                traced.outputs[name] = value if torch.is_tensor(value) else _as_tensor(value)
            elif value is not None and not callable(value):
                traced.others[name] = value
    written = set().union(*(step.writes for step in tracer.tape.steps[start:]))
    traced.changed = [name for name, each in tensors.items() if tracer.ref(each).storage in written]
    for name, buffer in modules.buffers_of(module).items():
        if buffer is not buffers.get(name) or tracer.ref(buffer).storage in written:
            traced.buffers[_own_name(name, arguments)] = name
            with tracer.tracing():
                traced.outputs[_own_name(name, arguments)] = buffer.detach().clone()
    return traced


def trace(reference: Any, arguments: Arguments, backward: Backward | None) -> Traced:
    """It leaves a module's buffers and the random generators as they were."""
    with (
        torch.inference_mode(False),
        torch.set_grad_enabled(backward is not None),
        seeded(0),
        modules.restoring(modules.module_of(reference)),
    ):
        tracer = Tracer(Arguments.call.__code__)
        tensors = {name: place(tensor).tensor for name, tensor in arguments.tensors.items()}
        tracer.tape.inputs = {name: tracer.ref(each) for name, each in tensors.items()}
        tracer.tape.scalars = arguments.scalars
        names = arguments.differentiated if backward is not None else []
        leaves = {name: tensors[name].requires_grad_() for name in names}
        with tracer.tracing():
            tensors |= {name: leaf.clone() for name, leaf in leaves.items()}
        traced = _forward(reference, arguments, tensors, tracer)
        returned = dict(traced.outputs)
        traced.outputs |= {name: tensors[name] for name in traced.changed}
        if backward is not None:
            usual = next((each.dtype for each in leaves.values()), torch.float32)
            traced.grad_outputs = backward.gradients_for(returned, usual)
            found = modules.leaves_behind(returned.values(), leaves.values())
            for name, each in modules.named_parameters(reference, found).items():
                traced.parameters[_own_name(name, arguments)] = each
        if traced.grad_outputs:
            sent = {name: place(each).tensor for name, each in traced.grad_outputs.items()}
            tracer.tape.inputs |= {f"grad_{name}": tracer.ref(each) for name, each in sent.items()}
            with tracer.tracing():
                traced.outputs |= gradients_of(returned, lambda: sent, leaves | traced.parameters)
        traced.outputs = {name: each.detach() for name, each in traced.outputs.items()}
        tracer.tape.outputs = {name: tracer.ref(each) for name, each in traced.outputs.items()}
        if any(
            tracer.ref(t).storage in tracer.stale
            for t in (*tensors.values(), *traced.outputs.values())
        ):
            tracer.tape.escapes.append(STALE_VIEW)
    return traced


def trace_rows(
    reference: Any,
    arguments: Arguments,
    backward: Backward | None,
    leading: torch.Size,
    rows: torch.Tensor,
) -> Tape:
    """Tensors that start with the `leading` shape keep only these of their rows."""
    rank = len(leading)

    def cut(tensor: torch.Tensor) -> torch.Tensor:
        # A weight may be as long as there are rows. Indices have no further axis.
        has_rows = tensor.ndim > rank or not tensor.is_floating_point()
        if tensor.shape[:rank] != leading or not has_rows:
            return tensor
        kept = tensor.flatten(0, rank - 1)[rows.to(tensor.device)]
        return kept.unflatten(0, (*[1] * (rank - 1), -1))

    if backward is not None and backward.given is not None:
        backward = Backward(0, given={name: cut(each) for name, each in backward.given.items()})
    changed = {name: cut(each) for name, each in arguments.tensors.items()}
    return trace(reference, arguments.changed(changed), backward).tape
