"""The simulator's settings, as the innermost `simulate` has them."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ulpgate import _core
from ulpgate._core import SetupError


@dataclass
class Simulation:
    arch: str = "sm_80"
    schedule_seed: int = 0
    approx_seed: int = 0
    instruction_limit: int | None = None
    threads: int = 0
    races: bool = True
    uninitialised: bool = True
    autotune: int = 0
    reachable: tuple[Any, ...] = ()
    has_launched: bool = False

    def options(self, contracts: bool = True, turns_warps: bool = False) -> _core.Options:
        return _core.Options(
            arch=self.arch,
            schedule_seed=self.schedule_seed,
            approx_seed=self.approx_seed,
            instruction_limit=self.instruction_limit,
            threads=self.threads,
            finds_races=self.races,
            finds_uninitialised=self.uninitialised,
            contracts=contracts,
            turns_warps=turns_warps,
        )


#: For the whole process, as Triton's choice of a driver is.
_stack: list[Simulation] = []
_lock = threading.RLock()


@contextlib.contextmanager
def entered(simulation: Simulation) -> Iterator[None]:
    if not _lock.acquire(blocking=False):
        raise SetupError("another thread is inside simulate(), which holds for the whole process")
    _stack.append(simulation)
    try:
        yield
    finally:
        _stack.pop()
        _lock.release()


def current() -> Simulation:
    return _stack[-1] if _stack else Simulation()


def entered_arch() -> str | None:
    return _stack[-1].arch if _stack else None


def arch_in_use() -> str | None:
    """That of the innermost `simulate`, once a kernel has run there."""
    simulation = current()
    return simulation.arch if simulation.has_launched else None
