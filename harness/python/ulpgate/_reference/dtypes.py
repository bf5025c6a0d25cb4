"""What a replay needs to know of PyTorch's dtypes."""

import torch


def is_packed(dtype: torch.dtype) -> bool:
    """Two values in a byte, as fp4 comes. PyTorch does no arithmetic on them, so they are bytes."""
    return str(dtype).endswith("_x2")


def is_real(dtype: torch.dtype) -> bool:
    return bool(dtype.is_floating_point and not is_packed(dtype))


def is_continuous(dtype: torch.dtype) -> bool:
    return is_real(dtype) or dtype.is_complex


def is_narrow(dtype: torch.dtype) -> bool:
    return is_real(dtype) and dtype.itemsize < 4


def widened(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which a replay holds such values."""
    if is_continuous(dtype):
        return torch.complex128 if dtype.is_complex else torch.float64
    return torch.uint8 if is_packed(dtype) else dtype


def widen(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(torch.uint8) if is_packed(tensor.dtype) else tensor.to(widened(tensor.dtype))


def rounded(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """To `dtype`, and back."""
    return values.to(dtype).to(values.dtype)


def ulp_at(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Of fp64 values. A kernel's fp64 is held to fp32 arithmetic."""
    info = torch.finfo(torch.float32 if dtype == torch.float64 else dtype)
    binade = (values.view(torch.int64) & (0x7FF << 52)).view(torch.float64)
    return binade.clamp_(min=info.tiny, max=info.max).mul_(info.eps)


def is_same(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Each NaN is the same as any other."""
    return (a == b) | (a.isnan() & b.isnan()) if a.is_floating_point() else a == b
