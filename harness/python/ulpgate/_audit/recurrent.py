"""oneDNN's LSTM layer, which has no form in fp64."""

from typing import Any

import torch

from ulpgate._audit.problems import Problem, Tensors
from ulpgate._reference.decompositions import wide

OPERATIONS = ("mkldnn_rnn_layer", "mkldnn_rnn_layer_backward")
OUTPUTS = ("output", "hy", "cy")
INPUTS = ("input", "weight_ih", "weight_hh", "bias_ih", "bias_hh", "hx", "cx")


def _layer(reverse: bool, has_biases: bool, **given: torch.Tensor) -> Tensors:
    x, weight_ih, weight_hh, bias_ih, bias_hh, h, c = (wide(given[name]) for name in INPUTS)
    projected = x @ weight_ih.T + (bias_ih + bias_hh if has_biases else 0)
    outputs = []
    for own in projected.flip(0) if reverse else projected:
        entering, forgetting, new, leaving = (own + h @ weight_hh.T).chunk(4, -1)
        c = forgetting.sigmoid() * c + entering.sigmoid() * new.tanh()
        h = wide((leaving.sigmoid() * c.tanh()).to(given["input"].dtype))
        outputs.append(h.reshape(len(own), -1))
    return {"output": torch.stack(outputs[:: -1 if reverse else 1]), "hy": h, "cy": c}


@torch.inference_mode(False)  # which turns autograd on again, below the dispatcher
def _gradients(reverse: bool, has_biases: bool, **given: Any) -> Tensors:
    inputs = {name: given[name].detach().requires_grad_() for name in INPUTS}
    outputs = _layer(reverse, has_biases, **inputs)
    sent = {name: given[f"grad_{name}"] for name in OUTPUTS if given[f"grad_{name}"] is not None}
    gradients = torch.autograd.grad(
        [outputs[name] for name in sent],
        list(inputs.values()),
        [each.reshape(outputs[name].shape).to(outputs[name]) for name, each in sent.items()],
        materialize_grads=True,
    )
    return {f"grad_{name}": each for name, each in zip(INPUTS, gradients, strict=True)}


def problem_of(name: str, arguments: dict[str, Any], result: Any) -> Problem:
    given = dict(zip(INPUTS, arguments.values(), strict=False))
    given |= {key: arguments[key] for key in ("reverse", "has_biases")}
    terms = given["input"].shape[-1] + arguments["hidden_size"]
    if name == OPERATIONS[0]:
        return Problem(_layer, given, dict(zip(OUTPUTS, result, strict=False)), terms=terms)
    given |= {f"grad_{key}": arguments[f"grad_{key}"] for key in OUTPUTS}
    found = {
        f"grad_{key}": each
        for key, each in zip(INPUTS, result, strict=True)
        if arguments["has_biases"] or not key.startswith("bias")
    }
    return Problem(_gradients, given, found, terms=terms)
