"""The runtime, the driver and Triton's launches on sm_90, beside what an H100 gave."""

import json

import numpy as np
import pytest
import torch
from hopper_programs import build, simulated

from ulpgate import Ptx, TensorMap, simulate

TRITON_CASES = [
    "attention",
    "matmul_bf16",
    "matmul_e4m3",
    "matmul_tf32",
    "matmul_tma_device",
    "matmul_tma_host",
    "rms_norm",
    "softmax",
]


@pytest.fixture(scope="module")
def probe(root, hopper, captures, tmp_path_factory):
    """Runs a case of probe.cu, and returns its lines and the H100's."""
    folder = tmp_path_factory.mktemp("probe")
    program = build(root, hopper / "programs/probe.cu", "90a,code=compute_90a", folder / "probe")

    def run(case):
        assert f"{case}: ok" in simulated(root, program, folder, case).stdout
        theirs = captures[f"probe/{case}.txt"].decode()
        return (folder / f"{case}.txt").read_text().splitlines(), theirs.splitlines()

    return run


def test_the_properties_are_an_h100s_but_for_the_name(probe):
    ours, theirs = probe("properties")
    assert ours == ["name ulpgate simulator", *theirs[1:]]


def test_misuse_gives_an_h100s_errors(probe):
    ours, theirs = probe("misuse")
    assert ours == theirs


def test_tensor_maps_have_the_drivers_bytes_and_errors(probe):
    def without_address(line):
        """The last map is of a real allocation."""
        digits = line.partition("address=")[2].split()[0]
        return line.replace(int(digits, 16).to_bytes(8, "little").hex(), "").replace(digits, "")

    ours, theirs = probe("tensor_maps")
    assert ours[:-1] == theirs[:-1]
    assert without_address(ours[-1]) == without_address(theirs[-1])


@pytest.mark.parametrize("target", ["80", "90a"])
def test_ptx_runs_as_on_an_h100(root, hopper, captures, tmp_path, target):
    code = f"compute_{target}"
    program = build(root, hopper / "programs/image.cu", f"{target},code={code}", tmp_path / "image")
    assert f"{code} {simulated(root, program).stdout}" in captures["probe/images.txt"].decode()


@pytest.mark.parametrize("case", TRITON_CASES)
def test_tritons_launch_gives_an_h100s_bytes(captures, case):
    launch = json.loads(captures[f"triton/{case}/launch.json"])
    metadata = launch["metadata"]
    layouts = iter(metadata["tensordesc_meta"] or ())
    tensors, arguments = {}, []
    for argument in launch["arguments"]:
        if "value" in argument:
            arguments.append(np.dtype(argument["dtype"]).type(argument["value"]))
            continue
        stored = bytearray(captures[f"triton/{case}/{argument['file']}"])
        tensor = torch.frombuffer(stored, dtype=getattr(torch, argument["dtype"])).clone()
        tensor = tensors[argument["file"]] = tensor.view(argument["shape"])
        if argument["box"]:
            layout = next(layouts)
            tensor_map = TensorMap(tensor, layout["block_size"], swizzle=16 << layout["swizzle"])
            arguments += [tensor_map, *tensor.shape, *tensor.stride()]
        else:
            arguments.append(tensor)
    alignment = metadata["global_scratch_align"]
    scratch = np.zeros(np.prod(launch["grid"]) * metadata["global_scratch_size"] + alignment, "u1")

    with simulate("sm_90"):
        Ptx(captures[f"triton/{case}/kernel.ptx"].decode()).launch(
            launch["entry"],
            launch["grid"],
            32 * launch["num_warps"],
            *arguments,
            scratch[-scratch.ctypes.data % alignment :],
            None,
            shared_bytes=launch["shared"],
        )
    ours = tensors[f"{launch['output']}.in"].numpy().view(np.uint32).ravel()
    theirs = np.frombuffer(captures[f"triton/{case}/{launch['output']}.out"], np.uint32)
    assert np.count_nonzero(ours != theirs) == 0


#: It needs sm_90a for its wgmma.fence, and the driver for its stream. `WAITS` is set by a flag.
SWIGLU = r"""
#include <cuda.h>
#include <ulpgate/kernel.h>

__global__ void activate(const float* gate, float* out, long n) {
  asm volatile("wgmma.fence.sync.aligned;");
  for (long i = threadIdx.x; i < n; i += blockDim.x) out[i] = gate[i] / (1 + expf(-gate[i]));
}
__global__ void multiply(const float* up, float* out, long n) {
  for (long i = threadIdx.x; i < n; i += blockDim.x) out[i] *= up[i];
}

static void launch(const ulpgate::Call& call) {
  const auto gate = call.input("gate");
  float* out = call.output("out").data<float>();
  const long n = gate.size(0) * gate.size(1);
  CUstream side;
  cuStreamCreate(&side, CU_STREAM_NON_BLOCKING);
  activate<<<1, 128, 0, side>>>(gate.data<float>(), out, n);
  if (WAITS) cuStreamSynchronize(side);
  multiply<<<1, 128, 0, call.stream()>>>(call.input("up").data<float>(), out, n);
  cuStreamDestroy(side);
}

ULPGATE_KERNEL(ulpgate::Kernel("two_steps", "swiglu", launch).dtypes({ULPGATE_FP32}));
"""


@pytest.mark.parametrize(
    ("flags", "verdict"), [(["-DWAITS=1", "-lcuda"], "pass"), (["-DWAITS=0"], "fail")]
)
def test_a_checked_kernel_may_use_the_driver_and_must_wait(ulpgate, tmp_path, flags, verdict):
    (tmp_path / "two_steps.cu").write_text(SWIGLU)
    choice = ["--device", "sim", "--arch", "sm_90", "--case", "normal"]
    flags = [f"--nvcc-flag={flag}" for flag in flags]
    report = ulpgate("check", "--kernel", "two_steps.cu", *choice, *flags)
    assert report["verdict"] == verdict, report
    assert ("race between streams" in json.dumps(report)) == (verdict == "fail")
