"""A plain PyTorch function as the reference."""

import pytest

import ulpgate

torch = pytest.importorskip("torch")
F = torch.nn.functional
DTYPES = [torch.bfloat16, torch.float16, torch.float32]


def randn(*shape, dtype=torch.bfloat16, seed=0):
    generator = torch.Generator().manual_seed(seed + sum(shape))
    return torch.randn(shape, generator=generator).to(dtype)


def llama_norm(x, weight, eps=1e-6):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def fused_norm(x, weight, eps=1e-6):
    return llama_norm(x.float(), weight.float(), eps).to(x.dtype)


NORM_INPUTS = randn(16, 256), randn(256)


def failing(report):
    assert report.verdict == "fail"
    return {case.case for case in report.cases if case.verdict == "fail"}


def test_the_references_casts_are_the_contract():
    def eager(x, y):
        return x.exp() * y

    def fused(x, y):
        return eager(x.float(), y.float()).to(x.dtype)

    arguments = {"inputs": (NORM_INPUTS[0], NORM_INPUTS[0] + 1), "cases": "given"}
    for kernel in (eager, fused):
        ulpgate.assert_kernel(kernel, reference=eager, dtype=DTYPES, **arguments)
    assert failing(ulpgate.check(eager, reference=fused, **arguments)) == {"given"}


def test_a_norm_may_round_where_the_built_in_op_may_unless_that_is_forbidden():
    arguments = {"reference": fused_norm, "inputs": NORM_INPUTS}
    report = ulpgate.assert_kernel(llama_norm, backward=True, **arguments)
    assert "normalised" in report.cases[0]["contract"]
    assert not ulpgate.check(llama_norm, forbid="normalised", cases="given", **arguments)


def test_rescaled_inputs_show_what_the_given_ones_hide():
    def other_eps(x, weight):
        return llama_norm(x, weight, 1e-5)

    report = ulpgate.check(other_eps, reference=llama_norm, inputs=NORM_INPUTS)
    assert {"first_small", "all_small"} <= failing(report)
    assert "given" not in failing(report)
    assert "x=bf16[16, 256] weight=bf16[256]" in str(report)
    saved = torch.load(next(case.saved for case in report.cases if case.saved))
    ulpgate.assert_close(saved["actual"]["out"], other_eps(**saved["inputs"]))


def test_a_scale_at_which_the_reference_overflows_is_left_out():
    def half_square(x):
        return x * x / 2

    x = randn(8, 64, dtype=torch.float16)
    report = ulpgate.assert_kernel(half_square, reference=half_square, inputs=x)
    assert "outside the reference's domain: first_large" in str(report)
    report = ulpgate.check(half_square, reference=half_square, inputs=x * 1024, cases="given")
    assert report.verdict == "inconclusive"


def add_and_norm(x, residual, weight):
    residual += x
    return {"normed": llama_norm(residual, weight), "peak": residual.abs().amax(-1)}


def test_several_outputs_and_changed_inputs_are_each_judged():
    def forgets_to_store(x, residual, weight):
        return add_and_norm(x, residual.clone(), weight)

    def clobbers(x, residual, weight):
        result = add_and_norm(x, residual, weight)
        x.zero_()
        return result

    inputs = {"x": NORM_INPUTS[0], "residual": randn(16, 256, seed=1), "weight": NORM_INPUTS[1]}
    before = inputs["residual"].clone()
    arguments = {"reference": add_and_norm, "inputs": inputs, "cases": "given"}
    report = ulpgate.assert_kernel(add_and_norm, **arguments)
    assert [case["output"] for case in report.cases] == ["out['normed']", "out['peak']", "residual"]
    assert torch.equal(inputs["residual"], before)
    assert failing(ulpgate.check(forgets_to_store, **arguments)) == {"given.residual"}
    assert "of its input x" in str(ulpgate.check(clobbers, **arguments))
    assert ulpgate.check(clobbers, features="in_place", **arguments)
    assert "for out['normed'] it returned NoneType" in str(
        ulpgate.check(lambda **_: {}, **arguments)
    )


class NormWithoutProjection(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return fused_norm(x, weight)

    @staticmethod
    def backward(ctx, grad):
        x, weight = (each.float() for each in ctx.saved_tensors)
        factor = torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)
        return grad * weight * factor, (grad * x * factor).sum(0)


def test_backward_judges_each_gradient():
    arguments = {"reference": llama_norm, "inputs": NORM_INPUTS, "cases": "given"}
    ulpgate.assert_kernel(fused_norm, backward=True, dtype=DTYPES, **arguments)
    assert ulpgate.check(NormWithoutProjection.apply, **arguments)
    report = ulpgate.check(NormWithoutProjection.apply, backward=True, **arguments)
    assert failing(report) == {"given.grad_x"}
    assert not ulpgate.check(lambda x, w: fused_norm(x, w.detach()), backward=True, **arguments)


X, Y = randn(4, 8, 48), randn(4, 8, 48, seed=1)
PLACES = torch.arange(32).reshape(4, 8) * 7 % 48
CAUSAL = torch.ones(8, 48, dtype=torch.bool).tril(20)


def fills_slices(x, y):
    out = torch.empty_like(x)
    torch.mul(x[..., ::2], y[..., 1::2], out=out[..., :24])
    out[..., 24:] = x[..., 1::2].exp()
    return out.mul_(0.3).transpose_(0, 1)


def rope(x, y):
    angles = torch.arange(8.0)[:, None] * 10000 ** -(torch.arange(24) / 24)
    cos, sin = (f(angles).repeat(1, 2).to(x.dtype) for f in (torch.cos, torch.sin))
    return x * cos + torch.cat([-x[..., 24:], x[..., :24]], -1) * sin + y


FUNCTIONS = {
    "geglu": lambda x, y: F.gelu(x) * y,
    "tanh_gelu": lambda x, y: F.gelu(x, approximate="tanh") * y,
    "swiglu": lambda x, y: F.silu(x) * y,
    "softplus": lambda x, y: F.softplus(x + y),
    "leaky": lambda x, y: F.leaky_relu(x @ y.mT, 0.1),
    "relu_squared": lambda x, y: F.relu(x - y).square(),
    "clamped": lambda x, y: x.clamp(-0.3, 0.7) * y,
    "alpha": lambda x, y: torch.add(x, y, alpha=0.5).lerp(y, 0.25).addcmul(x, y, value=0.1),
    "layer_norm": lambda x, y: F.layer_norm(x.float(), (48,), y[0, 0].float()).to(x.dtype),
    "rms_norm": lambda x, y: F.rms_norm(x, (48,), y[0, 0], 1e-6),
    "normalize": lambda x, y: F.normalize(x, dim=-1) * y,
    "std": lambda x, y: torch.std_mean(x * y, -1),
    "masked": lambda x, y: (x + y).masked_fill(~CAUSAL, -torch.inf).softmax(-1),
    "lowest": lambda x, y: (
        x * y
        + ~CAUSAL * torch.finfo(torch.bfloat16 if x.dtype == torch.bfloat16 else torch.float32).min
    ).softmax(-1),
    "logsumexp": lambda x, y: (x * y).float().logsumexp(1),
    "cross_entropy": lambda x, y: F.cross_entropy(
        (x + y).float().flatten(0, 1), PLACES.flatten(), label_smoothing=0.1
    ),
    "gather": lambda x, y: (x * y).gather(-1, PLACES[..., None]),
    "top_values": lambda x, y: x.max(-1).values * y[..., 0],
    "cumsum": lambda x, y: (x * y).float().cumsum(-1),
    "linear": lambda x, y: F.linear(x, y[0], y[1, :, 0]),
    "einsum": lambda x, y: torch.einsum("bik,bjk->ij", x, y),
    "conv1d": lambda x, y: F.conv1d(x.float(), y[0, :, None, :4].float(), padding=3, groups=8),
    "sdpa": lambda x, y: F.scaled_dot_product_attention(
        x[None], y[None], y[None] * 2, is_causal=True
    ),
    "fills_slices": fills_slices,
    "rope": rope,
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_pytorch_passes_its_own_budget_and_a_small_change_does_not(name, dtype):
    function = FUNCTIONS[name]
    inputs = X.to(dtype), Y.to(dtype)
    arguments = {"reference": function, "inputs": inputs, "cases": "given"}
    arguments["backward"] = name != "fills_slices"
    ulpgate.assert_kernel(function, **arguments)
    factor = 1 + (2**-4 if dtype == torch.bfloat16 else 2**-12)
    assert (
        ulpgate.check(lambda x, y: function(x * factor, y * factor), **arguments).verdict == "fail"
    )


def as_complex(x):
    turns = torch.polar(torch.ones(24), torch.arange(24.0))
    return torch.view_as_real(torch.view_as_complex(x.view(4, 8, 24, 2)) * turns).flatten(2)


def fused_step(name, **options):
    def step(x):
        param = torch.nn.Parameter(x.clone())
        param.grad = Y.float()
        optimiser = getattr(torch.optim, name)([param], lr=0.1, weight_decay=0.1, **options)
        optimiser.step()
        optimiser.step()
        return param.detach()

    return step


def scaled_mm(x):
    a, b = x[0].to(torch.float8_e4m3fn), Y.flatten(0, 1).to(torch.float8_e4m3fn)
    return torch._scaled_mm(a, b.T, torch.tensor(0.3), torch.tensor(1.7), out_dtype=torch.float32)


LSTM = torch.nn.LSTM(48, 8)
OTHER_OPERATIONS = {
    "fft": lambda x: torch.fft.rfft(x).real,
    "bessel": torch.special.bessel_j0,
    "solve": lambda x: torch.linalg.solve(x[..., :8] + 4 * torch.eye(8), x),
    "complex": as_complex,
    "item": lambda x: x / (x * 3).exp().sum().item(),
    "tolist": lambda x: x * torch.tensor([0.5, 2.0]).tolist()[0],
    "bits": lambda x: (x.view(torch.int32) & -65536).view(torch.float32),
    "frexp": lambda x: torch.ldexp(x, -x.abs().amax(-1, keepdim=True).frexp().exponent),
    "logaddexp": lambda x: torch.logaddexp(x, x.flip(-1) * 30),
    "long_convolution": lambda x: F.conv1d(x.view(1, 96, 16), Y.float().view(4, 96, 4)),
    "to_long": lambda x: x * (x * 3).long(),
    "interpolate": lambda x: F.interpolate(x, scale_factor=1.5, mode="linear"),
    "lstm": lambda x: LSTM(x[:2, :3])[0],
    "max_pool": lambda x: F.max_pool1d(x, 3) * 3,
    "scaled_mm": scaled_mm,
    "grouped_mm": lambda x: torch._grouped_mm(
        x.flatten(0, 1), Y.float().mT, torch.tensor([5, 5, 20, 32], dtype=torch.int32)
    ),
    "fused_adam": fused_step("Adam", fused=True),
    "fused_adamw": fused_step("AdamW", fused=True, amsgrad=True),
    "fused_sgd": fused_step("SGD", fused=True, momentum=0.9, nesterov=True),
    "fused_adagrad": fused_step("Adagrad", fused=True),
    "foreach_adamw": fused_step("AdamW", foreach=True),
}


@pytest.mark.parametrize("name", OTHER_OPERATIONS)
def test_other_operations_pass_themselves_and_a_small_change_does_not(name):
    function = OTHER_OPERATIONS[name]
    arguments = {"reference": function, "inputs": X.float() * 1.0371, "cases": "given"}
    report = ulpgate.assert_kernel(function, **arguments)
    has_no_model = name in ("fft", "bessel", "solve", "complex")
    assert ("There is no model" in str(report)) == has_no_model
    assert ulpgate.check(lambda x: function(x) * 1.002, **arguments).verdict == "fail"


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x + torch.rand_like(x), "rand_like"),
        (lambda x: torch.from_numpy(x.numpy() * 2), "Tensor.numpy"),
    ],
)
def test_what_cannot_be_replayed_is_named(function, words):
    report = ulpgate.check(function, reference=function, inputs=(X.float(),))
    assert report.verdict == "inconclusive"
    assert words in report.cases[0].message


def test_an_output_that_is_rightly_all_minus_infinity_passes():
    empty = torch.full((4, 8), -torch.inf)
    assert ulpgate.check(torch.logaddexp, reference=torch.logaddexp, inputs=(empty, empty))
    wrong = ulpgate.check(lambda a, b: a - b, reference=torch.logaddexp, inputs=(empty, empty))
    assert wrong.verdict == "fail"


def test_a_clamp_before_a_cast_is_saturation():
    def saturating(x, y):
        return ((x * y * 3e4).float() * 1.01).clamp(-65504, 65504).half()

    arguments = {"reference": saturating, "inputs": (X, Y), "cases": "given"}
    ulpgate.assert_kernel(saturating, **arguments)
    assert ulpgate.check(lambda x, y: (x * y * 3.03e4).half(), **arguments).verdict == "fail"


def test_integer_outputs_must_be_equal():
    def highest(x):
        return tuple(x.max(-1))

    assert ulpgate.check(highest, reference=highest, inputs=X)
    wrong = ulpgate.check(lambda x: (x.amax(-1), x.argmin(-1)), reference=highest, inputs=X)
    assert "32 of the 32 elements of out[1] differ" in str(wrong)


def test_a_reference_that_raises_is_a_setup_error():
    with pytest.raises(ulpgate.SetupError, match=r"x=fp32\[4, 8, 48\] w=bf16\[8, 48\]"):
        ulpgate.check(F.linear, reference=lambda x, w: F.linear(x, w), inputs=(X.float(), Y[0]))
    with pytest.raises(ulpgate.SetupError, match="the reference raised"):
        ulpgate.check(F.linear, reference=F.linear, inputs=(X.float(), Y[0], Y[0, :, 0]))


def test_an_error_is_placed_in_the_users_file_however_deep_in_pytorch_it_began():
    layer = torch.nn.Linear(48, 8).bfloat16()
    for reference in (lambda x: layer(x), lambda x: F.linear(x, Y[0])):
        with pytest.raises(ulpgate.SetupError) as raised:
            ulpgate.check(layer, reference=reference, inputs=X.float())
        assert f"(at {__file__}:{reference.__code__.co_firstlineno})" in str(raised.value)


def test_a_module_keeps_its_weights_and_keywords_go_to_both():
    module = torch.nn.Sequential(torch.nn.Linear(48, 32), torch.nn.GELU()).bfloat16()
    ulpgate.assert_kernel(module, reference=module, inputs=(X,), backward=True, cases="given")
    ulpgate.assert_kernel(fused_norm, reference=llama_norm, inputs=NORM_INPUTS, eps=0.5, ulp=1)


def test_dtypes_must_agree_unless_the_reference_is_fp64():
    def in_fp64(x, weight):
        return llama_norm(x.double(), weight.double())

    assert ulpgate.check(fused_norm, reference=in_fp64, inputs=NORM_INPUTS, backward=True)
    assert not ulpgate.check(
        llama_norm, reference=in_fp64, inputs=NORM_INPUTS, forbid="normalised", cases="given"
    )
    wide = ulpgate.check(
        lambda *args: fused_norm(*args).float(), reference=llama_norm, inputs=NORM_INPUTS
    )
    assert "fp32[16, 256], and not bf16[16, 256]" in str(wide)


def test_tf32_is_allowed_on_request():
    def with_tf32(a, b):
        a, b = ((each.view(torch.int32) & ~0x1FFF).view(torch.float32) for each in (a, b))
        return a @ b

    inputs = randn(32, 64, dtype=torch.float32), randn(64, 24, dtype=torch.float32)
    assert not ulpgate.check(with_tf32, reference=torch.matmul, inputs=inputs)
    ulpgate.assert_kernel(with_tf32, reference=torch.matmul, inputs=inputs, allow="tf32")


@pytest.mark.parametrize("shape", [(3000, 64), (4, 500, 160)])
def test_one_wrong_element_of_many_rows_is_found(shape):
    def spoiled(x, weight):
        out = llama_norm(x, weight)
        out.view(-1, shape[-1])[1777, 5] += 0.25
        return out

    arguments = {"reference": llama_norm, "inputs": (randn(*shape), randn(shape[-1]))}
    ulpgate.assert_kernel(fused_norm, cases="given", backward=True, **arguments)
    worst = ulpgate.check(spoiled, cases="given", **arguments).cases[0]["worst"][0]
    assert worst["index"] == ([1777, 5] if len(shape) == 2 else [3, 277, 5])


def test_a_large_output_whose_rows_depend_on_each_other_is_replayed_whole():
    def centred(x):
        return (x.float() - x.float().mean(0)).to(x.dtype)

    arguments = {"reference": centred, "inputs": randn(600, 512), "cases": "given"}
    ulpgate.assert_kernel(centred, **arguments)
    assert not ulpgate.check(lambda x: torch.cat([*map(centred, x.chunk(2))]), **arguments)


def test_a_budget_is_read_from_the_cache(monkeypatch):
    from ulpgate._reference import budgets

    monkeypatch.setattr(ulpgate._session.current, "cache", lambda: "budgets")
    arguments = {"reference": llama_norm, "inputs": (randn(5, 77), randn(77)), "cases": "given"}
    first = ulpgate.check(fused_norm, **arguments)
    monkeypatch.setattr(budgets, "Replays", None)
    assert ulpgate.check(fused_norm, **arguments).json == first.json
