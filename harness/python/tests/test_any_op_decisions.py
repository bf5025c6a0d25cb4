"""Where noise or a tie leaves a decision open, either answer is right if the rest agrees."""

from functools import partial

import pytest

import ulpgate

torch = pytest.importorskip("torch")
QUANTISERS = pytest.importorskip("quantisers").QUANTISERS
F = torch.nn.functional


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).bfloat16()


X = randn(16, 256)


def verdict(kernel, reference, inputs=X, cases="given", **arguments):
    report = ulpgate.check(kernel, reference=reference, inputs=inputs, cases=cases, **arguments)
    print(report)
    return report.verdict


@pytest.mark.parametrize("name", QUANTISERS)
def test_a_quantiser_passes_in_each_right_form_and_fails_in_each_wrong_one(name):
    plain = QUANTISERS[name]
    assert verdict(plain, plain, cases=None) == "pass"
    assert verdict(partial(plain, form="other"), plain, cases=None) == "pass"
    assert verdict(plain, partial(plain, form="other")) == "pass"
    assert verdict(partial(plain, form="truncates"), plain) == "fail"
    assert verdict(partial(plain, form="wrong_scale"), plain) == "fail"


def test_a_tie_excuses_only_its_own_element():
    int8 = QUANTISERS["int8"]
    assert verdict(lambda x: (int8(x)[0] * 0, int8(x)[1]), int8) == "fail"

    def one_off(x):
        codes, scale = int8(x, "other")
        codes[3, x[3].abs().argmin()] += 1
        return codes, scale

    report = ulpgate.check(one_off, reference=int8, inputs=X, cases="given")
    assert "1 of the 4,096 elements of out[0] differ" in str(report)


def test_codes_must_agree_with_the_scale_that_is_given():
    x = X.clamp(-1.5, 1.5)
    x[:, ::32] = 2  # so log2 is a whole number, and noise could take it lower

    def quantised(x, lower_scale=0, lower_for_codes=0):
        blocks = x.float().unflatten(-1, (-1, 32))
        exponent = blocks.abs().amax(-1, keepdim=True).log2().floor() - 4
        codes = (blocks / (exponent - lower_for_codes).exp2()).round().to(torch.int8)
        return codes, (exponent - lower_scale + 127).to(torch.uint8)

    assert verdict(partial(quantised, lower_scale=1, lower_for_codes=1), quantised, x) == "pass"
    assert verdict(partial(quantised, lower_scale=1), quantised, x) == "fail"
    assert verdict(partial(quantised, lower_for_codes=1), quantised, x) == "fail"


def test_a_decision_after_a_cast_that_a_kernel_may_leave_out():
    def quantised(x, y):
        return (x * y * 5).round()

    def fused(x, y):
        return quantised(x.float(), y.float()).to(x.dtype)

    def in_between(x, y):
        return ((x * y).float() * 5).round().to(x.dtype)

    inputs = X, randn(16, 256, seed=1)
    for kernel in (quantised, fused, in_between):
        assert verdict(kernel, quantised, inputs) == "pass"
    assert verdict(lambda x, y: (x * y * 5).floor(), quantised, inputs) == "fail"


def test_ties_that_feed_a_product():
    def linear(x, w, form="plain"):
        codes, scale = QUANTISERS["int8"](x, form)
        return codes.float() @ w.float().T * scale

    inputs = (X * 8).round(), randn(24, 256)
    inputs[0][:, 0] = 254  # so half of the values are ties
    assert verdict(partial(linear, form="other"), linear, inputs) == "pass"
    assert verdict(lambda x, w: linear(x.roll(1, 0), w), linear, inputs) == "fail"


def test_packed_inputs():
    def dequantised(codes, scale, low=0):
        halves = [codes.view(torch.uint8) >> shift & 15 for shift in (low, 4 - low)]
        levels = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
        return (
            torch.cat([levels, -levels])[torch.stack(halves, -1).flatten(-2).long()] * scale.float()
        )

    inputs = QUANTISERS["mxfp4"](X)
    assert verdict(dequantised, dequantised, inputs, cases=None) == "pass"
    assert verdict(partial(dequantised, low=4), dequantised, inputs) == "fail"


def test_a_mask_of_zeros_and_ones_has_no_ties_and_nor_has_a_guard():
    def masked(x, mask):
        return x.where(mask > 0, 0)

    assert verdict(lambda x, mask: x.clone(), masked, (X, (X > 0).float())) == "fail"

    def inverse(x):
        return (1 / x).where(x.abs() > 0, 0)

    assert verdict(torch.reciprocal, inverse, X.relu()) == "fail"


LOGITS = (randn(64, 24) * 4).round() / 4
OTHERS = randn(64, 24, seed=1)


def routed(logits, others, last_first=False, disagrees=False, returns_places=True):
    usual = logits.float().softmax(-1).topk(4).indices
    turned = 23 - logits.flip(-1).sort(descending=True, stable=True).indices[:, :4]
    places = turned if last_first else usual
    weights = others.gather(-1, usual if disagrees else places)
    return (weights, places.int()) if returns_places else weights.float().sum(-1)


def test_a_top_k_may_break_ties_its_own_way():
    inputs = LOGITS, OTHERS
    assert not torch.equal(routed(*inputs)[1], routed(*inputs, True)[1])
    assert verdict(partial(routed, last_first=True), routed, inputs, cases=None) == "pass"
    assert verdict(partial(routed, last_first=True, disagrees=True), routed, inputs) == "fail"
    hidden = partial(routed, returns_places=False)
    assert verdict(partial(hidden, last_first=True), hidden, inputs, backward=False) == "pass"
    assert verdict(lambda logits, others: hidden(-logits, others), hidden, inputs) == "fail"


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (lambda x: x.topk(4).indices.flip(-1), "pass"),
        (lambda x: x.topk(5).indices[:, 1:], "fail"),
        (lambda x: x.topk(4).indices[:, [0, 0, 1, 2]], "fail"),
    ],
)
def test_an_unsorted_top_k_may_come_in_any_order(kernel, expected):
    assert verdict(kernel, lambda x: x.topk(4, sorted=False).indices, LOGITS) == expected


def test_an_argmax_may_take_any_of_equal_values():
    assert verdict(lambda x: 23 - x.flip(-1).argmax(-1), lambda x: x.argmax(-1), LOGITS) == "pass"


def dropped(x, residual, rate=0.1, factor=1 / 0.9):
    kept = torch.rand(x.shape) >= rate
    return (x.float() * kept * factor + residual.float()).to(x.dtype)


def test_dropouts_mask_is_recovered_and_its_rate_tested():
    def reference(x, residual):
        return F.dropout(x, 0.1) + residual

    torch.manual_seed(1)
    inputs = X, randn(16, 256, seed=1)
    assert verdict(dropped, reference, inputs, backward=True) == "pass"
    assert verdict(partial(dropped, factor=1), reference, inputs) == "fail"
    report = ulpgate.check(
        partial(dropped, rate=0.2), reference=reference, inputs=inputs, cases="given"
    )
    assert "of the elements, and not 10.00%" in str(report)

    def same_in_each_row(x, residual):
        return (x.float() * (torch.rand(256) > 0.1) / 0.9 + residual).to(x.dtype)

    assert verdict(same_in_each_row, reference, inputs) == "fail"

    def other_mask_going_back(x, residual):
        first, second = dropped(x, residual), dropped(x, residual)
        return first.detach() + (second - second.detach())

    assert verdict(other_mask_going_back, reference, inputs, backward=True) == "fail"


def test_a_reference_draws_from_a_gpus_generator_with_a_seed_of_its_own(monkeypatch):
    generator, draws = torch.Generator(), set()
    stand_ins = {
        "is_initialized": lambda: True,
        "device_count": lambda: 1,
        "get_rng_state": lambda _: generator.get_state(),
        "set_rng_state": lambda state, _: generator.set_state(state),
        "manual_seed_all": generator.manual_seed,
    }
    for name, function in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, function)

    def reference(x):
        draws.add(float(torch.rand((), generator=generator)))
        return x * 2

    for seed in (1, 2):
        before = generator.manual_seed(seed).get_state()
        ulpgate.check(lambda x: x * 2, reference=reference, inputs=X, cases="given")
        assert torch.equal(generator.get_state(), before)
    assert len(draws) == 1


def test_a_mask_that_no_output_shows_is_inconclusive():
    def reference(x):
        return F.dropout(x.float(), 0.5).sum(-1)

    torch.manual_seed(1)
    assert verdict(reference, reference) == "inconclusive"


def test_experts_that_are_chosen_in_a_loop():
    def mixture(logits, x, factor=1):
        weights, experts = logits.float().softmax(-1).topk(2)
        out = torch.zeros_like(x)
        for expert in (experts.flatten().bincount() > 0).nonzero():
            tokens, place = (experts == expert.item()).nonzero(as_tuple=True)
            out.index_add_(0, tokens, x[tokens] * weights[tokens, place, None] * factor)
        return out

    inputs = OTHERS[:12, :4].float(), X[:12, :8].float()
    inputs[0][5] = 0  # all its experts tie
    assert verdict(mixture, mixture, inputs) == "pass"
    assert verdict(partial(mixture, factor=1.1), mixture, inputs) == "fail"


def test_a_rounding_by_a_magic_number_is_as_strict_as_any():
    def by_bits(x):
        whole = (x.float() * 1.7 + 1.5 * 2**23).view(torch.int32)
        whole -= 0x4B400000
        return whole

    assert verdict(lambda x: (x.float() * 1.7).round().int(), by_bits) == "pass"
    assert verdict(lambda x: (x.float() * 1.7).int(), by_bits) == "fail"
