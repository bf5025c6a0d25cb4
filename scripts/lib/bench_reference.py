"""The time and the memory of checking a 512 x 4096 add and norm against a plain reference."""

import resource
import time

import torch

import ulpgate

CASES = ["given", "first_small", "first_large", "all_small", "all_large"]
Pair = tuple[torch.Tensor, torch.Tensor]


def plain(x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor) -> Pair:
    total = x + residual
    wide = total.float()
    factor = (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    return weight * (wide * factor).to(x.dtype), total


def fused(x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor) -> Pair:
    total = x.float() + residual.float()
    factor = (total.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    return (total * factor * weight.float()).to(x.dtype), total.to(x.dtype)


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    torch.manual_seed(0)
    inputs = [torch.randn(shape).bfloat16() for shape in ((512, 4096), (512, 4096), (4096,))]
    ulpgate.check(torch.neg, reference=torch.neg, inputs=torch.ones(4, 4), cases="given")
    before, start, used = peak_gb(), time.perf_counter(), time.process_time()
    ulpgate.assert_kernel(fused, reference=plain, inputs=inputs, cases=CASES)
    seconds, used = time.perf_counter() - start, time.process_time() - used
    print(f"{seconds:.1f} s, {used:.1f} s of processor time")
    print(f"{peak_gb():.2f} GB at most, of which {before:.2f} GB are Python's and PyTorch's own")
