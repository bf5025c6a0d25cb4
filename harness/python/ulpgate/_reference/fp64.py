"""An op's fp64 result by itself."""

from typing import Any

import numpy as np

from ulpgate import _arguments, _core
from ulpgate._tensors import view_of


def reference(op: str, **arguments: Any) -> Any:
    """The op's output in fp64, as a NumPy array, or a tuple of them if it has several.

    Inputs and attributes come as for `assert_output`, and `lse=True` asks for attention's. Leading
    dimensions beyond the op's are folded into its first.
    """
    if arguments.get("lse") is True:
        arguments["lse"] = np.empty(0)  # the name alone asks for it
    views = {name: view_of(each) for name, each in _arguments.take_tensors(op, arguments).items()}
    results = [
        np.asarray(each)
        for each in _core.reference(op, views, _arguments.attribute_texts(arguments))
    ]
    return results[0] if len(results) == 1 else tuple(results)
