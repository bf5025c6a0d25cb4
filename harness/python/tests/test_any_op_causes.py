"""A failure against a reference is explained in its source, shrunk, and can be replayed."""

import inspect
import subprocess
import sys

import pytest

import ulpgate

torch = pytest.importorskip("torch")
torch.manual_seed(0)
QKV = tuple(torch.randn(3, 2, 64, 32).bfloat16())
X, W = torch.randn(16, 203).bfloat16(), torch.randn(203).bfloat16()


def attention(q, k, v):
    s = q.float() @ k.float().mT * 0.17
    p = s.softmax(-1)
    return (p @ v.float()).to(q.dtype), s.logsumexp(-1)


def flash(q, k, v, rounds_scores=False):
    s = q.float() @ k.float().mT * 0.17
    s = s.bfloat16().float() if rounds_scores else s
    top = s.amax(-1, keepdim=True)
    p = (s - top).exp()
    total = p.sum(-1, keepdim=True)
    return (p.to(q.dtype).float() @ v.float() / total).to(q.dtype), (top + total.log())[..., 0]


def causes(report):
    return [cause["text"] for case in report.cases for cause in case["likely"]]


def test_flash_attention_passes_against_fp32():
    ulpgate.assert_kernel(flash, reference=attention, inputs=QKV)
    report = ulpgate.check(
        flash, reference=attention, inputs=QKV, forbid=["weights", "summands"], cases="given"
    )
    assert report.verdict == "fail"


def test_a_rounding_is_named_by_its_variable_and_can_be_allowed():
    arguments = {"reference": attention, "inputs": QKV, "cases": "given"}

    def kernel(q, k, v):
        return flash(q, k, v, rounds_scores=True)

    line = inspect.getsourcelines(attention)[1] + 1
    assert causes(ulpgate.check(kernel, **arguments)) == [
        f'passes if `s` (line {line}) is rounded to bf16 (allow="s")'
    ]
    ulpgate.assert_kernel(kernel, allow="s", **arguments)
    with pytest.raises(ulpgate.SetupError, match="scores, s, p, not 'z'"):
        ulpgate.check(kernel, allow="z", **arguments)


def norm(x, w, eps):
    mean_square = x.float().square().mean(-1, keepdim=True)
    return (x.float() * (mean_square + eps).rsqrt() * w.float()).to(x.dtype)


def norm_with(mean_square):
    return lambda x, w, eps: (x.float() * (mean_square(x.float()) + eps).rsqrt() * w).to(x.dtype)


def in_16_bits(x):
    total = torch.zeros(len(x), 1).bfloat16()
    for column in x.split(4, -1):
        total = (total + column.square().sum(-1, keepdim=True)).bfloat16()
    return total.float() / x.shape[1]


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (lambda x, w, eps: norm(x, w, 0), "`eps` is ignored"),
        (lambda x, w, eps: norm(x, w, 3 * eps), "`eps` is 0.3, and not 0.1"),
        (norm_with(lambda x: x.square().sum(-1, keepdim=True) / 202), "is 202, and not 203"),
        (norm_with(lambda x: x[:, :200].square().sum(-1, keepdim=True) / 203), "the last 3 terms"),
        (norm_with(in_16_bits), "kept in 16 bits"),
    ],
)
def test_a_mistake_is_named(kernel, words):
    report = ulpgate.check(kernel, reference=norm, inputs=(X, W), eps=0.1, cases="given")
    (cause,) = causes(report)
    assert words in cause


def test_an_unknown_mistake_gets_no_cause():
    report = ulpgate.check(
        lambda x, w, eps: norm(x, w.flip(0), eps), reference=norm, inputs=(X, W, 0.1), cases="given"
    )
    assert report.verdict == "fail"
    assert causes(report) == []


def test_a_failure_is_shrunk_and_replays_by_itself(tmp_path):
    report = ulpgate.check(
        lambda x, w, eps: norm(x, w, 0), reference=norm, inputs=(X, W), eps=0.1, cases="given"
    )
    assert "it still fails at x=bf16[1, " in str(report)
    program, *words = report.cases[0]["replay"].split()
    assert program.startswith("python")

    def replay():
        return subprocess.run([sys.executable, *words], capture_output=True, text=True, check=False)

    replayed = replay()
    assert (replayed.returncode, replayed.stderr) == (1, "")
    assert "`eps` is ignored" in replayed.stdout
    (tmp_path / words[-1]).write_bytes(b"cut")
    assert (replay().returncode, words[-1] in replay().stderr) == (2, True)
