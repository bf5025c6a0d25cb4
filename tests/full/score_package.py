"""Scores the Python package on a zoo of implementations, with `op=`.

    python score_package.py ZOO_FOLDER [SEED...]

The folder is as for score_zoo.py.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from plain_ops import PLAIN
from score_zoo import load_zoo
from sweep_ops import case_names, sharing_budgets

import ulpgate

#: By the implementation's name, its dtype and whether it is correct.
Verdicts = dict[tuple[str, torch.dtype, bool], set[str]]


def groups(zoo: Any) -> Iterator[tuple[str, torch.dtype, list[Any]]]:
    labelled = [entry for entry in zoo.ZOO if entry.is_correct is not None]
    for op in PLAIN:
        for dtype in zoo.ALL:
            yield op, dtype, [e for e in labelled if e.op == op and dtype in e.dtypes]


def with_op(zoo: Any, seed: int = 0) -> Verdicts:
    verdicts: Verdicts = {}
    for op, dtype, entries in groups(zoo):
        with sharing_budgets():
            for entry in entries:
                found = verdicts[entry.name, dtype, entry.is_correct] = set()
                # One failure settles a fault, and shrinking each further one takes time.
                for case in case_names(op, backward=False, features=[]):
                    if "fail" not in found:
                        arguments = {"op": op, "dtype": dtype, "seed": seed, "cases": case}
                        found.add(ulpgate.check(entry.fn, **arguments).verdict)
    return verdicts


def missed(verdicts: Verdicts) -> list[str]:
    return [
        f"{n} {d}" for (n, d, right), seen in verdicts.items() if not right and "fail" not in seen
    ]


def alarms(verdicts: Verdicts) -> list[str]:
    return [f"{n} {d}" for (n, d, right), seen in verdicts.items() if right and seen != {"pass"}]


if __name__ == "__main__":
    for argument in sys.argv[2:] or ["0"]:
        scores = with_op(load_zoo(Path(sys.argv[1])), int(argument))
        print(len(scores), "missed:", missed(scores), "alarms:", alarms(scores))
