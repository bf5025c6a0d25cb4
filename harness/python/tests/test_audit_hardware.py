"""Calls from training steps on an H100, replayed to the audit with the results that it gave."""

import io
import os
import tarfile
from pathlib import Path

import pytest

import ulpgate

torch = pytest.importorskip("torch")
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

STEPS = ["bert_autocast_fp16_efficient_dropout", "llama_bf16_cudnn", "llama_bf16_flash"]


def load(name):
    archive = Path(os.environ.get("ULPGATE_CORPUS", ""), "gpu/h100/steps.tar.xz")
    if not archive.exists():
        pytest.skip("ULPGATE_CORPUS names no folder with gpu/h100/steps.tar.xz")
    with tarfile.open(archive) as files:
        member = next(each for each in files if each.name.endswith(f"{name}.pt"))
        return torch.load(io.BytesIO(files.extractfile(member).read()), weights_only=False)


def with_tensors(value, tensors):
    if isinstance(value, dict) and "tensor" in value:
        return tensors[value["tensor"]].clone()
    if isinstance(value, dict) and "repr" in value:
        return getattr(torch, value["repr"].removeprefix("torch."))
    if isinstance(value, dict):
        return {key: with_tensors(each, tensors) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(with_tensors(each, tensors) for each in value)
    return value


class Gpu(TorchDispatchMode):
    """It answers an operation with what the GPU did."""

    def __init__(self, out, args_after):
        super().__init__()
        self.out, self.args_after = out, args_after

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        for old, new in zip(tree_leaves(args), tree_leaves(self.args_after or []), strict=False):
            if torch.is_tensor(old):
                old.copy_(new)
        return self.out


def enlarge(results):
    for each in tree_leaves(results):
        if torch.is_tensor(each) and each.is_floating_point():
            each.mul_(1.02)


@torch.inference_mode()  # in which a CPU has CUDA's operations whole
def audited(call, tensors, change=lambda out: None):
    call = with_tensors(call, tensors)
    _, name, overload = call["op"].split(".")
    change(call["out"] if call["args_after"] is None else call["args_after"][0])
    with Gpu(call["out"], call["args_after"]), ulpgate.audit(torch.nn.Identity()) as audit:
        getattr(getattr(torch.ops.aten, name), overload)(*call["args"], **call["kwargs"])
    return audit.report


@pytest.mark.parametrize("name", STEPS)
def test_each_call_is_judged_and_passes_or_has_its_cause(name):
    step, failures = load(name), {}
    for call in step["calls"]:
        report = audited(call, step["tensors"])
        assert len(report.cases) == 1
        assert report.cases[0]["elements"] > 0, report
        if not report:
            failures[call["op"]] = [each["text"] for each in report.cases[0]["likely"]], report.text
    assert failures == {}


@pytest.mark.parametrize("name", STEPS)
def test_each_call_fails_if_its_results_are_two_percent_too_large(name):
    step = load(name)
    for call in step["calls"]:
        report = audited(call, step["tensors"], enlarge)
        assert report.verdict == "fail", call["op"]
