#!/usr/bin/env python3
"""Makes a small repository to bisect: a real training loop, in plain Python, with 40 commits.

    examples/make_history.py demo
    ulpgate bisect --repo demo --good v1.1 --bad v1.2 \\
        --build 'python3 -m compileall -q .' --run 'python3 train.py'

Among them are a harmless change of rounding, a stretch that does not build, a commit that quietly
switches to a slower attention back end, and one that inverts the padding mask. With --pytorch the
model is made of PyTorch's modules, so that `bisect --explain` can name one.
"""

import subprocess
import sys
from pathlib import Path

TRAIN = '''"""Learns which of two tokens a padded sentence holds, by attention pooling."""
import math
import random
import time

import attention

VOCABULARY, WIDTH, LENGTH, BATCH, RATE = 12, 24, 16, 16, 0.3
random.seed(0)
table = [[random.gauss(0, 0.3) for _ in range(WIDTH)] for _ in range(VOCABULARY)]
query = [random.gauss(0, 0.3) for _ in range(WIDTH)]
head = [random.gauss(0, 0.3) for _ in range(WIDTH)]
print("attention backend:", attention.BACKEND)

for step in range(1, 41):
    start = time.process_time()
    losses = []
    for _ in range(BATCH):
        label = random.randrange(2)
        tokens = [1 + label] + random.choices(range(3, VOCABULARY), k=random.randrange(2, 8))
        tokens += [0] * (LENGTH - len(tokens))
        rows = [table[token] for token in tokens]
        weights, pooled = attention.attend(query, rows, [token == 0 for token in tokens])
        logit = attention.dot(head, pooled)
        losses.append(math.log1p(math.exp(-logit if label else logit)))

        error = RATE * (1 / (1 + math.exp(-logit)) - label)
        for token, row, weight in zip(tokens, rows, weights):
            if weight:
                pull = error * weight * (attention.dot(head, row) - logit)
                table[token] = [
                    x - error * weight * h - pull * q for x, h, q in zip(row, head, query)
                ]
                query = [q - pull * x for q, x in zip(query, row)]
        head = [h - error * p for h, p in zip(head, pooled)]
    elapsed = 1000 * (time.process_time() - start)
    print(f"step {step} loss {sum(losses) / BATCH:.9f} time {elapsed:.3f} ms")
'''

ATTENTION = """import math
from operator import mul

BACKENDS = ["fused", "math"]
BACKEND = BACKENDS[0]


def dot(a, b):
    return sum(map(mul, a, b))


def attend(query, rows, is_padding):
    keep = [not padding for padding in is_padding]
    scores = [dot(query, row) if kept else -math.inf for row, kept in zip(rows, keep)]
    top = max(scores)
    weights = [math.exp(score - top) for score in scores]
    total = sum(weights)
    weights = [weight / total for weight in weights]
    if BACKEND == "fused":
        return weights, [dot(weights, column) for column in zip(*rows)]
    # The general path makes a result for every position, and only the first is used.
    results = [[dot(weights, column) for column in zip(*rows)] for _ in rows]
    return weights, results[0]
"""

# For some commits: the subject, and a text of attention.py with its replacement.
EDITS = {
    6: (
        "Keep softmax weights to seven digits",
        "[weight / total for",
        '[float(f"{weight / total:.7g}") for',
    ),
    12: ("List the back ends by generality", '["fused", "math"]', '["math", "fused"]'),
    18: ("Annotate dot", "def dot(a, b):", "def dot(a: list, b: list) -> float"),
    23: ("Fix a syntax error", "-> float\n", "-> float:\n"),
    31: ("Simplify the mask", "[not padding for", "[bool(padding) for"),
}
PYTORCH_EDITS = {
    6: ("Multiply by the reciprocal in softmax", "weights / total", "weights * (1 / total)"),
    18: ("Annotate softmax", "-> torch.Tensor:  # along rows", "-> Tensor"),
    23: ("Fix a syntax error", "-> Tensor\n", "-> torch.Tensor:\n"),
    31: ("Simplify the mask", "~is_padding", "is_padding"),
}


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[2:] not in ([], ["--pytorch"]) or Path(sys.argv[1]).exists():
        sys.exit("usage: make_history.py NEW_FOLDER [--pytorch]")
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)

    def git(*arguments: str) -> None:
        settings = ["user.name=Example", "user.email=example@example.invalid", "commit.gpgsign=0"]
        options = [word for setting in settings for word in ("-c", setting)]
        subprocess.run(["git", *options, *arguments], cwd=folder, check=True)

    git("init", "--quiet")
    train, attention, edits = TRAIN, ATTENTION, EDITS
    if sys.argv[2:]:
        sources = Path(__file__).parent / "pooling"
        train, attention = ((sources / name).read_text() for name in ("train.py", "attention.py"))
        edits = EDITS | PYTORCH_EDITS
    (folder / "train.py").write_text(train)
    for number in range(41):
        subject, old, new = edits.get(number, (f"Update the notes ({number})", "", ""))
        attention = attention.replace(old, new)
        (folder / "attention.py").write_text(attention)
        if number not in edits:
            (folder / "NOTES").write_text(f"Revision {number}\n")
        git("add", "--all")
        git("commit", "--quiet", "--message", subject)
        if number in (0, 40):
            git("tag", "--no-sign", "v1.2" if number else "v1.1")


if __name__ == "__main__":
    main()
