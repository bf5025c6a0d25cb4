"""Matrix products whose fragment layouts others chose, and have run on GPUs.

Our kernels and our simulator could share a wrong idea of a layout and still agree. These cannot.
"""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("dtype", ["fp16", "bf16", "fp32"])
@pytest.mark.parametrize("arch", [80, 89, 90])
def test_triton_matmul(root, arch, dtype):
    # In a process of its own, since the simulator reads its arch once.
    (runtime,) = (root / "build/lib/ulpgate/sim").glob("libcudart.so.*")
    script = Path(__file__).with_name("triton_matmul.py")
    finished = subprocess.run(
        [sys.executable, script, runtime, str(arch), dtype], capture_output=True, text=True
    )
    assert finished.stdout.strip() == "0 of 23040 elements differ", finished.stderr
