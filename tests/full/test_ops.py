"""Every op, forward and backward, against PyTorch."""

import inspect

import faulty_backward
import faulty_forward
import newer_faults
import pytest
import reported_backward
import reported_forward
import torch
from pytorch_ops import FORWARD_ONLY, features_of, implementations
from sweep_ops import OPS, case_names, sharing_budgets, sweep

import ulpgate

# In the other cases, results cancel to less than fp64's own noise, and so round either way.
BACKWARD = {
    "rms_norm": ["weight_offset", "other_offset", "large_eps"],
    "attention": [
        "gqa_full",
        "cross",
        "more_keys",
        "padded",
        "all_features",
        "window_two_sided",
        "softcap_near",
        "bias_for_any_batch",
        "bias_for_any_query",
        "alibi_more_keys",
        "lse+sinks_uncausal",
        "value_dim+varlen_uncausal",
        "varlen_same_totals",
    ],
    "rope": ["partial", "odd_interleaved"],
    "softmax": ["causal", "padded", "minus_infinity"],
    "cross_entropy": ["smoothed", "ignored_class", "minus_infinity", "smoothed_shards"],
    "linear": ["odd", "bias_odd", "fp8_gradients_row_scales"],
    "add_rms_norm": ["odd", "other_offset"],
    "geglu": ["odd", "odd_tanh"],
    "linear_cross_entropy": ["odd", "summed", "smoothed"],
    "grouped_linear": ["odd", "empty_groups"],
    "moe_route": ["sigmoid", "sigmoid_renormalised"],
}
FORWARD = {
    "attention": ["paged_shared", "paged_empty", "paged+varlen", "paged+window", "lse_no_key"],
    "linear": ["fp8_row_scales", "fp8_e5m2", "blocks_odd", "mxfp8_odd", "mxfp4_odd", "nvfp4_bias"],
    "quantize": ["tiles_odd", "int8_ties", "mxfp8_near_powers", "mxfp4_ties", "nvfp4_wide_range"],
    "moe_route": ["renormalised"],
    "adamw": ["first_step", "late", "strong_decay"],
}
# The share of elements with the same fp32 bits, where it is not 99.9%. Two fp64 results differ
# where terms cancel (PyTorch's 1 + erf, the gradients of a query with one key), and at ties
# (0.9 m + 0.1 g).
SAME_BITS = {"all_features": 0.9, "value_dim+varlen_uncausal": 0.99, "geglu": 0.99, "adamw": 0.99}


@pytest.fixture(autouse=True)
def _sharing_budgets():
    with sharing_budgets():
        yield


@pytest.mark.headline
@pytest.mark.parametrize("op", OPS)
def test_references_and_gradients_equal_pytorch_in_fp64(op):
    name, plain = next(iter(implementations(torch.float64)[op].items()))

    def in_fp64(*inputs, **arguments):
        def widened(each):
            return each.double() if torch.is_tensor(each) and each.dtype == torch.float32 else each

        def narrowed(each):
            return each.float() if each.dtype == torch.float64 else each

        result = plain(
            *map(widened, inputs), **{key: widened(each) for key, each in arguments.items()}
        )
        return tuple(map(narrowed, result)) if isinstance(result, tuple) else narrowed(result)

    in_fp64.__signature__ = inspect.signature(plain)
    arguments = {"op": op, "dtype": torch.float32, "features": features_of(op, name)}
    cases = [*ulpgate.check(in_fp64, cases=["normal", *FORWARD.get(op, [])], **arguments).cases]
    if op not in FORWARD_ONLY:
        cases += ulpgate.check(
            in_fp64, cases=["normal", *BACKWARD.get(op, ["odd"])], backward=True, **arguments
        ).cases
    for case in cases:
        assert case.verdict == "pass", case.message
        outputs = case.details.get("outputs", {"out": case})
        shares = {name: each["correctly_rounded"] for name, each in outputs.items()}
        assert len(shares) > case.case.endswith("backward")
        shares.pop("experts", None)  # their order is free
        least = SAME_BITS.get(case.case.removesuffix(".backward"), SAME_BITS.get(op, 0.999))
        assert min(shares.values()) > least, (case.case, shares)


def is_known(case):
    """What docs/ops.md shows: PyTorch's 16-bit sums, and values that 16 bits cannot hold."""
    has_huge_scores = "low_scores" in case.case or "window_large_hidden" in case.case
    if case.kernel.startswith("eager") and case.op == "attention" and has_huge_scores:
        return case.dtype != "fp32" and case.verdict == "inconclusive"
    if (case.kernel, case.op, case.case) == ("eager", "adamw", "unused_rows"):
        return case.dtype == "fp16" and case.verdict == "inconclusive"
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


@pytest.mark.parametrize("fault", newer_faults.FAULTS, ids=lambda fault: fault.name)
def test_a_fault_in_a_feature_or_a_fused_op_fails_a_case_that_its_fix_passes(fault):
    options = {
        "op": fault.op,
        "dtype": fault.dtype,
        "features": fault.features,
        "backward": fault.backward,
        **fault.attributes,
    }
    plain = case_names(fault.op, fault.backward, [])
    names = sorted(case_names(fault.op, fault.backward, fault.features), key=plain.__contains__)
    failing = (
        n for n in names if ulpgate.check(fault.faulty, cases=n, **options).verdict == "fail"
    )
    ulpgate.assert_kernel(fault.fixed, cases=next(failing), **options)
