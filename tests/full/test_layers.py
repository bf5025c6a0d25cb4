"""The lint step that keeps the folders' dependencies one way."""

import shutil
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("source", "line", "complaint"),
    [
        ("harness/check/a.cpp", '"harness/base/b.h"', None),
        ("harness/runs/a_test.cpp", '"reference/numbers/random.h"', None),
        ("harness/base/a.cpp", '"harness/check/b.h"', "may not use"),
        ("harness/base/a.cpp", '"../check/b.h"', "may not use"),
        ("harness/runs/a.cpp", '"reference/numbers/random.h"', "may not use"),
        ("harness/bisect/a.cpp", '"harness/check/b.h"', "may not use"),
        ("harness/bisect/a.cpp", "<ulpgate/kernel.h>", "may not use"),
        ("kernels_under_test/a.cu", '"reference/numbers/random.h"', "may not use"),
        ("harness/new/a.cpp", "<vector>", "does not list"),
    ],
)
def test_an_include_against_the_order_is_refused(root, tmp_path, source, line, complaint):
    shutil.copytree(root / "docs", tmp_path / "docs")
    headers = ["harness/base/b.h", "harness/check/b.h", "reference/numbers/random.h"]
    for name in (*headers, "kernels_under_test/include/ulpgate/kernel.h", source):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#include {line}\n")
    command = [sys.executable, root / "scripts/lib/layers.py", source]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert finished.returncode == (1 if complaint else 0)
    assert (complaint or "depend one way") in finished.stdout
