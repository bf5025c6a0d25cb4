"""Every op, forward and backward, against PyTorch."""

import faulty_backward
import faulty_forward
import pytest
import reported_backward
import reported_forward
import torch
from pytorch_ops import FEATURES, implementations
from sweep_ops import OPS, case_names, sharing_budgets, sweep

import ulpgate


@pytest.fixture(autouse=True)
def _sharing_budgets():
    with sharing_budgets():
        yield


@pytest.mark.headline
@pytest.mark.parametrize("op", OPS)
def test_references_and_gradients_equal_pytorch_in_fp64(op):
    plain = next(iter(implementations(torch.float64)[op].values()))

    def in_fp64(*inputs, **attributes):
        doubled = [each.double() if each.is_floating_point() else each for each in inputs]
        return plain(*doubled, **attributes).float()

    # In the other cases, results cancel to less than fp64's own noise, and so round either way.
    cases = {
        "rms_norm": ["weight_offset", "other_offset", "large_eps"],
        "attention": ["gqa_full", "cross", "more_keys", "padded", "all_features"],
        "rope": ["partial", "odd_interleaved"],
        "softmax": ["causal", "padded", "minus_infinity"],
        "cross_entropy": ["smoothed", "ignored_class", "minus_infinity", "smoothed_shards"],
    }.get(op, ["odd"])
    arguments = {"op": op, "dtype": torch.float32, "features": FEATURES.get(op, [])}
    report = ulpgate.assert_kernel(in_fp64, cases=["normal", *cases], backward=True, **arguments)
    for case in report.cases:
        shares = {name: each["correctly_rounded"] for name, each in case["outputs"].items()}
        assert len(shares) > 1
        assert min(shares.values()) > (0.9 if case.case.startswith("all_f") else 0.999), shares
    if op == "linear":
        assert ulpgate.check(in_fp64, cases=["fp8_row_scales", "fp8_e5m2"], ulp=0, **arguments)


def is_known(case):
    """What docs/ops.md shows: PyTorch's 16-bit sums, and scores that 16 bits cannot hold."""
    if case.kernel == "eager" and case.op == "attention" and "low_scores" in case.case:
        return case.dtype != "fp32" and case.verdict == "inconclusive"
    is_narrow_backward = case.case.endswith("backward") and case.dtype != "fp32"
    sums = {"layer_norm": ("grad_weight", "grad_bias"), "attention": ("grad_q", "grad_k", "grad_v")}
    return (
        case.kernel == "pytorch" and is_narrow_backward and case["output"] in sums.get(case.op, ())
    )


@pytest.mark.parametrize("op", OPS)
def test_pytorch_and_every_recipe_pass(op):
    cases = sweep(op, range(100, 101), stride=6)
    assert [case for case in cases if case.verdict != "pass" and not is_known(case)] == []


def checked(entry, backward):
    arguments = {"op": entry.op, "dtype": entry.dtype, "features": entry.features}
    names = case_names(entry.op, backward, entry.features)
    return (ulpgate.check(entry.fn, backward=backward, cases=name, **arguments) for name in names)


@pytest.mark.parametrize("module", [faulty_forward, faulty_backward], ids=["forward", "backward"])
def test_every_fault_fails_and_no_control_does(module):
    backward = module is faulty_backward
    missed = [
        f.name for f in module.FAULTS if all(r.verdict != "fail" for r in checked(f, backward))
    ]
    assert missed == []
    for control in module.CONTROLS:
        arguments = {"op": control.op, "dtype": control.dtype, "backward": backward}
        ulpgate.assert_kernel(control.fn, cases=["normal", "odd"], **arguments)


@pytest.mark.parametrize(
    "fault", reported_forward.FAULTS + reported_backward.FAULTS, ids=lambda fault: fault.name
)
def test_a_reported_fault_fails_a_case_that_its_fix_passes(fault):
    options = {
        "op": fault.op,
        "dtype": fault.dtype,
        "features": fault.features,
        "backward": fault.backward,
        "require": ["backward-twice"] * fault.name.endswith("saved_buffers_overwritten"),
    }
    names = case_names(fault.op, fault.backward, fault.features)
    failing = (
        n for n in names if ulpgate.check(fault.faulty, cases=n, **options).verdict == "fail"
    )
    ulpgate.assert_kernel(fault.fixed, cases=next(failing), **options)
