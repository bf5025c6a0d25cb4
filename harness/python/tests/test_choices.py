"""Outputs that are choices: quantised codes, their scales, and a router's experts."""

import json

import pytest

import ulpgate

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")
MXFP4 = {"format": "e2m1", "block": [1, 4], "scale_format": "e8m0"}


def failure_of(out, op, **arguments):
    with pytest.raises(AssertionError) as raised:
        ulpgate.assert_output(out, op, **arguments)
    return str(raised.value)


def codes(*rows):
    return torch.tensor(rows, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("format", "block", "values", "scale"),
    [
        # Every tie of fp4 goes to the even code, and 7 is clamped.
        ("e2m1", [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, -7], [0, 1, 1, 2, 2, 4, 4, -6], 1),
        ("e2m1", [3.99 * 2**-20, 2**-22], [6, 0.5], 2**-21),
        ("e4m3", [511, 17, 2**-10, 3 * 2**-10], [448, 16, 0, 2**-8], 1),
        ("e5m2", [1.0, -0.5625], [32768, -16384], 2**-15),
        ("e4m3", [2.0**-130, 0], [0.125, 0], 2**-127),
    ],
)
def test_the_rules_of_the_microscaling_specification(format, block, values, scale):
    attributes = {"format": format, "block": [1, 32], "scale_format": "e8m0"}
    found = ulpgate.reference("quantize", x=torch.tensor([block]), **attributes)
    assert [each.tolist() for each in found] == [[values], [[scale]]]


def test_packed_codes_are_read_in_each_of_their_forms(shell):
    x, out, scale = torch.tensor([[5, 1.25, 7, -0.6]]), codes([0x26, 0x97]), codes([127])
    ulpgate.assert_output((out, scale), "quantize", x=x, **MXFP4)
    typed = {
        "x": x,
        "out": out.view(torch.float4_e2m1fn_x2),
        "scale": scale.view(torch.float8_e8m0fnu),
    }
    torch.save(typed | {"block": torch.tensor([1, 4])}, "a.pt")
    safetensors.save_file(typed, "b.safetensors", {"format": "pt"})
    report = json.loads(shell("ulpgate judge --json a.pt b.safetensors --set block=[1,4]").stdout)
    assert [(case["op"], case["verdict"]) for case in report["cases"]] == [("quantize", "pass")] * 2
    swapped = (codes([0x62, 0x79]), scale)
    assert 'fp4_order="high_first"' in failure_of(swapped, "quantize", x=x, **MXFP4)


def test_a_saved_failure_in_fp4_fails_again_and_opens_in_pytorch(shell):
    def zeros(x, **_):
        rows, n = x.shape
        return torch.zeros(rows, n // 2).byte(), torch.full((rows, -(-n // 32)), 127).byte()

    (case,) = ulpgate.check(zeros, "quantize", dtype="bf16", cases="mxfp4_normal").cases
    assert safetensors.load_file(case.saved)["out"].dtype == torch.float4_e2m1fn_x2
    assert "in scale" in shell(f"ulpgate judge {case.saved}").stdout


def test_codes_are_judged_by_the_kernels_own_scale():
    x = torch.randn(8, 64, generator=torch.Generator().manual_seed(0))
    scale = (x.abs().amax(1, keepdim=True) / 448).log2().ceil().exp2()
    outputs = (x / scale).to(torch.float8_e4m3fn), scale.to(torch.float8_e8m0fnu)
    text = failure_of(outputs, "quantize", x=x * 1, block=[1, -1], scale_rounding="ceil")
    assert "out fails too" not in text
    ulpgate.assert_output(outputs, "quantize", x=x, block=[1, -1], scale_rounding="up")


@pytest.mark.parametrize(
    ("experts", "is_right"),
    [
        ([0, 1], True),
        ([2, 0], True),
        ([1, 2], False),
        ([0, 0], False),
        ([0, 3], False),
        ([0, 4], False),
    ],
)
def test_either_of_two_equal_experts_may_be_chosen(experts, is_right):
    logits, experts = torch.tensor([[2.0, 1, 1, 0.999]]), torch.tensor([experts])
    outputs = logits.softmax(-1).gather(1, experts.clamp(max=3)), experts
    if is_right:
        ulpgate.assert_output(outputs, "moe_route", logits=logits)
    else:
        assert "in experts" in failure_of(outputs, "moe_route", logits=logits)


def test_sigmoids_that_fp32_cannot_tell_apart_are_a_tie():
    outputs = torch.ones(1, 1), torch.tensor([[0]])
    attributes = {"top_k": 1, "scoring": "sigmoid"}
    ulpgate.assert_output(outputs, "moe_route", logits=torch.tensor([[20.0, 25]]), **attributes)
    assert "in experts" in failure_of(
        outputs, "moe_route", logits=torch.tensor([[12.0, 25]]), **attributes
    )
