"""Calls that show what a kernel keeps from one call to the next."""

import contextlib
from collections.abc import Callable
from typing import Any

from ulpgate._check.memory import Placed
from ulpgate._sim.monitor import current_call
from ulpgate._tensors import bits_of, is_torch

Inputs = dict[str, Placed]
#: Calls the kernel, and then the function that it is given, and then any backward pass. It returns
#: the kernel's own tensors, or why it fails.
Call = Callable[[Inputs, Callable[[], object] | None], dict[str, Any] | str]


def _contents(outputs: dict[str, Any]) -> dict[str, bytes]:
    return {
        name: (bits_of(each) if is_torch(each) else each).tobytes()
        for name, each in outputs.items()
        if is_torch(each) or hasattr(each, "tobytes")
    }


def _copied(outputs: dict[str, Any] | str) -> dict[str, Any] | str:
    if isinstance(outputs, str):
        return outputs
    return {
        name: each.detach().clone() if is_torch(each) else each for name, each in outputs.items()
    }


def after_other_call(
    given: Inputs, call: Call, forward: Callable[[Inputs], object], may_reuse_output: bool
) -> tuple[Inputs, dict[str, Any] | str]:
    """Calls the kernel with other values, and then with the given ones in the same memory.

    Another forward pass comes before the second backward pass, as it does when a model has two
    layers of one kind. Returns the inputs of the second call, and its result.
    """
    # While `given` lives, these cannot have addresses for which a cache holds the right values.
    inputs = {name: each.shifted() for name, each in given.items()}
    earlier: dict[str, Any] | str = {}
    with contextlib.suppress(Exception):  # the other values may lie outside the kernel's domain
        earlier = call(inputs, None)
    if isinstance(earlier, str) or may_reuse_output:
        earlier = {}
    contents = _contents(earlier)
    for name, each in inputs.items():
        each.overwrite_with(given[name])
    # An output that has changed with the inputs is one of them.
    kept = dict(contents.items() & _contents(earlier).items())

    def call_in_between() -> None:
        with contextlib.suppress(Exception):
            forward({name: each.shifted() for name, each in given.items()})

    found = call(inputs, None if may_reuse_output else call_in_between)
    if changed := sorted(dict(kept.items() - _contents(earlier).items())):
        return inputs, (
            f"a later call overwrote the {changed[0]} that an earlier one returned. If it is meant "
            'to, declare features=["reuses_output"]'
        )
    # The simulator checks each access itself.
    if any(is_torch(each.tensor) for each in given.values()) and not current_call().archs:
        from ulpgate._check.overruns import find_overrun

        found = _copied(found)
        others = {name: each.shifted() for name, each in given.items()}
        return inputs, find_overrun(lambda: call(others, None)) or found
    return inputs, found
