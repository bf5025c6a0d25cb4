"""Whose fault a failure is, and what it is put down to."""

import ml_dtypes
import numpy as np
import pytest

import ulpgate
from ulpgate import _frameworks


def layer_norm(x, weight, bias, eps):
    centred = x.astype(np.float64) - x.mean(-1, keepdims=True, dtype=np.float64)
    root = np.sqrt(np.square(centred).mean(-1, keepdims=True) + eps)
    return (centred / root * weight.astype(float) + bias.astype(float)).astype(x.dtype)


def checked(fn, **arguments):
    return ulpgate.check(fn, **{"op": "layer_norm", "dtype": np.float32} | arguments)


def causes_of(report):
    return {each["name"] for case in report.cases for each in case["likely"]}


@pytest.mark.parametrize("error", ["uncorrectable ECC error encountered", "out of memory"])
def test_a_fault_of_the_machine_fails_no_kernel(error):
    def kernel(*inputs, eps):
        raise RuntimeError(f"CUDA error: {error}")

    assert checked(kernel, cases="normal").verdict == "inconclusive"


def test_the_report_survives_a_sticky_error_and_names_its_case(monkeypatch):
    def broken(*arguments):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def kernel(x, weight, bias, eps):
        if x.shape[1] == 67:
            monkeypatch.setattr(_frameworks.NumPy, "upload", broken)
            broken()
        return layer_norm(x, weight, bias, eps)

    report = checked(kernel)
    assert report.cases[0].verdict == "pass"
    assert [case.case for case in report.cases if case.verdict == "fail"] == ["odd"]
    assert "after odd in fp32" in report.json["coverage"]["not_checked"][-1]["what"]


def test_two_faults_are_both_explained():
    def kernel(x, weight, bias, eps):
        mean = x.mean(-1, keepdims=True)
        variance = np.square(x).mean(-1, keepdims=True) - mean * mean
        with np.errstate(invalid="ignore"):
            return (x - mean) / np.sqrt(variance + np.float32(1e-5)) * weight + bias

    text = str(checked(kernel))
    assert "the variance is taken in one pass" in text
    assert "matches if eps is" in text


def test_an_output_of_nans_has_a_cause():
    def kernel(x, weight, bias, eps):
        return x * np.float32("nan")

    assert causes_of(checked(kernel, cases="normal")) == {"spread_nan"}


def test_partial_sums_in_16_bits_are_named_and_can_be_allowed():
    def kernel(x, weight):
        parts = zip(*(np.array_split(t.astype(np.float32), 8, 1) for t in (x, weight)), strict=True)
        return sum((a @ b.T).astype(x.dtype).astype(np.float32) for a, b in parts).astype(x.dtype)

    arguments = {"op": "linear", "dtype": ml_dtypes.bfloat16, "cases": "normal"}
    report = ulpgate.check(kernel, **arguments)
    assert causes_of(report) == {"partial_sums"}
    assert 'allow="partial_sums"' in str(report)
    assert ulpgate.check(kernel, allow="partial_sums", **arguments)
