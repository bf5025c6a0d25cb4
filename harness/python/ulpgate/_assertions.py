"""The one-liners for tests. Each raises AssertionError unless the verdict is a pass."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ParamSpec

from ulpgate import _arguments, _core, _gpu, _session
from ulpgate._arguments import Names
from ulpgate._check.check import check
from ulpgate._check.given import judge_given
from ulpgate._core import SetupError
from ulpgate._report import Report
from ulpgate._tensors import view_of

Parameters = ParamSpec("Parameters")


def _asserting(function: Callable[Parameters, Report]) -> Callable[Parameters, Report]:
    @functools.wraps(function, assigned=())
    def assert_kernel(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Report:
        """Takes the arguments of `check`, and raises AssertionError unless the kernel passes."""
        __tracebackhide__ = True
        report = function(*args, **kwargs)
        if not report:
            raise AssertionError(report.text)
        return report

    return assert_kernel


assert_kernel = _asserting(check)


def assert_output(
    out: Any,
    op: str,
    *,
    allow: Names = (),
    forbid: Names = (),
    recipe: str | None = None,
    ulp: int | None = None,
    name: str | None = None,
    failures: str | os.PathLike[str] | None = None,
    **arguments: Any,
) -> Report:
    """Judges an output that you already have. The op's inputs and attributes come by keyword.

    They may have more leading dimensions than the op's, and mixed dtypes. With `grad_out`, give
    each `grad_<input>` too. If the op has several outputs, `out` is a tuple of them, or the first
    with the others by keyword.
    """
    __tracebackhide__ = True
    outputs, names = out if isinstance(out, tuple | list) else [out], _core.outputs_of(op)
    if not 0 < len(outputs) <= len(names):
        raise SetupError(f"{op} gives {', '.join(names)}, and not {len(outputs)} outputs")
    tensors = _arguments.take_tensors(op, arguments) | dict(zip(names, outputs, strict=False))
    session = _session.current
    plan = _core.Plan(
        op,
        name or session.test_name,
        _arguments.rule_of(ulp, recipe, allow, forbid),
        _arguments.attribute_texts(arguments),
        os.fspath(session.failures if failures is None else failures),
        "",
    )
    results = judge_given(plan, op, tensors, outputs[0])
    report = _session.publish(results, name or session.test_name)
    if not report:
        raise AssertionError(report.text)
    return report


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, f"{path}[{key!r}]")
    elif value is not None:
        yield path, value


def assert_close(actual: Any, expected: Any, ulp: int | None = None) -> None:
    """Holds each element within `ulp` ULP of the expected one, rounded once to the actual dtype.

    Without `ulp`, values and dtypes must be equal. Both sides may be lists or dicts of tensors.
    """
    __tracebackhide__ = True
    ours, theirs = dict(_leaves(actual, "actual")), dict(_leaves(expected, "actual"))
    if lone := ours.keys() ^ theirs.keys():
        raise AssertionError(f"FAIL  On one side only: {', '.join(sorted(lone))}.")
    if not ours:
        raise SetupError("there is no tensor on either side, so nothing would be compared")
    ulp = _arguments.ulp_of(ulp)
    if all(_gpu.are_close(ours[name], theirs[name], ulp) for name in ours):
        return
    pairs = [(name, view_of(theirs[name]), view_of(ours[name])) for name in ours]
    if failure := _core.compare(pairs, ulp):
        raise AssertionError(failure)
