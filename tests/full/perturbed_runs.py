"""Trains small decoders with one seed and other roundings, and scores `runs compare` on the pairs.

    python perturbed_runs.py ULPGATE FOLDER

Logs that the folder has already are kept. The text is this project's manual.
"""

import json
import subprocess
import sys
from collections import Counter
from itertools import permutations, product
from pathlib import Path

import torch
from torch import nn

#: The learning rate, and whether gradients are clipped.
RECIPES = {"calm": (3e-3, True), "fast": (1e-2, True), "unclipped": (2e-2, False)}
ROUNDINGS = 7
STEPS, WIDTH, CONTEXT, BATCH = 200, 48, 32, 16


def train(text, rate, clips, rounding, fault=""):
    torch.manual_seed(0)
    layers = [
        nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, 0, batch_first=True, norm_first=True)
        for _ in range(2)
    ]
    model = nn.ModuleList(
        [nn.Embedding(256, WIDTH), nn.Embedding(CONTEXT, WIDTH), *layers, nn.Linear(WIDTH, 256)]
    )
    optimiser = torch.optim.AdamW(model.parameters(), rate)
    mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
    noise = torch.Generator().manual_seed(rounding)
    for step in range(1, STEPS + 1):
        batch = text[torch.randint(len(text) - CONTEXT, (BATCH, 1)) + torch.arange(CONTEXT + 1)]
        x = model[0](batch[:, :-1]) + model[1].weight
        for layer in layers:
            x = layer(x, mask, is_causal=True)
            # Each element moves as far as another rounding to bf16 would move it.
            x = x * (1 + 2**-8 * (torch.rand(x.shape, generator=noise) - 0.5))
        loss = nn.functional.cross_entropy(model[-1](x).flatten(0, 1), batch[:, 1:].flatten())
        optimiser.zero_grad()
        loss.backward()
        if fault == "dead_layers":
            for layer in layers:
                layer.zero_grad()
        if clips:
            nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        yield f"step {step} loss {loss.item():.6f}\n"


def verdicts(ulpgate, pairs):
    commands = (
        [ulpgate, "runs", "compare", "--baseline", a, "--candidate", b, "--json"] for a, b in pairs
    )
    reports = (subprocess.run(each, capture_output=True, check=False).stdout for each in commands)
    return Counter(json.loads(report)["verdict"] for report in reports)


def score(ulpgate, folder):
    """For each recipe, the verdicts on harmless pairs and on those with a fault."""
    pages = sorted(Path(__file__).parents[2].glob("docs/*.md"))
    text = torch.tensor(list(b"".join(page.read_bytes() for page in pages)))

    def log(name, *arguments):
        path = folder / f"{name}.{'.'.join(map(str, arguments))}.log"
        if not path.exists():
            path.write_text("".join(train(text, *RECIPES[name], *arguments)))
        return path

    for name in RECIPES:
        harmless = [log(name, rounding) for rounding in range(ROUNDINGS)]
        faulty = [log(name, 0, "dead_layers")]
        yield (
            name,
            verdicts(ulpgate, permutations(harmless, 2)),
            verdicts(ulpgate, product(harmless, faulty)),
        )


if __name__ == "__main__":
    for recipe, quiet, loud in score(sys.argv[1], Path(sys.argv[2])):
        print(recipe, "harmless:", dict(quiet), "with a fault:", dict(loud))
