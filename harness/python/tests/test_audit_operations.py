"""The audit with no reference: PyTorch's operations, recipes, NaNs, and what it cannot see."""

import contextlib
import ctypes

import pytest

import ulpgate

torch = pytest.importorskip("torch")
import tiny_model  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

aten = torch.ops.aten


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def audited(function, *args, backward=False):
    """As the module "1" of a model."""
    model = nn.Sequential(nn.Identity(), Calling(function))
    with ulpgate.audit(model) as audit:
        out = model[1](*args)
        if backward:
            out.backward(torch.randn_like(out))
    return audit.report


def places(report, verdict="fail"):
    return [(case["module"], case["phase"]) for case in report.cases if case.verdict == verdict]


class Wrong(TorchDispatchMode):
    """A kernel that is wrong in the last element of its first result."""

    def __init__(self, func):
        super().__init__()
        self.func = func

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if func is self.func:
            out = args[0] if result is None else result
            out = out if torch.is_tensor(out) else out[0]
            out[(-1,) * out.ndim] += out.abs().max() / 16
        return result


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("checkpoints", [None, {"use_reentrant": True}, {"use_reentrant": False}])
def test_a_step_passes_and_keeps_its_bits(dtype, checkpoints):
    results = []
    for is_watched in (False, True):
        plain = tiny_model.make(dtype)
        model = tiny_model.make(dtype, fused=True, checkpoints=checkpoints)
        optimizer = torch.optim.SGD(model.parameters(), 0.5, momentum=0.9)
        with ulpgate.audit(model, plain) if is_watched else contextlib.nullcontext() as audit:
            loss = tiny_model.step(model, optimizer)
        results.append([loss, torch.get_rng_state(), *model.parameters()])
    assert audit.report, audit.report
    assert all(map(torch.equal, *results))
    phases = [case["phase"] for case in audit.report.cases]
    assert (phases[0], phases[-1]) == ("forward", "optimizer")


@pytest.mark.parametrize(
    ("func", "module", "phase"),
    [
        (aten._scaled_dot_product_flash_attention_for_cpu.default, "blocks.0.attention", "forward"),
        (
            aten._scaled_dot_product_flash_attention_for_cpu_backward.default,
            "blocks.0.attention",
            "backward",
        ),
        (aten.embedding_dense_backward.default, "embedding", "backward"),
        (aten._log_softmax.default, "", "forward"),
        (aten._fused_adamw_.default, "", "optimizer"),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_one_wrong_element_is_charged_to_its_call_alone(func, module, phase, dtype):
    model = tiny_model.make(dtype, fused=True)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    with Wrong(func), ulpgate.audit(model) as audit:
        tiny_model.step(model, optimizer)
    assert places(audit.report) == [(module, phase)]


def test_the_last_piece_of_a_large_product_is_judged():
    with Wrong(aten.mm.default):
        report = audited(torch.mm, torch.randn(3000, 8), torch.randn(8, 1000))
    assert report.cases[0].message.endswith("at [2999, 999]")
    assert report.cases[0]["elements"] == 3_000_000


@pytest.mark.parametrize("options", [{"foreach": True}, {"fused": True}, {"amsgrad": True}])
def test_optimisers_pass(options):
    model = tiny_model.make()
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    with ulpgate.audit(model) as audit:
        for _ in range(2):
            tiny_model.step(model)
            nn.utils.clip_grad_norm_(model.parameters(), 0.1, foreach=True)
            optimizer.step()
    assert audit.report, audit.report


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.LSTM(8, 8, 2, bidirectional=True), (5, 2, 8)),
        (lambda: nn.GRU(8, 8), (5, 2, 8)),
        (lambda: nn.ConvTranspose1d(4, 6, 3), (2, 4, 9)),
        (lambda: nn.InstanceNorm1d(4, affine=True), (2, 4, 9)),
        (lambda: nn.Upsample(scale_factor=2, mode="bilinear"), (1, 2, 5, 5)),
        (lambda: nn.TransformerEncoderLayer(16, 2, 32), (5, 2, 16)),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(8, 8)), (3, 8)),
    ],
)
def test_other_layers_pass(layer, shape):
    model, x = layer(), torch.randn(shape, requires_grad=True)
    with ulpgate.audit(model) as audit:
        out = model(x)
        (out[0] if isinstance(out, tuple) else out).square().sum().backward()
    assert audit.report, audit.report


def test_complex_numbers_are_judged():
    x = torch.randn(8, 32, dtype=torch.complex64)
    assert (report := audited(lambda: torch.fft.fft(x * x))), report
    with Wrong(aten.mul.Tensor):
        assert places(audited(lambda: x * x)) == [("1", "forward")]


def test_inference_mode_is_judged_too():
    model = tiny_model.make(fused=True).eval()
    with torch.inference_mode(), ulpgate.audit(model, tiny_model.make(fault="mask")) as audit:
        model(torch.zeros(1, tiny_model.TOKENS, dtype=torch.long).random_(9))
    assert places(audit.report) == [("blocks.1.attention", "forward")]
    assert "aten.addmm" in {case.op for case in audit.report.cases}


def flash_with_dropout(q, k, v, *_, **__):
    """CUDA's back end on a CPU. Its rate is always a quarter."""
    out, none = functional.dropout((q @ k.mT / 8**0.5).softmax(-1), 0.25) @ v, torch.zeros(0)
    return out, none, none, none, 0, 0, none, none, none


def test_the_mask_of_a_fused_dropout_is_found_by_probing():
    q, k, v = torch.randn(3, 1, 2, 20, 8)
    attend = aten._scaled_dot_product_flash_attention.default
    torch.manual_seed(0)
    flash_with_dropout(q, k, v)
    after = torch.get_rng_state()
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(attend, flash_with_dropout, "CPU")
        torch.manual_seed(0)
        assert audited(lambda: attend(q, k, v, 0.25)[0])
        assert torch.equal(torch.get_rng_state(), after)
        assert audited(lambda: attend(q, k, v, 0.5)[0]).verdict == "fail"


def long_sum(x):
    return sum(x[1:], x[0])


def unweighted_norm(x):
    return x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()


@pytest.mark.parametrize(
    ("function", "dtype", "precision"),
    [
        (unweighted_norm, torch.bfloat16, "no_upcast"),
        (long_sum, torch.bfloat16, "long_sum"),
        (lambda x: x.sum() + torch.arange(600).to(x.dtype), torch.bfloat16, "positions"),
        (lambda x: x.sum() + torch.arange(600, dtype=x.dtype), torch.bfloat16, "positions"),
        (lambda x: (x * 100).cos(), torch.bfloat16, "positions"),
        (lambda x: x.sign() * 40000, torch.float16, "near_limit"),
    ],
)
def test_a_recipe_that_loses_precision_is_listed_apart(function, dtype, precision):
    x = torch.randn(32, 64)
    report = audited(function, x.to(dtype))
    assert report
    assert {(c["module"], c["precision"]) for c in report.cases if c["precision"]} == {
        ("1", precision)
    }
    assert "the recipe loses precision" in report.text
    assert not any(case["precision"] for case in audited(function, x).cases)


def test_an_update_too_small_for_its_weight_is_listed():
    for dtype, expected in (("bfloat16", {"lost_update"}), ("float32", set())):
        model = tiny_model.make(dtype)
        with ulpgate.audit(model) as audit:
            tiny_model.step(model, torch.optim.Adam(model.parameters(), 1e-5))
        assert {case["precision"] for case in audit.report.cases} - {
            None,
            "pytorch_sum",
        } == expected


def test_the_first_call_that_makes_a_nan_is_named():
    report = audited(lambda x: (x.abs() - 1).log().exp() * 2, torch.tensor([0.5, 3.0]))
    (failed,) = (case for case in report.cases if case.verdict == "fail")
    assert (failed.op, failed["module"]) == ("aten.log", "1")
    assert "first NaN" in failed.message


def test_an_infinite_gradient_is_named_going_backward():
    model = nn.Sequential(nn.Linear(4, 4), Calling(lambda x: (x - x.detach()).sqrt()))
    with ulpgate.audit(model) as audit:
        model(torch.randn(2, 4)).sum().backward()
    assert places(audit.report) == [("1", "backward")]


def test_a_nan_that_is_masked_is_only_listed():
    report = audited(lambda x: x.log().where(x > 0, 0) * 2, torch.tensor([-1.0, 3.0]))
    assert report
    assert [case.op for case in report.cases if case["precision"] == "non_finite"] == ["aten.log"]


def test_an_overflow_that_a_scaler_catches_is_no_failure():
    model, scaler = nn.Linear(4, 4), torch.amp.GradScaler("cpu", 2.0**40)
    with ulpgate.audit(model) as audit:
        with torch.autocast("cpu", torch.float16):
            loss = model(torch.randn(2, 4)).float().sum()
        scaler.scale(loss).backward()
        scaler.step(torch.optim.SGD(model.parameters(), 0.1))
    assert audit.report, audit.report
    assert "scaler" in audit.report.text


@torch.library.custom_op("tests::double", mutates_args=())
def custom_double(x: torch.Tensor) -> torch.Tensor:
    return x * 2


class ByNumPy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.from_numpy(x.detach().numpy() * 2).clone()


class ByPointer(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        out = torch.zeros_like(x)
        ctypes.memmove(out.data_ptr(), x.data_ptr(), x.nbytes)
        return out


@pytest.mark.parametrize(
    ("kernel", "name"),
    [(custom_double, "tests::double"), (ByNumPy.apply, "ByNumPy"), (ByPointer.apply, "ByPointer")],
)
def test_a_custom_kernel_is_named_and_is_no_pass(kernel, name):
    report = audited(lambda x: kernel(x * 3) + 1, torch.randn(8, 8))
    assert report.verdict == "inconclusive"
    assert [(c.kernel, c["module"]) for c in report.cases if c.verdict != "pass"] == [(name, "1")]


def test_a_block_that_runs_nothing_or_raises_is_no_pass():
    assert audited(lambda: None).verdict == "inconclusive"
    model = nn.Linear(4, 4)
    with pytest.raises(KeyError), ulpgate.audit(model) as audit:
        model(torch.randn(4))
        raise KeyError
    assert audit.report.verdict == "inconclusive"
    assert nn.Module._call_impl.__name__ == "_call_impl"


def test_misuse_is_refused():
    with pytest.raises(ulpgate.SetupError, match=r"torch\.nn\.Module"), ulpgate.audit(print):
        pass
    with ulpgate.audit(nn.ReLU()) as audit, pytest.raises(ulpgate.SetupError, match="after"):
        print(audit.report)
