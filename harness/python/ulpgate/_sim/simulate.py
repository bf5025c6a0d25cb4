"""`simulate`, in which kernels run on the simulator."""

import contextlib
import importlib.util
from collections.abc import Iterator, Sequence
from typing import Any

from ulpgate import _core
from ulpgate._arguments import whole
from ulpgate._sim import settings
from ulpgate._sim.monitor import current_call, reporting_errors
from ulpgate._tensors import is_tensor

MAX_THREADS = 1024


@contextlib.contextmanager
def _entered(simulation: settings.Simulation) -> Iterator[None]:
    with settings.entered(simulation), contextlib.ExitStack() as exits:
        if importlib.util.find_spec("triton") is not None:
            from ulpgate._sim import triton

            exits.enter_context(triton.on_our_driver())
        yield


@contextlib.contextmanager
def simulate(
    arch: str = "sm_80",
    *,
    schedule_seed: int = 0,
    approx_seed: int = 0,
    autotune: int = 0,
    reachable: Sequence[Any] = (),
    races: bool = True,
    uninitialised: bool = True,
    instruction_limit: int | None = None,
    threads: int | None = None,
) -> Iterator[None]:
    """Within it, Triton's kernels and those of a `Ptx` run on the simulator, with CPU tensors.

    It is a decorator too. It holds for the whole process, so only one thread may enter it.

    Args:
        arch: which Triton compiles for, and whose arithmetic and limits apply.
        schedule_seed: unless 0, reorders warps and blocks.
        approx_seed: unless 0, moves approximate functions within their documented bounds.
        autotune: which of its configs a tuned kernel takes. Those that do not fit are passed over.
        reachable: tensors that kernels may touch beside their arguments, as through a table of
            addresses.
        races: whether to look for races: on shared memory, and between blocks on global memory.
        uninitialised: whether to look for uninitialised values that reach a tensor.
        instruction_limit: for one block, beyond which a loop counts as endless.
        threads: of the host. The default is all cores, and results do not depend on it.
    """
    with contextlib.ExitStack() as exits:
        with reporting_errors() as call:
            _core.Arch(str(arch))
            if instruction_limit is not None:
                instruction_limit = whole("instruction_limit", instruction_limit, 1)
            simulation = settings.Simulation(
                arch=str(arch),
                schedule_seed=whole("schedule_seed", schedule_seed),
                approx_seed=whole("approx_seed", approx_seed),
                instruction_limit=instruction_limit,
                threads=0 if threads is None else min(whole("threads", threads, 1), MAX_THREADS),
                races=bool(races),
                uninitialised=bool(uninitialised),
                autotune=whole("autotune", autotune),
                reachable=(reachable,) if is_tensor(reachable) else tuple(reachable),
            )
            exits.enter_context(_entered(simulation))
            call.simulation = call.simulation or simulation
        yield


@contextlib.contextmanager
def as_the_forward_pass() -> Iterator[None]:
    """In a check, a backward pass runs after the callable has left any `simulate` of its own."""
    simulation = current_call().simulation
    with contextlib.nullcontext() if simulation is None else _entered(simulation):
        yield
