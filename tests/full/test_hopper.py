"""Hopper's instructions beside what an H100 gave, and in code that others wrote."""

import importlib.metadata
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


def installed(package, folder):
    return Path(importlib.metadata.distribution(package).locate_file(folder))


def test_cutlasss_warp_specialised_gemm(root, tmp_path):
    """The example checks its result against a plain kernel."""
    source = installed("nvidia-cutlass", "cutlass_library/source")
    folders = [source / each for each in ("include", "tools/util/include", "examples/common")]
    folders.append(installed("nvidia-curand", "nvidia/cu13/include"))
    flags = ["-DNDEBUG", "-w", "--expt-relaxed-constexpr", *(f"-I{each}" for each in folders)]
    (example,) = source.glob("examples/48_hopper_warp_specialized_gemm/*.cu")
    program = build(root, example, TARGET, tmp_path / "gemm", *flags)
    finished = simulated(root, program, "--m=264", "--n=392", "--k=200", "--iterations=0")
    assert finished.returncode == 0, finished.stderr
    assert "Disposition: Passed" in finished.stdout
