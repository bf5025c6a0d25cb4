"""Verdicts and causes on a zoo of correct and faulty implementations."""

import pytest
import score_package
import score_references
from score_zoo import score


@pytest.mark.parametrize(
    ("op", "counts", "explained", "misleading"),
    [
        ("rms_norm", (21, 43), 39, 1),
        ("attention", (27, 53), 39, 4),
        pytest.param("swiglu_mlp", (21, 36), 32, 1, marks=pytest.mark.headline),
    ],
)
def test_every_fault_fails_and_most_are_explained(root, zoo, op, counts, explained, misleading):
    """The figures add up to those of docs/figures.md."""
    scores = score(root / "build/bin/ulpgate", zoo, ops=[op])
    correct = [s for s in scores if s.is_correct]
    faulty = [s for s in scores if not s.is_correct]
    assert (len(correct), len(faulty)) == counts
    assert [s.name for s in correct if s.verdicts["ulpgate"] != {"pass"}] == []
    assert [s.name for s in faulty if not s.fails()] == []
    assert sum(s.is_explained() for s in faulty) >= explained
    assert sum(bool(s.misleading()) for s in faulty) <= misleading


def test_the_package_catches_every_fault_of_a_built_in_op(zoo):
    verdicts = score_package.with_op(zoo)
    assert len(verdicts) == 201
    assert score_package.alarms(verdicts) == []
    assert score_package.missed(verdicts) == []


@pytest.mark.parametrize(
    ("start", "counts", "caught", "explained"),
    [("", (87, 195), 192, 117), pytest.param("swiglu.", (2, 8), 8, 4, marks=pytest.mark.headline)],
)
def test_a_plain_reference_catches_nearly_all(zoo, start, counts, caught, explained):
    entries = [each for each in score_references.entries(zoo) if each.name.startswith(start)]
    scores = list(score_references.score(entries))
    faulty = [each for each in scores if not each.entry.is_correct]
    assert (len(scores) - len(faulty), len(faulty)) == counts
    assert [each.entry.name for each in scores if each.entry.is_correct and not each.report] == []
    assert sum(each.report.verdict == "fail" for each in faulty) >= caught
    assert sum(each.is_explained() for each in faulty) >= explained
