"""Tests that are slow or need downloads. `scripts/test --full` builds for them and runs them."""

import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from score_zoo import load_zoo
from slurm import cluster


@pytest.fixture(scope="session")
def root():
    return Path(__file__).resolve().parents[2]


@pytest.fixture
def ulpgate(root, tmp_path):
    """Runs the program in a scratch folder, and returns its JSON."""

    def run(*arguments):
        command = [root / "build/bin/ulpgate", *arguments, "--json"]
        finished = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
        return json.loads(finished.stdout)

    return run


@pytest.fixture(scope="session")
def slurm():
    if os.geteuid() != 0 or not shutil.which("slurmctld"):
        pytest.skip("starting Slurm needs root, and the packages slurm-wlm and munge")
    with cluster() as environment:
        yield environment


@pytest.fixture(scope="session")
def zoo():
    folder = Path(os.environ.get("ULPGATE_CORPUS", "")) / "verdict"
    if not (folder / "zoo.py").exists():
        pytest.skip("ULPGATE_CORPUS names no folder with verdict/zoo.py")
    return load_zoo(folder)


@pytest.fixture(scope="session")
def hopper():
    folder = Path(os.environ.get("ULPGATE_CORPUS", "")) / "simulator/hopper"
    if not (folder / "captures.tar.xz").exists():
        pytest.skip("ULPGATE_CORPUS names no folder with simulator/hopper/captures.tar.xz")
    return folder


@pytest.fixture(scope="session")
def captures(hopper):
    """The bytes of an H100's files, by their paths."""
    with tarfile.open(hopper / "captures.tar.xz") as archive:
        return {
            member.name.partition("captures/")[2]: archive.extractfile(member).read()
            for member in archive
            if member.isfile()
        }
