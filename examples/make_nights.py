#!/usr/bin/env python3
"""Makes up a month of nights from real simulator results, to show the dashboard.

    examples/make_nights.py build/bin/ulpgate demo     then open demo/site/index.html

A training run slows down on the 18th, and on the last night a kernel loses its upcast.
"""

import hashlib
import random
import subprocess
import sys
from pathlib import Path


def main() -> None:
    program, folder = Path(sys.argv[1]).resolve(), Path(sys.argv[2])
    folder.mkdir(parents=True)

    def ulpgate(*arguments: str) -> str:
        finished = subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True)
        if finished.returncode > 1:
            sys.exit(finished.stderr)
        return finished.stdout

    check = ["check", "--device=sim", "--case=normal,odd", "--json"]
    (folder / "sound.json").write_text(ulpgate(*check, "--dtype=fp16,bf16", "--arch=sm_80,sm_90"))
    faulty = ulpgate(*check, "--kernel=rms_norm_no_upcast", "--dtype=bf16", "--arch=sm_90")
    (folder / "faulty.json").write_text(faulty.replace("rms_norm_no_upcast", "rms_norm_fused"))

    noise = random.Random(0)
    for day in range(1, 31):
        loss, time = noise.gauss(2.5, 0.004), noise.gauss(231 if day >= 18 else 210, 1.5)
        steps = (
            f"step {step} loss {loss + 1 / step:.4f} time {time:.1f} ms" for step in range(1, 30)
        )
        (folder / "train.log").write_text("\n".join(steps) + "\n")
        files = ["sound.json", "train.log", *(["faulty.json"] if day == 30 else [])]
        commit = hashlib.sha1(bytes([day])).hexdigest()
        facts = [f"--date=2026-06-{day:02}", f"--commit={commit[:12]}", "--run=python train.py"]
        ulpgate("history", "add", *files, "--db=nights.db", *facts)
    print(ulpgate("dashboard", "--db=nights.db", "--out=site"), end="")


if __name__ == "__main__":
    main()
