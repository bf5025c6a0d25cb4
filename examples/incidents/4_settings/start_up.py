"""Builds a small model's MLPs from a flat config, and runs one batch through them."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

LINES = Path(sys.argv[1]).read_text().splitlines()
CONFIG = dict(line.split(": ") for line in LINES if ": " in line)
HIDDEN, WIDTH = int(CONFIG["hidden_size"]), int(CONFIG["ffn_size"])
IS_GATED = CONFIG["activation"] == "swiglu"


def norm(x: Any) -> Any:
    if CONFIG["norm"] == "layernorm":
        x = x - x.mean(-1, keepdims=True)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + float(CONFIG["norm_eps"]))


def fused_norm_linear(x: Any, weight: Any) -> Any:
    workspace = np.empty((len(x), WIDTH))  # the bug: a gated MLP's first layer is twice as wide
    workspace[:] = norm(x) @ weight
    return workspace


def mlp(x: Any, first: Any, second: Any) -> Any:
    is_fused = CONFIG["fused_norm_mlp"] == "true"
    inner = fused_norm_linear(x, first) if is_fused else norm(x) @ first
    if IS_GATED:
        gate, up = np.split(inner, 2, axis=-1)
        return (gate / (1 + np.exp(-gate)) * up) @ second
    return (inner / (1 + np.exp(-1.702 * inner))) @ second


def main() -> None:
    random = np.random.default_rng(int(CONFIG["seed"]))
    x = random.normal(size=(int(CONFIG["micro_batch"]) * int(CONFIG["seq_length"]), HIDDEN))
    for _ in range(int(CONFIG["num_layers"])):
        first = random.normal(0, float(CONFIG["init_std"]), (HIDDEN, WIDTH * (1 + IS_GATED)))
        x = x + mlp(x, first, random.normal(0, float(CONFIG["init_std"]), (WIDTH, HIDDEN)))
    print("the model is ready")


if __name__ == "__main__":
    main()
