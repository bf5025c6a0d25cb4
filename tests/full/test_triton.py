"""Triton's ways of launching a kernel, inside `simulate`."""

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import ulpgate


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@triton.jit
def scale(x, out, n, factor, width: tl.constexpr):
    places = tl.program_id(0) * width + tl.arange(0, width)
    tl.store(out + places, tl.load(x + places, places < n) * factor, places < n)


def scaled(x, factor=3.0):
    out = torch.empty_like(x)
    scale[lambda given: (triton.cdiv(len(x), given["width"]),)](x, out, len(x), factor, width=512)
    return out


@pytest.mark.parametrize(("start", "n"), [(0, 1024), (1, 1024), (0, 1), (3, 777), (0, 0)])
def test_arguments_are_specialised_as_on_a_gpu(start, n):
    x = torch.arange(2000.0)[start : start + n]
    with ulpgate.simulate():
        assert torch.equal(scaled(x), 3 * x)


@triton.jit
def record(out, flag, small, large, real, double: tl.float64, absent, pair):
    tl.store(out + 0, flag.to(tl.float64))
    tl.store(out + 1, small.to(tl.float64))
    tl.store(out + 2, large.to(tl.float64))
    tl.store(out + 3, real.to(tl.float64))
    tl.store(out + 4, double)
    tl.store(out + 5, 1.0 if absent is None else 0.0)
    tl.store(out + 6, tl.load(pair[0] + pair[1]).to(tl.float64))


def test_every_kind_of_argument_arrives():
    out = torch.zeros(7, dtype=torch.float64)
    table = triton.reinterpret(torch.tensor([0, 0, -1], dtype=torch.int8), tl.uint8)
    with ulpgate.simulate():
        record[(1,)](out, True, -7, 2**40, 0.1, 0.1, None, (table, 2))
    assert out.tolist() == [1, -7, 2**40, torch.tensor(0.1).item(), 0.1, 1, 255]


@triton.jit
def transpose(source, out):
    places = tl.arange(0, 16)
    tl.store(out + places[:, None] + 16 * places[None, :], source.load([16, 0]))


def test_a_tensor_descriptor_needs_no_tma():
    descriptors = pytest.importorskip("triton.tools.tensor_descriptor")
    x, out = torch.arange(512.0).view(32, 16), torch.zeros(16, 16)
    with ulpgate.simulate("sm_90"):
        transpose[(1,)](descriptors.TensorDescriptor.from_tensor(x, [16, 16]), out)
    assert torch.equal(out, x[16:].T)


@triton.jit
def tell(out, n, width: tl.constexpr, is_even: tl.constexpr):
    tl.static_assert(width != 13)
    tl.store(out, width + is_even)


def test_a_tuned_kernel_takes_the_chosen_config_that_fits_and_remembers_nothing():
    out, told = torch.zeros(1, dtype=torch.int32), []
    with ulpgate.simulate():
        configs = [triton.Config({"width": width}) for width in (13, 100, 200)]
        guessing = triton.heuristics({"is_even": lambda given: given["n"] % 2 == 0})(tell)
        tuned = triton.autotune(configs, key=["n"])(guessing)
    for choice in range(4):
        with ulpgate.simulate(autotune=choice):
            tuned[(1,)](out, 6)
        told.append(out.item())
    assert told == [101, 101, 201, 101]
    assert not tuned.cache


def compiled_scale(arch):
    types = {"x": "*fp32", "out": "*fp32", "n": "i32", "factor": "fp32", "width": "constexpr"}
    return triton.compile(ASTSource(scale, types, {"width": 64}), GPUTarget("cuda", arch, 32))


def test_a_kernel_that_was_compiled_ahead_of_time_runs():
    kernel, x, out = compiled_scale(89), torch.arange(100.0), torch.zeros(100)
    with ulpgate.simulate("sm_90"):
        kernel[(2, 1, 1)](x, out, 100, 2.0, 64)
    assert torch.equal(out, 2 * x)
    with ulpgate.simulate("sm_80"), pytest.raises(ulpgate.SetupError, match="is for sm_89"):
        kernel[(2, 1, 1)](x, out, 100, 2.0, 64)


@triton.jit
def square(x, out):
    places = 64 * tl.arange(0, 64)[:, None] + tl.arange(0, 64)[None, :]
    tl.store(out + places, tl.dot(tl.load(x + places), tl.load(x + places)))


def test_wgmma_is_an_error_and_no_verdict():
    source = ASTSource(square, {"x": "*fp16", "out": "*fp32"})
    kernel, x = triton.compile(source, GPUTarget("cuda", 90, 32)), torch.eye(64).half()

    @ulpgate.simulate("sm_90")
    def squared(x):
        out = torch.empty(64, 64)
        kernel[(1, 1, 1)](x, out)
        return out

    with pytest.raises(ulpgate.SetupError, match=r"wgmma|fence\.proxy"):
        ulpgate.check(squared, reference=lambda x: x.float() @ x.float(), inputs=x)


def test_a_kernel_that_needs_a_later_arch_is_an_error_only_there():
    def clustered(x):
        scale[(1,)](x, x, len(x), 1.0, 64, num_ctas=2)

    def check(arch):
        with ulpgate.simulate(arch):
            return ulpgate.check(clustered, reference=torch.neg, inputs=torch.ones(8))

    assert "num_ctas" in check("sm_80").cases[0].message
    with pytest.raises(ulpgate.SetupError, match="only for a later arch"):
        check("sm_90")


class Tripled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return scaled(x)

    @staticmethod
    def backward(context, grad_out):
        return scaled(grad_out.contiguous())


def test_a_decorated_function_is_judged_on_the_simulator_going_backward_too():
    tripled, x = ulpgate.simulate("sm_100")(Tripled.apply), torch.randn(1024)
    report = ulpgate.assert_kernel(tripled, reference=lambda x: 3 * x, inputs=x, backward=True)
    assert {(case.device, case.arch) for case in report.cases} == {("sim", "sm_100")}


@triton.jit
def talk(x):
    value = tl.load(x)
    tl.device_print("value", value)
    tl.device_assert(value > 0, "it is not positive")


def test_a_kernel_prints_and_asserts(capsys):
    with ulpgate.simulate(), pytest.raises(ulpgate.Fault, match="it is not positive"):
        talk[(1,)](torch.tensor([-42], dtype=torch.int32), num_warps=1, debug=True)
    assert "value: -42" in capsys.readouterr().out


def test_triton_is_left_as_it_was():
    def state():
        return dict(vars(triton.runtime.driver)), triton.JITFunction.run

    before = state()
    with pytest.raises(ulpgate.Fault), ulpgate.simulate(), ulpgate.simulate("sm_89"):
        scale[(1,)](torch.ones(3), torch.ones(3), 1024, 3.0, width=512)
    assert state() == before


def test_the_interpreter_is_refused(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.raises(ulpgate.SetupError, match="TRITON_INTERPRET"), ulpgate.simulate():
        pass
