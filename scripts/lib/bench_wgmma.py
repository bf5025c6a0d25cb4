"""Times one Triton product on the simulator as sm_90, with wgmma and with mma.sync in turn.

The checks are on, and one thread runs. Compiling is not timed, and each result must be exact.
"""

import os
import statistics
import time
from typing import Any

import torch
import triton
import triton.language as tl

import ulpgate

SIZE = 512
TILE = 128
ROUNDS = 7
TYPES = {
    "bf16": (torch.bfloat16, tl.float32),
    "fp16, fp16 sums": (torch.float16, tl.float16),
    "tf32": (torch.float32, tl.float32),
    "e4m3": (torch.float8_e4m3fn, tl.float32),
    "int8": (torch.int8, tl.int32),
}


def product(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    size: tl.constexpr,
    tile: tl.constexpr,
    sum_type: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * tile + tl.arange(0, tile)
    cols = tl.program_id(1) * tile + tl.arange(0, tile)
    terms = tl.arange(0, 64)
    sums = tl.zeros((tile, tile), sum_type)
    for first in range(0, size, 64):
        left = tl.load(a + rows[:, None] * size + first + terms[None, :])
        right = tl.load(b + cols[None, :] * size + first + terms[:, None])
        sums = tl.dot(left, right, sums, out_dtype=sum_type)
    tl.store(c + rows[:, None] * size + cols[None, :], sums)


def measure(name: str, dtype: torch.dtype, sum_type: Any) -> None:
    a, b = (torch.randint(-2, 3, (SIZE, SIZE)).float() for _ in range(2))
    kernels = {"wgmma": triton.jit(product), "mma.sync": triton.jit(product)}

    def seconds(instruction: str) -> float:
        os.environ["DISABLE_MMA_V3"] = "0" if instruction == "wgmma" else "1"
        arguments = a.to(dtype), b.to(dtype), torch.empty_like(a)
        start = time.process_time()
        compiled = kernels[instruction][SIZE // TILE, SIZE // TILE](
            *arguments, SIZE, TILE, sum_type
        )
        taken = time.process_time() - start
        assert instruction in compiled.asm["ptx"]
        assert torch.equal(arguments[2], a @ b.T)
        return taken

    with ulpgate.simulate("sm_90", threads=1):
        _, *rounds = [(seconds("wgmma"), seconds("mma.sync")) for _ in range(ROUNDS + 1)]
    wide, narrow = map(statistics.median, zip(*rounds, strict=True))
    print(f"{name:<17}{wide:8.3f} s{narrow:9.3f} s{narrow / wide:18.2f}", flush=True)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(f"{'':<17}{'wgmma':>10}{'mma.sync':>11}{'mma.sync / wgmma':>18}")
    for name, types in TYPES.items():
        measure(name, *types)


if __name__ == "__main__":
    main()
