import json
from pathlib import Path

import pytest

SUITE = f"""
import sys
import numpy as np, pytest, ulpgate
sys.path.append({str(Path(__file__).parent)!r})
import test_numpy as kernels

pytestmark = pytest.mark.filterwarnings("error")

@pytest.mark.ulpgate(op="rms_norm", dtype=[np.float16, np.float32], cases=["normal", "tiny"])
def test_right(ulpgate_case):
    ulpgate_case.assert_kernel(kernels.rms_norm)

@pytest.mark.ulpgate("rms_norm", dtype=np.float16, cases=["normal", "tiny"])
def test_wrong(ulpgate_case):
    ulpgate_case.assert_kernel(lambda x, weight, eps: kernels.eps_outside(x, weight, eps))

@pytest.mark.xfail(reason="eps is misplaced")
def test_known():
    ulpgate.assert_kernel(kernels.eps_outside, op="rms_norm", dtype=np.float16, cases="tiny")
"""


@pytest.fixture
def run(pytester):
    return lambda *words: pytester.runpytest_subprocess("-p", "ulpgate.pytest_plugin", *words)


@pytest.mark.parametrize("workers", ["0", "2"])
def test_each_case_is_a_test_and_the_report_goes_into_a_history(pytester, run, shell, workers):
    pytester.makepyfile(test_suite=SUITE)
    result = run("-n", workers, "--ulpgate-json", "reports/night.json")
    result.assert_outcomes(passed=5, failed=1, xfailed=1)
    result.stdout.fnmatch_lines_random(
        [
            "FAILED test_suite.py::test_wrong[[]fp16-tiny[]]*",
            "E * likely    matches if eps is added outside the square root",
            "FAIL  1 of 7 cases. Rule: the error budget.",
            "PASS  rms_norm     fp32   cpu *  2  *  within  *",
            "FAIL  test_wrong   fp16   cpu *  2  *  far over  *",
            "FAIL  eps_outside  fp16   cpu *  1  *  known",
        ]
    )
    report = json.loads((pytester.path / "reports/night.json").read_text())
    assert (report["schema"], report["verdict"], len(report["cases"])) == (1, "fail", 7)
    assert report["cases"][0]["known_failure"] == "eps is misplaced"
    added = shell("ulpgate history add reports/night.json --db h.db --commit abc")
    assert added.returncode == 0, added.stderr
    shell("ulpgate dashboard --db h.db --out page")
    assert "test_wrong" in (pytester.path / "page/index.html").read_text()


def test_budgets_are_kept_and_damaged_ones_are_derived_again(pytester, run):
    def cases():
        run("-n", "2", "--ulpgate-json", "report.json").assert_outcomes(5, failed=1, xfailed=1)
        return json.loads((pytester.path / "report.json").read_text())["cases"]

    pytester.makepyfile(test_suite=SUITE)
    stale = pytester.path / ".pytest_cache/d/ulpgate/another-build"
    stale.mkdir(parents=True)
    first = cases()
    assert not stale.exists()
    flipped, cut, *kept = sorted(stale.parent.glob("*/*"))
    assert len(kept) == 2
    inodes = [path.stat().st_ino for path in kept]
    whole = cut.read_bytes()
    cut.write_bytes(whole[:1000])
    flipped.write_bytes(flipped.read_bytes()[:5000] + b"\x7f" * 64 + flipped.read_bytes()[5064:])
    assert cases() == first
    assert len(cut.read_bytes()) == len(whole)
    assert [path.stat().st_ino for path in kept] == inodes


def test_checking_nothing_is_no_pass(pytester, run):
    pytester.makepyfile(
        """
        import pytest

        @pytest.mark.ulpgate(op="attention", shapes=[(1, 2, 8, 16)], cases="causal")
        def test_idle(ulpgate_case):
            pass
        """
    )
    result = run("--ulpgate-json", "report.json")
    result.assert_outcomes(failed=3)
    result.stdout.fnmatch_lines(["*test_idle[[]bf16-causal-batch=1-heads=2-seq=8-dim=16[]]*"])
    assert json.loads((pytester.path / "report.json").read_text())["verdict"] == "inconclusive"


def test_a_marker_needs_its_fixture(pytester, run):
    pytester.makepyfile("import pytest\n@pytest.mark.ulpgate('rms_norm')\ndef test_it(): pass")
    result = run()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*need each other*"])


def test_a_check_that_raises_keeps_the_report_from_passing(pytester):
    pytester.makepyfile(
        """
        import pytest, ulpgate

        def test_expected():
            with pytest.raises(ulpgate.SetupError):
                ulpgate.check(abs, op="no_such_op")

        def test_broken():
            ulpgate.assert_kernel(abs, op="no_such_op")
        """
    )
    pytester.runpytest_subprocess("-p", "ulpgate.pytest_plugin", "--ulpgate-json=report.json")
    (left,) = json.loads((pytester.path / "report.json").read_text())["coverage"]["not_checked"]
    assert left["what"].endswith("test_broken")
    assert "SetupError" in left["reason"]
