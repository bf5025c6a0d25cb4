"""What other programs make of our files: h5py, an XML parser, actionlint and Slurm."""

import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from xml.etree import ElementTree

import h5py
import pytest
import torch
import yaml
from safetensors.torch import load_file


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


def test_the_workflow_passes_actionlint(root, tmp_path):
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not installed")
    settings = tmp_path / "actionlint.yaml"
    settings.write_text("self-hosted-runner: {labels: [sm_90]}")
    subprocess.run(["actionlint", "-config-file", settings, root / "ci/github.yml"], check=True)


def test_the_action_runs_its_gate(root, tmp_path):
    step = yaml.safe_load((root / "action.yml").read_text())["runs"]["steps"][-1]
    (tmp_path / "ulpgate").mkdir()
    (tmp_path / "ulpgate/bin").symlink_to(root / "build/bin")
    variables = {"RUNNER_TEMP": str(tmp_path), "GITHUB_ACTION_PATH": str(root), "STEPS": "check"}
    for kernel, status in [("rms_norm_fused", 0), ("rms_norm_no_upcast", 1)]:
        inputs = {"COMMAND": "gate", "OPTIONS": f"--kernel {kernel} --dtype bf16 --case normal"}
        finished = subprocess.run(
            ["bash", "-e", "-c", step["run"]], cwd=tmp_path, env=os.environ | variables | inputs
        )
        assert finished.returncode == status


class Forge(BaseHTTPRequestHandler):
    """The comments of one pull request, of which the first 150 are other people's."""

    def answer(self):
        comments = self.server.comments
        assert self.headers["Authorization"] == "Bearer token"
        self.server.calls.append((self.command, self.path.partition("?")[0]))
        if self.command == "GET":
            page = int(self.path.rpartition("=")[2])
            reply = [{"id": id, "body": body} for id, body in enumerate(comments)][
                100 * page - 100 : 100 * page
            ]
        else:
            reply = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            place = len(comments) if self.command == "POST" else int(self.path.rpartition("/")[2])
            comments[place : place + 1] = [reply["body"]]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = do_PUT = do_PATCH = answer


@pytest.mark.parametrize("forge", ["github", "gitlab"])
def test_a_pull_request_keeps_one_comment(forge, root, tmp_path):
    server = HTTPServer(("127.0.0.1", 0), Forge)
    server.comments, server.calls = ["Looks good"] * 150, []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    (tmp_path / "event").write_text('{"number": 7}')
    variables, edit = {
        "github": (
            {
                "GITHUB_EVENT_NAME": "pull_request",
                "GITHUB_EVENT_PATH": "event",
                "GITHUB_API_URL": address,
                "GITHUB_REPOSITORY": "a/b",
            },
            ("PATCH", "/repos/a/b/issues/comments/150"),
        ),
        "gitlab": (
            {
                "CI_MERGE_REQUEST_IID": "7",
                "CI_API_V4_URL": address,
                "CI_MERGE_REQUEST_PROJECT_ID": "3",
            },
            ("PUT", "/projects/3/merge_requests/7/notes/150"),
        ),
    }[forge]
    script = f"""git init -q --bare origin; git init -q .; git remote add origin ./origin
        mkdir results
        log() {{ for s in 1 2 3 4 5; do echo step $s loss 2.5 time $1 ms; done >results/a.log; }}
        log 100; for day in 1 2 3 4 5; do
          {root}/ci/nightly results site --commit c --date 2026-01-0$day
        done
        log 130; {root}/ci/review results --commit p || echo status $?
        log 100; {root}/ci/review results --commit p"""
    variables |= {
        "COMMENT_TOKEN": "token",
        "ULPGATE": str(root / "build/bin/ulpgate"),
        "no_proxy": "127.0.0.1",
    }
    printed = subprocess.check_output(
        ["sh", "-ec", script], cwd=tmp_path, env=os.environ | variables, text=True
    )
    server.shutdown()
    assert "status 1" in printed
    assert len(server.comments) == 151
    assert "PASS" in server.comments[-1]
    assert server.calls[-1] == edit


def test_a_slurm_array_gives_one_verdict(root, tmp_path, slurm):
    kernels = "--kernel=rms_norm_fused,rms_norm_no_upcast"
    command = [root / "ci/slurm", "a b", "2", kernels, "--dtype=bf16", "--case=normal,odd,huge"]
    environment = {**slurm, "ULPGATE": str(root / "build/bin/ulpgate")}
    assert subprocess.run(command, cwd=tmp_path, env=environment).returncode == 1
    assert len(json.loads((tmp_path / "a b/check.json").read_text())["cases"]) == 6
