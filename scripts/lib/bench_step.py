"""The time and the memory of GPT-2's training step on 512 tokens: plain, recorded and audited.

python bench_step.py PROGRAM [MODE...]
"""

import contextlib
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

TOKENS = 512
MODES = ("plain", "recorded", "audited", "against itself", "against eager attention")


def measure(mode: str) -> None:
    """The second step, since the first makes the optimiser's state."""
    import torch
    import transformers

    def make(attention: str) -> Any:
        torch.manual_seed(0)
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(attn_implementation=attention))

    model = make("sdpa")
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    tokens = torch.randint(model.config.vocab_size, (1, TOKENS))

    def step() -> None:
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    step()
    watching: Any = contextlib.nullcontext()
    if mode not in MODES[:2]:
        import ulpgate

        plain = None if mode == "audited" else make("eager" if "eager" in mode else "sdpa")
        if plain is not None:
            plain.load_state_dict(model.state_dict())
        watching = ulpgate.audit(model, plain)
    start = time.perf_counter()
    with watching as audit:
        step()
    seconds = time.perf_counter() - start
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(json.dumps([seconds, gigabytes, audit.report.text.splitlines()[0] if audit else ""]))


def main() -> None:
    plain = None
    for mode in ["plain", *(sys.argv[2:] or MODES[1:])]:
        with tempfile.TemporaryDirectory() as folder:
            recording = [sys.argv[1], "trace", "record", "--out", folder, "--"] * (
                mode == "recorded"
            )
            command = [*recording, sys.executable, __file__, "--measure", mode]
            seconds, gigabytes, remark = json.loads(subprocess.check_output(command))
            megabytes = sum(each.stat().st_size for each in Path(folder).iterdir()) / 2e6
        plain = plain or (seconds, gigabytes)
        remark = f"{megabytes:.1f} MB a step" if megabytes else remark
        print(
            f"{mode:24} {seconds:6.1f} s {seconds / plain[0]:5.1f}x  {gigabytes:4.1f} GB "
            f"{gigabytes / plain[1]:4.2f}x  {remark}",
            flush=True,
        )


if __name__ == "__main__":
    measure(sys.argv[2]) if sys.argv[1] == "--measure" else main()
