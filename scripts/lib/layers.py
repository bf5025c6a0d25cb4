"""Holds the #include lines to the order of the folders in docs/architecture.md.

python layers.py FILE...     in the project's root
"""

import posixpath
import re
import sys
from collections.abc import Iterator
from pathlib import Path

PAGE = "docs/architecture.md"
#: These may use less than all that stands above them.
ONLY = {
    "kernels_under_test": [],
    "harness/runs": ["harness/base", "harness/results"],
    "harness/trace": ["harness/base", "harness/results"],
    "harness/bisect": ["harness/base", "harness/results", "harness/runs", "harness/trace"],
}
#: Any test may draw seeded random numbers.
FOR_TESTS = "reference/numbers/random.h"


def listed_folders() -> list[str]:
    layout = Path(PAGE).read_text().partition("## Layout")[2]
    return re.findall(r"^\| `([\w/]+?)/?` \|", layout, re.MULTILINE)


def folder_of(path: str) -> str:
    return "/".join(path.split("/")[: 2 if path.startswith("harness/") else 1])


def included_by(path: str) -> Iterator[str]:
    """The project's own headers, by their paths from the root."""
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', Path(path).read_text(), re.M):
        for start in (posixpath.dirname(path), "", "kernels_under_test/include"):
            if Path(start, name).is_file():
                yield posixpath.normpath(posixpath.join(start, name))
                break


def breaches_in(path: str, folders: list[str]) -> Iterator[str]:
    own = folder_of(path)
    if own not in folders:
        if own.startswith("harness/"):
            yield f"{path}: {PAGE} does not list {own}"
        return
    allowed = [own, *ONLY.get(own, folders[: folders.index(own)])]
    for header in included_by(path):
        is_for_test = header == FOR_TESTS and path.endswith("_test.cpp")
        if folder_of(header) not in allowed and not is_for_test:
            yield f"{path}: it includes {header}, which {own} may not use. See {PAGE}"


def main() -> int:
    folders = listed_folders()
    breaches = [breach for path in sys.argv[1:] for breach in breaches_in(path, folders)]
    print("\n".join(breaches) or f"layers: {len(folders)} folders depend one way")
    return 1 if breaches else 0


if __name__ == "__main__":
    sys.exit(main())
