"""The values, sizes and strides that a check against a reference tries."""

import pytest

import ulpgate

torch = pytest.importorskip("torch")
F = torch.nn.functional


def rows(rows=8, n=96):
    return torch.randn(rows, n), torch.randn(n)


torch.manual_seed(0)
X, W = rows()


def failing(kernel, reference, inputs=(X, W), **arguments):
    report = ulpgate.check(kernel, reference=reference, inputs=inputs, **arguments)
    return {case.case.partition(".")[0] for case in report.cases if case.verdict != "pass"}


def norm(x, w, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], w, eps=eps)


def test_every_input_gets_large():
    def naive(w, x):
        return x.exp() / x.exp().sum(-1, keepdim=True) * w

    assert "x_large" in failing(naive, lambda w, x: x.softmax(-1) * w, (W, X))


def test_an_offset_shows_a_variance_in_one_pass():
    def one_pass(x, w):
        mean = x.mean(-1, keepdim=True)
        return (x - mean) * (x.square().mean(-1, keepdim=True) - mean * mean + 1e-5).rsqrt() * w

    found = failing(one_pass, norm)
    assert "first_offset" in found
    assert "given" not in found


def test_a_zero_row_shows_a_missing_floor():
    def scaled(x, floor=1e-30):
        return x / x.abs().amax(-1, keepdim=True).clamp(min=floor)

    assert failing(lambda x: scaled(x, 0.0), scaled, X) == {"zero_rows"}


def test_inputs_keep_to_the_references_domain():
    assert not failing(lambda x: 1 / x.sqrt(), torch.rsqrt, X.abs())
    assert failing(lambda x: x.clone(), torch.relu, X.abs()) == {"first_signed"}


def test_a_mask_stays_a_mask_and_equal_halves_stay_equal():
    mask, table = (X > 0).float(), W[:48].repeat(2).expand(8, -1).contiguous()

    def reference(x, mask, table):
        return x * mask * table

    def kernel(x, mask, table):
        return x.where(mask > 0, 0) * table[:, :48].repeat(1, 2)

    assert not failing(kernel, reference, (X, mask, table), features="fixed_sizes")


def drops_the_tail(x, w):
    out = x * w
    out[:, x.shape[1] // 8 * 8 :] = 0
    return out


def test_sizes_vary_by_slicing_and_by_a_maker():
    assert failing(drops_the_tail, torch.mul) == {"input0_axis1_odd", "input0_axis1_long"}
    assert failing(drops_the_tail, torch.mul, rows) == {"n_odd", "n_long"}
    assert not failing(drops_the_tail, torch.mul, rows, limits={"n": (8, None, 8)})
    assert not failing(drops_the_tail, torch.mul, features="fixed_sizes")
    assert "given" in failing(drops_the_tail, torch.mul, rows, shapes={"n": 13}, cases="given")
    with pytest.raises(ulpgate.SetupError, match="the sizes that vary are: rows, n"):
        failing(drops_the_tail, torch.mul, rows, limits={"width": (8, None)})


def test_a_kernel_may_refuse_sliced_sizes_but_not_a_makers():
    def picky(x, w):
        assert x.shape[1] == 96
        return x * w

    report = ulpgate.assert_kernel(picky, reference=lambda x, w: x * w, inputs=(X, W))
    assert "it raises at other sizes of x_axis1" in str(report)
    assert "n_odd" in failing(picky, torch.mul, rows)


def test_a_size_that_an_argument_or_an_offset_gives_is_kept():
    def kernel(x, ends, n):
        assert x.shape[1] == n
        return x[: ends[-1]].sin()

    inputs = X, torch.tensor([3, 8]), 96
    report = ulpgate.assert_kernel(kernel, reference=lambda x, ends, n: x.sin(), inputs=inputs)
    assert not [case for case in report.cases if case.case.startswith("x_axis")]


def test_a_real_argument_varies_and_so_does_a_makers_flag():
    report = ulpgate.check(lambda x, w, eps: norm(x, w), reference=norm, inputs=(X, W), eps=1e-5)
    assert [case.case for case in report.cases if case.verdict == "fail"] == ["eps_changed"]
    assert "`eps` is 1e-05, and not 0.01" in str(report)

    def reference(x, is_negated):
        return -x if is_negated else x.clone()

    def maker(is_negated=False):
        return X, is_negated

    assert failing(lambda x, _: x.clone(), reference, maker) >= {"is_negated_true"}


def test_declared_strides_are_tried():
    def assumes_contiguous(x, w):
        return x.as_strided(x.shape, (x.shape[1], 1)) * w

    report = ulpgate.assert_kernel(assumes_contiguous, reference=torch.mul, inputs=(X, W))
    assert "strides (they are as given: strided)" in str(report)
    assert failing(assumes_contiguous, torch.mul, features="strided") == {"padded_rows"}


def test_batch_invariance_is_reported_and_can_be_required():
    def by_batch(x, w):
        return x * w * 3 if len(x) > 1 else x * (w * 3)

    arguments = {"reference": lambda x, w: x * w * 3, "inputs": (X, W)}
    assert "Not batch-invariant" in str(ulpgate.assert_kernel(by_batch, **arguments))
    assert failing(by_batch, require="batch-invariant", **arguments) == {"last_row"}
    assert not failing(arguments["reference"], require="batch-invariant", **arguments)


def test_an_unknown_case_is_refused_with_the_names():
    with pytest.raises(ulpgate.SetupError, match=r"cases= takes .*zero_rows, not 'zeros'"):
        failing(norm, norm, cases="zeros")


def test_inputs_come_near_a_tiny_epsilon():
    def added(x):
        return x / (x.norm(dim=1, keepdim=True) + 1e-12)

    assert "near_epsilon" in failing(added, F.normalize, X.bfloat16().float())
