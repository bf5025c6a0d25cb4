"""Quantisers in plain PyTorch. Each has another right form, and two faults."""

import torch

E4M3, E8M0 = torch.float8_e4m3fn, torch.float8_e8m0fnu
EDGES = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)
LEVELS = (0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def blocks_of(x, size):
    blocks = x.float().unflatten(-1, (-1, size))
    return blocks, blocks.abs().amax(-1, keepdim=True)


def divided(x, scale, form):
    return x * (1 / scale) if form == "other" else x / scale


def to_e4m3(y, form):
    y = y.clamp(-448, 448)
    if form == "truncates":
        y = (y.view(torch.int32) & -(1 << 20)).view(torch.float32)
    if form == "other":  # ties go away from zero
        y = y * (1 + 2**-23)
    return y.to(E4M3)


def to_e2m1(y, form):
    """Two codes in each byte."""
    if form == "plain":  # ties go to the even code
        above = [y.abs() >= e if i % 2 else y.abs() > e for i, e in enumerate(EDGES)]
        codes = sum(each.to(torch.uint8) for each in above)
    else:
        edges = torch.tensor(LEVELS if form == "truncates" else EDGES)
        codes = torch.bucketize(y.abs(), edges, right=True).to(torch.uint8)
    codes = codes | (y < 0).to(torch.uint8) << 3
    return codes[..., 0::2] | codes[..., 1::2] << 4


def shared_exponent(largest, top, form):
    largest = largest.clamp(min=2.0**-100)
    if form == "other":
        return ((largest.view(torch.int32) >> 23) - 127 - top).float()
    return (largest.log2().ceil() if form == "wrong_scale" else largest.log2().floor()) - top


def int8(x, form="plain"):
    largest = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-10)
    scale = largest / (128 if form == "wrong_scale" else 127)
    y = divided(x.float(), scale, form)
    y = {"truncates": y, "other": y + 0.5 * y.sign()}.get(form, y.round())
    return y.clamp(-128, 127).to(torch.int8), scale


def fp8(x, form="plain"):
    blocks, largest = blocks_of(x, 128)
    scale = largest.clamp(min=1e-10) / (440 if form == "wrong_scale" else 448)
    return to_e4m3(divided(blocks, scale, form), form), scale


def mxfp8(x, form="plain"):
    blocks, largest = blocks_of(x, 32)
    scale = shared_exponent(largest, 8, form).exp2()
    return to_e4m3(divided(blocks, scale, form), form), scale.to(E8M0)


def mxfp4(x, form="plain"):
    blocks, largest = blocks_of(x, 32)
    exponent = shared_exponent(largest, 2, form)
    codes = to_e2m1(divided(blocks, exponent.exp2(), form), form)
    return codes.view(torch.float4_e2m1fn_x2), (exponent + 127).to(torch.uint8).view(E8M0)


def nvfp4(x, form="plain"):
    blocks, largest = blocks_of(x, 16)
    whole = 448 * 6 / largest.max().clamp(min=1e-10)
    wanted = largest * (whole / 6) if form == "other" else largest / 6 * whole
    scale = wanted.clamp(2**-9, 448).to(E4M3)
    # The fault is that codes are made for the scale before its rounding.
    used = wanted.clamp(2**-9, 448) if form == "wrong_scale" else scale.float()
    return to_e2m1(divided(blocks, used / whole, form), form), scale.squeeze(-1).T.contiguous()


QUANTISERS = {each.__name__: each for each in (int8, fp8, mxfp8, mxfp4, nvfp4)}
