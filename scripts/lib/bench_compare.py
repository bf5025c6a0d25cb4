"""The measurements of scripts/bench-compare: medians of nine, with the files in the page cache."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

ELEMENTS = 1 << 26


def median_seconds(action: Callable[[], object]) -> float:
    seconds = []
    for _ in range(9):
        start = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def private_megabytes(command: list[str]) -> float:
    """The peak of what is not a mapped file, polled for as long as the process lives."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, int(found[1]) if found else 0)
    return peak * 1024 / 1e6


def measure(title: str, expected: Any, actual: Any, flags: list[str], status: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/expected.npy", f"{folder}/actual.npy"]
        np.save(paths[0], expected)
        np.save(paths[1], actual)
        os.sync()
        command = [sys.argv[1], "compare", *paths, "--dtype", "bf16", *flags]
        run = partial(subprocess.run, command, stdout=subprocess.DEVNULL)
        if run().returncode != status:
            sys.exit(f"{title}: the verdict is not the one that these tensors should get")
        source = expected.view(np.uint8)
        copy = median_seconds(partial(np.copyto, source.copy(), source))
        ours = median_seconds(run)
        megabytes = private_megabytes(command)
    print(f"{title:<34}{1e3 * ours:5.0f} ms, {ours / copy:4.1f} times memcpy, {megabytes:3.0f} MB")


def main() -> None:
    random = np.random.default_rng(0)
    fp32 = random.standard_normal(ELEMENTS, dtype=np.float32)
    bf16 = fp32.astype(ml_dtypes.bfloat16)
    for name, values in (("fp32", fp32), ("bf16", bf16)):
        words = values.view(f"u{values.itemsize}")
        near = (words ^ random.integers(0, 2, ELEMENTS, dtype=np.uint8)).view(values.dtype)
        measure(f"{name}, equal", values, values, [], 0)
        measure(f"{name}, half differ, --ulp 1", values, near, ["--ulp", "1"], 0)
        measure(f"{name}, half differ, exact", values, near, [], 1)
    measure("fp32 against bf16, --ulp 0", fp32, bf16, ["--ulp", "0"], 0)


if __name__ == "__main__":
    main()
