"""Scores the budget on a zoo of correct and faulty implementations, through `cases` and `judge`.

    python score_zoo.py ULPGATE ZOO_FOLDER [SEED...]

The folder holds a zoo.py, whose ZOO lists entries with a name, op, fn, dtypes and is_correct.
"""

import importlib
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

INPUTS = {
    "rms_norm": ("x", "weight"),
    "attention": ("q", "k", "v"),
    "swiglu_mlp": ("x", "w_gate", "w_up", "w_down"),
}


@dataclass
class Score:
    """The worst that one implementation did in one dtype, over all cases."""

    name: str
    dtype: str
    is_correct: bool
    verdict: str
    budget_used: float
    case: str


def run_json(*command: str | Path) -> Any:
    finished = subprocess.run([*command, "--json"], capture_output=True, text=True, check=False)
    report = json.loads(finished.stdout)
    if report["verdict"] == "error":
        raise RuntimeError(report["message"])
    return report


def judge_case(ulpgate: Path, op: str, case: Path, entries: list[Any]) -> list[Any]:
    """Runs every entry on one case, and returns what `judge` says of each."""
    tensors = load_file(case)
    with safe_open(case, "pt") as file:
        metadata = file.metadata()
    attributes = {name: json.loads(text) for name, text in metadata.items() if name != "op"}
    files = [case.with_name(f"{entry.name}.safetensors") for entry in entries]
    for entry, path in zip(entries, files, strict=True):
        out = entry.fn(*(tensors[name] for name in INPUTS[op]), **attributes)
        save_file({**tensors, "out": out.contiguous()}, path, metadata | {"case": case.stem})
    return list(run_json(ulpgate, "judge", *files)["cases"])


def score_op(ulpgate: Path, zoo: list[Any], op: str, dtype: torch.dtype, seed: int) -> list[Score]:
    entries = [e for e in zoo if e.op == op and dtype in e.dtypes and e.is_correct is not None]
    with tempfile.TemporaryDirectory() as folder:
        choice = ["--op", op, "--dtype", str(dtype), "--seed", str(seed)]
        cases = run_json(ulpgate, "cases", *choice, "--out", folder)["files"]
        by_case = [judge_case(ulpgate, op, Path(case), entries) for case in cases]
    scores = []
    for entry, results in zip(entries, zip(*by_case, strict=True), strict=True):
        worst = max(
            results,
            key=lambda r: (r["verdict"] == "fail", r["verdict"] != "pass", float(r["budget_used"])),
        )
        used = float(worst["budget_used"])
        scores.append(
            Score(
                entry.name, worst["dtype"], entry.is_correct, worst["verdict"], used, worst["case"]
            )
        )
    return scores


def score(ulpgate: Path, zoo_folder: Path, seed: int) -> list[Score]:
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(zoo_folder))
    zoo = importlib.import_module("zoo").ZOO
    dtypes = (torch.bfloat16, torch.float16, torch.float32)
    return [s for op in INPUTS for dtype in dtypes for s in score_op(ulpgate, zoo, op, dtype, seed)]


def main() -> None:
    for seed in map(int, sys.argv[3:] or ["0"]):
        scores = sorted(
            score(Path(sys.argv[1]), Path(sys.argv[2]), seed), key=lambda s: s.budget_used
        )
        correct = [s for s in scores if s.is_correct]
        faulty = [s for s in scores if not s.is_correct]
        print(f"seed {seed}: caught {sum(s.verdict == 'fail' for s in faulty)} of {len(faulty)};")
        print(
            f"  not passed, {sum(s.verdict != 'pass' for s in correct)} of {len(correct)} correct"
        )
        for title, closest in (
            ("subtlest fault", faulty[:6]),
            ("closest correct", correct[:-7:-1]),
        ):
            for s in closest:
                print(
                    f"  {title}: {s.name} {s.dtype} used {s.budget_used:.2f} on {s.case}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
