"""Each incident's script checks the exit statuses. This checks what the reports say."""

import re
import subprocess

import pytest

SAYS = {
    "1_missing_upcast": [
        r"FAIL .*first_try",
        r"never converted to fp32",
        r"both are right, and round differently",
        r"follows llama, which also rounds at normalised",
    ],
    "2_upgrade": [
        r"Simplify the mask",
        r"List the back ends by generality",
        r"attention backend: fused",
        r"attention backend: math",
        r"module +attention \(Attention\), forward, step 0",
    ],
    "3_old_version": [r"crash  1\.12\n", r"CompilationError: .*'logsumexp'.*\(ranks 0-2\)"],
    "4_settings": [r"among 36 differing settings", r"crash  activation, fused_norm_mlp\n"],
    "5_dtype_mismatch": [
        r"set-up error: the reference raised on x=fp32.* w_gate=bf16.*check_mlp.py:",
        r"PASS",
    ],
}


@pytest.mark.parametrize("incident", SAYS)
def test_incident(root, tmp_path, incident):
    script = root / "examples/incidents" / incident / "run"
    report = subprocess.run([script], cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=False)
    assert report.returncode == 0, report.stdout
    for pattern in SAYS[incident]:
        assert re.search(pattern, report.stdout), report.stdout
