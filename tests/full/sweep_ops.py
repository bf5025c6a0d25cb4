"""Runs PyTorch's own implementations and every recipe over the stress cases, forward and backward.

    python sweep_ops.py SEEDS [STRIDE [OP...]]

Each seed gets the plain case, and every STRIDEth of the others, in turn.
"""

import contextlib
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from pytorch_ops import EAGER_POINTS, FORWARD_ONLY, features_of, implementations

import ulpgate
from ulpgate import _core, _session
from ulpgate._check.check import plan_suite

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
OPS = list(implementations(None))


def case_names(op: str, backward: bool, features: Sequence[str]) -> list[str]:
    plan = _core.Plan(op, op, _core.Rule(None, "", [], []), {}, "", "")
    plan_suite(plan, op, dtype="bf16", features=features, backward=backward)
    names = [name for name in plan.cases() if name.endswith(".backward") == backward]
    return [name.removesuffix(".backward") for name in names]


@contextlib.contextmanager
def sharing_budgets() -> Iterator[None]:
    outer = _session.current
    with tempfile.TemporaryDirectory() as folder:
        _session.current = _session.Session(Path(folder), lambda: folder)
        try:
            yield
        finally:
            _session.current = outer


def sweep(op: str, seeds: range, stride: int = 1) -> Iterator[ulpgate.Case]:
    for seed in seeds:
        for dtype in DTYPES:
            for backward in (False,) if op in FORWARD_ONLY else (False, True):
                arguments = {"op": op, "dtype": dtype, "seed": seed, "backward": backward}
                with sharing_budgets():
                    for name, fn in implementations(dtype)[op].items():
                        features = features_of(op, name)
                        names = case_names(op, backward, features)
                        allow = EAGER_POINTS.get(op, []) if name.startswith("eager") else []
                        cases = names[:1] + names[1:][seed % stride :: stride]
                        yield from ulpgate.check(
                            fn, name=name, allow=allow, features=features, cases=cases, **arguments
                        ).cases


if __name__ == "__main__":
    stride = int(sys.argv[2]) if len(sys.argv) > 2 else 1
    for op in sys.argv[3:] or OPS:
        counts: Counter[str] = Counter()
        for case in sweep(op, range(int(sys.argv[1])), stride):
            counts[case.verdict] += 1
            if case.verdict != "pass":
                print(" ", case.kernel, case.dtype, case.case, case.message, flush=True)
        print(op, dict(counts), flush=True)
