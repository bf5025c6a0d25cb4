"""What other programs make of our files: a browser, h5py, an XML parser, actionlint and Slurm."""

import json
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import h5py
import pytest
import torch
from safetensors.torch import load_file

PROBE = """<iframe src="site/index.html" style="width:375px;height:700px"></iframe><script>
onload = () => {
  const page = frames[0].document;
  const cells = [...page.querySelectorAll("td.fail")];
  document.body.textContent = "FOUND" + JSON.stringify({
    failing: cells.map(cell => [...cell.parentNode.cells].slice(0, 2)
      .concat(cell.closest("table").rows[0].cells[cell.cellIndex]).map(each => each.innerText)),
    news: page.querySelector("#news").innerText.includes("rms_norm_fused bf16 sm_90"),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth});
};</script>"""


def test_a_browser_finds_the_failing_cell_on_a_phone(root, tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    example = [sys.executable, root / "examples/make_nights.py", root / "build/bin/ulpgate"]
    subprocess.run([*example, tmp_path / "demo"], check=True)
    (tmp_path / "demo/probe.html").write_text(PROBE)
    flags = "--headless --no-sandbox --allow-file-access-from-files --enable-logging=stderr"
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = ["chromium", *flags.split(), *offline, f"--user-data-dir={tmp_path / 'profile'}"]
    page = (tmp_path / "demo/probe.html").as_uri()
    shown = subprocess.run(
        [*command, "--dump-dom", page], capture_output=True, text=True, timeout=120
    )
    assert json.loads(re.search(r"FOUND(\{.*\})", shown.stdout)[1]) == {
        "failing": [["rms_norm_fused", "bf16", "sm_90 (simulated)"]],
        "news": True,
        "overflow": 0,
    }
    assert "CONSOLE" not in shown.stderr


def test_a_golden_opens_in_h5py(root, tmp_path, ulpgate):
    (case,) = ulpgate("cases", "--op=rms_norm", "--dtype=bf16", "--case=odd", "--out=.")["files"]
    inputs = load_file(tmp_path / case)
    expected = torch.rms_norm(inputs["x"].double(), (67,), inputs["weight"].double(), 1e-6)
    with h5py.File(root / "goldens/sim-sm_90/rms_norm_fused.bf16.h5") as file:
        assert file.attrs["format_version"] == 1
        assert file["odd"].attrs["toolchain"].startswith(b"nvcc ")
        out = torch.from_numpy(file["odd"][:]).view(torch.bfloat16)
    torch.testing.assert_close(out.double(), expected, rtol=2**-8, atol=0)


def test_junit_is_xml_whatever_a_case_is_called(tmp_path, ulpgate):
    (case,) = ulpgate("cases", "--op=rms_norm", "--dtype=bf16", "--case=odd", "--out=.")["files"]
    (tmp_path / case).rename(tmp_path / '<a "&\x01.safetensors')
    ulpgate("check", '--inputs=<a "&\x01.safetensors', "--kernel=rms_norm_no_upcast", "--junit=j")
    (found,) = ElementTree.parse(tmp_path / "j").iter("testcase")
    assert found.get("name") == '<a "&?'
    assert "budget" in found.find("failure").get("message")


def test_the_workflow_passes_actionlint(root):
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not installed")
    subprocess.run(["actionlint", root / "ci/github.yml"], check=True)


def test_a_slurm_array_gives_one_verdict(root, tmp_path, slurm):
    kernels = "--kernel=rms_norm_fused,rms_norm_no_upcast"
    command = [root / "ci/slurm", "a b", "2", kernels, "--dtype=bf16", "--case=normal,odd,huge"]
    environment = {**slurm, "ULPGATE": str(root / "build/bin/ulpgate")}
    assert subprocess.run(command, cwd=tmp_path, env=environment).returncode == 1
    assert len(json.loads((tmp_path / "a b/check.json").read_text())["cases"]) == 6
