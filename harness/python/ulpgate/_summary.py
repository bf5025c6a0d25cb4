"""The reports of many tests, as one."""

from collections import Counter
from typing import Any

from ulpgate import _core

Json = dict[str, Any]
ORDER = ["pass", "inconclusive", "fail"]
IDENTITY = "kernel", "op", "dtype", "device", "arch"


def of_test(report: Json, test: str, excuse: str | None) -> Json:
    """A test that did not fail has an `excuse` for any case that did not pass."""
    for case in report["cases"]:
        case["test"] = test
        case["known_failure"] = None if case["verdict"] == "pass" else excuse
    return report


def _verdict(cases: list[Json]) -> str:
    verdicts = [case["verdict"] for case in cases if not case["known_failure"]]
    return max(verdicts, key=ORDER.index, default="inconclusive")


def _grouped(cases: list[Json]) -> dict[tuple[str, ...], list[Json]]:
    groups: dict[tuple[str, ...], list[Json]] = {}
    for case in cases:
        groups.setdefault(tuple(case[key] for key in IDENTITY), []).append(case)
    return groups


def _most(cases: list[Json], key: str) -> Any:
    return max((case[key] for case in cases), key=float)


def merged(reports: list[Json]) -> Json:
    """With the keys of `ulpgate check --json` that many checks can share."""

    def distinct(key: str) -> list[Any]:
        return list({repr(item): item for report in reports for item in report[key]}.values())

    cases = [case for report in reports for case in report["cases"]]
    summary = [
        dict(zip(IDENTITY, identity, strict=True))
        | {
            "verdict": max((case["verdict"] for case in group), key=ORDER.index),
            "cases": len(group),
        }
        | {key: _most(group, key) for key in ("max_ulp", "budget_used")}
        for identity, group in _grouped(cases).items()
    ]
    head = {"schema": 1, "verdict": _verdict(cases), "command": "check"}
    lists = {key: distinct(key) for key in ("devices", "notes", "untested")}
    return head | lists | {"summary": summary, "cases": cases}


def lines(report: Json) -> list[str]:
    rows = []
    for (kernel, op, dtype, device, arch), cases in _grouped(report["cases"]).items():
        counts = Counter("expected" if c["known_failure"] else c["verdict"] for c in cases)
        words = {"expected": "expected not to pass", "pass": "passed", "fail": "failed"}
        tally = ", ".join(f"{count} {words.get(word, word)}" for word, count in counts.items())
        passed = [case for case in cases if case["verdict"] == "pass"]
        if passed:
            tally += (
                f"; a pass used at most {float(_most(passed, 'budget_used')):.0%} of the budget"
            )
        is_known = counts["expected"] and not counts["fail"] + counts["inconclusive"]
        heading = "KNOWN" if is_known else _verdict(cases)
        rows.append(
            [
                heading.upper(),
                _core.printable(kernel),
                _core.printable(op),
                dtype,
                f"{device} {arch}",
                tally,
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
