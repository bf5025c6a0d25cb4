"""What works without PyTorch."""

import itertools
import json
import subprocess
import sys
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ulpgate

BF16 = ml_dtypes.bfloat16


def rms_norm(x, weight, eps):
    wide = x.astype(np.float32)
    root = np.sqrt(np.square(wide).mean(-1, keepdims=True) + np.float32(eps))
    return (wide / root * weight.astype(np.float32)).astype(x.dtype)


def eps_outside(x, weight, eps):
    wide = x.astype(np.float32)
    root = np.sqrt(np.square(wide).mean(-1, keepdims=True)) + np.float32(eps)
    return (wide / root * weight.astype(np.float32)).astype(x.dtype)


def checked(fn, **arguments):
    return ulpgate.check(fn, **{"op": "rms_norm", "dtype": BF16, "cases": "normal"} | arguments)


def message_of(fn, **arguments):
    report = checked(fn, **arguments)
    assert report.verdict == "fail"
    assert not report
    return report.cases[0].message


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16])
def test_a_correct_kernel_passes_the_whole_suite(dtype):
    report = ulpgate.assert_kernel(rms_norm, op="rms_norm", dtype=dtype)
    assert len(report.cases) == 86
    assert {(case.kernel, case.device, case["verdict"]) for case in report.cases} == {
        ("rms_norm", "cpu", "pass")
    }
    assert "Untested: index overflow" in str(report)


def test_a_failure_is_explained_and_the_program_replays_it(shell):
    with pytest.raises(AssertionError, match="eps is added outside the square root") as raised:
        ulpgate.assert_kernel(eps_outside, op="rms_norm", dtype=BF16)
    replayed = shell(str(raised.value).split("  replay")[1].strip() + " --json")
    assert replayed.returncode == 1
    assert json.loads(replayed.stdout)["cases"][0]["likely"][0]["name"] == "eps_outside"


def test_a_kernel_that_raises_fails_those_cases_alone():
    def picky(x, weight, eps):
        if x.shape[1] % 8:
            raise ValueError("n must be a multiple of 8")
        return rms_norm(x, weight, eps)

    report = checked(picky, cases=["normal", "odd"])
    assert [case.verdict for case in report.cases] == ["pass", "fail"]
    assert "it raised ValueError: n must be a multiple of 8" in report.cases[1].message
    assert Path(report.cases[1].saved).exists()
    assert checked(picky, cases=["normal", "odd"], limits={"n": (8, None, 8)})


def test_an_interrupt_is_no_verdict():
    def interrupted(x, weight, eps):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        checked(interrupted)


def test_a_result_of_another_kind_fails():
    assert "NoneType, and not a tensor" in message_of(lambda x, weight, eps: None)
    wide = message_of(lambda *args, eps: rms_norm(*args, eps).astype(np.float32))
    assert "fp32[32, 1024], and not bf16[32, 1024]" in wide
    assert "bf16[1024, 32]" in message_of(lambda *args, eps: rms_norm(*args, eps).T)


def test_inputs_and_their_guard_zones_must_come_back_unchanged():
    def in_place(x, weight, eps):
        x[...] = rms_norm(x, weight, eps)
        return x

    def overruns(x, weight, eps):
        np.lib.stride_tricks.as_strided(weight.view("i2"), (weight.size + 1,))[-1] = 0
        return rms_norm(x, weight, eps)

    assert "of its input x" in message_of(in_place)
    assert checked(in_place, features="in_place")
    assert "wrote outside its input weight" in message_of(overruns)


def test_an_unwritten_output_does_not_pass_on_what_memory_held():
    def skips_a_row(x, weight, eps):
        right = rms_norm(x, weight, eps)
        right.copy()
        out = np.empty_like(right)
        out[:-1] = right[:-1]
        return out

    assert "never written, only where rows = 31" in str(checked(skips_a_row))


def test_strides_are_tried_if_they_are_declared():
    def assumes_contiguous(x, weight, eps):
        dense = np.lib.stride_tricks.as_strided(x.view("i2"), x.shape, (2 * x.shape[1], 2))
        return rms_norm(dense.view(BF16), weight, eps)

    assert "mishandles the strides of x" in message_of(
        assumes_contiguous, features="strided", cases="strided_x"
    )
    assert checked(
        rms_norm, features=["any_strides", "huge_index"], cases=["stepped_x", "distant_x"]
    )


def test_determinism_is_reported_and_can_be_required():
    calls = itertools.count()

    def wavering(x, weight, eps):
        return rms_norm(x, weight, eps * (1 + next(calls) % 2 / 8))

    assert checked(wavering).cases[0]["properties"]["deterministic"] is False
    assert "not deterministic" in message_of(wavering, require="deterministic")


def test_rules_seeds_shapes_and_attributes_reach_the_core():
    assert checked(rms_norm, recipe="fused").cases[0].recipe == "fused"
    assert "both are right" in str(checked(rms_norm, recipe="llama"))
    assert checked(rms_norm, ulp=1)
    assert not checked(rms_norm, ulp=0, dtype=np.float32)
    assert checked(rms_norm, seed=1).json != checked(rms_norm).json
    assert checked(rms_norm, eps=np.float32(0.5)).cases[0]["attributes"] == {"eps": 0.5}
    report = checked(eps_outside, shapes=[(14, 96), {"n": 40}], cases=None)
    assert {case["shape"]["n"] for case in report.cases} == {96, 40}
    assert "tiny-14x96" in [case.case for case in report.cases if case.verdict == "fail"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"op": "rmsnorm"}, "The ops are rms_norm"),
        ({"op": None}, "name a built-in op="),
        ({"dtype": np.int32}, "unknown dtype 'int32'"),
        ({"dtype": np.float64}, "does not take fp64"),
        ({"dtype": []}, "nothing would be checked"),
        ({"cases": []}, "nothing would be checked"),
        ({"shapes": []}, "nothing would be checked"),
        ({"shapes": [(1, 2, 3)]}, r"is \(rows, n\)"),
        ({"shapes": {"cols": 4}}, "unknown dimension 'cols'"),
        ({"shapes": {"n": 0}}, "1 or more"),
        ({"shapes": {"rows": 2**31, "n": 2**31}}, "GB of memory"),
        ({"limits": {"n": (9, 15, 8)}}, "no size of n"),
        ({"limits": {"m": (1, 8)}}, "unknown dimension 'm'"),
        ({"features": "mask"}, "cannot test the feature 'mask'"),
        ({"allow": "scores"}, "unknown rounding point"),
        ({"recipe": "flash"}, "no recipe 'flash'"),
        ({"require": "fast"}, "unknown property"),
        ({"ulp": 0.5}, "whole number"),
        ({"atol": 1e-2}, "unknown attribute 'atol'"),
        ({"backward": True}, "needs PyTorch"),
        ({"device": "cuda"}, "NumPy arrays cannot"),
    ],
)
def test_a_bad_request_is_refused_before_any_call(arguments, words):
    with pytest.raises(ulpgate.SetupError, match=words):
        checked(lambda *args, **attributes: pytest.fail("it was called"), **arguments)


def test_an_output_is_judged_with_any_strides_and_leading_dimensions():
    random = np.random.default_rng(0)
    x = random.standard_normal((256, 5, 3)).astype(BF16).T[::-1]
    weight = random.standard_normal(256).astype(">f4")
    out = rms_norm(x, weight, 1e-2)
    ulpgate.assert_output(out, op="rms_norm", x=x, weight=weight, eps=1e-2)
    with pytest.raises(AssertionError, match=r"replay +ulpgate judge"):
        ulpgate.assert_output(out, op="rms_norm", x=x, weight=weight)
    with pytest.raises(ulpgate.SetupError, match="weight= is missing"):
        ulpgate.assert_output(out, op="rms_norm", x=x)
    with pytest.raises(ulpgate.SetupError, match=r"tensor 'weight' has shape \[255\]"):
        ulpgate.assert_output(out, op="rms_norm", x=x, weight=weight[1:])


@pytest.mark.parametrize(
    "dtype",
    [np.float64, np.float32, np.float16, BF16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2],
)
def test_assert_close_counts_ulps(dtype):
    expected = np.linspace(-3, 3, 24).astype(dtype).reshape(4, 6)
    actual = expected.copy()
    actual.view(f"u{actual.itemsize}")[2, 5] += 2
    ulpgate.assert_close(expected.T.copy(), expected.T)
    ulpgate.assert_close(actual, expected, ulp=2)
    for ulp in (None, 0, 1):
        with pytest.raises(AssertionError, match=r"\[2, 5\].*; 2 ULP"):
            ulpgate.assert_close(actual, expected, ulp=ulp)


def test_assert_close_on_dtypes_shapes_nans_and_containers():
    third = np.array([1 / 3, np.nan, -np.inf])
    ulpgate.assert_close(third.astype(BF16), third, ulp=0)
    ulpgate.assert_close({"a": [np.float32(2), np.ones(0)]}, {"a": (np.float32(2), np.ones(0))})
    for actual, expected, ulp, words in [
        (third.astype(BF16), third, None, "it is bf16, and fp64 is expected"),
        (np.nan_to_num(third), third, 2**62, "NaN or infinity does not match in 2"),
        (third[None], third, 1, r"has shape \[1, 3\], and \[3\] is expected"),
        (np.arange(3), np.arange(1, 4), 5, "3 of 3 elements"),
        ([third], [third, third], 0, r"one side only: actual\[1\]"),
    ]:
        with pytest.raises(AssertionError, match=words):
            ulpgate.assert_close(actual, expected, ulp=ulp)
    for unfit in (None, "1", np.ones(2, np.complex64), np.ones(2, ml_dtypes.float8_e4m3fnuz)):
        with pytest.raises(ulpgate.SetupError):
            ulpgate.assert_close(unfit, unfit)


def test_whatever_offers_dlpack_is_a_tensor():
    class Foreign:
        def __init__(self, array, device):
            self.array = array
            self.device = device

        def __dlpack__(self, **wishes):
            assert self.device == 1 or wishes["dl_device"] == (1, 0)
            return self.array.__dlpack__()

        def __dlpack_device__(self):
            return self.device, 0

    values = np.arange(12, dtype=np.float16).reshape(3, 4)[:, ::2]
    for device in (1, 2):
        ulpgate.assert_close(Foreign(values, device), values)
        with pytest.raises(AssertionError):
            ulpgate.assert_close(Foreign(values, device), values + 1)


def test_the_reference_by_itself():
    x = np.array([[[3, 4]], [[0, 2]]], np.float16)
    out = ulpgate.reference("rms_norm", x=x, weight=np.array([1, 2], np.float32), eps=0.0)
    assert out.dtype == np.float64
    np.testing.assert_allclose(out, [[3 / 12.5**0.5, 8 / 12.5**0.5], [0, 4 / 2**0.5]], rtol=1e-15)
    with pytest.raises(ulpgate.SetupError, match="weight= is missing"):
        ulpgate.reference("rms_norm", x=x)


def test_other_threads_run_while_it_judges():
    x, weight = np.random.default_rng(0).random((512, 2048), np.float32), np.ones(2048, np.float32)
    out = rms_norm(x, weight, 1e-6)
    begun, finished = threading.Event(), threading.Event()

    def judge():
        begun.set()
        ulpgate.assert_output(out, op="rms_norm", x=x, weight=weight)
        finished.set()

    interval = sys.getswitchinterval()
    # The interpreter then changes threads only where the lock is given up.
    sys.setswitchinterval(1000)
    try:
        thread = threading.Thread(target=judge)
        thread.start()
        begun.wait()
        ran_meanwhile = not finished.is_set()
    finally:
        sys.setswitchinterval(interval)
    thread.join()
    assert ran_meanwhile
    assert finished.is_set()


def test_pytorch_is_not_needed():
    script = f"""
import sys
sys.modules["torch"] = None
sys.path.append({str(Path(__file__).parent)!r})
import ulpgate, test_numpy
assert ulpgate.check(test_numpy.rms_norm, op="rms_norm", dtype="bf16", cases="odd")
try:
    ulpgate.check(abs, reference=abs, inputs=())
except ulpgate.SetupError as error:
    print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "reference= needs PyTorch" in printed
