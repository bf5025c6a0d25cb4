import json
import os
import re
import subprocess


def test_bundle_is_small_and_validates_with_its_own_libraries(root, tmp_path):
    subprocess.run([root / "scripts/gpu-bundle", tmp_path / "made"], check=True)
    bundle = (tmp_path / "made").rename(tmp_path / "moved here")
    assert sum(path.stat().st_size for path in bundle.rglob("*")) < 50e6
    assert not any(path.is_symlink() for path in bundle.rglob("*"))

    # The simulator, without the functions that give it away, stands in for a GPU.
    (mock_gpu,) = (root / "build/tests/mock_gpu").iterdir()
    environment = {
        "PATH": os.environ["PATH"],
        "ULPGATE_CUDA_RUNTIME": str(mock_gpu),
        "ULPGATE_SIM_ARCH": "sm_89",
        "LD_DEBUG": "libs",
    }
    command = [bundle / "validate", "out", "--case", "odd"]
    finished = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert finished.returncode == 0
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert {(c["device"], c["arch"]) for c in report["cases"]} == {
        ("cuda", "sm_89"),
        ("sim", "sm_89"),
    }
    kernels = {path.name for path in (root / "goldens/sim-sm_80").iterdir()}
    assert sum("differs_from_sim" in case for case in report["cases"]) == len(kernels)

    assert {path.name for path in (tmp_path / "out/goldens/sm_89").iterdir()} == kernels
    assert len(json.loads((tmp_path / "out/bench.json").read_text())["benchmarks"]) == len(kernels)
    # The references of quantize and moe_route, in three dtypes each, stay on the CPU.
    references = (tmp_path / "out/references.txt").read_text()
    assert f"The reference of {len(kernels) - 6} cases ran on cuda:0" in references
    assert "Verdicts were not timed" in finished.stdout

    # The first run also unpacked the libraries, with programs of this machine's own.
    command = [bundle / "validate", "--run", "check", "--device=cuda", "--case=odd"]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    loaded = set(re.findall(r"calling init: (.*)", finished.stderr))
    outside = {path.rsplit("/", 1)[1] for path in loaded if "moved here" not in path}
    always_there = r"ld-linux|lib(c|m|dl|rt|resolv|pthread|stdc\+\+|gcc_s|cudart)\.so"
    assert {name for name in outside if not re.match(always_there, name)} == set()
    assert any("libopenblas" in path for path in loaded)
