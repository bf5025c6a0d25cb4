"""One fault of a kernel must not hide another."""

import pytest

import ulpgate

torch = pytest.importorskip("torch")


def norm(x, weight, eps):
    return torch.nn.functional.rms_norm(x.float(), weight.shape, weight.float(), eps)


def test_a_cause_from_earlier_cases_does_not_cover_one_wrong_element():
    def kernel(x, weight, eps):
        out = (norm(x, weight, eps).view(torch.int32) & -65536).view(torch.float32).to(x.dtype)
        if x.shape[-1] > 16000:
            out[0, -1] = 0
        return out

    report = ulpgate.check(kernel, "rms_norm", dtype="bf16", cases=["normal", "long", "long_odd"])
    causes = {case.case: [each["name"] for each in case["likely"]] for case in report.cases}
    assert causes == {"normal": ["truncation"], "long": ["truncation"], "long_odd": []}
    assert "out[0, 16410] = 0" in report.text


def test_faults_in_different_gradients_are_reported_apart():
    def kernel(x, weight, eps):
        x, weight = x.view_as(x), weight.view_as(weight)
        if x.requires_grad:
            (x if x.shape[-1] == 67 else weight).register_hook(lambda gradient: gradient * 1.37)
        return norm(x, weight, eps).to(x.dtype)

    cases = ["normal.backward", "odd.backward"]
    report = ulpgate.check(kernel, "rms_norm", dtype="bf16", cases=cases)
    assert "grad_x[" in report.text
    assert "grad_weight[" in report.text
