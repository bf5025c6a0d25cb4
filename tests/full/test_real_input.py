import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file


def assert_all_pass(report, cases):
    assert [c for c in report["cases"] if c["verdict"] != "pass"] == []
    assert len(report["cases"]) == cases


def test_kernels_pass_on_a_layer_of_a_pretrained_model(root, tmp_path, ulpgate):
    subprocess.run([sys.executable, root / "examples/dump_layer.py", tmp_path], check=True)
    files = ",".join(path.name for path in tmp_path.glob("*.safetensors"))
    choice = ["--device", "sim", "--arch", "sm_80,sm_90", "--dtype", "bf16,fp16,fp32"]
    assert_all_pass(ulpgate("check", "--inputs", files, *choice), 24)
    faulty = ulpgate("check", "--inputs", "rms_norm.safetensors", "--kernel", "rms_norm_no_upcast")
    assert faulty["verdict"] == "fail"


@pytest.mark.parametrize(
    ("op", "shape", "cases"),
    [
        ("rms_norm", "rows=2048,n=4096", 24),
        ("attention", "batch=1,heads=16,seq=512,dim=64", 12),
        ("swiglu_mlp", "tokens=32,h=4096,i=11008", 6),
    ],
)
def test_kernels_pass_at_production_shapes(ulpgate, op, shape, cases):
    report = ulpgate(
        "check", "--device", "sim", "--arch", "sm_80,sm_90", "--op", op, "--shape", shape
    )
    assert_all_pass(report, cases)


IN_PYTORCH = {
    "rms_norm": lambda x, weight: F.rms_norm(x, x.shape[-1:], weight, 1e-6),
    "attention": lambda q, k, v: F.scaled_dot_product_attention(q, k, v),
    "swiglu_mlp": lambda x, w_gate, w_up, w_down: (F.silu(x @ w_gate.T) * (x @ w_up.T)) @ w_down.T,
}


@pytest.mark.parametrize("op", IN_PYTORCH)
def test_references_equal_pytorch_in_fp64(tmp_path, ulpgate, op):
    choice = ["--op", op, "--dtype", "bf16", "--case", "normal", "--out", "."]
    path = tmp_path / ulpgate("cases", *choice)["files"][0]
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    assert {tensor.dtype for tensor in tensors.values()} == {torch.bfloat16}
    exact = IN_PYTORCH[op](**{name: tensor.double() for name, tensor in tensors.items()})
    save_file({**tensors, "out": exact.float().contiguous()}, path)
    assert ulpgate("judge", "--exact", path)["verdict"] == "pass"
