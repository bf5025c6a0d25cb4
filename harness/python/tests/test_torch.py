"""Built-in ops, with PyTorch's tensors."""

import pytest

import ulpgate

torch = pytest.importorskip("torch")
F = torch.nn.functional


def rms_norm(x, weight, eps):
    return F.rms_norm(x.float(), x.shape[-1:], weight.float(), eps).to(x.dtype)


def test_every_dtype_is_checked_by_default():
    report = ulpgate.assert_kernel(rms_norm, op="rms_norm", features="strided")
    assert {case.dtype for case in report.cases} == {"fp32", "fp16", "bf16"}
    assert "fused_slices" in {case.case for case in report.cases}


def test_eager_attention_passes_only_where_scores_may_round():
    def eager(q, k, v, causal, scale):
        return (q @ k.mT * scale).softmax(-1, dtype=torch.float32).to(q.dtype) @ v

    arguments = {"op": "attention", "dtype": torch.bfloat16, "cases": "peaked", "causal": False}
    assert "passes if `scores` may be bf16" in str(ulpgate.check(eager, **arguments))
    assert ulpgate.check(eager, allow="scores", **arguments)


def test_what_torch_leaves_empty_is_nan():
    def skips_the_tail(x, weight, eps):
        right = rms_norm(x, weight, eps)
        right.clone()
        out = torch.empty_like(x)
        out[:, :64] = right[:, :64]
        return out

    report = ulpgate.check(skips_the_tail, op="rms_norm", dtype=torch.float16, cases="odd")
    assert "never written, only where n = 64 to 66" in str(report)


def test_gradients_and_features_of_built_in_ops_are_judged():
    def loss(logits, target, shards=1, **attributes):
        return F.cross_entropy(logits.float(), target, reduction="none", **attributes)

    def unsmoothed_gradient(logits, target, **attributes):
        plain = loss(logits, target, **attributes | {"label_smoothing": 0.0})
        return loss(logits, target, **attributes).detach() + (plain - plain.detach())

    arguments = {"op": "cross_entropy", "dtype": torch.bfloat16, "features": "shards"}
    report = ulpgate.assert_kernel(loss, backward=True, **arguments)
    assert "smoothed_shards.backward" in {case.case for case in report.cases}
    assert ulpgate.check(unsmoothed_gradient, cases="smoothed", **arguments)
    report = ulpgate.check(unsmoothed_gradient, cases="smoothed", backward=True, **arguments)
    assert "in grad_logits" in report.cases[0].message


def test_an_outputs_gradients_are_judged_with_it():
    gate, up, grad_out = torch.randn(3, 8, 64).bfloat16().unbind()
    out = F.silu(gate.requires_grad_()) * up.requires_grad_()
    out.backward(grad_out)
    tensors = {"gate": gate, "up": up, "grad_out": grad_out, "grad_gate": gate.grad}
    ulpgate.assert_output(out, op="swiglu", grad_up=up.grad, **tensors)
    with pytest.raises(AssertionError, match="in grad_up"):
        ulpgate.assert_output(out, op="swiglu", grad_up=gate.grad, **tensors)


def test_a_missing_device_is_refused():
    with pytest.raises(ulpgate.SetupError, match="cannot use the device 'cuda:99'"):
        ulpgate.check(rms_norm, op="rms_norm", device="cuda:99")


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "float8_e4m3fn", "int16", "bool"])
def test_views_and_gradients_do_not_matter(dtype):
    values = (torch.arange(24.0).reshape(4, 6) % 5).to(getattr(torch, dtype))
    view = values.t()[1::2, None].expand(3, 2, 4)
    ulpgate.assert_close(view, view.clone().requires_grad_(view.is_floating_point()))
    with pytest.raises(AssertionError):
        ulpgate.assert_close(view, values.t()[::2, None].expand(3, 2, 4))


def test_the_negative_bit_and_other_frameworks_are_honoured():
    values = torch.tensor([1.5, -2.0])
    ulpgate.assert_close(values._neg_view(), (-values).numpy())
    ulpgate.assert_close(values[0], 1.5, ulp=0)
