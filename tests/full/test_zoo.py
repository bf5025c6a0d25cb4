"""Verdicts and causes on a zoo of correct and faulty implementations."""

import score_package
from score_zoo import score


def test_every_fault_fails_and_most_are_explained(root, zoo):
    scores = score(root / "build/bin/ulpgate", zoo)
    correct = [s for s in scores if s.is_correct]
    faulty = [s for s in scores if not s.is_correct]
    assert (len(correct), len(faulty)) == (69, 132)
    assert [s.name for s in correct if s.verdicts["ulpgate"] != {"pass"}] == []
    assert [s.name for s in faulty if not s.fails()] == []
    assert sum(s.is_explained() for s in faulty) >= len(faulty) / 2
    assert sum(bool(s.misleading()) for s in faulty) <= len(faulty) / 20


def test_the_package_catches_every_fault_of_a_built_in_op(zoo):
    verdicts = score_package.with_op(zoo)
    assert len(verdicts) == 201
    assert score_package.alarms(verdicts) == []
    assert score_package.missed(verdicts) == []


def test_a_plain_reference_catches_nearly_all(zoo):
    verdicts = score_package.with_reference(zoo)
    assert len(verdicts) == 201
    assert score_package.alarms(verdicts) == []
    assert len(score_package.missed(verdicts)) <= 132 - 125
