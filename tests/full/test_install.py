"""What pip gives a user: in a new environment, away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

#: All that the bare machine has, with what these depend on. nvcc needs the compiler.
BARE_PACKAGES = ["python3", "g++", "dash", "coreutils"]


@pytest.fixture
def run(root, tmp_path):
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "CUDACXX")}
    environment["PIP_DISABLE_PIP_VERSION_CHECK"] = "1"

    def run(*command):
        finished = subprocess.run(
            command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True
        )
        assert finished.returncode == 0, finished.stdout
        return finished.stdout

    run.environment = environment
    return run


def test_a_git_url_gives_the_package_and_the_command(root, tmp_path, run):
    run(sys.executable, "-m", "venv", "new")
    python = tmp_path / "new/bin/python"
    # The other test compiles the kernels.
    run.environment["CMAKE_ARGS"] = f"-DULPGATE_KERNELS_FROM={root / 'build'}"
    run(python, "-m", "pip", "install", f"git+file://{root}")
    (packages,) = (tmp_path / "new/lib").glob("python*/site-packages")
    assert {"py.typed", "_core.pyi"} <= {path.name for path in (packages / "ulpgate").iterdir()}
    assert "PASS" in run("new/bin/ulpgate", "check", "--op=rms_norm", "--case=odd", "--device=sim")

    # PyPI's PyTorch would bring gigabytes of CUDA libraries, so it borrows this one.
    (packages / "borrowed.pth").write_text(str(Path(torch.__file__).parents[1]))
    example = re.search(r"```python\n(.*?)```", (root / "README.md").read_text(), re.DOTALL)[1]
    run(python, "-c", example)
    # The plugin must load by its entry point.
    run(python, "-m", "pytest", "-p", "no:cacheprovider", root / "examples/triton_rms_norm.py")


def make_bare_root(folder, run):
    """Copies the files of a few of this machine's packages."""
    for name in ("bin", "lib", "lib64", "sbin"):
        (folder / "usr" / name).mkdir(parents=True)
        (folder / name).symlink_to(f"usr/{name}")
    for name in ("dev", "proc", "tmp"):
        (folder / name).mkdir()
    needed = run("apt-cache", "depends", "--recurse", "--installed", "--important", *BARE_PACKAGES)
    installed = run("dpkg-query", "-W", "-f=${Package}\n").split()
    packages = set(installed) & set(needed.splitlines())
    for path in map(Path, run("dpkg", "-L", *packages).splitlines()):
        copy = folder / path.relative_to("/") if path.is_absolute() else None
        if copy and path.is_file() and not os.path.lexists(copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy, follow_symlinks=False)


@pytest.mark.skipif(not shutil.which("dpkg"), reason="the bare root is made of Debian's packages")
def test_the_wheel_runs_in_a_bare_root(root, tmp_path, run):
    bare = tmp_path / "bare"
    script = 'for each in dev proc; do mount --rbind /$each "$0/$each"; done; exec chroot "$0" "$@"'
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, bare]
    if subprocess.run([*inside[:3], "true"], check=False).returncode != 0:
        pytest.skip("a bare root needs user namespaces")
    inside += ["env", "-i", "PATH=/usr/bin:/usr/local/bin", "HOME=/tmp"]
    make_bare_root(bare, run)
    assert not re.findall(
        "hdf5|openblas|libre2|tbb|libfmt|libzip|boost|pugi|yaml-cpp|cudart",
        " ".join(path.name for path in bare.rglob("*.so*")),
    )

    run.environment["PYTHON"] = "/usr/bin/python3"
    run(root / "scripts/wheel", "dist")
    (wheel,) = (tmp_path / "dist").iterdir()
    pip = [sys.executable, "-m", "pip", "--python", "/usr/bin/python3", "install"]
    pip += ["--ignore-installed", "--root", bare]

    def ulpgate(*words):
        return json.loads(run(*inside, "ulpgate", *words, "--json"))

    run(*pip, wheel)
    assert not list(bare.rglob("nvcc"))
    assert len(list(bare.rglob("libcudart*"))) == 1  # the simulator
    assert len({case["op"] for case in ulpgate("check", "--case=odd")["cases"]}) == 9
    golden = ["--op=rms_norm", "--dtype=bf16", "--case=odd", "--dir=/tmp/goldens"]
    ulpgate("golden", "record", *golden)
    assert ulpgate("golden", "verify", *golden)["verdict"] == "pass"
    shutil.copy(root / "harness/python/tests/test_numpy.py", bare / "tmp")
    run(*pip, "pytest", "ml_dtypes")
    run(*inside, "python3", "-m", "pytest", "/tmp/test_numpy.py")

    run(*pip, f"{wheel}[cuda]")
    shutil.copy(root / "examples/my_norm.cu", bare / "tmp")
    assert ulpgate("check", "--kernel=/tmp/my_norm.cu")["verdict"] == "pass"
    details = {each["name"]: each["detail"] for each in ulpgate("doctor")["findings"]}
    assert "nvidia/cu13/bin/nvcc" in details["compiler"]
    # Without a driver, it is NVIDIA's runtime that says so.
    assert re.search("driver|sm_", details["gpu"])
