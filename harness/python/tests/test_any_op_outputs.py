"""All that comes out of a kernel is judged against its reference."""

import copy
import dataclasses
import types

import pytest

import ulpgate

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
X = torch.randn(24, 32, generator=torch.Generator().manual_seed(0))


def check(kernel, reference, **arguments):
    return ulpgate.check(kernel, reference=reference, inputs=X, cases="given", **arguments)


def wrong_outputs(report):
    return {case["output"] for case in report.cases if case.verdict == "fail"}


@dataclasses.dataclass(slots=True)
class Statistics:
    mean: object
    kind: str = "mean"


@pytest.mark.parametrize("holder", [Statistics, lambda mean: types.SimpleNamespace(mean=mean)])
def test_the_fields_of_an_object(holder):
    def reference(x):
        return x * 2, holder(x.mean(-1))

    assert check(reference, reference)
    assert wrong_outputs(check(lambda x: (x * 2, holder(x.sum(-1))), reference)) == {"out[1].mean"}


def test_a_text_must_be_equal():
    report = check(lambda x: Statistics(x + 1, "sum"), lambda x: Statistics(x + 1))
    assert "out.kind is 'sum', and not 'mean'" in str(report)


def test_python_numbers():
    def reference(x):
        return x.square().sum().item() / len(x), len(x), 5.0

    assert check(lambda x: (x.double().square().sum().item() / 24, 24, 5), reference)
    assert wrong_outputs(check(lambda x: (reference(x)[0] * 1.001, 24, 5), reference)) == {"out[0]"}
    assert wrong_outputs(check(lambda x: (reference(x)[0], 23, 1.0), reference)) == {
        "out[1]",
        "out[2]",
    }


class ScaledGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.factor, None


class Linear(nn.Module):
    """With names of its own."""

    def __init__(self, plain, factor):
        super().__init__()
        self.w, self.b, self.factor = copy.deepcopy(plain.weight), copy.deepcopy(plain.bias), factor

    def forward(self, x):
        return x @ ScaledGradient.apply(self.w, self.factor).T + self.b


def test_the_gradients_of_parameters():
    plain = nn.Linear(32, 16)
    report = check(Linear(plain, 1), plain, backward=True)
    assert report
    assert {case["output"] for case in report.cases} == {
        "out",
        "grad_input",
        "grad_weight",
        "grad_bias",
    }
    wrong = Linear(plain, -5)
    for kernel, reference in ((wrong, plain), (lambda x: wrong(x), lambda x: plain(x))):
        report = check(kernel, reference, backward=True)
        assert wrong_outputs(report) == {"grad_weight"}
        assert "is -5, and not 1" in str(report)
    assert plain.weight.grad is None


def test_a_parameter_that_the_kernel_lacks_is_not_checked():
    plain = nn.Linear(32, 16)
    report = check(lambda x: F.linear(x, plain.weight.detach(), plain.bias), plain, backward=True)
    assert report.verdict == "inconclusive"
    assert "Not checked: grad_weight" in str(report)


def test_an_embedding_has_only_integers_and_parameters():
    plain = nn.Embedding(50, 16)
    arguments = {"reference": plain, "inputs": torch.arange(40) * 7 % 11, "backward": True}
    assert ulpgate.check(copy.deepcopy(plain), **arguments)
    by_frequency = copy.deepcopy(plain)
    by_frequency.scale_grad_by_freq = True
    assert wrong_outputs(ulpgate.check(by_frequency, **arguments)) == {"grad_weight"}


def test_buffers_are_judged_and_left_as_they_were():
    plain = nn.BatchNorm1d(32)
    assert check(nn.BatchNorm1d(32), plain, backward=True)
    other = nn.BatchNorm1d(32, momentum=0.2)
    assert wrong_outputs(check(other, plain)) == {"running_mean", "running_var"}
    assert not (plain.running_mean.any() or other.running_mean.any() or plain.num_batches_tracked)


def test_a_buffer_that_should_stay_must_stay():
    class Drifting(nn.BatchNorm1d):
        def forward(self, x):
            out = super().forward(x)
            self.running_mean += 1
            return out

    report = check(Drifting(32).eval(), nn.BatchNorm1d(32).eval())
    assert "it changed the buffer running_mean" in str(report)


def test_a_gradient_that_is_exactly_zero_needs_no_doubt():
    layer = nn.Linear(32, 8)

    def centred(x):
        return layer(x).softmax(0)

    assert check(centred, centred, backward=True)


def test_an_overwritten_grad_out_fails():
    class Clobbering(ScaledGradient):
        @staticmethod
        def backward(ctx, grad):
            kept = grad.clone()
            grad.zero_()
            return kept, None

    def kernel(x):
        return Clobbering.apply(x.sin(), 1)

    assert "of its input grad_out" in str(check(kernel, torch.sin, backward=True))
    assert check(kernel, torch.sin, backward=True, features="in_place")


def test_weights_that_start_as_ones_or_zeros_get_other_values():
    class WithoutBias(nn.LayerNorm):
        def forward(self, x):
            return F.layer_norm(x, (32,), self.weight)

    plain, arguments = nn.LayerNorm(32), {"inputs": X, "cases": ["given", "other_weights"]}
    assert ulpgate.check(nn.Sequential(nn.LayerNorm(32)), reference=plain, **arguments)
    report = ulpgate.check(WithoutBias(32), reference=plain, **arguments)
    assert [case.verdict for case in report.cases] == ["pass", "fail"]
    assert not plain.bias.any()
    report = ulpgate.assert_kernel(lambda x: F.layer_norm(x, (32,)), reference=plain, inputs=X)
    assert "weights (weight is all ones or all zeros)" in str(report)
