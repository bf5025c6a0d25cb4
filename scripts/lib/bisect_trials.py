"""The trials of scripts/bench-bisect.

Each has a culprit and a list of noises, of which every tool's nth run gets the nth. The peers take
only pass or fail, so they are given the ideal threshold, halfway between the two levels.
"""

import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from git_bayesect import Bisector

COMMITS = 256
DEVIATION = 0.02  # of the log of a run's time
MAX_RUNS = 120  # ulpgate's own default for this many commits


class Judged(Protocol):
    def fails(self, commit: int, run: int) -> bool: ...


@dataclass
class Trial:
    culprit: int
    change: float
    noise: list[float]

    def fails(self, commit: int, run: int) -> bool:
        level = (self.change if commit >= self.culprit else 0) + self.noise[run]
        return level > (self.change or 3 * DEVIATION) / 2


@dataclass
class Answer:
    named: list[int]  # [-1] says that there is no regression
    runs: int
    probes: list[int] = field(default_factory=list)  # the commit of each of a peer's runs


def make_trials(deviations: int, count: int) -> list[Trial]:
    source = random.Random(deviations)
    return [
        Trial(
            source.randint(1, COMMITS),
            deviations * DEVIATION,
            [source.gauss(0, DEVIATION) for _ in range(3 * MAX_RUNS)],
        )
        for _ in range(count)
    ]


def with_ulpgate(program: str, trials: list[Trial]) -> list[Answer]:
    text = "".join(
        f"time {COMMITS} {each.culprit} {each.change} {' '.join(map(str, each.noise))}\n"
        for each in trials
    )
    output = subprocess.run([program], input=text, text=True, capture_output=True, check=True)
    rows = [[int(word) for word in line.split()] for line in output.stdout.splitlines()]
    return [Answer(row[:-1], row[-1]) for row in rows]


def with_bayesect(trial: Judged) -> Answer:
    """As its `run` command does, at ulpgate's confidence. Its index 0 is the newest commit."""
    bisector = Bisector([1.0] * (COMMITS + 1))
    probes = []
    for run in range(MAX_RUNS):
        index = bisector.select()
        probes.append(COMMITS - index)
        bisector.record(index, trial.fails(COMMITS - index, run))
        if bisector.distribution.max() >= 0.99:
            return Answer([COMMITS - int(bisector.distribution.argmax())], run + 1, probes)
    return Answer([], MAX_RUNS, probes)


def with_git(trials: Sequence[Judged]) -> list[Answer]:
    with tempfile.TemporaryDirectory() as folder:

        def git(*arguments: str, text: str = "") -> str:
            return subprocess.check_output(["git", *arguments], cwd=folder, input=text, text=True)

        git("init", "--quiet", "--initial-branch=main")
        entry = "commit refs/heads/main\ncommitter - <-> {} +0000\ndata 0\n"
        git("fast-import", "--quiet", text="".join(map(entry.format, range(1, COMMITS + 2))))
        ids = git("rev-list", "--reverse", "main").split()
        answers = []
        for trial in trials:
            for run in range(12):
                failing = [ids[each] for each in range(COMMITS + 1) if trial.fails(each, run)]
                Path(folder, f"run{run}").write_text("\n".join(failing))
            Path(folder, "probes").write_text("")
            git("bisect", "start", "--no-checkout", ids[-1], ids[0])
            test = (
                "n=$(wc -l <probes); cat .git/BISECT_HEAD >>probes; "
                "! grep -qf .git/BISECT_HEAD run$n"
            )
            git("bisect", "run", "sh", "-c", test)
            named = ids.index(git("rev-parse", "refs/bisect/bad").strip())
            probes = [ids.index(each) for each in Path(folder, "probes").read_text().split()]
            answers.append(Answer([named], len(probes), probes))
        return answers


def main() -> None:
    program, count = sys.argv[1], int(sys.argv[2])
    tools: dict[str, Callable[[list[Trial]], list[Answer]]] = {
        "ulpgate": lambda trials: with_ulpgate(program, trials),
        "git-bayesect": lambda trials: [with_bayesect(trial) for trial in trials],
        "`git bisect run`": with_git,
    }
    print("| regression | tool | right | wrong | median runs |\n|---|---|---|---|---|")
    for deviations in (0, 2, 3, 5):
        trials = make_trials(deviations, count)
        for name, play in tools.items():
            answers = play(trials)
            truths = [[trial.culprit if trial.change else -1] for trial in trials]
            pairs = list(zip(answers, truths, strict=True))
            right = sum(answer.named == truth for answer, truth in pairs)
            wrong = sum(answer.named not in (truth, [], [-1]) for answer, truth in pairs)
            runs = statistics.median(answer.runs for answer in answers)
            size = f"{deviations} sd" if deviations else "none"
            print(f"| {size} | {name} | {right / count:.1%} | {wrong / count:.1%} | {runs:g} |")


if __name__ == "__main__":
    main()
