"""The tables of the simulator's approximate functions, beside the script that fits them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_committed_tables_are_what_the_captures_give(root):
    corpus = Path(os.environ.get("ULPGATE_CORPUS", ""))
    if not (corpus / "simulator/hopper").exists():
        pytest.skip("ULPGATE_CORPUS names no folder with simulator/hopper")
    fitted = subprocess.check_output(
        [sys.executable, root / "scripts/lib/fit_special_functions.py", corpus], text=True
    )
    assert fitted == (root / "harness/ptx/numerics/special_function_tables.h").read_text()
