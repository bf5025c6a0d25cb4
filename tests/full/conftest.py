"""Tests that are slow or need downloads. `scripts/test --full` builds for them and runs them."""

import json
import subprocess
from pathlib import Path

import pytest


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
