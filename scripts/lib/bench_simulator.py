"""Times launches of our kernels on the simulator, in turn with PyTorch's fp64 on one thread.

    python bench_simulator.py NVCC [NAME...]

The checks are on. Loading the PTX is not timed, and each output is judged before any timing.
"""

import functools
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from bench_speed import seconds_of
from torch.nn import functional

import ulpgate

ROOT = Path(__file__).resolve().parents[2]
KERNELS = ROOT / "kernels_under_test"
ROUNDS = 21


@dataclass
class Workload:
    op: str
    inputs: dict[str, Any]
    out: Any
    launch: Callable[[], ulpgate.Counts]
    peer: Callable[..., Any]


def compiled(nvcc: str, op: str) -> ulpgate.Ptx:
    """With the flags of the build, and again only when a source has changed."""
    path = ROOT / "build/benchmark" / f"{op}.ptx"
    newest = max(each.stat().st_mtime for each in KERNELS.rglob("*"))
    if not path.exists() or path.stat().st_mtime < newest:
        path.parent.mkdir(parents=True, exist_ok=True)
        flags = ["-std=c++20", "-O3", "-ptx", "-arch=compute_80", f"-I{KERNELS / 'include'}"]
        subprocess.run([nvcc, *flags, KERNELS / f"{op}.cu", "-o", path], check=True)
    return ulpgate.Ptx(path)


def instance(ptx: ulpgate.Ptx, *parts: str) -> str:
    """The one kernel whose mangled name holds all of these."""
    (name,) = (name for name in ptx.kernels if all(part in name for part in parts))
    return name


def rms_norm(nvcc: str, rows: int, n: int) -> Workload:
    """As rms_norm.cu launches its fused kernel."""
    ptx = compiled(nvcc, "rms_norm")
    kernel = instance(ptx, "8rms_normI13__nv_bfloat16Li8E", "OrderE0E")
    x, weight = torch.randn(rows, n).bfloat16(), torch.randn(n).bfloat16()
    out = torch.empty_like(x)
    problem = (x, weight, None, np.int64(rows), np.int64(n), np.float32(1e-6), np.float32(-0.0))
    return Workload(
        "rms_norm",
        {"x": x, "weight": weight},
        out,
        lambda: ptx.launch(kernel, rows, n // 32, problem, out),
        lambda x, weight: functional.rms_norm(x, (n,), weight, 1e-6),
    )


def attention(nvcc: str, heads: int, seq: int, dim: int) -> Workload:
    """As attention.cu launches its tensor-core kernel."""
    ptx = compiled(nvcc, "attention")
    kernel = instance(ptx, f"15flash_attentionI13__nv_bfloat16Li{dim}E")
    q, k, v = (torch.randn(1, heads, seq, dim).bfloat16() for _ in range(3))
    out = torch.empty_like(q)
    sizes = (np.int64(heads), *map(np.int32, (1, seq, seq, dim)))
    scale = np.float32(math.log2(math.e) / math.sqrt(dim))
    problem = (q, k, v, None, out, None, *sizes, False, np.int32(0), scale)
    tile = 64
    shared_bytes = 5 * tile * (dim * q.element_size() + 16)
    return Workload(
        "attention",
        {"q": q, "k": k, "v": v},
        out,
        lambda: ptx.launch(kernel, heads * seq // tile, 128, problem, shared_bytes=shared_bytes),
        functional.scaled_dot_product_attention,
    )


WORKLOADS: dict[str, Callable[[str], Workload]] = {
    "rms_norm": functools.partial(rms_norm, rows=4096, n=4096),
    "attention_64": functools.partial(attention, heads=8, seq=1024, dim=64),
    "attention_128": functools.partial(attention, heads=8, seq=1024, dim=128),
}


def measure(name: str, workload: Workload) -> None:
    def simulated(threads: int) -> float:
        with ulpgate.simulate("sm_80", threads=threads):
            return seconds_of(workload.launch)

    counts = workload.launch()
    with tempfile.TemporaryDirectory() as failures:
        ulpgate.assert_output(workload.out, workload.op, failures=failures, **workload.inputs)
    doubles = [tensor.double() for tensor in workload.inputs.values()]
    rounds = [
        (seconds_of(lambda: workload.peer(*doubles)), simulated(1), simulated(2))
        for _ in range(ROUNDS)
    ]
    theirs, one, two = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{name:<15}{theirs:8.3f} s{one:10.3f} s{two:11.3f} s{one / theirs:15.2f}{one / two:11.2f}"
        f"{counts.instructions / one / 1e6:14.0f}",
        flush=True,
    )


def main() -> None:
    nvcc, *names = sys.argv[1:]
    if unknown := set(names) - set(WORKLOADS):
        sys.exit(f"no workload is named {unknown.pop()}. They are {', '.join(WORKLOADS)}.")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(f"PyTorch {torch.__version__} in fp64 on one thread, and the simulator as sm_80 in bf16.")
    print("The rate is one thread's, in millions of warp instructions a second.")
    print(
        f"{'':<15}{'PyTorch':>10}{'one thread':>12}{'two threads':>13}{'one / PyTorch':>15}"
        f"{'one / two':>11}{'rate':>14}"
    )
    for name in names or WORKLOADS:
        measure(name, WORKLOADS[name](nvcc))


if __name__ == "__main__":
    main()
