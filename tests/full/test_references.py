"""Other people's kernels against plain PyTorch references."""

import pytest
import torch
import triton_matmul
from liger_kernel.ops.fused_add_rms_norm import LigerFusedAddRMSNormFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.transformers.fused_linear_cross_entropy import LigerFusedLinearCrossEntropyLoss
from torch.nn import functional

import ulpgate


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def normal(*shape, scale=1.0):
    return (torch.randn(shape) * scale).bfloat16()


def causes(report):
    return {cause["text"] for case in report.cases for cause in case["likely"]}


def test_ligers_rms_norm_passes_against_pytorchs():
    with ulpgate.simulate():
        ulpgate.assert_kernel(
            lambda x, w: LigerRMSNormFunction.apply(x, w, 1e-6, 0.0, "llama", False),
            reference=lambda x, w: functional.rms_norm(x, x.shape[-1:], w, 1e-6),
            inputs=lambda rows=8, n=256: (normal(rows, n), normal(n)),
            backward=True,
        )


def test_ligers_fused_add_and_norm():
    def reference(x, residual, w):
        total = x + residual
        return functional.rms_norm(total, x.shape[-1:], w, 1e-6), total

    with ulpgate.simulate():
        ulpgate.assert_kernel(
            lambda x, r, w: LigerFusedAddRMSNormFunction.apply(x, r, w, 1e-6, 0.0, "llama", False),
            reference=reference,
            inputs=lambda rows=8, n=256: (normal(rows, n), normal(rows, n), normal(n)),
            backward=True,
        )


def test_ligers_fused_linear_cross_entropy():
    def reference(x, w, target):
        return functional.cross_entropy(functional.linear(x, w).float(), target)

    def inputs(tokens=16, k=64, vocab=200):
        return normal(tokens, k), normal(vocab, k, scale=0.2), torch.randint(vocab, (tokens,))

    def check(accumulator, **more):
        loss = LigerFusedLinearCrossEntropyLoss(accum_dtype=accumulator)
        with ulpgate.simulate():
            return ulpgate.check(
                lambda x, w, target: loss(w, x, target), reference=reference, inputs=inputs, **more
            )

    assert check(None)
    # Off CUDA it rounds each chunk's part of the weight's gradient to bf16, with any accumulator.
    for accumulator in (None, torch.float32):
        report = check(accumulator, backward=True)
        assert {case["output"] for case in report.cases if case.verdict != "pass"} == {"grad_w"}
        assert causes(report) == {
            'passes if partial sums are kept in 16 bits (allow="partial_sums")'
        }


def test_an_fp8_product_on_sm_89_needs_its_short_accumulator_allowed():
    def kernel(x, w):
        out = torch.empty(len(x), len(w))
        triton_matmul.launch(x, w.T, out)
        return out

    def inputs(m=32, n=32, k=256):
        return normal(m, k).to(torch.float8_e4m3fn), normal(n, k).to(torch.float8_e4m3fn)

    arguments = {"reference": lambda x, w: x.float() @ w.float().T, "inputs": inputs}
    with ulpgate.simulate("sm_89"):
        (cause,) = causes(ulpgate.check(kernel, **arguments))
        assert 'allow="fp8_accumulator"' in cause
        ulpgate.assert_kernel(kernel, allow="fp8_accumulator", **arguments)
