"""What a callable is held to beside its result."""

import contextlib
import ctypes
import mmap
import os
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ulpgate._frameworks import Framework

GUARD_BYTES = 16384
#: All ones are NaN in every format.
FILL = 0xFF
#: The gaps of an input that spans more are left untouched, and so take no memory.
MAX_FILLED = 1 << 30
MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)
M_PERTURB = -6


def row_major(shape: Sequence[int]) -> list[int]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return strides


MANTISSA_BITS = {"fp64": 52, "fp32": 23, "fp16": 10, "bf16": 7, "e4m3": 3, "e5m2": 2}


def _quartered(bits: Any, mantissa_bits: int) -> Any:
    """All but the least magnitudes, and those in the top binade, where NaN lies."""
    unsigned = bits.view(f"u{bits.itemsize}")
    top = (1 << (8 * bits.itemsize - 1 - mantissa_bits)) - 1
    exponents = (unsigned >> mantissa_bits) & top
    is_scaled = (exponents > 2) & (exponents < top)
    return np.asarray(unsigned - (is_scaled.astype(unsigned.dtype) << (mantissa_bits + 1))).view(
        bits.dtype
    )


class Placed:
    """A copy of an input, between guard zones of NaN and with NaN in its gaps."""

    def __init__(self, bits: Any, dtype: str, strides: Sequence[int], framework: Framework) -> None:
        self._bits = bits
        self._layout = dtype, list(strides)
        self._strides = [stride * bits.itemsize for stride in strides]
        self._framework = framework
        span = sum((size - 1) * s for size, s in zip(bits.shape, self._strides, strict=True))
        size = (span + bits.itemsize if bits.size else 0) + 2 * GUARD_BYTES
        try:
            memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | MAP_NORESERVE)
        except OSError as error:
            raise MemoryError(str(error)) from error
        buffer = np.frombuffer(memory, np.uint8)
        self._is_filled = size <= max(MAX_FILLED, 4 * bits.nbytes)
        if self._is_filled:
            with contextlib.suppress(OSError):  # small pages take longer to fault in than to fill
                memory.madvise(mmap.MADV_HUGEPAGE)
            buffer[:] = FILL
        self._values_in(buffer)[...] = bits
        self._buffer = framework.upload(buffer)
        offset = GUARD_BYTES // bits.itemsize
        self.tensor = framework.view(self._buffer, dtype, bits.shape, strides, offset)

    def _values_in(self, buffer: Any) -> Any:
        return np.ndarray(self._bits.shape, self._bits.dtype, buffer, GUARD_BYTES, self._strides)

    def shifted(self) -> "Placed":
        """Another copy. If its values are real and none overlap, they are moved and scaled."""
        bits = self._bits
        if self._can_shift():
            bits = _quartered(np.roll(bits, 1), MANTISSA_BITS[self._layout[0]])
        return Placed(bits, *self._layout, self._framework)

    def overwrite_with(self, other: "Placed") -> None:
        """Takes the values of what it was shifted from, as an optimiser's step would put them."""
        self._framework.copy(self._buffer, other._buffer)
        self._bits = other._bits

    def _can_shift(self) -> bool:
        dtype, strides = self._layout
        elements = 1 + sum((n - 1) * s for n, s in zip(self._bits.shape, strides, strict=True))
        return dtype in MANTISSA_BITS and elements >= self._bits.size and 0 not in strides

    def harm(self, name: str, may_change: bool) -> str:
        """What the kernel should not have done to it, if anything."""
        buffer = self._framework.download(self._buffer)
        values = self._values_in(buffer)
        changed = np.count_nonzero(values != self._bits)
        if changed and not may_change:
            return (
                f"it changed {changed:,} of the elements of its input {name}. If it is meant to, "
                'declare features=["in_place"].'
            )
        if not self._is_filled:
            return ""
        if values.flags.c_contiguous:
            is_intact = min(buffer[:GUARD_BYTES].min(), buffer[-GUARD_BYTES:].min()) == FILL
        else:
            kept = values.copy()
            values[...] = -1
            is_intact = buffer.min() == FILL
            values[...] = kept
        return "" if is_intact else f"it wrote outside its input {name}"


@contextlib.contextmanager
def fresh_memory_as_nan(framework: Framework, output_bytes: int) -> Iterator[None]:
    """Makes it likely that an output which is not written does not hold an earlier right answer.

    glibc is asked to fill what it allocates, which reaches compiled extensions too. Replacing
    `torch.empty` would miss those, and would change what `torch.compile` makes.
    """
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda option, value: 0)
    usual = os.environ.get("MALLOC_PERTURB_", "")
    framework.poison_free_memory(output_bytes)
    # It fills with the complement of the lowest byte, unless the whole value is 0.
    mallopt(M_PERTURB, 0x100)
    try:
        yield
    finally:
        mallopt(M_PERTURB, int(usual) if usual.isdigit() else 0)


def return_free_memory() -> None:
    """glibc keeps what large tensors have freed, in pieces that later ones seldom fit."""
    getattr(ctypes.CDLL(None), "malloc_trim", lambda padding: 0)(0)


#: An error is placed at the last line that is outside these packages, if there is one.
PLUMBING = ("torch", "ulpgate")


def describe_raised(error: BaseException) -> str:
    frames = list(traceback.walk_tb(error.__traceback__))[1:]
    own = [
        (frame, line)
        for frame, line in frames
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in PLUMBING
    ]
    last = (own or frames)[-1:]
    place = "".join(f" (at {frame.f_code.co_filename}:{line})" for frame, line in last)
    text = " ".join(str(error).split())
    text = text if len(text) < 400 else f"{text[:200]} ... {text[-200:]}"
    return f"{type(error).__name__}: {text}{place}".encode(errors="replace").decode()
