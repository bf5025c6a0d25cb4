"""What a callable does on the simulator while it is checked.

Nothing about a callable says whether it will use the simulator, or as which arch. So a check starts
as if it will not, and starts again under the right name at the first launch.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ulpgate import _core
from ulpgate._core import Fault, SetupError
from ulpgate._sim import settings
from ulpgate._tensors import target_of

Result = TypeVar("Result")


@dataclass
class Call:
    """One of the callable. Errors are kept here, since the callable may catch them."""

    turns_warps: bool = False
    #: The first that it entered.
    simulation: settings.Simulation | None = None
    archs: set[str] = field(default_factory=set)
    #: For the report.
    notes: list[str] = field(default_factory=list)
    errors: list[SetupError] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    #: For a CudaKernel: the names of the arguments, and the dtypes and the shape of each output.
    positional: list[str] = field(default_factory=list)
    forms: dict[str, tuple[list[str], list[int]]] = field(default_factory=dict)


_call: ContextVar[Call] = ContextVar("call")


def current_call() -> Call:
    """Outside a check, one that nobody reads."""
    return _call.get(Call())


def tell(note: str) -> None:
    """In the report of the check that is running, or else as a warning."""
    if (call := _call.get(None)) is not None:
        call.notes.append(note)
    else:
        warnings.warn(note, stacklevel=1)


@contextlib.contextmanager
def reporting_errors() -> Iterator[Call]:
    """Tells the check that is running, if one is, of whatever goes wrong."""
    call = current_call()
    try:
        yield call
    except SetupError as error:
        call.errors.append(error)
        raise
    except Fault as fault:
        call.faults.append(fault)
        raise


@contextlib.contextmanager
def on_the_simulator() -> Iterator[Call]:
    """Tells it of the arch too."""
    with reporting_errors() as call:
        call.archs.add(settings.current().arch)
        yield call


class _Misnamed(Exception):
    def __init__(self, arch: str) -> None:
        self.arch = arch


@dataclass
class LaunchMonitor:
    #: The simulated one that the report names, if any.
    arch: str | None
    notes: set[str] = field(default_factory=set)

    def device_for(self, device: Any) -> Any:
        return "cpu" if device is None and self.arch is not None else device

    def target(self, device: Any) -> _core.Target:
        return target_of(device) if self.arch is None else _core.Target("sim", self.arch, "")

    def watch(self, action: Callable[[], Result], turns_warps: bool) -> Result | str:
        """Its result, or else the simulator's finding."""
        call = Call(turns_warps)
        token = _call.set(call)
        try:
            result = action()
        finally:
            _call.reset(token)
        self.notes.update(call.notes)
        if self.arch is None and call.archs:
            raise _Misnamed(min(call.archs))
        if others := call.archs - {self.arch}:
            raise SetupError(
                f"the kernel runs as both {self.arch} and {min(others)}: check each on its own"
            )
        if call.errors:
            raise call.errors[0]
        return str(call.faults[0]) if call.faults else result


def monitored(check: Callable[[LaunchMonitor], _core.Results]) -> _core.Results:
    try:
        return check(LaunchMonitor(None))
    except _Misnamed as misnamed:
        arch = misnamed.arch
    monitor = LaunchMonitor(arch)
    results = check(monitor)
    for note in sorted(monitor.notes):
        results.note(note)
    return results
