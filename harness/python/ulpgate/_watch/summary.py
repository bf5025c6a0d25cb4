"""What a trace keeps of a tensor. docs/trace.md gives the format."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import math
from dataclasses import dataclass

import torch

BUCKETS = 1024
#: The elements that are worked on at once: on a CPU, as many as stay in its cache.
BLOCK = {"cpu": 1 << 18}
LARGE_BLOCK = 1 << 24
#: Masks use an infinity or the lowest value of a dtype. In a sketch each stands as this.
MASKED = -65504.0
WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass
class Summary:
    dtype: str
    shape: list[int]
    hash: str
    #: Of the finite values.
    rms: float
    low: float
    high: float
    nans: int
    infinities: int
    #: The sketch and then the sample, in fp32 on the CPU. Up to BUCKETS values are all kept.
    values: torch.Tensor

    def __add__(self, other: Summary) -> Summary:
        """That of the sum of two tensors, whose statistics are then estimates."""
        values, count = self.values + other.values, max(math.prod(self.shape), 1)
        sample = values[-BUCKETS:] if len(values) else values.new_zeros(1)
        return Summary(
            self.dtype,
            self.shape,
            _digest(*sorted(each.hash.encode() for each in (self, other))),
            float(values[:BUCKETS].double().norm()) / count**0.5,
            float(sample.min()),
            float(sample.max()),
            self.nans + other.nans,
            self.infinities + other.infinities,
            values,
        )

    def __truediv__(self, scale: float) -> Summary:
        if scale == 1:
            return self
        return dataclasses.replace(
            self,
            hash=_digest(f"{self.hash} / {scale}".encode()),
            rms=self.rms / scale,
            low=self.low / scale,
            high=self.high / scale,
            values=self.values / scale,
        )


def _digest(*parts: bytes) -> str:
    return hashlib.blake2b(b" ".join(parts), digest_size=12).hexdigest()


def bytes_of(tensor: torch.Tensor) -> bytes:
    """The user's Python may lack NumPy."""
    buffer = bytearray(tensor.numel() * tensor.element_size())
    if buffer:
        torch.frombuffer(buffer, dtype=tensor.dtype).copy_(tensor.reshape(-1))
    return bytes(buffer)


def hash_of_state(state: list[torch.Tensor]) -> str:
    return _digest(*map(bytes_of, state))


@functools.lru_cache(maxsize=8)
def _keys(power: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """2^power odd numbers and as many signs, which no version of PyTorch draws differently."""
    with torch.inference_mode(False):
        mixed = torch.arange(1, (1 << power) + 1, device=device)
        for _ in range(3):
            mixed = (mixed ^ mixed >> 15) * 0x45D9F3B & 0x7FFFFFFF
        return (mixed | 1).int(), (mixed >> 20 & 1).float() * 2 - 1


def _buckets(flat: torch.Tensor, length: int) -> torch.Tensor:
    short = -len(flat) % length
    return (torch.cat([flat, flat.new_zeros(short)]) if short else flat).view(-1, length)


def _tamed(values: torch.Tensor, lowest: float) -> torch.Tensor:
    values = values.masked_fill(values <= max(lowest, -1e30), MASKED)
    return values.nan_to_num(0.0, -MASKED).clamp(-1e18, 1e18)


def summarise(tensor: torch.Tensor) -> Summary:
    """It runs on the tensor's device, and copies 12 KB off it."""
    dtype, shape = str(tensor.dtype).removeprefix("torch."), list(tensor.shape)
    tensor = tensor.detach().resolve_conj().resolve_neg()
    flat = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).reshape(-1).contiguous()
    flat = flat.view(torch.uint8) if dtype.endswith("_x2") else flat
    count = len(flat)
    if not count:
        return Summary(dtype, shape, _digest(dtype.encode()), 0, 0, 0, 0, 0, torch.zeros(0).cpu())
    length = -(-count // BUCKETS)
    odd, signs = _keys(max((length + BUCKETS).bit_length(), 16), flat.device)
    height = max(BLOCK.get(flat.device.type, LARGE_BLOCK) // length, 1)
    is_wide = flat.is_floating_point() and flat.element_size() > 1
    lowest = torch.finfo(flat.dtype).min if is_wide else -math.inf
    sums, sketches, norms, ends, nans, infinities = [], [], [], [], 0, 0
    for number, block in enumerate(flat.split(height * length)):
        mixed = _buckets(block.view(WORDS[flat.element_size()]), length) * odd[:length]
        sums.append(mixed.bitwise_xor_(mixed >> 15).sum(-1, dtype=mixed.dtype))
        values = block.float()
        low, high = (float(each) for each in values.aminmax())
        if not (max(lowest, -1e18) < low and high < 1e18):
            nans += int(values.isnan().sum())
            infinities += int(values.isinf().sum())
            low, high = (float(each) for each in values.nan_to_num(0, 0, 0).aminmax())
            values = _tamed(values, lowest)
        rows = _buckets(values, length)
        # Each bucket has its own signs, or the sums of like rows would all err alike.
        sketches.append((rows * signs.as_strided(rows.shape, (1, 1), number * height)).sum(-1))
        norms.append(torch.linalg.vector_norm(rows, dim=-1))
        ends += [low, high]
    kept = torch.cat(sketches) if length > 1 else values
    if length > 1:
        places = (
            torch.arange(BUCKETS, device=flat.device) * length + odd[:BUCKETS] // 2 % length
        ) % count
        sample = flat.view(WORDS[flat.element_size()])[places].view(flat.dtype).float()
        kept = torch.cat([kept, kept.new_zeros(BUCKETS - len(kept)), _tamed(sample, lowest)])
    rms = float(torch.cat(norms).cpu().double().norm()) / count**0.5
    digest = _digest(f"{dtype} {count}".encode(), bytes_of(torch.cat(sums).cpu()))
    kept = kept.to("cpu", copy=True)
    return Summary(dtype, shape, digest, rms, min(ends), max(ends), nans, infinities, kept)
