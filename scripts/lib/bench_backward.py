"""The time of attention's backward suite, and the memory of two large backward passes."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from bench_speed import attention, rms_norm
from torch.nn import functional

import ulpgate

LARGE = {
    "attention, a head of 8,192 tokens": lambda: attention(1, 8192),
    "rms_norm, 16,384 rows of 4,096": lambda: rms_norm(16384),
}


def right(q: Any, k: Any, v: Any, causal: bool, scale: float) -> Any:
    wide = (each.float() for each in (q, k, v))
    return functional.scaled_dot_product_attention(*wide, is_causal=causal, scale=scale).to(q.dtype)


def wrong_scale(q: Any, k: Any, v: Any, causal: bool, scale: float) -> Any:
    return right(q, k, v, causal, scale * 2**0.5)


def wrong_grad_k(q: Any, k: Any, v: Any, causal: bool, scale: float) -> Any:
    k = k.view_as(k)
    if k.requires_grad:
        k.register_hook(lambda gradient: 1.05 * gradient)
    return right(q, k, v, causal, scale)


def gigabytes(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) * 1024 / 1e9


def measure_memory(name: str) -> None:
    contest = LARGE[name]().contest(1, backward=True)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before, start = gigabytes("VmRSS"), time.perf_counter()
    contest.verdict()
    seconds = time.perf_counter() - start
    print(f"{name:<36}{seconds:6.1f} s{gigabytes('VmHWM') - before:6.2f} GB beside its tensors")


def main() -> None:
    for kernel in (right, wrong_scale, wrong_grad_k):
        with tempfile.TemporaryDirectory() as failures:
            start = time.perf_counter()
            report = ulpgate.check(
                kernel, "attention", dtype="bf16", device="cpu", backward=True, failures=failures
            )
        title = f"{kernel.__name__}: {len(report.cases)} cases, {report.verdict}"
        print(f"{title:<36}{time.perf_counter() - start:6.1f} s", flush=True)
    for name in LARGE:
        subprocess.run([sys.executable, __file__, name], check=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure_memory(sys.argv[1])
    else:
        main()
