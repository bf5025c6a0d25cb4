"""The package as a user gets it: in a new environment, away from the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

#: Nothing of CUDA, HDF5 or RE2 may be looked for.
WITHOUT = "-DULPGATE_NVCC=/none -DCMAKE_DISABLE_FIND_PACKAGE_HDF5=ON"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readmes_example_runs(root, tmp_path, source):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    environment |= {"CMAKE_ARGS": WITHOUT, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}

    def run(*command):
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)

    run(sys.executable, "-m", "venv", "new")
    python = tmp_path / "new/bin/python"
    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", root)
        run(python, "-m", "pip", "install", *tmp_path.glob("ulpgate-*.whl"))
    else:
        run(python, "-m", "pip", "install", f"git+file://{root}")
    (packages,) = (tmp_path / "new/lib").glob("python*/site-packages")
    assert {"py.typed", "_core.pyi"} <= {path.name for path in (packages / "ulpgate").iterdir()}
    run(python, "-c", "import numpy, ulpgate; ulpgate.assert_close(numpy.ones(3), numpy.ones(3))")

    # PyPI's PyTorch would bring gigabytes of CUDA libraries, so it borrows this one.
    (packages / "borrowed.pth").write_text(str(Path(torch.__file__).parents[1]))
    example = re.search(r"```python\n(.*?)```", (root / "README.md").read_text(), re.DOTALL)[1]
    run(python, "-c", example)
    # The plugin must load by its entry point.
    run(python, "-m", "pytest", "-p", "no:cacheprovider", root / "examples/triton_rms_norm.py")
