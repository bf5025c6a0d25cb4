"""Hopper's instructions beside what an H100 gave, and in code that others wrote."""

import importlib.util
import shutil
from pathlib import Path

import pytest
from hopper_programs import build, simulated

TARGET = "90a,code=compute_90a"


@pytest.mark.parametrize("name", ["wgmma", "tma", "sync", "gemm"])
def test_a_program_writes_the_files_of_an_h100(root, hopper, captures, tmp_path, name):
    program = build(root, hopper / f"programs/{name}.cu", TARGET, tmp_path / name)
    finished = simulated(root, program, tmp_path)
    assert finished.returncode == 0, finished.stderr
    theirs = {
        Path(path).name: data
        for path, data in captures.items()
        if path.startswith(f"{name}/") and path.endswith(".bin")
    }
    assert theirs
    assert [file for file, data in theirs.items() if (tmp_path / file).read_bytes() != data] == []


@pytest.mark.parametrize(
    ("text", "replacement", "finding"),
    [
        ("  __syncthreads();\n", "", "an mbarrier is used before its init"),
        ("wait(empty + 8 * s, (i / kStages & 1) ^ 1, late);", "", "mbarrier wait"),
        ("wait(full + 8 * s, i / kStages & 1, late);", "", "mbarrier wait"),
        ("wgmma.fence.sync.aligned;", "", "a missing wgmma.fence"),
        ("wgmma.commit_group.sync.aligned;", "", "wgmma.commit_group"),
        ("wgmma.wait_group.sync.aligned 1;", "", "wgmma.wait_group"),
        ("wgmma.wait_group.sync.aligned 0;", "", "an accumulator is read before its wait"),
        ("    fence_async();\n    asm", "asm", "a missing fence.proxy.async"),
        ("bar.sync %0, 128;", "", "no barrier"),
        ("drain_bulk();", "", "cp.async.bulk.wait_group"),
        ("8 * s, kStage);", "8 * s, kTileA);", "a wrong count of bytes"),
        ("8 * s, kStage);", "8 * s, kStage + 16);", "a wrong count of bytes"),
    ],
)
def test_a_gemm_without_one_wait_or_fence(root, hopper, tmp_path, text, replacement, finding):
    for header in (hopper / "programs").glob("*.h"):
        shutil.copy(header, tmp_path)
    source = (hopper / "programs/gemm.cu").read_text()
    assert source.count(text) == 1
    (tmp_path / "gemm.cu").write_text(source.replace(text, replacement))
    program = build(root, tmp_path / "gemm.cu", TARGET, tmp_path / "gemm", "-lineinfo")
    for seed in range(5):
        finished = simulated(root, program, tmp_path, "plain", options=[f"--schedule-seed={seed}"])
        assert finished.returncode == 1
        said = " ".join(finished.stderr.split())
        assert finding in said
        assert "thread (" in said
        assert str(tmp_path) in said


COOPERATIVE = ["KernelTmaWarpSpecializedCooperative", "TmaWarpSpecializedCooperative"]


@pytest.mark.parametrize(
    "choices",
    [
        ["bfloat16_t", 128, 2, 1, *COOPERATIVE, "void"],
        ["half_t", 64, 2, 2, "KernelTmaWarpSpecializedPingpong", "TmaWarpSpecialized", "void"],
        ["float_e4m3_t", 128, 1, 2, *COOPERATIVE, "cutlass::gemm::StreamKScheduler"],
    ],
    ids=["cooperative", "pingpong", "stream_k"],
)
def test_a_warp_specialised_cutlass_gemm(root, tmp_path, choices):
    source = Path(importlib.util.find_spec("cutlass_library").origin).parent / "source"
    names = ["INPUT", "TILE_M", "CLUSTER_M", "CLUSTER_N", "MAINLOOP", "EPILOGUE", "SCHEDULER"]
    flags = [f"-D{name}={choice}" for name, choice in zip(names, choices, strict=True)]
    flags += [f"-I{source}/include", f"-I{source}/tools/util/include", "--expt-relaxed-constexpr"]
    program = tmp_path / "gemm"
    build(root, root / "tests/full/cutlass/gemm.cu", TARGET, program, "-DNDEBUG", "-w", *flags)
    for order in "forward", "reverse":
        finished = simulated(root, program, options=[f"--warp-order={order}"])
        assert (finished.returncode, finished.stdout) == (0, "0 wrong of 203840\n"), finished.stderr
