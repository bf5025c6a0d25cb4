"""A matrix product in Triton, for which it emits its own cp.async, ldmatrix and mma.sync."""

import torch
import triton
import triton.language as tl

TILE = 64


@triton.jit
def matmul(a, b, c, m, n, k, b_term_stride, b_col_stride, tile: tl.constexpr, fault: tl.constexpr):
    rows = tl.program_id(0) * tile + tl.arange(0, tile)[:, None]
    cols = tl.program_id(1) * tile + tl.arange(0, tile)[None, :]
    total = tl.zeros((tile, tile), tl.float32)
    for start in range(0, k - k % 32 if fault == "drops_the_tail" else k, 32):
        terms = start + tl.arange(0, 32)
        left = tl.load(a + rows * k + terms[None, :], (rows < m) & (terms[None, :] < k), 0.0)
        places = terms[:, None] * b_term_stride + cols * b_col_stride
        right = tl.load(b + places, (cols < n) & (terms[:, None] < k), 0.0)
        total = tl.dot(left, right, total)
        if fault == "rounds_the_sum":
            total = total.to(c.dtype.element_ty).to(tl.float32)
    is_inside = cols < n if fault == "stores_past_the_end" else (rows < m) & (cols < n)
    tl.store(c + rows * n + cols, total, is_inside)


def launch(a, b, c, fault=None):
    """c = a b, where only b may have any strides. Returns the compiled kernel."""
    (m, k), n = a.shape, b.shape[1]
    grid = (triton.cdiv(m, TILE), triton.cdiv(n, TILE))
    return matmul[grid](a, b, c, m, n, k, *b.stride(), TILE, fault)


def linear(x, weight, fault=None):
    out = torch.empty(len(x), len(weight), dtype=x.dtype)
    launch(x, weight.T, out, fault)
    return out
