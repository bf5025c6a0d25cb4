"""An op's fp64 result by itself."""

from typing import Any

import numpy as np

from ulpgate import _arguments, _core
from ulpgate._tensors import view_of


def reference(op: str, **arguments: Any) -> Any:
    """The op's `out` in fp64, as a NumPy array. Inputs and attributes come as for `assert_output`.

    Leading dimensions beyond the op's are folded into its first.
    """
    views = {name: view_of(each) for name, each in _arguments.take_tensors(op, arguments).items()}
    return np.asarray(_core.reference(op, views, _arguments.attribute_texts(arguments)))
