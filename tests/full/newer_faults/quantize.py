"""Block quantisation, and its faults."""

import math

import torch
from torch.nn.functional import pad

from . import e2m1
from .fault import Kernel, fault
from .tiles import block_shape, indices, round_up, spread

LARGEST = {"e4m3": 448.0, "e5m2": 57344.0, "e2m1": 6.0, "int8": 127.0}
FP8 = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}
E8M0_BIAS = 127


class Quantize(Kernel):
    op = "quantize"

    def run(self, x, *, format, block, scale_format):
        x = x.float()
        block = block_shape(block, x.shape)
        scale = self.scale(self.amax(x, block), LARGEST[format], scale_format)
        scaled = torch.where(x == 0, x, x / spread(scale.float(), block, x))
        return self.encode(scaled.clamp(-LARGEST[format], LARGEST[format]), format), scale

    def amax(self, x, block):
        rows, columns = block
        extra_rows = round_up(x.shape[0], rows) - x.shape[0]
        extra_columns = round_up(x.shape[1], columns) - x.shape[1]
        padded = pad(x.abs(), (0, extra_columns, 0, extra_rows))
        return padded.unflatten(1, (-1, columns)).unflatten(0, (-1, rows)).amax((1, 3))

    def scale(self, amax, largest, scale_format):
        if scale_format == "fp32":
            return amax / largest
        if scale_format == "e4m3":
            return (amax / largest).clamp(max=LARGEST["e4m3"]).to(FP8["e4m3"])
        exponent = self.floor_log2(amax) - math.floor(math.log2(largest))
        code = (exponent + E8M0_BIAS).clamp(0, 2 * E8M0_BIAS).masked_fill(amax == 0, 0)
        return code.to(torch.uint8).view(torch.float8_e8m0fnu)

    def floor_log2(self, amax):
        return torch.frexp(amax).exponent - 1

    def encode(self, scaled, format):
        if format == "e2m1":
            return e2m1.encode(scaled)
        if format == "int8":
            return scaled.round().to(torch.int8)
        return scaled.to(FP8[format])


class EdgeBlockReadsNextRow(Quantize):
    """The amax loop has no column mask, so a partial block runs on into the next row."""

    def amax(self, x, block):
        n = x.shape[1]
        width = round_up(n, block[1])
        offsets = indices(x, 0)[:, None] * n + torch.arange(width, device=x.device)
        return super().amax(pad(x.flatten(), (0, width))[offsets], block)


class FourBitTiesRoundAway(Quantize):
    """The e2m1 encoder compares with >= at every midpoint."""

    def encode(self, scaled, format):
        if format == "e2m1":
            return e2m1.encode(scaled, ties_to_even=False)
        return super().encode(scaled, format)


class ExponentFromNarrowLog(Quantize):
    """log2 is taken in the input's dtype, and rounds up to an integer below a power of two."""

    def floor_log2(self, amax):
        return amax.log2().to(self.dtype).floor().clamp(-200, 200).int()


FAULTS = [
    fault(EdgeBlockReadsNextRow),
    fault(FourBitTiesRoundAway),
    fault(ExponentFromNarrowLog),
]
