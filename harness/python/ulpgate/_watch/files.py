"""One process's part of a trace. docs/trace.md gives the format."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import threading
import zlib
from pathlib import Path
from typing import Any

import torch

from .state import rank_and_ranks
from .summary import Summary, bytes_of

FORMAT = 1
MAX_BYTES = 1 << 30


class Files:
    """Each line is written at once, after the values that it refers to, so a kill loses little."""

    def __init__(self, folder: Path) -> None:
        rank, ranks = rank_and_ranks()
        if ranks == 1:  # so far: a launcher may have said more
            rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        for process in itertools.count():
            stem = f"rank{rank}" + f"-{process}" * (process > 0)
            with contextlib.suppress(FileExistsError):
                self._lines = (folder / f"{stem}.jsonl").open("xb", buffering=0)
                break
        self._values = (folder / f"{stem}.f32").open("wb")
        self._waiting: list[dict[str, Any]] = []
        self._hashes: set[str] = set()
        self._lock = threading.Lock()
        self.write({"format": FORMAT, "rank": rank, "ranks": ranks, "torch": torch.__version__})

    @property
    def is_full(self) -> bool:
        return self._lines.tell() + self._values.tell() > MAX_BYTES

    def store(self, summary: Summary) -> str:
        with self._lock:
            if summary.hash not in self._hashes:
                self._hashes.add(summary.hash)
                line = {key: value for key, value in vars(summary).items() if key != "values"}
                line |= {"start": self._values.tell() // 4, "count": len(summary.values)}
                values = bytes_of(summary.values)
                self._waiting.append(
                    {"tensor": line.pop("hash"), **line, "crc": zlib.crc32(values)}
                )
                self._values.write(values)
        return summary.hash

    def write(self, line: dict[str, Any]) -> None:
        with self._lock:
            lines, self._waiting = [*self._waiting, line], []
            self._values.flush()
            self._lines.write("".join(json.dumps(each) + "\n" for each in lines).encode())
