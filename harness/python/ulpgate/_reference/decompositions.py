"""Operations in terms of simpler ones, where PyTorch has no such form or a misleading one."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from ulpgate._reference.dtypes import is_packed

E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def wide(x: torch.Tensor) -> torch.Tensor:
    return x if x.dtype == torch.float64 or x.is_complex() else x.float()


def _count(x: torch.Tensor, dim: Any) -> int:
    return int(math.prod(x.shape[axis] for axis in dim) if dim and x.ndim else x.numel())


def _mean(x: torch.Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return (wide(x).sum(dim, keepdim) / _count(x, dim)).to(dtype or x.dtype)


def _var(x: torch.Tensor, dim: Any = None, *, correction: Any = 1, keepdim: bool = False) -> Any:
    # The product stands for the rounding of a running mean, which differs from term to term.
    centred = wide(x) * 1 - _mean(wide(x), dim, keepdim=True)
    count = _count(x, dim) - (1 if correction is None else correction)
    return ((centred * centred).sum(dim, keepdim) / max(count, 0)).to(x.dtype)


def _cumsum(x: torch.Tensor, dim: int, *, dtype: Any = None) -> Any:
    longest = 4096
    if x.ndim == 0 or x.shape[dim] > longest:
        return NotImplemented
    earlier = torch.ones(x.shape[dim], x.shape[dim], dtype=wide(x).dtype, device=x.device).triu()
    return (wide(x).movedim(dim, -1) @ earlier).movedim(-1, dim).to(dtype or x.dtype)


def _with_alpha(sign: int) -> Callable[..., Any]:
    def add(x: torch.Tensor, other: Any, *, alpha: Any = 1) -> Any:
        if alpha == 1:
            return NotImplemented
        term = wide(other) if isinstance(other, torch.Tensor) else other
        return (wide(x) + term * (sign * alpha)).to(torch.result_type(x, other))

    return add


def _logaddexp(a: torch.Tensor, b: torch.Tensor) -> Any:
    both = torch.stack(torch.broadcast_tensors(wide(a), wide(b)), -1)
    return both.logsumexp(-1).to(torch.result_type(a, b))


def _logaddexp2(a: torch.Tensor, b: torch.Tensor) -> Any:
    natural = _logaddexp(wide(a) * math.log(2), wide(b) * math.log(2))
    return (natural / math.log(2)).to(torch.result_type(a, b))


def _frexp(x: torch.Tensor) -> Any:
    exponent = torch.frexp(x).exponent
    return (wide(x) * (-exponent).float().exp2()).to(x.dtype), exponent


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    if train is False or p in (0, 1):
        return NotImplemented
    kept = torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - p)
    return (wide(x) * kept * (1 / (1 - p))).to(x.dtype), kept


def _unpacked(x: torch.Tensor) -> torch.Tensor:
    """Rows of fp32 values. Of two in a byte, the first is in the low half."""
    if not is_packed(x.dtype):
        return x.float()
    codes = torch.stack([x.view(torch.uint8) & 15, x.view(torch.uint8) >> 4], -1).flatten(-2)
    return torch.tensor([*E2M1, *(-each for each in E2M1)], device=x.device)[codes.long()]


def _block_scales(scale: torch.Tensor, rows: int, terms: int) -> torch.Tensor:
    """One for each element, from one for each block of a matrix of `rows`."""
    if scale.element_size() == 1:
        block = 16 if scale.dtype == torch.float8_e4m3fn else 32
        scale = scale.float()
        if scale.is_cuda:  # cuBLAS keeps tiles of 128 rows by 4 blocks, each as 32 x 4 x 4
            tiles = scale.reshape(-(-rows // 128), -1, 32, 4, 4)
            scale = tiles.permute(0, 3, 2, 1, 4).flatten(0, 2).flatten(1)[:rows]
        return scale.reshape(rows, -1).repeat_interleave(block, 1)[:, :terms]
    scale = scale if len(scale) == rows else scale.repeat_interleave(128, 0)[:rows]
    return scale.repeat_interleave(128, 1)[:, :terms]


def _scaled_mm(
    a: torch.Tensor,
    b: torch.Tensor,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    bias: torch.Tensor | None = None,
    scale_result: torch.Tensor | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> Any:
    if scale_result is not None:
        return NotImplemented
    left, right = _unpacked(a), _unpacked(b.t())
    if scale_a.numel() in (1, len(left)) and scale_b.numel() in (1, len(right)):
        out = left @ right.t() * scale_a.float().reshape(-1, 1) * scale_b.float().reshape(1, -1)
    else:
        scale_b = scale_b if scale_b.element_size() == 1 else scale_b.t()
        left = left * _block_scales(scale_a, *left.shape)
        out = left @ (right * _block_scales(scale_b, *right.shape)).t()
    return (out if bias is None else out + bias.float()).to(out_dtype or a.dtype)


def _grouped_mm(
    a: torch.Tensor, b: torch.Tensor, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> Any:
    if bias is not None:
        return NotImplemented
    left, right = wide(a), wide(b)
    if offs is None:
        return (left @ right).to(out_dtype or a.dtype)
    ends = [int(end) for end in offs]
    groups = list(enumerate(map(slice, [0, *ends], ends)))
    if a.ndim == b.ndim:
        out = torch.stack([left[:, part] @ right[part] for _, part in groups])
    elif a.ndim == 2:
        out = torch.cat([left[part] @ right[group] for group, part in groups])
        out = functional.pad(out, (0, 0, 0, len(a) - ends[-1]))
    else:
        out = torch.cat([left[group] @ right[:, part] for group, part in groups], 1)
        out = functional.pad(out, (0, b.shape[1] - ends[-1]))
    return out.to(out_dtype or a.dtype)


#: By name. These come before PyTorch's own decompositions, and may return NotImplemented.
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "aten::mean": _mean,
    "aten::mean.dim": _mean,
    "aten::var.correction": _var,
    "aten::cumsum": _cumsum,
    "aten::add.Tensor": _with_alpha(1),
    "aten::sub.Tensor": _with_alpha(-1),
    "aten::logaddexp": _logaddexp,
    "aten::logaddexp2": _logaddexp2,
    "aten::frexp.Tensor": _frexp,
    "aten::native_dropout": _dropout,
    "aten::_scaled_mm": _scaled_mm,
    "aten::_grouped_mm": _grouped_mm,
}
