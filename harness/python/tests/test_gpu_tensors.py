"""Tensors in a GPU's memory, for which the simulator stands in."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

import ulpgate

HOST_TO_DEVICE = 1
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DlTensor(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("device_type", ctypes.c_int32))


class OnGpu:
    """An array of some framework that speaks DLPack, and counts its copies to the host."""

    def __init__(self, values):
        (library,) = (Path(ulpgate.__file__).parent / "lib/ulpgate/sim").iterdir()
        runtime = ctypes.CDLL(str(library))
        self.values, self.address, self.streams, self.copies = values, ctypes.c_void_p(), [], 0
        size = ctypes.c_size_t(values.nbytes)
        assert runtime.cudaMalloc(ctypes.byref(self.address), size) == 0
        source = ctypes.c_void_p(values.ctypes.data)
        assert runtime.cudaMemcpy(self.address, source, size, HOST_TO_DEVICE) == 0

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None, dl_device=None, **_):
        capsule = self.values.__dlpack__()
        if dl_device is not None:
            self.copies += 1
            return capsule
        self.streams.append(stream)
        tensor = DlTensor.from_address(capsule_pointer(capsule, b"dltensor"))
        tensor.data, tensor.device_type = self.address, 2
        return capsule


@pytest.fixture(autouse=True)
def _with_the_simulator_as_gpu(monkeypatch):
    monkeypatch.setenv("ULPGATE_REFERENCE_DEVICE", "sim")


def norm_tensors(uses_weight=True):
    random = np.random.default_rng(0)
    x, weight = (random.standard_normal(shape).astype(np.float16) for shape in ((2, 5, 70), 70))
    wide = x.astype(np.float64)
    out = wide / np.sqrt((wide**2).mean(-1, keepdims=True) + 1e-6) * (weight if uses_weight else 1)
    return out.astype(np.float16), x, weight


def test_an_output_is_judged_where_it_lies():
    out, x, weight = map(OnGpu, norm_tensors())
    report = ulpgate.assert_output(out, "rms_norm", x=x, weight=weight.values)
    assert report.cases[0]["reference_device"] == "sim"
    assert "The reference of 1 case ran on sim" in report.text
    assert (out.copies, x.copies, x.streams) == (0, 0, [1])


def test_a_failure_there_is_diagnosed_and_saved_from_the_host(shell):
    out, x, weight = norm_tensors(uses_weight=False)
    with pytest.raises(AssertionError, match="the weight is left out") as raised:
        ulpgate.assert_output(OnGpu(out), "rms_norm", x=OnGpu(x), weight=OnGpu(weight))
    replayed = shell(str(raised.value).partition("replay")[2].strip())
    assert replayed.returncode == 1
    assert "the weight is left out" in replayed.stdout


def test_assert_close_passes_there_and_words_a_failure_on_the_host():
    expected = np.random.default_rng(0).standard_normal(9001)
    actual = expected.astype(np.float16)
    ours, theirs = OnGpu(actual), OnGpu(expected)
    ulpgate.assert_close(ours, theirs, ulp=0)
    assert (ours.copies, theirs.copies) == (0, 0)
    with pytest.raises(AssertionError, match="fp64"):
        ulpgate.assert_close(ours, theirs)
    for place in (0, 4095, 9000):
        for wrong in (np.nextafter(actual[place], np.float16(9)), np.nan):
            changed = actual.copy()
            changed[place] = wrong
            with pytest.raises(AssertionError, match=rf"\[{place}\]"):
                ulpgate.assert_close(OnGpu(changed), theirs, ulp=0)
    nans = OnGpu(np.full(4, np.nan))
    with pytest.raises(AssertionError, match="INCONCLUSIVE"):
        ulpgate.assert_close(nans, nans)
