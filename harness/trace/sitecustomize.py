"""`ulpgate trace record` puts this on PYTHONPATH, to start the recorder with PyTorch."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent


def start_recorder() -> None:
    try:
        steps = os.environ.get("ULPGATE_TRACE_STEPS")
        spec = importlib.machinery.PathFinder.find_spec("_ulpgate_watch", [str(HERE)])
        assert spec is not None and spec.loader is not None
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        recorder = importlib.import_module("_ulpgate_watch.recorder")
        recorder.start(os.environ["ULPGATE_TRACE"], int(steps) if steps else None)
    except Exception as error:
        needs = "it needs Python 3.10 and PyTorch 2.4, or later ones"
        print(f"ulpgate: nothing is recorded: {error!r}; {needs}", file=sys.stderr)


class AfterTorch:
    """A finder, so that a process that never imports PyTorch pays nothing."""

    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(self, name: str, *_: Any) -> Any:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_record(module: Any) -> None:
                execute(module)
                sys.meta_path.remove(self)
                start_recorder()

            spec.loader.exec_module = execute_and_record
        return spec


def run_hidden_namesake() -> None:
    others = [folder for folder in sys.path if Path(folder) != HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if "ULPGATE_TRACE" in os.environ:
    sys.meta_path.insert(0, AfterTorch())
run_hidden_namesake()
