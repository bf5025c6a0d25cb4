#!/usr/bin/env python3
"""Makes up 60 nights around real simulator results, to show the nightly page.

    examples/make_nights.py build/bin/ulpgate demo     then open demo/site/index.html

One commit slows three trainings, a benchmark's rows creep up, a loss jumps near the end, and on the
last night a kernel loses its upcast.
"""

import datetime
import hashlib
import json
import random
import subprocess
import sys
from pathlib import Path

NIGHTS = 60
TRAININGS = {"llama-1b": (210, 2.5), "llama-8b": (1180, 2.1), "moe-small": (340, 2.8)}


def training_log(job: str, night: int, noise: random.Random) -> str:
    usual_ms, usual_loss = TRAININGS[job]
    ms = usual_ms * noise.gauss(1.1 if night >= 38 else 1, 0.006)
    loss = usual_loss * noise.gauss(1, 0.001)
    jump = 0.2 if job == "moe-small" and night >= 56 else 0
    return "".join(
        f"step {step} loss {loss + 6 / step**0.7 + jump * min(step / 50, 1):.4f} time {ms:.1f} ms\n"
        for step in range(1, 101)
    )


def benchmark_report(night: int, noise: random.Random) -> str:
    creep = 1 + 0.003 * max(night - 25, 0)
    rows = [
        {
            "name": f"decode/batch:{batch}",
            "iterations": 100,
            "real_time": (40 + batch) * creep * noise.gauss(1, 0.008),
            "time_unit": "us",
        }
        for batch in (1, 4, 16, 64)
    ]
    return json.dumps({"context": {}, "benchmarks": rows})


def main() -> None:
    program, folder = Path(sys.argv[1]).resolve(), Path(sys.argv[2])
    folder.mkdir(parents=True)

    def ulpgate(*arguments: str) -> str:
        finished = subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True)
        if finished.returncode > 1:
            sys.exit(finished.stderr)
        return finished.stdout

    check = ["check", "--device=sim", "--case=normal,odd", "--json"]
    sound = ["--op=rms_norm,softmax,swiglu,rope", "--dtype=fp16,bf16", "--arch=sm_80,sm_90"]
    (folder / "sound.json").write_text(ulpgate(*check, *sound))
    faulty = ulpgate(*check, "--kernel=rms_norm_no_upcast", "--dtype=bf16", "--arch=sm_90")
    (folder / "faulty.json").write_text(faulty.replace("rms_norm_no_upcast", "rms_norm_fused"))

    noise = random.Random(0)
    for night in range(NIGHTS):
        for job in TRAININGS:
            (folder / f"{job}.log").write_text(training_log(job, night, noise))
        (folder / "serving.json").write_text(benchmark_report(night, noise))
        files = ["sound.json", "serving.json", *(f"{job}.log" for job in TRAININGS)]
        files += ["faulty.json"] if night == NIGHTS - 1 else []
        day = datetime.date(2026, 5, 1) + datetime.timedelta(night)
        facts = [f"--date={day}", f"--commit={hashlib.sha1(bytes([night])).hexdigest()}"]
        facts += ["--run=python train.py", "--url=https://example.org/team/model"]
        ulpgate("history", "add", *files, "--db=nights.db", *facts)
    print(ulpgate("dashboard", "--db=nights.db", "--out=site"), end="")


if __name__ == "__main__":
    main()
