"""The trials of scripts/bench-bisect on real logs, with their cost in steps and builds.

python bisect_curve_trials.py PROGRAM LOGS TRIALS
"""

import csv
import itertools
import json
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from bisect_trials import Answer, with_bayesect, with_git

WHOLE, EARLY = "ulpgate `--full-runs`", "ulpgate"
MODES = {WHOLE: "whole", EARLY: "early", "ulpgate `--keep-builds`": "kept"}


@dataclass
class Cost:
    is_right: bool
    is_wrong: bool
    steps: float  # in whole runs of the good commit
    builds: int


@dataclass
class CurveTrial:
    played: dict[str, Any]

    def fails(self, commit: int, run: int) -> bool:
        return bool(self.played["failures"][commit >= self.played["culprit"]][run])

    def cost(self, named: list[int], steps: float, builds: int) -> Cost:
        is_right = named == [self.played["culprit"]]
        return Cost(
            is_right, bool(named) and not is_right, steps / self.played["lengths"][0], builds
        )

    def cost_of_peer(self, answer: Answer) -> Cost:
        steps = sum(
            self.played["lengths"][each >= self.played["culprit"]] for each in answer.probes
        )
        return self.cost(answer.named, steps, len(list(itertools.groupby(answer.probes))))


def play(program: str, logs: Path, pair: dict[str, str], count: str) -> dict[str, list[Cost]]:
    repeats = sorted(logs.glob("modded_nanogpt/valueembed_run*"))
    command = [
        program,
        logs / pair["file_a"],
        logs / pair["file_b"],
        pair["truth"],
        count,
        *repeats,
    ]
    lines = subprocess.check_output([str(word) for word in command], text=True).splitlines()
    trials = [CurveTrial(json.loads(line)) for line in lines]
    costs = {
        name: [
            each.cost(*(each.played[mode][key] for key in ("named", "steps", "builds")))
            for each in trials
        ]
        for name, mode in MODES.items()
    }
    costs["git-bayesect"] = [each.cost_of_peer(with_bayesect(each)) for each in trials]
    costs["`git bisect run`"] = list(map(CurveTrial.cost_of_peer, trials, with_git(trials)))
    return costs


def main() -> None:
    program, logs, count = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
    with (logs / "pairs.tsv").open() as table:
        rows = csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE)
        pairs = [row for row in rows if row["truth"] != "same"]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda pair: play(program, logs, pair, count), pairs))
    by_tool: dict[str, list[Cost]] = defaultdict(list)
    print("| logs | steps, against whole runs |\n|---|---|")
    for pair, costs in zip(pairs, results, strict=True):
        share = sum(each.steps for each in costs[EARLY]) / sum(each.steps for each in costs[WHOLE])
        print(f"| {pair['file_a']}, {Path(pair['file_b']).name} | {share:.2f} |")
        for name, own in costs.items():
            by_tool[name] += own
    print("\n| tool | right | wrong | steps, in whole runs | builds |\n|---|---|---|---|---|")
    for name, own in by_tool.items():
        right, wrong = mean(each.is_right for each in own), mean(each.is_wrong for each in own)
        steps, builds = mean(each.steps for each in own), mean(each.builds for each in own)
        print(f"| {name} | {right:.1%} | {wrong:.1%} | {steps:.1f} | {builds:.1f} |")


if __name__ == "__main__":
    main()
