"""The program as a user gets it: from an archive, or built against conda-forge's libraries."""

import json
import os
import shutil
import subprocess

import pytest

PROJECT = """cmake_minimum_required(VERSION 3.22)
project(mine NONE)
find_package(ulpgate 0.1 REQUIRED)
enable_testing()
ulpgate_add_kernel(my_norm my_norm.cu ARCHS sm_80 CHECK --case normal,odd)
ulpgate_add_kernel(broken broken.cu ARCHS sm_80 CHECK --case tiny)
"""


def run(*command, status=0, **options):
    finished = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False, **options)
    assert finished.returncode == status, finished.stdout
    return finished.stdout


def hiding(folder):
    """Words before a command, for which `folder` is then empty."""
    words = ["unshare", "--map-root-user", "--mount"]
    words += ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', folder]
    if subprocess.run([*words, "true"], check=False).returncode != 0:
        pytest.skip("hiding the checkout needs user namespaces")
    return words


def assert_checks(launcher, prefix, folder, **options):
    def ulpgate(*words):
        command = [*launcher, prefix / "bin/ulpgate", *words, "--json"]
        return json.loads(run(*command, cwd=folder, **options))

    found = {each["name"] for each in ulpgate("doctor")["findings"] if each["found"]}
    assert found >= {"simulator", "compiler", "git"}
    assert len({case["op"] for case in ulpgate("check", "--case=odd")["cases"]}) == 9
    own = ulpgate("check", "--kernel", prefix / "share/ulpgate/examples/my_norm.cu")
    assert {case["kernel"] for case in own["cases"]} == {"my_norm"}
    return ulpgate


def test_an_installation_works_elsewhere_with_the_checkout_gone(root, tmp_path):
    run("cmake", "--install", root / "build", "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    assert_checks(hiding(root), prefix, tmp_path)

    source = (root / "examples/my_norm.cu").read_text()
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "my_norm.cu").write_text(source)
    (tmp_path / "broken.cu").write_text(source.replace(" + eps)", ")"))
    for command in (["-B", "made", f"-DCMAKE_PREFIX_PATH={prefix}"], ["--build", "made"]):
        run(*hiding(root), "cmake", *command, cwd=tmp_path)
    report = run(*hiding(root), "ctest", cwd=tmp_path / "made", status=8)
    assert "1 tests failed out of 2" in report
    assert "ulpgate.broken (Failed)" in report


def test_the_archive_works_and_holds_no_link(root, tmp_path):
    run("cpack", "--config", root / "build/CPackConfig.cmake", "-B", tmp_path / "packed")
    (archive,) = (tmp_path / "packed").glob("ulpgate-*.tar.gz")
    prefix = tmp_path / "with a blank"
    prefix.mkdir()
    run("tar", "-xf", archive, "--strip-components=1", "-C", prefix)
    assert not any(path.is_symlink() for path in prefix.rglob("*"))
    assert (prefix / "lib/cmake/ulpgate/ulpgate-config.cmake").exists()
    nvcc = (root / "build/lib/ulpgate/cuda/nvcc").readlink()
    assert_checks(hiding(root), prefix, tmp_path, env=os.environ | {"CUDACXX": str(nvcc)})


@pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba is not installed")
def test_it_builds_against_conda_forge(root, tmp_path):
    build = root / "build-conda"
    libraries = build / "environment"
    if not libraries.exists():
        run("micromamba", "create", "-qy", "-p", libraries, "-f", root / "environment.yml")
    inside = ["micromamba", "run", "-p", libraries]
    options = ["-GNinja", f"-DULPGATE_KERNELS_FROM={root / 'build'}"]
    run(*inside, "cmake", "-S", root, "-B", build, *options)
    run(*inside, "cmake", "--build", build, "--parallel", str(os.cpu_count()))
    prefix = tmp_path / "installed"
    run(*inside, "cmake", "--install", build, "--prefix", prefix)

    loaded = run("ldd", prefix / "bin/ulpgate")
    for name in ("hdf5", "re2", "boost_program_options", "openblas"):
        assert f"{libraries}/lib/lib{name}" in loaded
    ulpgate = assert_checks(inside, prefix, tmp_path)
    # Goldens that another HDF5 wrote, of inputs that another compiler's code made.
    goldens = ["--dir", root / "goldens", "--device=sim", "--arch=sm_80", "--op=rms_norm"]
    if os.environ.get("ULPGATE_PINNED_NVCC"):
        assert ulpgate("golden", "verify", *goldens)["verdict"] == "pass"
