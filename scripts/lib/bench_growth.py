"""Runs each command at its usual size and at ten times that, and compares time and peak memory."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

Words = list[str]
#: Makes the inputs at so many times the usual size, and yields each command's title and words.
Scenario = Callable[[int], Iterator[tuple[str, Words]]]

ATTENTION = """
import ml_dtypes, numpy, sys, ulpgate
shape = (3, 1, 1, int(sys.argv[1]), 128)
q, k, v = numpy.random.default_rng(0).standard_normal(shape, "f").astype(ml_dtypes.bfloat16)
out = ulpgate.reference("attention", q=q, k=k, v=v).astype(q.dtype)
numpy.savez("attention.npz", q=q, k=k, v=v, out=out)
"""


def cost(words: Words, status: int = 0) -> tuple[float, float]:
    """Seconds, and the megabytes of the largest process, mapped files included."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.argv[1], *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, ending, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(ending)
    if process.returncode != status:
        sys.exit(f"`ulpgate {' '.join(words)}` exited with status {process.returncode}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def kernels(times: int) -> Iterator[tuple[str, Words]]:
    choice = [
        "--op=rms_norm",
        "--dtype=bf16",
        "--case=normal",
        f"--shape=rows={2048 * times},n=4096",
    ]
    one = [*choice, "--kernel=rms_norm_fused", "--device=sim"]
    for command in ("check", "bench", "golden record", "golden verify"):
        yield f"{command}, 2,048 rows of 4,096", [*command.split(), *one]
    yield "cases, the same", ["cases", *choice, "--out=cases"]
    (case,) = Path("cases").iterdir()
    add_out = (
        "import sys, torch; from safetensors.torch import load_file, save_file\n"
        "t = load_file(sys.argv[1])\n"
        "t['out'] = torch.rms_norm(t['x'], [4096], t['weight'], 1e-6)\n"
        "save_file(t, 'judged.safetensors')"
    )
    subprocess.run([sys.executable, "-c", add_out, case], check=True)
    yield "judge, the same", ["judge", "judged.safetensors"]
    yield "compare, the same", ["compare", "judged.safetensors", "judged.safetensors"]


def logs(times: int) -> Iterator[tuple[str, Words]]:
    noise = random.Random(0)
    for name in ("a.log", "b.log"):
        with Path(name).open("w") as log:
            for step in range(1, 100_000 * times + 1):
                loss = 3 + 1 / step + noise.gauss(0, 0.01)
                print(f"step {step} loss {loss:.5f} time {noise.gauss(200, 2):.1f} ms", file=log)
    yield "runs read, 100,000 steps", ["runs", "read", "a.log"]
    yield "runs compare, the same", ["runs", "compare", "--baseline=a.log", "--candidate=b.log"]


def commits(times: int) -> Iterator[tuple[str, Words]]:
    count = 256 * times
    stream = "".join(
        f"commit refs/heads/main\ncommitter Example <example@example.invalid> {number} +0000\n"
        f"data 0\nM 644 inline number\ndata <<END\n{number}\nEND\n"
        for number in range(count + 1)
    )
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main"], check=True)
    subprocess.run(["git", "fast-import", "--quiet"], input=stream.encode(), check=True)
    ends = [f"--good=main~{count}", "--bad=main", "--metric=exit"]
    yield "bisect, 256 commits", ["bisect", *ends, f"--run=test $(cat number) -lt {count // 3}"]


def nights(times: int) -> Iterator[tuple[str, Words]]:
    noise = random.Random(0)
    common = {"dtype": "bf16", "device": "sim", "arch": "sm_90", "case": "normal", "max_ulp": 1}
    add = []
    for night in range(1, 31):
        cases = [
            common | {"kernel": f"k{i}", "verdict": "pass", "budget_used": noise.gauss(0.4, 0.01)}
            for i in range(100 * times)
        ]
        report = {"schema": 1, "verdict": "pass", "command": "check", "cases": cases}
        Path("night.json").write_text(json.dumps(report))
        add = [
            "history",
            "add",
            "night.json",
            "--db=h.db",
            f"--commit=c{night}",
            f"--date=2026-06-{night:02}",
        ]
        if night < 30:
            cost(add)
    yield "history add, 100 series of 30 nights", add
    yield "dashboard, the same", ["dashboard", "--db=h.db", "--out=site"]


def costs(scenario: Scenario, times: int) -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        found = {title: cost(words) for title, words in scenario(times)}
        os.chdir("/")
    return found


def main() -> None:
    print(f"{'':<38}{'at the usual size':>20}{'at ten times: time':>21}{'memory':>8}")
    for scenario in (kernels, logs, commits, nights):
        usual, large = costs(scenario, 1), costs(scenario, 10)
        for title, (seconds, megabytes) in usual.items():
            ratios = f"{large[title][0] / seconds:21.1f}{large[title][1] / megabytes:8.1f}"
            print(f"{title:<38}{seconds:10.2f} s{megabytes:5.0f} MB{ratios}", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for tokens in (2048, 8192, 16384, 32768):
            subprocess.run([sys.executable, "-c", ATTENTION, str(tokens)], check=True)
            seconds, megabytes = cost(["judge", "attention.npz", "--dtype=bf16"])
            print(
                f"{f'judge, one head of {tokens:,} tokens':<38}{seconds:10.2f} s{megabytes:5.0f} MB"
            )
        seconds, _ = cost(["check", "--op=attention", "--shape=heads=4096,seq=1000000"], status=2)
        print(f"{'refusing a shape that cannot fit':<38}{seconds:10.2f} s")


if __name__ == "__main__":
    main()
