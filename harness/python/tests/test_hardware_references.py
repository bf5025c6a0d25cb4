"""What real libraries computed on an H100 passes against PyTorch's functions as references."""

import json
import os
import tarfile
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors")
F = torch.nn.functional


def masked(scores, causal):
    future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return scores.masked_fill(future, -torch.inf) if causal else scores


def attention(q, k, v, causal, scale):
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)


def spelled_attention(q, k, v, causal, scale):
    return (masked(q.float() @ k.float().mT * scale, causal).softmax(-1) @ v.float()).to(q.dtype)


def spelled_rms_norm(x, weight, eps):
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt() * weight).to(x.dtype)


REFERENCES = {
    "attention": [attention, spelled_attention],
    "cross_entropy": [
        lambda logits, target, **more: F.cross_entropy(
            logits.float(), target, reduction="none", **more
        )
    ],
    "layer_norm": [lambda x, weight, bias, eps: F.layer_norm(x, x.shape[-1:], weight, bias, eps)],
    "linear": [lambda x, weight: F.linear(x, weight)],
    "rms_norm": [lambda x, weight, eps: F.rms_norm(x, x.shape[-1:], weight, eps), spelled_rms_norm],
    "softmax": [lambda x, scale, causal: masked(x.float() * scale, causal).softmax(-1).to(x.dtype)],
    "swiglu": [lambda gate, up: F.silu(gate) * up],
}


def verdicts(path, reference):
    """A check draws its own grad_out, so the recorded one goes to the judge directly."""
    from ulpgate._reference.arguments import Arguments
    from ulpgate._reference.calls import Backward
    from ulpgate._reference.contract import Contract
    from ulpgate._reference.recorded import Recorded

    with safetensors.safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        labels = ("op", "kernel", "device", "arch", "case")
        attributes = {k: json.loads(v) for k, v in file.metadata().items() if k not in labels}
    backward = Backward(0, given={"out": tensors.pop("grad_out")})
    found = {name: tensors.pop(name) for name in list(tensors) if name.startswith(("out", "grad_"))}
    recorded = Recorded(
        reference, Arguments(reference, tensors, attributes), backward, Contract(), None
    )
    assert recorded.traced.outputs.keys() == found.keys()
    judged = recorded.judging.judge(found, None)
    return {name: (each.verdict.name, round(each.budget_used, 2)) for name, each in judged.items()}


@pytest.mark.parametrize("op", REFERENCES)
def test_forward_and_backward(op):
    archive = Path(os.environ.get("ULPGATE_CORPUS", "")) / "gpu/h100/passing.tar.xz"
    if not archive.exists():
        pytest.skip("ULPGATE_CORPUS names no folder with gpu/h100")
    with tarfile.open(archive) as files:
        for member in files:
            if (name := Path(member.name).name).startswith(f"{op}."):
                Path(name).write_bytes(files.extractfile(member).read())
    judged = {
        (path.name, reference.__name__): verdicts(path, reference)
        for path in Path().glob("*.safetensors")
        for reference in REFERENCES[op]
    }
    assert len(judged) >= 2
    wrong = [
        (key, own) for key, own in judged.items() if {v for v, _ in own.values()} != {"passed"}
    ]
    assert not wrong, "\n".join(map(str, wrong))
