"""How a function is called as a kernel of a built-in op, and what it must return."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ulpgate._check.launcher import Bits, Invocation, Tensors, WrongResultError
from ulpgate._check.memory import Placed, row_major
from ulpgate._frameworks import Framework, NumPy
from ulpgate._tensors import CODE_NAMES, packed, short_name

#: The dtypes in which a function may return what the core holds in that one.
DTYPES_FOR = {
    "e2m1": [CODE_NAMES["e2m1x2"], "uint8"],
    "e8m0": [CODE_NAMES["e8m0"], "uint8"],
    "int32": ["int32", "int64"],
}


def _keywords_of(fn: Callable[..., Any]) -> set[str]:
    with contextlib.suppress(TypeError, ValueError):  # a compiled function may have no signature
        parameters = inspect.signature(getattr(fn, "forward", fn)).parameters
        return {name for name, each in parameters.items() if each.kind != each.POSITIONAL_ONLY}
    return set()


def _placed(bits: Any, dtype: str, strides: Any, framework: Framework) -> Placed:
    if dtype == "e2m1" and not isinstance(framework, NumPy):
        bits, dtype = packed(bits).view(np.int8), "e2m1x2"
    return Placed(bits, dtype, strides or row_major(bits.shape), framework)


def _form(dtypes: list[str], shape: list[int]) -> tuple[list[str], list[int]]:
    if dtypes[0] == "e2m1":
        shape = [*shape[:-1], shape[-1] // 2]
    return DTYPES_FOR.get(dtypes[0], dtypes), shape


def _by_name(result: Any, names: list[str], spare: int) -> Tensors:
    """It may return `spare` more, as a kernel that always gives `lse` does."""
    is_several = isinstance(result, tuple | list) and len(names) + spare > 1
    results = list(result) if is_several else [result]
    if not len(names) <= len(results) <= len(names) + spare:
        raise WrongResultError(f"it returned {len(results)} of the outputs ({', '.join(names)})")
    return {
        name: packed(each)
        if isinstance(each, np.ndarray) and short_name(each.dtype) == CODE_NAMES["e2m1"]
        else each
        for name, each in zip(names, results, strict=False)
    }


def invoking_op(
    fn: Callable[..., Any], framework: Framework, usual_inputs: list[str], all_outputs: list[str]
) -> Callable[..., Invocation]:
    """The core gives each case's inputs, attributes and outputs. The two lists are the op's own."""
    keywords = _keywords_of(fn)

    def invocation(inputs: Bits, strides: Any, attributes: Any, outputs: Any) -> Invocation:
        placed = {n: _placed(*each, strides.get(n), framework) for n, each in inputs.items()}
        # Autograd takes no gradients in fp8, so such a kernel returns its own.
        has_autograd = "grad_out_scale" not in inputs
        returned = [name for name in outputs if name in all_outputs or not has_autograd]
        sent = {name: f"grad_{name}" for name in returned[1:] if f"grad_{name}" in inputs}
        sent = {returned[0]: "grad_out"} | sent if has_autograd else {}
        own = [name for name in inputs if name not in sent.values()]
        # A feature's input goes by name if it can, since its place depends on the other features.
        named = [name for name in own if name not in usual_inputs and name in keywords]
        positional = [name for name in own if name not in named]
        if named and own[: len(positional)] != positional:
            positional, named = own, []

        def forward(tensors: Tensors) -> Tensors:
            given = {name: tensors[name] for name in named}
            result = fn(*(tensors[name] for name in positional), **given, **attributes)
            return _by_name(result, returned, len(set(all_outputs) - set(returned)))

        return Invocation(
            framework,
            placed,
            forward,
            forms={name: _form(*each) for name, each in outputs.items()},
            leaves=[name for name in own if f"grad_{name}" in outputs and has_autograd],
            grad_outputs=lambda placed, _: {name: placed[by].tensor for name, by in sent.items()},
            positional=positional,
        )

    return invocation
