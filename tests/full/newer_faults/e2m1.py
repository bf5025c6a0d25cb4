"""The 4-bit float, two to a byte, with the even element in the low nibble."""

import torch

MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
SIGN_BIT = 8


def encode(values, *, ties_to_even=True):
    magnitudes = values.new_tensor(MAGNITUDES)
    midpoints = (magnitudes[:-1] + magnitudes[1:]) / 2
    size = values.abs().contiguous()
    codes = torch.bucketize(size, midpoints, right=True)
    if ties_to_even:
        below = torch.bucketize(size, midpoints)
        codes = torch.where(below % 2 == 0, below, codes)
    codes = codes + SIGN_BIT * values.signbit()
    return (codes[:, 0::2] | codes[:, 1::2] << 4).to(torch.uint8)


def decode(packed):
    pairs = packed.view(torch.uint8).long()
    codes = torch.stack([pairs & 15, pairs >> 4], dim=-1).flatten(-2)
    magnitudes = torch.tensor(MAGNITUDES, device=packed.device)
    return torch.cat([magnitudes, -magnitudes])[codes]
