"""Where in the reference's source a step comes from."""

import dis
import functools
import itertools
import linecache
import sys
from dataclasses import dataclass
from types import CodeType

from ulpgate._check.memory import PLUMBING

MAX_TEXT = 60


@dataclass(frozen=True)
class Source:
    line: int = 0
    #: The expression.
    text: str = ""
    #: To which its value is assigned.
    variable: str = ""
    #: It tells apart the expressions of one line.
    offset: int = 0


@functools.lru_cache(maxsize=4096)
def _source_at(code: CodeType, offset: int, line: int) -> Source:
    later = (each for each in dis.get_instructions(code) if each.offset > offset)
    following = next((each for each in later if each.opname != "CALL"), None)
    variable = ""
    if following is not None and following.opname.startswith("STORE_FAST"):
        names = following.argval  # Python 3.13 joins a store with the instruction after it
        variable = names[0] if isinstance(names, tuple) else names
    text = linecache.getline(code.co_filename, line)
    if sys.version_info >= (3, 11):
        first, last, start, end = next(itertools.islice(code.co_positions(), offset // 2, None))
        text = text.encode()[start:end].decode(errors="ignore") if first == last else text
    text = text.strip()
    return Source(
        line, text if len(text) <= MAX_TEXT else "..." + text[-MAX_TEXT:], variable, offset
    )


def current_source(caller: CodeType) -> Source:
    """The innermost line of the user's that runs within `caller`."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code is not caller:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in (*PLUMBING, "contextlib"):
            return _source_at(frame.f_code, frame.f_lasti, frame.f_lineno)
        frame = frame.f_back
    return Source()
