"""Saves the weights and activations of one layer of a Llama-like model, for `check --inputs`.

    python examples/dump_layer.py layer
    ulpgate check --inputs layer/attention.safetensors

It needs PyTorch, transformers and safetensors, and downloads the model from huggingface.co.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

TEXT = (
    "A fused kernel keeps its sums in registers and rounds once, at the end. When someone forgets "
    "an upcast, the loss still falls, only a little more slowly, and weeks pass before anyone asks "
    "why. So we compare every output with the same formula in double precision. "
)


def inputs_of(model: Any, modules: dict[str, Any], tokens: torch.Tensor) -> dict[str, Any]:
    """Runs the model, and returns the positional and keyword arguments that each module got."""
    seen: dict[str, Any] = {}
    for name, module in modules.items():
        module.register_forward_pre_hook(
            lambda _, args, kwargs, name=name: seen.update({name: (args, kwargs)}), with_kwargs=True
        )
    model(tokens)
    return seen


def heads_of(attention: Any, arguments: dict[str, Any]) -> dict[str, torch.Tensor]:
    """q, k and v as the attention kernel sees them: rotated, with grouped KV heads expanded."""
    x = arguments["hidden_states"]
    q, k, v = (
        projection(x).unflatten(-1, (-1, attention.head_dim)).transpose(1, 2)
        for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    q, k = apply_rotary_pos_emb(q, k, *arguments["position_embeddings"])
    groups = attention.num_key_value_groups
    return {"q": q, "k": k.repeat_interleave(groups, 1), "v": v.repeat_interleave(groups, 1)}


def save(folder: Path, op: str, tensors: dict[str, torch.Tensor], **attributes: float) -> None:
    metadata = {"op": op} | {name: json.dumps(value) for name, value in attributes.items()}
    contiguous = {name: tensor.contiguous() for name, tensor in tensors.items()}
    save_file(contiguous, folder / f"{op}.safetensors", metadata)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--layer", type=int, default=12)
    options = parser.parse_args()

    torch.set_grad_enabled(False)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
    tokens = AutoTokenizer.from_pretrained(options.model)(TEXT * 4, return_tensors="pt").input_ids
    layer = model.model.layers[options.layer]
    norm, attention, mlp = layer.input_layernorm, layer.self_attn, layer.mlp
    seen = inputs_of(model, {"norm": norm, "attention": attention, "mlp": mlp}, tokens)

    folder = options.folder
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {"x": seen["norm"][0][0], "weight": norm.weight}
    save(folder, "rms_norm", tensors, eps=norm.variance_epsilon)
    tensors = heads_of(attention, seen["attention"][1])
    save(folder, "attention", tensors, causal=True, scale=attention.scaling)
    weights = {f"w_{name}": getattr(mlp, f"{name}_proj").weight for name in ("gate", "up", "down")}
    save(folder, "swiglu_mlp", {"x": seen["mlp"][0][0], **weights})


if __name__ == "__main__":
    main()
