"""The errors of a correct kernel, made by PyTorch on whatever device the tensors are."""

import random

import torch

from ulpgate._reference.dtypes import ulp_at
from ulpgate._reference.noise import SumPoint
from ulpgate._reference.replay import FP32_UNIT

#: Of tf32, and of fp8's short accumulators.
UNITS_OF_POINTS = {"tf32": 2.0**-10, "fp8_accumulator": 2.0**-11}
#: An accumulator that truncates loses up to a quarter of this for each term. The tests allow
#: several deviations, so a replay takes a share of that.
LOSS = FP32_UNIT / 16


class DeviceNoise:
    """With a `narrow` dtype, every step and every term of a sum rounds to that."""

    def __init__(self, seed: int, narrow: torch.dtype | None = None) -> None:
        self._random, self._narrow = random.Random(seed), narrow

    def _uniform(self, z: torch.Tensor) -> torch.Tensor:
        """Between -1 and 1, and a hash of the value, since equal values round alike."""
        key = self._random.getrandbits(63) | 1
        return z.view(torch.int64).add(key).mul_(key).double().mul_(2.0**-63)

    def _lean(self) -> float:
        return self._random.choice((-1, 1))

    def fp32(self, z: torch.Tensor, units: float) -> torch.Tensor:
        factors = self._uniform(z).mul_(units * FP32_UNIT).add_(1 + self._lean() * units * LOSS)
        z = z.mul_(factors)
        return z if self._narrow is None else self.cast(z, self._narrow, False)

    def cast(self, z: torch.Tensor, dtype: torch.dtype, is_scaled: bool) -> torch.Tensor:
        ulps = ulp_at(z, dtype)
        if is_scaled:
            ulps = ulps.maximum(z.abs().nan_to_num_(0, 0).mul_(torch.finfo(dtype).eps))
        return z.addcmul_(ulps.masked_fill_(z == 0, 0), self._uniform(z), value=0.5)

    def _disturbed(
        self, total: torch.Tensor, squares: torch.Tensor, terms: int, point: SumPoint
    ) -> torch.Tensor:
        total = total.contiguous()
        unit = FP32_UNIT if self._narrow is None else torch.finfo(self._narrow).eps / 2
        unit = unit * terms**0.5 + UNITS_OF_POINTS.get(point[0], 0)
        size = squares.addcmul_(total, total).sqrt_().nan_to_num_(0, 0)
        loss = terms * LOSS + UNITS_OF_POINTS.get(point[0], 0) / 2
        noise = self._uniform(total)
        return total.mul_(1 + self._lean() * loss).addcmul_(size, noise, value=unit)

    def row_sum(self, terms: torch.Tensor, point: SumPoint) -> torch.Tensor:
        # A sum that ends small may be large on the way.
        squares = terms.square().sum(-1) + terms.cumsum(-1).abs_().amax(-1).square_()
        return self._disturbed(terms.sum(-1), squares, terms.shape[-1], point)

    def dot(self, a: torch.Tensor, b: torch.Tensor, point: SumPoint) -> torch.Tensor:
        return self._disturbed(a @ b, a.square() @ b.square(), a.shape[-1], point)
