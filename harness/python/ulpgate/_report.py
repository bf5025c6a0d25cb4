"""What a check gives back."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Verdict = Literal["pass", "inconclusive", "fail"]


@dataclass(frozen=True)
class Case:
    """One case in one dtype. `case[key]` gives any key that the command line's JSON has."""

    kernel: str
    op: str
    dtype: str
    device: str
    arch: str
    case: str
    verdict: Verdict
    max_ulp: float
    budget_used: float
    message: str | None
    recipe: str | None
    saved: str | None
    details: dict[str, Any] = field(repr=False)

    def __getitem__(self, key: str) -> Any:
        return self.details[key]


def _case(details: dict[str, Any]) -> Case:
    texts = "kernel", "op", "dtype", "device", "arch", "case", "verdict", "message", "recipe"
    return Case(
        **{key: details[key] for key in texts},
        max_ulp=float(details["max_ulp"]),
        budget_used=float(details["budget_used"]),
        saved=details["saved"],
        details=details,
    )


class Report:
    """It is true only if it passes, and prints as the command line's report."""

    def __init__(self, document: str, text: str) -> None:
        self.text = text
        #: The object that `ulpgate check --json` prints.
        self.json: dict[str, Any] = json.loads(document)
        self.verdict: Verdict = self.json["verdict"]
        self.cases = [_case(details) for details in self.json["cases"]]

    def save(self, file: str | os.PathLike[str]) -> None:
        """Writes its JSON, for `ulpgate merge`."""
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text(json.dumps(self.json) + "\n")

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<ulpgate.Report {self.text.splitlines()[0]}>"
