"""Verdicts and causes on a zoo of correct and faulty implementations."""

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
