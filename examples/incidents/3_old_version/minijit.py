"""Stands in for a compiler of fused kernels, at the version that minijit.version names."""

import ast
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

VERSION = tuple(map(int, Path("minijit.version").read_text().split(".")))
#: The version in which it learnt each tensor method.
METHODS = {"gather": (1, 0), "clamp": (1, 0), "where": (1, 9), "logsumexp": (1, 12)}


class CompilationError(Exception):
    pass


def script(function: Callable[..., Any]) -> Callable[..., Any]:
    for node in ast.walk(ast.parse(inspect.getsource(function))):
        if isinstance(node, ast.Attribute) and METHODS.get(node.attr, VERSION) > VERSION:
            raise CompilationError(f"unknown builtin '{node.attr}' in {function.__name__}")
    return function
