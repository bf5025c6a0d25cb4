"""What each released version stored still opens, whole."""

import os
import shutil
import sqlite3
import subprocess
from pathlib import Path

import h5py
import pytest

pytestmark = pytest.mark.headline
RELEASES = sorted(Path(os.environ.get("ULPGATE_CORPUS", "")).glob("released/*/"))
ABSENT = pytest.mark.skip(reason="ULPGATE_CORPUS names no folder with released/")


@pytest.fixture(
    autouse=True, params=RELEASES or [pytest.param(Path(), marks=ABSENT)], ids=lambda p: p.name
)
def _copied(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)


def test_every_golden_stands_for_its_inputs(ulpgate, tmp_path):
    recorded = set()
    for path in tmp_path.glob("goldens/sim-sm_80/*.h5"):
        with h5py.File(path) as file:
            recorded |= {(path.name.split(".")[0], case) for case in file}
    choice = "--op=rms_norm", "--dtype=bf16", "--arch=sm_80", "--device=sim"
    cases = ",".join({case for _, case in recorded})
    report = ulpgate("golden", "verify", *choice, f"--case={cases}", "--ulp=1")
    assert recorded
    assert recorded == {(c["kernel"], c["case"]) for c in report["cases"] if c["verdict"] == "pass"}
    assert report["verdict"] == "pass"


def test_every_night_of_a_history_is_shown(ulpgate, tmp_path):
    stored = sqlite3.connect(tmp_path / "history.db")
    (nights,) = stored.execute("select count(distinct time / 86400) from entries").fetchone()
    kernels = [name for (name,) in stored.execute("select distinct kernel from samples")]
    stored.close()
    assert ulpgate("dashboard", "--db=history.db", "--out=site")["nights"] == nights
    page = (tmp_path / "site/index.html").read_text()
    assert kernels
    assert all(name in page for name in kernels)


def test_a_bisection_resumes_with_every_run(ulpgate, tmp_path):
    subprocess.run(["git", "clone", "-q", "repository.bundle", "r"], cwd=tmp_path, check=True)
    stored = len(list((tmp_path / "journal/runs").iterdir()))
    ends = "--repo=r", "--good=HEAD~7", "--bad=HEAD", "--journal=journal"
    found = ulpgate("bisect", *ends, "--metric=exit", "--run=test $(cat n) -lt 6")
    assert found["runs"] - found["new_runs"] == stored
    (culprit,) = found["culprits"]
    shown = subprocess.check_output(["git", "show", f"{culprit['commit']}:n"], cwd=tmp_path / "r")
    assert int(shown) == 6
