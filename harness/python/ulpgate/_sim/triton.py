"""A driver for Triton whose GPU is the simulator.

Triton binds, specialises, compiles and caches as it always does, and hands the launch to us.
"""

import contextlib
import copy
import functools
import inspect
import math
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import triton

from ulpgate import _core
from ulpgate._core import Fault, SetupError
from ulpgate._sim import settings
from ulpgate._sim.monitor import on_the_simulator
from ulpgate._sim.ptx import Ptx

OLDEST_VERSION = (3, 3)
#: From sm_90 on Triton uses wgmma or tcgen05, so those archs run its mma.sync code for this one.
LAST_TARGET = 89
WARP_SIZE = 32
MAX_BLOCK_THREADS = 1024
REGISTERS_PER_MULTIPROCESSOR = 65536
FLOATS = {"fp16": np.float16, "fp32": np.float32, "f32": np.float32, "fp64": np.float64}


def _version() -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", triton.__version__)[:2])


def _arch() -> _core.Arch:
    return _core.Arch(settings.current().arch)


def _decomposed(descriptor: Any) -> list[Any]:
    """A tensor descriptor as code without TMA takes it."""
    from triton.backends.nvidia import driver

    make = getattr(driver, "make_tensordesc_arg", None)
    if make is None:
        raise SetupError(f"Triton {triton.__version__} has tensor descriptors only with TMA")
    return list(make(descriptor, *[None] * (len(inspect.signature(make).parameters) - 1)))


def _values(kind: Any, argument: Any) -> Iterator[Any]:
    """What an argument of this Triton type gives to the PTX's parameters."""
    if isinstance(kind, tuple):
        for member_kind, member in zip(kind, argument, strict=True):
            yield from _values(member_kind, member)
    elif kind.startswith("tensordesc"):
        yield from _decomposed(argument)
    elif kind.startswith("*"):
        if isinstance(argument, int) and argument and not settings.current().reachable:
            raise SetupError("an address needs its tensor in simulate(reachable=...)")
        yield argument.base if isinstance(argument, triton.TensorWrapper) else argument
    elif kind in FLOATS or kind == "bf16":
        with np.errstate(over="ignore"):
            number = FLOATS.get(kind, np.float32)(argument)
        # Triton's own launcher cuts a bf16 short.
        yield number.tobytes()[2:] if kind == "bf16" else number
    elif kind != "constexpr":
        yield int(argument)


@functools.lru_cache(maxsize=64)
def _ptx_of(key: str, name: str, fmad: bool) -> Ptx:
    """A driver is given only the machine code, but the PTX lies beside it in Triton's cache."""
    files = triton.runtime.cache.get_cache_manager(key).get_group(f"{name[:150]}.json") or {}
    paths = [path for file, path in files.items() if file.endswith(".ptx")]
    if not paths:
        raise SetupError(f"Triton's cache has no PTX for {name}: unset TRITON_STORE_BINARY_ONLY")
    return Ptx(Path(paths[0]), fmad=fmad)


class Launcher:
    """Of one compiled kernel."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self._source = source
        self._metadata = metadata

    def __call__(self, x: int, y: int, z: int, *rest: Any) -> None:
        # Before the arguments come a stream, a handle, two kinds of metadata and two hooks.
        arguments = rest[6:]
        grid = (int(x), int(y), int(z))
        metadata = self._metadata
        with on_the_simulator():
            kinds = self._source.signature.values()
            if len(arguments) != len(kinds):
                raise SetupError(
                    f"{metadata.name} takes {len(kinds)} arguments with its constexprs, "
                    f"and got {len(arguments)}"
                )
            if metadata.num_ctas != 1:
                raise SetupError(f"{metadata.name} needs clusters, which the simulator lacks")
            if 0 in grid:
                return
            _ptx_of(metadata.hash, self._source.name, metadata.enable_fp_fusion).launch(
                metadata.name,
                grid,
                metadata.num_warps * WARP_SIZE,
                *_values(tuple(kinds), arguments),
                *self._scratch(math.prod(grid)),
                shared_bytes=metadata.shared,
                cooperative=metadata.launch_cooperative_grid,
            )

    def _scratch(self, blocks: int) -> Iterator[Any]:
        """The parameters that Triton adds after the kernel's own."""
        for use in ("global", "profile"):
            size = getattr(self._metadata, f"{use}_scratch_size", None)
            if size:
                alignment = getattr(self._metadata, f"{use}_scratch_align")
                memory = np.zeros(blocks * size + alignment, np.uint8)
                yield memory[-memory.ctypes.data % alignment :][: blocks * size]
            elif size is not None:
                yield None


class Driver:
    """As much of Triton's interface as compiling and launching use."""

    launcher_cls = Launcher

    def __init__(self) -> None:
        self.utils = self
        self.last_target: float = LAST_TARGET

    def get_current_target(self) -> Any:
        number = min(_arch().number, self.last_target)
        return triton.backends.compiler.GPUTarget("cuda", number, WARP_SIZE)

    def get_current_device(self) -> int:
        """Triton keeps kernels and limits under this number, so it is no real GPU's."""
        with on_the_simulator():
            if _version() < OLDEST_VERSION:
                raise SetupError(f"the simulator needs Triton 3.3 or later: {triton.__version__}")
        return -(1000 * _arch().number + int(self.get_current_target().arch))

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_benchmarker(self) -> Any:
        """An autotuner that is made now may keep it for a real GPU."""
        return triton.testing.do_bench

    def get_device_interface(self) -> Any:
        raise SetupError("the simulator says nothing of time, so it cannot benchmark")

    def get_device_properties(self, device: Any = None) -> dict[str, int]:
        return {
            "max_shared_mem": _arch().max_shared_bytes,
            "max_num_regs": REGISTERS_PER_MULTIPROCESSOR,
            "multiprocessor_count": _arch().multiprocessors,
            "warpSize": WARP_SIZE,
        }

    def set_printf_fifo_size(self, size: int) -> None:
        pass

    def load_binary(self, *_: Any) -> tuple[int | None, ...]:
        """With no module, Triton loads the kernel again for whichever driver is next.

        The counts of registers and spills are unknown, and callers divide by the first.
        """
        loaded = (None, None, 1, 0)
        return loaded if _version() < (3, 4) else (*loaded, MAX_BLOCK_THREADS)


def _untimed(run: Callable[..., Any]) -> Callable[..., Any]:
    """An autotuner's `run`, with one config. What the tuner remembers for a GPU stays as it is."""
    from triton.compiler.errors import CompileTimeAssertionFailure

    def run_one(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        single = copy.copy(tuner)
        single.nargs = dict(zip(tuner.arg_names, args, strict=False))
        configs = list(single.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs)
        configs = [config for config in configs if config.num_ctas == 1] or configs
        first = settings.current().autotune % max(len(configs), 1)
        unfit: Exception = RuntimeError("every config of the autotuner was pruned")
        for config in configs[first:] + configs[:first]:
            single.configs = [config]
            tuner.best_config = config
            try:
                return run(single, *args, **kwargs)
            except (triton.OutOfResources, CompileTimeAssertionFailure) as error:
                unfit = error
        raise unfit

    return run_one


def _fair_to_later_archs(run: Callable[..., Any], driver: Driver) -> Callable[..., Any]:
    """A kernel's `run`. One that compiles for its own arch, and not for ours, is not at fault."""

    def run_fairly(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        def compiles(last_target: float) -> bool:
            with mock.patch.object(driver, "last_target", last_target):
                try:
                    run(kernel, *args, **kwargs | {"warmup": True})
                except Exception:
                    return False
            return True

        try:
            return run(kernel, *args, **kwargs)
        except (Fault, SetupError):
            raise
        except Exception as error:
            if _arch().number <= LAST_TARGET or compiles(LAST_TARGET) or not compiles(math.inf):
                raise
            with on_the_simulator():
                raise SetupError(
                    f"the simulator runs Triton's code for sm_{LAST_TARGET}, and "
                    f"{kernel.__name__} compiles only for a later arch: {error}"
                ) from error

    return run_fairly


@contextlib.contextmanager
def on_our_driver() -> Iterator[None]:
    if os.environ.get("TRITON_INTERPRET", "0").lower() in ("1", "true", "on", "yes"):
        raise SetupError("with TRITON_INTERPRET set, Triton would not use the simulator")
    choice = triton.runtime.driver
    if any(isinstance(each, Driver) for each in vars(choice).values()):
        yield
        return
    driver = Driver()
    tuner, kernel = triton.runtime.Autotuner, triton.JITFunction
    # Asking for the active driver, in order to restore it, would fail where there is no GPU.
    with (
        mock.patch.dict(vars(choice)),
        mock.patch.object(tuner, "run", _untimed(tuner.run)),
        mock.patch.object(kernel, "run", _fair_to_later_archs(kernel.run, driver)),
    ):
        choice.set_active(driver)
        yield
