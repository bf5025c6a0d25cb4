"""What holds alike for a .cu file, for `op=` and for `reference=`, and for their reports."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

import ulpgate

torch = pytest.importorskip("torch")

MY_NORM = Path(__file__).resolve().parents[3] / "examples/my_norm.cu"
KEEPS_NAN = "it fails only after a call with a NaN or an infinity"


def plain_norm(x, weight, eps=1e-5):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)


def norm_with_workspace(clear):
    workspace = torch.zeros(1)

    def norm(x, weight, eps=1e-5):
        nonlocal workspace
        cleared = clear(workspace)
        workspace = cleared + x.float().abs().max()
        return (plain_norm(x, weight, eps).float() + cleared).to(x.dtype)

    return norm


def from_cuda(shell, is_faulty):
    cleared = "workspace[blockIdx.x % 64] * 0" if is_faulty else "0"
    source = (
        MY_NORM.read_text()
        .replace("// One warp", "__device__ float workspace[64];\n// One warp")
        .replace("float squares = 0;", f"float squares = {cleared};")
        .replace(
            "  const float scale",
            "  __syncwarp();\n"
            "  if (threadIdx.x == 0) workspace[blockIdx.x % 64] = squares;\n"
            "  const float scale",
        )
    )
    Path("norm.cu").write_text(source)
    line = "ulpgate check --kernel norm.cu --case normal --device sim --arch sm_80 --json"
    return json.loads(shell(line).stdout)["cases"]


def from_python(is_faulty, **arguments):
    norm = norm_with_workspace((lambda kept: kept * 0) if is_faulty else torch.zeros_like)
    return ulpgate.check(norm, **arguments).cases


@pytest.mark.parametrize("is_faulty", [False, True], ids=["cleared", "multiplied_by_zero"])
@pytest.mark.parametrize("way", ["cu", "op", "reference"])
def test_one_guard_holds_for_every_kind_of_kernel(shell, way, is_faulty):
    torch.manual_seed(0)
    inputs = torch.randn(8, 256).bfloat16(), torch.randn(256).bfloat16()
    (case,) = {
        "cu": lambda: from_cuda(shell, is_faulty),
        "op": lambda: from_python(is_faulty, op="rms_norm", dtype=torch.bfloat16, cases="normal"),
        "reference": lambda: from_python(
            is_faulty, reference=plain_norm, inputs=inputs, cases="given"
        ),
    }[way]()
    assert case["verdict"] == ("fail" if is_faulty else "pass")
    assert (KEEPS_NAN in (case["message"] or "")) == is_faulty


SUITE = f"""
import sys
import torch, ulpgate
sys.path.append({str(Path(__file__).parent)!r})
from test_pipeline import plain_norm

class Right(torch.autograd.Function):
    forward = staticmethod(lambda context, x: 2 * x)

class Wrong(torch.autograd.Function):
    forward = staticmethod(lambda context, x: 2.1 * x)

def test_op():
    ulpgate.assert_kernel(plain_norm, op="rms_norm", dtype=torch.bfloat16, cases="normal")

def twice(x):
    return x + x

def test_right():
    ulpgate.assert_kernel(Right.apply, reference=twice, inputs=torch.ones(9), cases="given")

def test_wrong():
    ulpgate.assert_kernel(Wrong.apply, reference=twice, inputs=torch.ones(9), cases="given")
"""


def test_reports_of_the_program_and_of_pytest_merge_into_every_form(pytester, shell):
    pytester.makepyfile(test_suite=SUITE)
    words = "-p", "ulpgate.pytest_plugin", "--ulpgate-json", "python.json"
    pytester.runpytest_subprocess(*words).assert_outcomes(passed=2, failed=1)
    shell(
        "ulpgate check --kernel rms_norm_fused --dtype bf16 --case normal --device sim "
        "--arch sm_80 --json >program.json"
    )
    merged = shell("ulpgate merge program.json python.json --junit j.xml --markdown m.md --json")
    assert merged.returncode == 1, merged.stdout
    expected = {"rms_norm_fused": "pass", "plain_norm": "pass", "Right": "pass", "Wrong": "fail"}
    assert {c["kernel"]: c["verdict"] for c in json.loads(merged.stdout)["cases"]} == expected

    tests = list(ElementTree.parse("j.xml").iter("testcase"))
    assert len(tests) == 4
    assert ["Wrong" in t.get("classname") for t in tests if t.find("failure") is not None] == [True]
    Path("merged.json").write_text(merged.stdout)
    assert shell("ulpgate history add merged.json --db h.db --commit abc").returncode == 0
    shell("ulpgate dashboard --db h.db --out page")
    for page in ("m.md", "page/index.html"):
        assert all(kernel in Path(page).read_text().replace("\\", "") for kernel in expected)

    # A report that is read and written again loses nothing.
    again = json.loads(shell("ulpgate merge merged.json --json").stdout)
    assert again == json.loads(merged.stdout)


def test_a_name_that_a_report_prints_chooses_that_case(shell):
    line = "ulpgate check --kernel rms_norm_fused --dtype bf16 --device sim --arch sm_80 --json"
    program = json.loads(shell(f"{line} --case normal.backward").stdout)["cases"]
    assert [case["case"] for case in program] == ["normal.backward"]

    arguments = {"op": "rms_norm", "dtype": torch.bfloat16}
    (case,) = ulpgate.check(plain_norm, cases="normal.backward", **arguments).cases
    assert (case.case, case.verdict) == ("normal.backward", "pass")

    arguments = {"reference": torch.exp, "inputs": torch.ones(4, 8)}
    last = ulpgate.check(torch.exp, backward=True, **arguments).cases[-1].case
    assert last in [case.case for case in ulpgate.check(torch.exp, cases=last, **arguments).cases]
