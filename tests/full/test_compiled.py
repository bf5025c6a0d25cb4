"""`reference=` on what torch.compile makes of ops that have no built-in reference."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import ulpgate


def geglu(gate, up, fault=False):
    # The fault is the "quick" GELU.
    return (gate * torch.sigmoid(1.702 * gate) if fault else F.gelu(gate)) * up


def qk_norm(q, k, q_weight, k_weight, fault=False):
    def normalised(x, weight, eps):
        wide = x.float()
        return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)).to(x.dtype) * weight

    return normalised(q, q_weight, 1e-5 if fault else 1e-6), normalised(k, k_weight, 1e-6)


def soft_cap(logits, fault=False):
    return logits.clamp(-30, 30) if fault else 30 * torch.tanh(logits / 30)


def adam_step(param, grad, mean, square, fault=False, step=3, rate=1e-2, eps=1e-8):
    mean.lerp_(grad, 0.1)
    square.mul_(0.999).addcmul_(grad, grad, value=0.001)
    unbiased = square / (1 - 0.999**step)
    root = (unbiased + eps).sqrt() if fault else unbiased.sqrt() + eps
    param.addcdiv_(mean, root, value=-rate / (1 - 0.9**step))


def group_norm(x, weight, bias, fault=False):
    if not fault:
        return F.group_norm(x, 4, weight, bias)
    # The fault is Bessel's correction.
    groups = x.float().reshape(x.shape[0], 4, -1)
    variance, mean = torch.var_mean(groups, -1, keepdim=True)
    normalised = ((groups - mean) * torch.rsqrt(variance + 1e-5)).view_as(x)
    return (normalised * weight[:, None] + bias[:, None]).to(x.dtype)


SHAPES = {
    geglu: [(32, 520)] * 2,
    qk_norm: [(2, 4, 24, 64)] * 2 + [(64,)] * 2,
    soft_cap: [(16, 1000)],
    adam_step: [(48, 200)] * 4,
    group_norm: [(8, 16, 33), (16,), (16,)],
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("function", SHAPES)
def test_compiled_code_passes_and_a_planted_fault_fails(function, dtype, tmp_path):
    torch.compiler.reset()
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, generator=generator).to(dtype) for shape in SHAPES[function]]
    if function is adam_step:
        inputs[3] = inputs[3].square()
    arguments = {"reference": function, "inputs": inputs, "failures": tmp_path}
    before = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    compiled = torch.compile(function, fullgraph=True)
    ulpgate.assert_kernel(compiled, backward=function is not adam_step, **arguments)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > before
    faulty = torch.compile(partial(function, fault=True), fullgraph=True)
    report = ulpgate.check(faulty, **arguments)
    if (function, dtype) == (adam_step, torch.float16):
        # Where eps matters, the reference's own fp16 squares underflow.
        assert "all_small" in str(report).partition("outside the reference's domain")[2]
    else:
        assert report.verdict == "fail"
