"""Triton's ways of launching a kernel, inside `simulate`."""

import contextvars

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


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_a_tensor_descriptor_takes_tma_where_there_is_one(arch):
    descriptors = pytest.importorskip("triton.tools.tensor_descriptor")
    x, out = torch.arange(512.0).view(32, 16), torch.zeros(16, 16)
    with ulpgate.simulate(arch):
        kernel = transpose[(1,)](descriptors.TensorDescriptor.from_tensor(x, [16, 16]), out)
    assert torch.equal(out, x[16:].T)
    assert ("cp.async.bulk.tensor" in kernel.asm["ptx"]) == (arch == "sm_90")


@triton.jit
def transpose_with_own_descriptor(x, out):
    transpose(tl.make_tensor_descriptor(x, [24, 16], [16, 1], [16, 16]), out)


@pytest.mark.parametrize("allocator", ["none", "cpu", "cuda", "short"])
def test_a_kernel_makes_its_own_descriptor_in_scratch_memory(allocator):
    x, out, buffers = torch.arange(384.0).view(24, 16), torch.ones(16, 16), []

    def allocate(size, alignment, stream):
        memory = torch.zeros(size + alignment, dtype=torch.int8, device=device)
        buffers.append(memory[-memory.data_ptr() % alignment :][: size - (allocator == "short")])
        return buffers[-1]

    def launch():
        if allocator != "none":
            triton.set_allocator(allocate)
        with ulpgate.simulate("sm_90"):
            transpose_with_own_descriptor[(1,)](x, out)

    device = "cuda" if allocator == "cuda" else "cpu"
    if allocator == "short":
        with pytest.raises(ulpgate.SetupError, match="asked for 128 bytes, and gave 127"):
            contextvars.copy_context().run(launch)
        return
    contextvars.copy_context().run(launch)
    assert torch.equal(out, torch.cat([x[16:], torch.zeros(8, 16)]).T)
    assert allocator != "cpu" or buffers[0].any()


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
    with ulpgate.simulate("sm_90"), pytest.warns(UserWarning, match="code for sm_89"):
        kernel[(2, 1, 1)](x, out, 100, 2.0, 64)
    assert torch.equal(out, 2 * x)
    with ulpgate.simulate("sm_80"), pytest.raises(ulpgate.SetupError, match="is for sm_89"):
        kernel[(2, 1, 1)](x, out, 100, 2.0, 64)


@triton.jit
def square(x, out):
    places = 64 * tl.arange(0, 64)[:, None] + tl.arange(0, 64)[None, :]
    tl.store(out + places, tl.dot(tl.load(x + places), tl.load(x + places)))


def check_square(arch, launch=square[(1,)], **options):
    @ulpgate.simulate(arch)
    def squared(x):
        out = torch.empty(64, 64)
        launch(x, out, **options)
        return out

    def reference(x):
        return x.float() @ x.float()

    x = torch.randn(64, 64, generator=torch.Generator().manual_seed(0)).half()
    return ulpgate.check(squared, reference=reference, inputs=x, features="fixed_sizes")


@pytest.mark.parametrize("arch", ["sm_90", "sm_100"])
def test_a_report_names_the_arch_whose_code_ran_if_it_is_another(arch):
    report = check_square(arch)
    assert {(case.verdict, case.arch) for case in report.cases} == {("pass", arch)}
    note = "square ran as Triton's code for sm_89, and its code for sm_100 was not tested."
    assert (note in report.json["notes"]) == (note in str(report)) == (arch == "sm_100")


def test_sm_100_runs_its_own_code_where_it_can():
    x = torch.arange(64.0)
    with ulpgate.simulate("sm_100"):
        assert scale[(1,)](x, x, 64, 2.0, 64).metadata.target.arch == 100
    assert torch.equal(x, 2 * torch.arange(64.0))


def test_tcgen05_is_an_error_of_one_line_and_no_verdict(capfd):
    source = ASTSource(square, {"x": "*fp16", "out": "*fp32"})
    ahead_of_time = triton.compile(source, GPUTarget("cuda", 100, 32))

    def launch(*arguments):
        ahead_of_time[(1, 1, 1)](*arguments)

    for arguments in ({"launch": launch}, {"num_ctas": 2}):
        with pytest.raises(ulpgate.SetupError, match=r"^[^\n]*lacks[^\n]*tcgen05[^\n]*$"):
            check_square("sm_100", **arguments)
    assert capfd.readouterr() == ("", "")


@triton.jit
def square_each(x, out):
    places = tl.program_id(0) * 128 * 128 + 128 * tl.arange(0, 128)[:, None] + tl.arange(0, 128)
    tl.store(out + places, tl.dot(tl.load(x + places), tl.load(x + places)))


@pytest.mark.parametrize("blocks", [2, 4])
def test_a_program_may_be_a_cluster_from_sm_90_on(blocks):
    x = torch.randint(-9, 9, (3, 128, 128), generator=torch.Generator().manual_seed(0)).float()
    out = torch.empty_like(x)
    with ulpgate.simulate("sm_90"):
        kernel = square_each[(3,)](x.half(), out, num_ctas=blocks)
    assert "cluster" in kernel.asm["ptx"]
    assert torch.equal(out, x @ x)
    assert "num_ctas" in check_square("sm_80", num_ctas=2).cases[0].message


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
