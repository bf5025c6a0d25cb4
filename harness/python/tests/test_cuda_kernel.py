"""A CUDA launcher of an op that is not built in."""

import subprocess
import sys
from pathlib import Path

import pytest

import ulpgate

torch = pytest.importorskip("torch")

GELU = """
__global__ void gelu(const __nv_bfloat16* x, __nv_bfloat16* out, int64_t count) {
  const int64_t i = blockIdx.x * 256 + threadIdx.x;
  if (i < count) {
    const float value = x[i];
    out[i] = 0.5f * value * (1 + erff(value * 0.70710678f));
  }
}
static void launch_for_ulpgate"""

SCALED = """#include <ulpgate/kernel.h>
__global__ void scaled(const float* x, float* out, signed char* signs, float factor, int count) {
  const int i = blockIdx.x * 32 + threadIdx.x;
  if (i < count) {
    out[i] = x[i] * factor;
    signs[i] = x[i] < 0 ? -1 : 1;
  }
}
template <int Extra>
void launch(const ulpgate::Call& call) {
  const int count = call.input("values").size(0);
  scaled<<<count / 32 + 1, 32>>>(call.input("values").data<float>(),
                                 call.output("out[0]").data<float>(),
                                 call.output("out[1]").data<signed char>(), call.real("factor"),
                                 count + Extra);
}
ULPGATE_KERNEL(ulpgate::Kernel("right", "scaled", launch<0>).dtypes({ULPGATE_FP32}));
ULPGATE_KERNEL(ulpgate::Kernel("overruns", "scaled", launch<1>));
ULPGATE_KERNEL(ulpgate::Kernel("stops_short", "scaled", launch<-1>));
"""


def test_init_writes_a_wrapper_and_its_test(shell):
    def run_test():
        command = [sys.executable, "-m", "pytest", "-q", "test_check_gelu.py"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert "pytest test_check_gelu.py" in shell("ulpgate init gelu").stdout
    assert "exists, and is left as it is" in shell("ulpgate init gelu").stderr
    source = Path("check_gelu.cu")
    call = "gelu<<<(rows * n + 255) / 256, 256, 0, call.stream()>>>(x, out, rows * n)"
    text = source.read_text().replace("static void launch_for_ulpgate", GELU)
    source.write_text(text.replace("ulpgate::not_written(x, out, rows, n, call.stream())", call))
    finished = run_test()
    assert finished.returncode == 0, finished.stdout


def test_it_has_the_references_names_and_the_workers_guards():
    def reference(values, factor):
        return values * factor, torch.where(values < 0, -1, 1).to(torch.int8)

    def check(name, **arguments):
        kernel = ulpgate.CudaKernel("scaled.cu", name)
        with ulpgate.simulate("sm_89"):
            return ulpgate.check(kernel, reference=reference, inputs=(x, 0.3), **arguments)

    Path("scaled.cu").write_text(SCALED)
    x = torch.randn(100)
    report = check("right")
    assert report, report
    assert {(case.device, case.arch) for case in report.cases} == {("sim", "sm_89")}
    assert "out-of-bounds read" in str(check("overruns", cases="given"))
    assert "never written" in str(check("stops_short", cases="given"))
    with pytest.raises(ulpgate.SetupError, match="has the kernels right, overruns, stops_short"):
        check(None)
    with pytest.raises(ulpgate.SetupError, match="right takes fp32, and not bf16"):
        check("right", dtype="bf16")
    kernel = ulpgate.CudaKernel("scaled.cu", "right", outputs=reference)
    with ulpgate.simulate("sm_89"):
        ulpgate.assert_close(kernel(values=x, factor=2.0), reference(x, 2.0))
