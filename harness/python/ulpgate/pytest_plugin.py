"""One test for each dtype and case, cached budgets, a closing summary and `--ulpgate-json`."""

import functools
import json
import shutil
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from ulpgate import _arguments, _core, _session
from ulpgate._assertions import assert_kernel
from ulpgate._check.check import check, plan_suite
from ulpgate._frameworks import dtypes_in, format_of
from ulpgate._report import Report

_SESSION = pytest.StashKey[_session.Session]()
_CHECKING = "ulpgate._check", "ulpgate._assertions", "ulpgate._solution"
_PLANNING = "features", "limits", "cases", "backward"


@dataclass(frozen=True)
class StressCase:
    """What the fixture `ulpgate_case` gives: one case of the marker's op, in one dtype."""

    name: str
    dtype: Any
    arguments: dict[str, Any]

    def check(self, fn: Callable[..., Any], **more: Any) -> Report:
        return check(fn, **self.arguments | more)

    def assert_kernel(self, fn: Callable[..., Any], **more: Any) -> Report:
        __tracebackhide__ = True
        return assert_kernel(fn, **self.arguments | more)


def _stress_cases(op: str, **arguments: Any) -> Iterator[tuple[str, StressCase]]:
    usual = ["fp16", "bf16"] if arguments.get("recipe") else ["fp32", "fp16", "bf16"]
    for dtype in dtypes_in(arguments.get("dtype")) or usual:
        for shape in _arguments.shapes_of(op, arguments.get("shapes")) or [{}]:
            choice: dict[str, Any] = {"dtype": dtype, "shapes": shape or None}
            plan = _core.Plan(op, "the kernel", _core.Rule(None, "", [], []), {}, "", "")
            plan_suite(plan, op, **choice, **{k: arguments[k] for k in _PLANNING if k in arguments})
            sizes = [f"{dimension}={size}" for dimension, size in shape.items()]
            for name in plan.cases():
                plain = name.removesuffix(".backward")
                own = {"op": op, "cases": plain, "backward": plain != name}
                case = StressCase(name, dtype, arguments | choice | own)
                yield "-".join([format_of(dtype), name, *sizes]), case


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("ulpgate").addoption(
        "--ulpgate-json",
        metavar="FILE",
        help="write every check's results as one report, for `ulpgate merge` and `history add`",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "ulpgate(op, dtype=..., ...): a test for each dtype and stress case, through ulpgate_case",
    )
    # Under xdist, the workers' results come to the controller in their test reports.
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Collector(config))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("ulpgate")
    if (marker is None) != ("ulpgate_case" not in metafunc.fixturenames):
        message = "the fixture ulpgate_case and @pytest.mark.ulpgate(op=...) need each other"
        pytest.fail(f"{metafunc.definition.nodeid}: {message}", pytrace=False)
    if marker is not None:
        ids, cases = zip(*_stress_cases(*marker.args, **marker.kwargs), strict=True)
        metafunc.parametrize("ulpgate_case", cases, ids=ids)


@functools.cache
def _build() -> str:
    return _core.hash_of(np.fromfile(_core.__file__, np.uint8))


def _cache_root(config: pytest.Config) -> Path | None:
    cache = getattr(config, "cache", None)
    try:
        return None if cache is None else Path(cache.mkdir("ulpgate"))
    except OSError:
        return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    def cache() -> str:
        root = _cache_root(item.config)
        return "" if root is None else str(root / _build())

    # The hash tells apart the names that are cut short, or differ only in their punctuation.
    digest = _core.hash_of(np.frombuffer(item.nodeid.encode(errors="replace"), np.uint8))[:8]
    folder = Path("ulpgate-failures", f"{_core.file_name_part(item.name[:80])}-{digest}")
    name = getattr(item, "originalname", item.name)
    outer = _session.current
    item.stash[_SESSION] = _session.current = _session.Session(folder, cache, name, [])
    try:
        return (yield)
    finally:
        _session.current = outer


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    yield
    if item.get_closest_marker("ulpgate") is not None and not item.stash[_SESSION].results:
        pytest.fail("it checked nothing: call ulpgate_case.assert_kernel(fn)", pytrace=False)


def _ended_a_check(item: pytest.Item, raised: Any, session: _session.Session) -> bool:
    """Whether the error left a check with no result, which the report must not pass over."""
    if raised is None:
        return False
    if item.get_closest_marker("ulpgate") is not None and not session.results:
        return True
    modules = [str(entry.frame.f_globals.get("__name__")) for entry in raised.traceback]
    is_verdict = raised.errisinstance(AssertionError) and modules[-1] == "ulpgate._assertions"
    return not is_verdict and any(name.startswith(_CHECKING) for name in modules)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: Any) -> Generator[None, Any, Any]:
    report = yield
    session = item.stash.get(_SESSION, None)
    if session is not None and report.failed and _ended_a_check(item, call.excinfo, session):
        why = f"its check ended with {call.excinfo.typename}"
        _session.publish(_core.Results.without(report.nodeid, why), session.test_name)
    if session is not None and session.results:
        excuse = "" if report.failed else getattr(report, "wasxfail", "") or "its test expects it"
        report.ulpgate = [
            [origin, each.json_in_test(report.nodeid, excuse)] for each, origin in session.results
        ]
        session.results.clear()
    return report


class _Collector:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        #: The test, the origin of the kernel, and the JSON.
        self._reports: list[tuple[str, str, str]] = []
        # Tests may change the working folder.
        path = config.getoption("--ulpgate-json")
        self._path = None if path is None else config.invocation_params.dir / path

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports += [
            (report.nodeid, origin, text) for origin, text in getattr(report, "ulpgate", [])
        ]

    @functools.cached_property
    def _merged(self) -> tuple[str, str]:
        """The JSON, and the summary. Kernels that share a name go by their origins."""
        parts = [
            (origin, json.loads(text))
            for _, origin, text in sorted(self._reports, key=lambda r: r[0])
        ]
        origins = defaultdict(set)
        for origin, part in parts:
            for case in part["cases"]:
                origins[case["kernel"]].add(origin)
        for origin, part in parts:
            for each in part["cases"] + part["untested"]:
                if len(origins[each["kernel"]]) > 1:
                    each["kernel"] = origin
        return _core.merge([json.dumps(part) for _, part in parts])

    def pytest_sessionfinish(self) -> None:
        if self._path is not None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_text(self._merged[0])
        if self._reports and (root := _cache_root(self._config)) is not None:
            for folder in root.iterdir():
                if folder.name != _build():
                    shutil.rmtree(folder, ignore_errors=True)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._reports:
            terminalreporter.section("ulpgate")
            terminalreporter.write(self._merged[1])
