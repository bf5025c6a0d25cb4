"""Scores the audit and `trace diff` on the planted faults and harmless changes.

python score_planted.py [NAME...]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from planted import CASES
from planted.optimizers import FoldedAdamW

import ulpgate
from ulpgate._watch.recorder import Recorder

PROGRAM = Path(__file__).resolve().parents[2] / "build/bin/ulpgate"
STEPS = 3


def run_rank(rank, case, folder):
    """The recorder runs in this process, which saves importing the libraries for each run."""
    if case.ranks > 1:
        store = f"file://{folder / 'store'}"
        dist.init_process_group("gloo", init_method=store, rank=rank, world_size=case.ranks)
    for name in ("good", "bad"):
        _, step = case.build(name == "bad")
        recorder = Recorder(folder / name, None)
        with recorder.watching():
            for _ in range(STEPS):
                step()
        recorder.close()
    plain, _ = case.build(False)
    model, step = case.build(True)
    with ulpgate.audit(
        model, reference=plain, references={FoldedAdamW: torch.optim.AdamW}
    ) as audit:
        step()
    audit.report.save(folder / f"audit{rank}.json")
    if case.ranks > 1:
        dist.destroy_process_group()


def program(*arguments):
    return subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, check=False).stdout


def outcome_of(case, verdict, places):
    """`places` are the modules and phases that were blamed."""
    if case.module is None:
        return {"pass": "quiet", "identical": "quiet", "rounding": "quiet"}.get(verdict, verdict)
    if not places:
        return "missed" if verdict != "inconclusive" else verdict
    # A trace names modules without the wrappers of PyTorch.
    right = {(name, case.phase) for name in (case.module, case.module.removeprefix("module."))}
    if places[0] not in right:
        return "elsewhere"
    return "right" if set(places) <= right else "right first"


def score(case):
    """For the audit and the diff, the outcome and the report."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for run in ("good", "bad"):
            (folder / run).mkdir()
        if case.ranks > 1:
            torch.multiprocessing.start_processes(
                run_rank, (case, folder), case.ranks, start_method="fork"
            )
        else:
            run_rank(0, case, folder)
        merging = "merge", *sorted(folder.glob("audit*.json"))
        diffing = "trace", "diff", folder / "good", folder / "bad"
        audit, diff = (json.loads(program(*each, "--json")) for each in (merging, diffing))
        failed = [(c["module"], c["phase"]) for c in audit["cases"] if c["verdict"] == "fail"]
        faults = [(each["module"], each["phase"]) for each in diff["faults"]]
        return {
            "audit": (outcome_of(case, audit["verdict"], failed), program(*merging)),
            "diff": (outcome_of(case, diff["verdict"], faults), program(*diffing)),
        }


def main():
    counts = {"audit": {}, "diff": {}}
    for case in CASES:
        if sys.argv[1:] and case.name not in sys.argv:
            continue
        for tool, (outcome, report) in score(case).items():
            counts[tool][outcome] = counts[tool].get(outcome, 0) + 1
            if outcome not in ("right", "quiet") or sys.argv[1:]:
                print(f"=== {tool}, {case.name} ({case.module}, {case.phase}): {outcome}\n{report}")
    print(counts)


if __name__ == "__main__":
    main()
