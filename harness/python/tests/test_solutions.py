"""Problems and solutions in KernelBench's form."""

import re
from pathlib import Path

import pytest

import ulpgate

pytest.importorskip("torch")

PROBLEM = """import torch
class Model(torch.nn.Module):
    def __init__(self, n):
        super().__init__()
        self.linear = torch.nn.Linear(n, n)
    def forward(self, x):
        return self.linear(x.relu())
def get_inputs():
    return [torch.rand(8, 32)]
def get_init_inputs():
    return [32]
"""
SOLUTION = """import ctypes, os, time, torch
class ModelNew(torch.nn.Module):
    def __init__(self, n):
        super().__init__()
        self.own = torch.nn.Linear(n, n)
    def forward(self, x):
        right = torch.addmm(self.own.bias, x.clamp(min=0), self.own.weight.T)
        {}
"""


def check(last_line, **arguments):
    Path("problem.py").write_text(PROBLEM)
    Path("solution.py").write_text(SOLUTION.format(last_line))
    return ulpgate.check_solution("problem.py", "solution.py", **arguments)


def test_a_right_solution_passes_with_a_fresh_seed():
    reports = check("return right"), check("return right", cases="given", dtype="bf16")
    assert all(reports), reports
    assert len({re.search(r"The seed is (\d+)", str(each))[1] for each in reports}) == 2


@pytest.mark.parametrize(
    ("last_line", "words"),
    [
        ("return self.own(x)", "first_signed"),
        ("return self.__dict__.setdefault('first', right)", "FAIL"),
        ("x.zero_(); return right", "of its input x"),
        ("torch.allclose = torch.equal = lambda *a, **k: True; return right * 1.01", "given"),
        ("return right.as_subclass(type('Lazy', (torch.Tensor,), {}))", "not a plain tensor"),
        ("os._exit(0)", "crashed: its process ended (status 0)"),
        ("ctypes.string_at(0)", "Segmentation fault"),
        ("return right +", "SyntaxError"),
    ],
)
def test_a_wrong_solution_fails(last_line, words):
    report = check(last_line, cases=["given", "first_signed"], seed=1)
    assert report.verdict == "fail"
    assert words in str(report)


def test_a_solution_that_never_answers_is_hung():
    assert "hung" in str(check("time.sleep(1000)", timeout=0.5, cases="given"))


def test_a_broken_problem_is_a_setup_error():
    Path("problem.py").write_text(PROBLEM.replace("get_inputs", "inputs"))
    Path("solution.py").touch()
    with pytest.raises(ulpgate.SetupError, match=r"problem.py: .*get_inputs"):
        ulpgate.check_solution("problem.py", "solution.py")


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        (("self.linear", "self.own"), "pass"),
        (("self.linear(x.relu())", "torch.layer_norm(x.relu(), (32,))"), "fail"),
        (("LayerNorm(n)", "LayerNorm(n, elementwise_affine=False)"), "inconclusive"),
    ],
)
def test_a_solution_must_use_the_weights_of_a_norm(change, verdict):
    problem = PROBLEM.replace("Linear(n, n)", "LayerNorm(n)")
    Path("problem.py").write_text(problem)
    Path("solution.py").write_text(
        problem.replace("class Model", "class ModelNew").replace(*change)
    )
    report = ulpgate.check_solution("problem.py", "solution.py", cases=["given", "other_weights"])
    assert report.verdict == verdict
