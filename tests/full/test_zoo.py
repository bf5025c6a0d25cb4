"""Verdicts and causes on a zoo of correct and faulty implementations."""

import pytest
import score_package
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


def test_a_plain_reference_catches_nearly_all(zoo):
    verdicts = score_package.with_reference(zoo)
    assert len(verdicts) == 201
    assert score_package.alarms(verdicts) == []
    assert len(score_package.missed(verdicts)) <= 132 - 129
