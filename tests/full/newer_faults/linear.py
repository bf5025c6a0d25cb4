"""The linear layer with block scales, a bias or an fp8 backward pass, and its faults."""

import torch

from . import e2m1
from .fault import Kernel, fault
from .gradients import map_gradient
from .tiles import block_shape, in_tail, indices, round_down, spread


def decode(tensor):
    packed = tensor.dtype in (torch.float4_e2m1fn_x2, torch.uint8)
    return e2m1.decode(tensor) if packed else tensor.float()


class Linear(Kernel):
    op = "linear"

    def run(
        self,
        x,
        weight,
        x_scale=None,
        weight_scale=None,
        bias=None,
        *,
        x_block=None,
        weight_block=None,
        grad_out=None,
        grad_out_scale=None,
    ):
        dtype = self.dtype if x.element_size() == 1 else x.dtype
        if x_block is not None:
            dtype = torch.bfloat16
        x = decode(x)
        weight = decode(weight)
        scaled_x = self.dequantize(x, x_scale, x_block)
        out = scaled_x @ self.dequantize(weight, weight_scale, weight_block).T
        if bias is not None:
            out = self.add_bias(out, bias.float(), x.shape[-1])
        if grad_out is None:
            return out.to(dtype)
        grad_x = self.grad_x(grad_out, grad_out_scale, weight, weight_scale)
        grad_weight = self.grad_weight(grad_out, grad_out_scale, x, x_scale)
        return out.to(dtype), grad_x.to(dtype), grad_weight.to(dtype)

    def dequantize(self, values, scale, block):
        if scale is None:
            return values
        if block is None:
            return values * scale.float().reshape(-1, 1)
        return values * self.block_scales(scale.float(), block_shape(block, values.shape), values)

    def block_scales(self, scale, block, values):
        return spread(scale, block, values)

    def add_bias(self, out, bias, k):
        return out + bias

    def grad_x(self, grad_out, grad_out_scale, weight, weight_scale):
        return (grad_out.float() * grad_out_scale[:, None]) @ (weight * weight_scale[:, None])

    def grad_weight(self, grad_out, grad_out_scale, x, x_scale):
        return (grad_out.float() * grad_out_scale[:, None]).T @ (x * x_scale[:, None])


class PartialBlockReusesScale(Linear):
    """The peeled iteration for a partial block of k keeps the previous block's scale."""

    def block_scales(self, scale, block, values):
        whole = max(values.shape[1] // block[1], 1)
        return spread(scale[:, indices(scale, 1).clamp(max=whole - 1)], block, values)


class TileStraddlesScaleBlocks(Linear):
    """A tile of 48 rows loads one scale, though it can span two tall blocks."""

    def block_scales(self, scale, block, values):
        scales = spread(scale, block, values)
        return scales[round_down(indices(values, 0), 48)] if block[0] >= 48 else scales


class ScalesStagedInHalf(Linear):
    """Block scales go through fp16, which holds neither small nor large ones."""

    def block_scales(self, scale, block, values):
        return spread(scale.half().float(), block, values)


class BiasAddedByEverySplit(Linear):
    """With few tokens and a long k, both halves of k add the bias in their epilogue."""

    def add_bias(self, out, bias, k):
        return out + bias + bias.detach() if len(out) <= 16 and k >= 1024 else out + bias


class BiasTailReadsFirstColumns(Linear):
    """The partial tile of columns indexes the bias without the tile's offset."""

    def add_bias(self, out, bias, k):
        columns = indices(bias, 0)
        return out + bias[torch.where(in_tail(bias, 0, 8), columns % 8, columns)]


class BiasGradientAddedInOutputDtype(Linear):
    """dBias is summed with atomic adds in bf16, one for each pair of tokens."""

    def add_bias(self, out, bias, k):
        def accumulate(gradient):
            total = torch.zeros_like(bias, dtype=self.dtype)
            for pair in gradient.split(2):
                total += pair.sum(0).to(self.dtype)
            rows = torch.zeros_like(gradient)
            rows[:1] = total
            return rows

        return out + map_gradient(bias.expand_as(out), accumulate)


class WeightGradientDropsLastTokens(Linear):
    """The fp8 transpose moves 16 tokens at a time, and leaves out the remainder."""

    def grad_weight(self, grad_out, grad_out_scale, x, x_scale):
        moved = x.masked_fill(in_tail(x, 0, 16)[:, None], 0)
        return super().grad_weight(grad_out, grad_out_scale, moved, x_scale)


class InputGradientScaleIndexWraps(Linear):
    """dX caches 256 of the weight's scales, and never loads the next ones."""

    def grad_x(self, grad_out, grad_out_scale, weight, weight_scale):
        cached = weight_scale[indices(weight_scale, 0) % 256]
        return super().grad_x(grad_out, grad_out_scale, weight, cached)


class TokenScalesFoldedIntoFp8(Linear):
    """Token scales can't leave dWeight's sum, so they are folded into grad_out, rounded again."""

    def grad_weight(self, grad_out, grad_out_scale, x, x_scale):
        scales = grad_out_scale * x_scale
        common = scales.abs().max().clamp(min=torch.finfo(torch.float32).tiny)
        folded = (grad_out.float() * (scales / common)[:, None]).to(grad_out.dtype)
        return folded.float().T @ x * common


FAULTS = [
    fault(PartialBlockReusesScale, "block_scales"),
    fault(TileStraddlesScaleBlocks, "block_scales"),
    fault(ScalesStagedInHalf, "block_scales"),
    fault(BiasAddedByEverySplit, "bias"),
    fault(BiasTailReadsFirstColumns, "bias", dtype=torch.float16),
    fault(BiasGradientAddedInOutputDtype, "bias", backward=True),
    fault(WeightGradientDropsLastTokens, "fp8_backward", backward=True),
    fault(InputGradientScaleIndexWraps, "fp8_backward", backward=True),
    fault(TokenScalesFoldedIntoFp8, "fp8_backward", backward=True),
]
