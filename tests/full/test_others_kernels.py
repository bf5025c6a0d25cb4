"""Code that others wrote or compiled, and have run on GPUs.

Our kernels and our simulator could share a wrong idea of a layout and still agree. These cannot.
"""

import functools
import inspect

import pytest
import torch
import triton_matmul
from liger_kernel.ops.layer_norm import LigerLayerNormFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.softmax import LigerSoftmaxFunction
from liger_kernel.ops.swiglu import LigerSiLUMulFunction
from triton_attention import attention

import ulpgate

DTYPES = [torch.float16, torch.bfloat16, torch.float32]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_passes(fn, op, arch="sm_80", **arguments):
    with ulpgate.simulate(arch):
        report = ulpgate.assert_kernel(fn, op=op, **arguments)
    assert {(case.device, case.arch) for case in report.cases} == {("sim", arch)}
    return report


def failure_of(fn, op, **arguments):
    report = ulpgate.check(ulpgate.simulate()(fn), op=op, **arguments)
    assert report.verdict == "fail"
    return report


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("arch", ["sm_80", "sm_89", "sm_90"])
def test_triton_matmul(arch, dtype):
    """The inputs are small integers, so the right answer is exact."""
    m, n, k = 144, 160, 208
    torch.manual_seed(0)
    a, b, c = torch.randint(-9, 9, (m, k)), torch.randint(-9, 9, (k, n)), torch.zeros(m, n)
    with ulpgate.simulate(arch):
        kernel = triton_matmul.launch(a.to(dtype), b.to(dtype), c)
    product = ["wgmma"] if arch == "sm_90" else ["ldmatrix", "mma.sync"]
    assert all(word in kernel.asm["ptx"] for word in (*product, "cp.async"))
    assert torch.equal(c, (a @ b).float())


@pytest.mark.parametrize("dtype", DTYPES)
def test_triton_matmul_as_linear(dtype):
    allow = ["tf32"] * (dtype == torch.float32)
    assert_passes(triton_matmul.linear, "linear", dtype=dtype, allow=allow)


def test_tritons_default_of_tf32_is_seen():
    report = failure_of(triton_matmul.linear, "linear", dtype=torch.float32, cases="normal")
    assert "tf32" in str(report)


@pytest.mark.parametrize(("fault", "case"), [("drops_the_tail", "odd"), ("rounds_the_sum", "deep")])
def test_a_faulty_matmul_fails_by_its_numbers(fault, case):
    faulty = functools.partial(triton_matmul.linear, fault=fault)
    assert failure_of(faulty, "linear", dtype=torch.bfloat16, cases=case).cases[0].budget_used > 1


def test_a_store_past_the_end_fails_at_its_line():
    faulty = functools.partial(triton_matmul.linear, fault="stores_past_the_end")
    report = failure_of(faulty, "linear", dtype=torch.bfloat16, cases="odd")
    lines, first = inspect.getsourcelines(triton_matmul.matmul.fn)
    assert f"triton_matmul.py:{first + len(lines) - 1}" in report.cases[0].message


@pytest.mark.parametrize(("arch", "dtype"), [("sm_80", torch.bfloat16), ("sm_90", torch.float16)])
def test_triton_flash_attention(arch, dtype):
    assert_passes(attention, "attention", arch, dtype=dtype, cases=["normal", "odd"])


def liger_rms_norm(x, weight, eps, casting_mode="llama"):
    return LigerRMSNormFunction.apply(x, weight, eps, 0.0, casting_mode)


@pytest.mark.parametrize("dtype", DTYPES)
def test_ligers_rms_norm(dtype):
    assert len(assert_passes(liger_rms_norm, "rms_norm", dtype=dtype).cases) == 86


@pytest.mark.parametrize(("mode", "recipe"), [("llama", "llama"), ("gemma", "fused")])
def test_ligers_rms_norm_rounds_where_its_mode_says(mode, recipe):
    kernel = functools.partial(liger_rms_norm, casting_mode=mode)
    assert_passes(kernel, "rms_norm", dtype=torch.bfloat16, cases="normal", recipe=recipe)
    other = "fused" if recipe == "llama" else "llama"
    failure_of(kernel, "rms_norm", dtype=torch.bfloat16, cases="normal", recipe=other)


def test_ligers_rms_norm_overflows_when_it_is_told_not_to_upcast():
    kernel = functools.partial(liger_rms_norm, casting_mode="none")
    failure_of(kernel, "rms_norm", dtype=torch.float16, cases="huge")


@pytest.mark.parametrize("dtype", DTYPES)
def test_ligers_swiglu(dtype):
    assert len(assert_passes(LigerSiLUMulFunction.apply, "swiglu", dtype=dtype).cases) == 75


def test_ligers_swiglu_fails_with_its_gate_a_hundredth_off():
    def swiglu(gate, up):
        return LigerSiLUMulFunction.apply(gate, up, 1.01)

    failure_of(swiglu, "swiglu", dtype=torch.bfloat16, cases="normal")


def test_ligers_layer_norm_and_its_gradients():
    def layer_norm(x, weight, bias, eps):
        return LigerLayerNormFunction.apply(x, weight, bias, eps)

    assert_passes(layer_norm, "layer_norm", dtype=torch.float16, cases="odd", backward=True)


def test_ligers_softmax_fails_only_going_backward_where_it_sums_in_fp16():
    def softmax(x, scale, causal):
        return LigerSoftmaxFunction.apply(x)

    plain = {"cases": "normal", "scale": 1.0, "causal": False}
    assert_passes(softmax, "softmax", dtype=torch.float16, **plain)
    assert_passes(softmax, "softmax", dtype=torch.float32, backward=True, **plain)
    report = failure_of(softmax, "softmax", dtype=torch.float16, backward=True, **plain)
    assert "grad_x" in report.cases[0].message
