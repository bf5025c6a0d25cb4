import os
import subprocess
from pathlib import Path

import pytest

pytest_plugins = ["pytester"]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shell():
    """Runs a line in which `ulpgate` is the program."""
    programs = Path(__file__).resolve().parents[3] / "build/bin"
    environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
    return lambda line: subprocess.run(
        line, shell=True, env=environment, capture_output=True, text=True, check=False
    )
