"""What the pytest plugin sets for the test that is running."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ulpgate import _core
from ulpgate._report import Report


@dataclass
class Session:
    failures: Path = Path("ulpgate-failures")
    #: Makes the folder of budgets when it is first needed, and names it. Empty for none.
    cache: Callable[[], str] = str
    #: For a kernel that has no name of its own.
    test_name: str = "kernel"
    #: Each with the origin of its kernel. None if nobody collects them.
    results: list[tuple[_core.Results, str]] | None = None


current = Session()


def publish(results: _core.Results, origin: str) -> Report:
    if current.results is not None:
        current.results.append((results, origin))
    return Report(results.json(), results.text())
