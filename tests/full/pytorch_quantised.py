"""Quantisers and products with scales in PyTorch, by the rules of the OCP's MX specification."""

import math

import torch
from plain_ops import wide

DTYPES = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2, "int8": torch.int8}
LARGEST = {"e4m3": 448, "e5m2": 57344, "e2m1": 6, "int8": 127}
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def to_e2m1(y):
    """A tie goes to the even code, which comes first among equals here."""
    order = torch.tensor([0, 2, 4, 6, 1, 3, 5, 7])
    codes = (order[(y.abs()[..., None] - E2M1[order]).abs().argmin(-1)] + 8 * (y < 0)).byte()
    return (codes[:, ::2] | codes[:, 1::2] << 4).view(torch.float4_e2m1fn_x2)


def decoded(codes, dtype):
    if codes.dtype != torch.float4_e2m1fn_x2:
        return codes.to(dtype)
    halves = torch.stack([codes.view(torch.uint8) & 15, codes.view(torch.uint8) >> 4], -1)
    return torch.cat([E2M1, -E2M1])[halves.flatten(1).long()].to(dtype)


def extents(block, shape):
    return [
        size if each == -1 else min(each, size) for each, size in zip(block, shape, strict=True)
    ]


def spread(scale, block, shape):
    rows, cols = extents(block, shape)
    return scale.repeat_interleave(rows, 0).repeat_interleave(cols, 1)[: shape[0], : shape[1]]


def quantize(x, *, format, block, scale_format, tensor_scale=1.0, is_eager=False):
    rounded = (lambda z: z.to(x.dtype).to(z.dtype)) if is_eager else (lambda z: z)
    values, largest = wide(x), LARGEST[format]
    amax = torch.max_pool2d(values.abs()[None], extents(block, x.shape), ceil_mode=True)[0]
    if scale_format == "e8m0":
        exponents = amax.frexp().exponent - 1 - math.floor(math.log2(largest))
        scale = (exponents.clamp(-127, 127) + 127).byte().view(torch.float8_e8m0fnu)
    else:
        scale = rounded(amax / tensor_scale / largest)
        scale = scale.float() if scale_format == "fp32" else scale.clamp(max=448).to(DTYPES["e4m3"])
    divisors = spread(scale.to(values.dtype), block, x.shape) * tensor_scale
    y = rounded(values / divisors).where(divisors != 0, 0).clamp(-largest, largest)
    if format == "e2m1":
        return to_e2m1(y), scale
    return (y.round() if format == "int8" else y).to(DTYPES[format]), scale


def linear(
    x,
    weight,
    x_scale=None,
    weight_scale=None,
    bias=None,
    grad_out=None,
    grad_out_scale=None,
    *,
    x_block=None,
    weight_block=None,
    dtype,
    is_eager=False,
):
    precision = torch.promote_types(dtype, torch.float32)

    def values_of(codes, scale, block):
        values = decoded(codes, precision)
        if block is not None:
            return values * spread(scale.to(precision), block, values.shape)
        return values if scale is None else values * scale[:, None]

    x, weight = values_of(x, x_scale, x_block), values_of(weight, weight_scale, weight_block)
    out = x @ weight.T
    if bias is not None:
        out = out.to(dtype) + bias if is_eager else out + bias
    if grad_out is None:
        return out.to(dtype)
    grad = values_of(grad_out, grad_out_scale, None)
    return out.to(dtype), (grad @ weight).to(dtype), (grad.T @ x).to(dtype)
