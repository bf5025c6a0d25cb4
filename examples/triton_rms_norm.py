"""A Triton kernel, checked in pytest with no tolerance.

    pytest examples/triton_rms_norm.py

With no GPU it runs on the simulator, with an A100's arithmetic.
"""

import contextlib
from typing import Any

import pytest
import torch
import triton
import triton.language as tl

import ulpgate


@triton.jit
def rms_norm_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    row_stride: int,
    rows: int,
    n: int,
    eps: float,
    height: tl.constexpr,
    width: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * height + tl.arange(0, height)[:, None]
    col = tl.arange(0, width)[None, :]
    inside = (row < rows) & (col < n)
    values = tl.load(x + row * row_stride + col, inside, other=0).to(tl.float32)
    inverse_rms = tl.rsqrt(tl.sum(values * values, 1)[:, None] / n + eps)
    factors = tl.load(weight + col, col < n).to(tl.float32)
    tl.store(out + row * n + col, (values * inverse_rms * factors).to(out.dtype.element_ty), inside)


def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    rows, n = x.shape
    width = triton.next_power_of_2(n)
    height = max(4096 // width, 1)
    out = torch.empty(rows, n, dtype=x.dtype, device=x.device)
    grid = (triton.cdiv(rows, height),)
    rms_norm_kernel[grid](x, weight, out, x.stride(0), rows, n, eps, height, width)
    return out


@pytest.mark.ulpgate(op="rms_norm", features=["strided"])
def test_rms_norm(ulpgate_case: Any) -> None:
    with contextlib.nullcontext() if torch.cuda.is_available() else ulpgate.simulate("sm_80"):
        ulpgate_case.assert_kernel(rms_norm)
