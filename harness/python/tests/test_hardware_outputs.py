"""What real libraries computed on an H100."""

import json
import os
import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def unpacked():
    folder = Path(os.environ.get("ULPGATE_CORPUS", "")) / "gpu/h100"
    if not folder.is_dir():
        pytest.skip("ULPGATE_CORPUS names no folder with gpu/h100")

    def unpack(archive):
        with tarfile.open(folder / f"{archive}.tar.xz") as files:
            for member in filter(tarfile.TarInfo.isfile, files):
                Path(Path(member.name).name).write_bytes(files.extractfile(member).read())

    return unpack


@pytest.fixture
def judged(shell):
    return lambda words: json.loads(shell(f"ulpgate judge --json {words}").stdout)["cases"]


def test_the_correct_ones_pass(unpacked, judged):
    unpacked("passing")
    assert [case["verdict"] for case in judged("*.safetensors")] == ["pass"] * 46


def test_pytorchs_softmax_follows_a_recipe(unpacked, judged):
    unpacked("failing")
    cases = judged("torch_softmax.*")
    assert [case["verdict"] for case in cases] == ["pass"] * 5
    assert {case["outputs"]["grad_x"]["nearest_recipe"]["name"] for case in cases} == {"pytorch"}


@pytest.mark.parametrize(
    ("kernel", "count", "cause", "library", "remedy"),
    [
        ("sdpa_cudnn", 8, "empty_rows_unmasked", "cuDNN", "--set empty_rows=unmasked"),
        ("cublas_linear", 1, "partial_sums", "cuBLAS", "--allow partial_sums"),
        ("liger_softmax", 2, "partial_sums", "Liger", "--allow partial_sums"),
        ("torch_layer_norm", 1, "partial_sums", "PyTorch", "--allow partial_sums"),
    ],
)
def test_each_failure_has_its_cause(unpacked, judged, shell, kernel, count, cause, library, remedy):
    unpacked("failing")
    cases = [case for case in judged(f"{kernel}.*") if case["verdict"] != "pass"]
    assert [[each["name"] for each in case["likely"]] for case in cases] == [[cause]] * count
    assert all(library in case["likely"][0]["library"] for case in cases)
    text = shell(f"ulpgate judge {kernel}.*").stdout
    assert remedy in text
    assert "e+" not in "".join(line for line in text.splitlines() if "the budget" in line)
    assert {case["verdict"] for case in judged(f"{kernel}.* {remedy}")} == {"pass"}


def test_the_newer_ops_pass_or_are_told_what_to_set(judged):
    folder = Path(os.environ.get("ULPGATE_CORPUS", "")) / "gpu/h100/newer_ops"
    if not folder.is_dir():
        pytest.skip("ULPGATE_CORPUS names no folder with gpu/h100/newer_ops")
    cases = judged(f"{folder}/*.safetensors")
    causes = {
        case["case"]: [each["text"] for each in case["likely"]]
        for case in cases
        if case["verdict"] != "pass"
    }
    assert (len(cases), sorted(causes)) == (17, ["attention_varlen_bottom_right", "geglu_tanh"])
    for name, remedy in [
        ("attention_varlen_bottom_right", "--set empty_lse=inf"),
        ("geglu_tanh", "--op geglu --set approximate=tanh"),
    ]:
        (cause,) = causes[name]
        assert remedy.split()[-1] in cause
        assert judged(f"{folder}/{name}.safetensors {remedy}")[0]["verdict"] == "pass"
