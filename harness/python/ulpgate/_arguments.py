"""From what a caller passes to what the core takes."""

import functools
import json
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from ulpgate import _core
from ulpgate._core import SetupError

Names = str | Iterable[str]
NO_LIMIT = 2**62


def names_in(names: Names | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def cases_in(cases: Names | None) -> list[str] | None:
    """None stands for the usual ones."""
    if cases is None:
        return None
    if not (names := names_in(cases)):
        raise SetupError("cases= is empty, so nothing would be checked")
    return names


def _named(function: Any) -> Any:
    """What gives a callable its name."""
    # A decorator has no name to copy from a partial or a module, and keeps its wrapper's.
    if callable(inner := getattr(function, "__wrapped__", None)) and not hasattr(inner, "__name__"):
        function = inner
    while isinstance(function, functools.partial):
        function = function.func
    if getattr(function, "__name__", "") in ("apply", "forward", "__call__"):
        function = getattr(function, "__self__", function)
    return function if hasattr(function, "__name__") else type(function)


def name_of(function: Any, otherwise: str) -> str:
    name = str(_named(function).__name__)
    return otherwise if name == "<lambda>" else name


def origin_of(function: Any) -> str:
    """A longer name, which tells apart kernels that share their short one."""
    named = _named(function)
    name = f"{getattr(named, '__module__', '')}.{getattr(named, '__qualname__', named.__name__)}"
    line = f":{named.__code__.co_firstlineno}" if named.__name__ == "<lambda>" else ""
    return name.replace(".<locals>", "") + line


def whole(what: str, value: Any, least: int = 0) -> int:
    is_whole = isinstance(value, numbers.Integral) or (
        isinstance(value, float) and value.is_integer()
    )
    if isinstance(value, bool) or not is_whole or not least <= value < 2**63:
        raise SetupError(f"{what} must be a whole number, {least} or more, not {value!r}")
    return int(value)


def ulp_of(ulp: int | None) -> int | None:
    return None if ulp is None else whole("ulp", ulp)


def rule_of(ulp: int | None, recipe: str | None, allow: Names, forbid: Names) -> _core.Rule:
    return _core.Rule(ulp_of(ulp), recipe or "", names_in(allow), names_in(forbid))


def attribute_texts(attributes: Mapping[str, Any]) -> dict[str, str]:
    def text(value: Any) -> str:
        return json.dumps(value.item() if hasattr(value, "item") else value, default=repr)

    return {name: text(value) for name, value in attributes.items()}


def shapes_of(op: str, shapes: Any) -> list[dict[str, int]]:
    """Each is a mapping of some dimensions, or a sequence of all. One need not be in a list."""
    if shapes is None:
        return []
    listed = [shapes] if isinstance(shapes, Mapping) else list(shapes)
    if listed and isinstance(listed[0], numbers.Number):
        listed = [listed]
    dimensions = _core.dimensions_of(op)
    found = []
    for shape in listed:
        if not isinstance(shape, Mapping) and len(shape) != len(dimensions):
            raise SetupError(f"a shape of {op} is ({', '.join(dimensions)}), not {tuple(shape)}")
        sizes = shape if isinstance(shape, Mapping) else dict(zip(dimensions, shape, strict=True))
        found.append({name: whole(name, size, 1) for name, size in sizes.items()})
    if not found or not all(found):
        raise SetupError("shapes= is empty, so nothing would be checked")
    return found


def limits_of(limits: Mapping[str, Any] | None) -> dict[str, tuple[int, int, int]]:
    found = {}
    for name, limit in (limits or {}).items():
        if not isinstance(limit, tuple | list) or len(limit) not in (2, 3):
            raise SetupError(f"the limit of {name} is (least, most) or (least, most, multiple_of)")
        least, most, step = (*limit, 1)[:3]
        found[name] = (
            whole(f"the least {name}", least, 1),
            NO_LIMIT if most is None else min(whole(f"the most {name}", most, 1), NO_LIMIT),
            whole(f"the multiple of {name}", step, 1),
        )
    return found


def take_tensors(op: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Removes the op's tensors from `arguments`, which leaves the attributes."""
    inputs = _core.inputs_of(op)
    if missing := [each for each in inputs if each not in arguments]:
        raise SetupError(f"{op} takes {', '.join(inputs)}, and {missing[0]}= is missing")
    tensors = {each: arguments.pop(each, None) for each in _core.tensors_of(op)}
    return {each: tensor for each, tensor in tensors.items() if tensor is not None}
