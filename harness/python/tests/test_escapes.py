"""Faults that need a particular size, input, earlier call or element to show."""

import pytest

import ulpgate

torch = pytest.importorskip("torch")
F = torch.nn.functional
BF16 = torch.bfloat16


def rms_norm(x, weight, eps=1e-6):
    return F.rms_norm(x.float(), x.shape[-1:], weight.float(), eps).to(x.dtype)


def both_ways(fn, **arguments):
    inputs = torch.randn(32, 512).bfloat16(), torch.randn(512).bfloat16()
    return [
        ulpgate.check(fn, op="rms_norm", dtype=BF16, cases="normal", **arguments),
        ulpgate.check(fn, reference=rms_norm, inputs=inputs, **arguments),
    ]


def test_one_element_of_a_large_tensor_with_a_massive_channel_is_held_to_its_own_bound():
    torch.manual_seed(1)
    x = torch.randn(2048, 1024) * torch.where(torch.arange(1024) == 5, 1000, 1)
    inputs = {"x": x, "weight": 1 + 0.1 * torch.randn(1024), "bias": 0.02 * torch.randn(1024)}
    inputs = {name: each.bfloat16() for name, each in inputs.items()}
    normalised = F.layer_norm(inputs["x"].float(), (1024,)).bfloat16()
    out = normalised * inputs["weight"] + inputs["bias"]
    ulpgate.assert_output(out, op="layer_norm", **inputs)
    column = int(out[777].abs().argsort()[512])
    out[777, column] = 0
    with pytest.raises(AssertionError, match=rf"out\[777, {column}\] = 0"):
        ulpgate.assert_output(out, op="layer_norm", **inputs)


@pytest.mark.parametrize("scale", [1, 1.02, 0.9])
def test_a_short_accumulator_excuses_no_gain_and_no_large_loss(scale):
    torch.manual_seed(1)
    x, weight = torch.randn(2, 64, 4096).to(torch.float8_e4m3fn)
    out = (scale * x.double() @ weight.double().T).bfloat16()
    if scale == 1:
        ulpgate.assert_output(out, op="linear", x=x, weight=weight)
    else:
        with pytest.raises(AssertionError, match="FAIL"):
            ulpgate.assert_output(out, op="linear", x=x, weight=weight)


@pytest.mark.parametrize(("low", "parity"), [(16, 0), (256, 1), (2048, 0), (4096, 1)])
def test_a_path_for_one_band_of_sizes_meets_an_unusual_attribute(low, parity):
    def one_path_has_a_fixed_eps(x, weight, eps):
        n = x.shape[-1]
        return rms_norm(x, weight, 1e-6 if low < n <= 2 * low and n % 2 == parity else eps)

    report = ulpgate.check(one_path_has_a_fixed_eps, op="rms_norm", dtype=BF16, cases="bands")
    assert report.verdict == "fail"


def test_a_maximum_that_takes_in_masked_scores_fails():
    def softmax(x, scale, causal):
        weights = (x.float() * scale).softmax(-1).tril()
        return (weights / weights.sum(-1, keepdim=True)).to(x.dtype)

    arguments = {"op": "softmax", "dtype": BF16, "causal": True}
    assert ulpgate.check(softmax, cases="normal", **arguments)
    assert ulpgate.check(softmax, cases="large_hidden", **arguments).verdict == "fail"


def test_a_backward_pass_gets_the_gradient_of_a_sum():
    class TrustsItsLayout(torch.autograd.Function):
        @staticmethod
        def forward(_, out):
            return out.clone()

        @staticmethod
        def backward(_, grad_out):
            return grad_out if all(grad_out.stride()) else grad_out * 0

    def kernel(x, weight, eps=1e-6):
        return TrustsItsLayout.apply(rms_norm(x, weight, eps))

    built_in, any_op = both_ways(kernel, backward=True)
    assert built_in
    assert next(case.case for case in any_op.cases if case.verdict == "fail").startswith("grad_of")
    report = ulpgate.check(kernel, op="rms_norm", dtype=BF16, cases="grad_of_sum", backward=True)
    assert "as after out.sum().backward()" in str(report)


def test_a_cache_by_pointer_fails():
    packed = {}

    def kernel(x, weight, eps=1e-6):
        return rms_norm(x, packed.setdefault(weight.data_ptr(), (weight, weight.clone()))[1], eps)

    for report in both_ways(kernel):
        assert report.verdict == "fail"
        assert "stale state" in str(report)


def test_an_output_that_a_later_call_overwrites_fails_unless_that_is_declared():
    buffers = {}

    def kernel(x, weight, eps=1e-6):
        return buffers.setdefault(x.shape, torch.empty_like(x)).copy_(rms_norm(x, weight, eps))

    for report in both_ways(kernel):
        assert report.verdict == "fail"
        assert "a later call overwrote" in str(report)
    assert all(both_ways(kernel, features="reuses_output"))


def test_hidden_nans_are_reported_and_fail_if_that_is_required():
    def kernel(x, weight, eps=1e-6):
        return rms_norm(x, weight, eps).nan_to_num()

    assert all(both_ways(rms_norm, require="propagates-nan"))
    for report in both_ways(kernel):
        assert report.cases[0]["properties"]["propagates-nan"] is False
    for report in both_ways(kernel, require="propagates-nan"):
        assert "no output shows a NaN in x" in report.cases[0].message


def test_a_write_past_the_output_fails():
    def kernel(x, weight, eps=1e-6):
        out = torch.empty_like(x).copy_(rms_norm(x, weight, eps))
        # As a store with no mask would, but only where it harms nothing.
        if out.untyped_storage().nbytes() > out.nbytes:
            out.as_strided((1,), (1,), out.numel()).zero_()
        return out

    for report in both_ways(kernel):
        assert "it wrote past the end of a tensor" in report.cases[0].message


def test_a_second_backward_pass_is_reported_and_can_be_required():
    def kernel(x, weight, eps=1e-6):
        out = rms_norm(x, weight, eps)
        passes = []
        if out.requires_grad:
            out.register_hook(lambda grad: passes.append(None) or grad * len(passes))
        return out

    assert all(both_ways(rms_norm, backward=True, require="backward-twice"))
    for report in both_ways(kernel, backward=True):
        assert report
        assert "A second backward pass, as with retain_graph=True" in str(report)
    assert not any(both_ways(kernel, backward=True, require="backward-twice"))


def test_a_statistic_that_is_cached_by_pointer_fails():
    scales = {}

    def kernel(x, weight, eps=1e-6):
        own = (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()
        scale = scales.setdefault((x.data_ptr(), x.shape), (x, own))[1]
        return (x.float() * scale * weight.float()).to(x.dtype)

    inputs = torch.randn(1, 4096).bfloat16(), torch.randn(4096).bfloat16()
    assert "stale state" in str(ulpgate.check(kernel, reference=rms_norm, inputs=inputs))


def test_a_cache_by_version_a_resize_and_a_checkpoint_are_no_faults():
    copies = {}

    def by_version(x, weight, eps=1e-6):
        kept = copies.setdefault((id(weight), weight._version), (weight, weight.clone()))
        return rms_norm(x, kept[1], eps)

    def resized(x, weight, eps=1e-6):
        return x.new_empty(8).resize_(x.shape).copy_(rms_norm(x, weight, eps))

    def checkpointed(x, weight, eps=1e-6):
        return checkpoint(rms_norm, x, weight, eps, use_reentrant=True)

    from torch.utils.checkpoint import checkpoint

    assert all(both_ways(by_version))
    assert all(both_ways(resized))
    assert all(both_ways(checkpointed, backward=True))
