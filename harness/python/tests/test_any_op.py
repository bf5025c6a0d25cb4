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
    for kernel in (llama_norm, fused_norm):
        ulpgate.assert_kernel(kernel, reference=llama_norm, inputs=NORM_INPUTS, dtype=DTYPES)
    assert "given" in failing(ulpgate.check(llama_norm, reference=fused_norm, inputs=NORM_INPUTS))


def test_rescaled_inputs_show_what_the_given_ones_hide():
    def other_eps(x, weight):
        return llama_norm(x, weight, 1e-5)

    report = ulpgate.check(other_eps, reference=llama_norm, inputs=NORM_INPUTS)
    assert failing(report) == {"first_small", "all_small"}
    assert "x=bf16[16, 256] weight=bf16[256]" in str(report)
    saved = torch.load(report.cases[1].saved)
    ulpgate.assert_close(saved["actual"]["out"], other_eps(**saved["inputs"]))


def test_a_scale_at_which_the_reference_overflows_is_left_out():
    def square(x):
        return x * x

    x = randn(8, 64, dtype=torch.float16) / 4
    assert ulpgate.check(square, reference=square, inputs=(x,))
    report = ulpgate.check(lambda x: square(x) / 2, reference=lambda x: square(x) / 2, inputs=x * 4)
    assert report
    assert "could not be judged: first_large" in str(report)
    assert (
        ulpgate.check(
            lambda x: square(x) / 2, reference=lambda x: square(x) / 2, inputs=x * 1024
        ).verdict
        == "inconclusive"
    )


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


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: torch.fft.rfft(x).real, "_fft_r2c"),
        (lambda x: torch.special.bessel_j0(x), "special_bessel_j0"),
        (lambda x: F.dropout(x, 0.5), "bernoulli"),
        (lambda x: x / (x * 3).exp().bfloat16().sum().item(), "Tensor.item()"),
        (lambda x: torch.from_numpy(x.numpy() * 2), "Tensor.numpy"),
        (lambda x: (x.view(torch.int32) & -65536).view(torch.float32), "view(dtype)"),
    ],
)
def test_an_operation_without_a_model_is_named(function, words):
    report = ulpgate.check(function, reference=function, inputs=(X.float(),))
    assert report.verdict == "inconclusive"
    assert words in report.cases[0].message


def test_a_decision_that_noise_can_turn_is_no_failure():
    def quantised(x, y):
        return (x * y * 5).round()

    def fused(x, y):
        return quantised(x.float(), y.float()).to(x.dtype)

    arguments = {"reference": quantised, "inputs": (X, Y), "cases": "given"}
    assert ulpgate.check(fused, **arguments)
    assert "could turn a decision of round" in str(ulpgate.check(quantised, **arguments))
    assert ulpgate.check(lambda x, y: (x * y * 5).floor(), **arguments).verdict == "fail"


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
    ulpgate.assert_kernel(module, reference=module, inputs=(X,), backward=True)
    ulpgate.assert_kernel(fused_norm, reference=llama_norm, inputs=NORM_INPUTS, eps=0.5, ulp=1)


def test_dtypes_must_agree_unless_the_reference_is_fp64():
    def in_fp64(x, weight):
        return llama_norm(x.double(), weight.double())

    assert ulpgate.check(fused_norm, reference=in_fp64, inputs=NORM_INPUTS, backward=True)
    assert not ulpgate.check(llama_norm, reference=in_fp64, inputs=NORM_INPUTS)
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
    assert ulpgate.check(with_tf32, reference=torch.matmul, inputs=inputs, allow="tf32")


def test_one_wrong_element_of_many_rows_is_found():
    def spoiled(x, weight):
        out = llama_norm(x, weight)
        out[1777, 5] += 0.25
        return out

    inputs = randn(3000, 64), randn(64)
    report = ulpgate.check(spoiled, reference=llama_norm, inputs=inputs, cases="given")
    assert "only where axis 0 = 1777 and axis 1 = 5" in str(report)
