"""A driver for Triton whose GPU is the simulator.

Triton binds, specialises, compiles and caches as it always does, and hands the launch to us.
"""

import contextlib
import copy
import functools
import inspect
import io
import math
import os
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import triton

from ulpgate import _core
from ulpgate._core import SetupError
from ulpgate._sim import settings
from ulpgate._sim.monitor import on_the_simulator, tell
from ulpgate._sim.ptx import Ptx
from ulpgate._sim.tensor_map import ELEMENTS, SWIZZLES, TensorMap
from ulpgate._tensors import is_torch

OLDEST_VERSION = (3, 3)
#: The simulator has the instructions of archs up to this one.
LAST_FULL_ARCH = 90
#: A later arch runs Triton's mma.sync code for this one, where its own code needs tcgen05.
FALLBACK_ARCH = 89
#: Triton numbers a tensor map's elements as PTX does, which differs from the driver in these.
MOVED_ELEMENTS = {8: "float32_ftz", 9: "float64", 10: "bfloat16"}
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


def _unwrapped(tensor: Any) -> Any:
    return tensor.base if isinstance(tensor, triton.TensorWrapper) else tensor


def _with_tensor_map(descriptor: Any, layout: dict[str, Any]) -> list[Any]:
    """A tensor descriptor as code with TMA takes it. The compiler has chosen `layout`."""
    if layout.get("fp4_padded") or layout.get("is_im2col"):
        raise SetupError("the simulator lacks tensor descriptors for padded fp4 and for im2col")
    element = MOVED_ELEMENTS.get(layout["elem_type"]) or list(ELEMENTS)[layout["elem_type"]]
    shape, strides = list(descriptor.shape), list(descriptor.strides)
    tensor_map = TensorMap(
        _unwrapped(descriptor.base),
        layout["block_size"],
        swizzle=SWIZZLES[layout["swizzle"]],
        fill=getattr(descriptor, "padding", "zero"),
        element="tfloat32" if getattr(descriptor, "round_f32_to_tf32", False) else element,
        shape=shape,
        strides=strides,
    )
    return [tensor_map, *shape, *strides]


def _values(kind: Any, argument: Any, layouts: Iterator[dict[str, Any]]) -> Iterator[Any]:
    """What an argument of this Triton type gives to the PTX's parameters."""
    if isinstance(kind, tuple):
        for member_kind, member in zip(kind, argument, strict=True):
            yield from _values(member_kind, member, layouts)
    elif kind.startswith("tensordesc"):
        layout = next(layouts, None)
        yield from _decomposed(argument) if layout is None else _with_tensor_map(argument, layout)
    elif kind.startswith("*"):
        if isinstance(argument, int) and argument and not settings.current().reachable:
            raise SetupError("an address needs its tensor in simulate(reachable=...)")
        yield _unwrapped(argument)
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


def _aligned_zeros(size: int, alignment: int) -> Any:
    memory = np.zeros(size + alignment, np.uint8)
    return memory[-memory.ctypes.data % alignment :][:size]


def _from_the_allocator(size: int, alignment: int) -> Any:
    """The buffer of triton.set_allocator's function, or None unless that gives one on the CPU."""
    from triton.runtime import _allocation

    allocator = _allocation._allocator
    allocator = allocator.get() if isinstance(allocator, ContextVar) else allocator
    if isinstance(allocator, _allocation.NullAllocator):
        return None
    try:
        buffer = allocator(size, alignment, 0)
    except (AssertionError, RuntimeError) as error:
        # It asked PyTorch for a GPU's memory.
        if re.search("CUDA|NVIDIA", str(error)):
            return None
        raise
    if not is_torch(buffer) or buffer.device.type != "cpu":
        return None
    if buffer.nbytes < size:
        raise SetupError(f"Triton's allocator was asked for {size} bytes, and gave {buffer.nbytes}")
    # PyTorch aligns less on the CPU than on a GPU, which is no fault of the allocator.
    return buffer if buffer.data_ptr() % alignment == 0 else None


class Launcher:
    """Of one compiled kernel."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self._source = source
        self._metadata = metadata

    def __call__(self, x: int, y: int, z: int, *rest: Any) -> None:
        # Before the arguments come a stream, a handle, two kinds of metadata and two hooks.
        arguments = rest[6:]
        grid: tuple[int, ...] = (int(x), int(y), int(z))
        metadata = self._metadata
        with on_the_simulator():
            kinds = self._source.signature.values()
            if len(arguments) != len(kinds):
                raise SetupError(
                    f"{metadata.name} takes {len(kinds)} arguments with its constexprs, "
                    f"and got {len(arguments)}"
                )
            if 0 in grid:
                return
            if metadata.target.arch < _arch().number:
                tell(
                    f"{metadata.name} ran as Triton's code for sm_{metadata.target.arch}, and its "
                    f"code for sm_{_arch().number} was not tested."
                )
            # A program of Triton's is a whole cluster.
            cluster = None
            if metadata.num_ctas != 1:
                cluster = tuple(getattr(metadata, "cluster_dims", (metadata.num_ctas, 1, 1)))
                grid = tuple(programs * size for programs, size in zip(grid, cluster, strict=True))
            layouts = iter(getattr(metadata, "tensordesc_meta", None) or ())
            _ptx_of(metadata.hash, self._source.name, metadata.enable_fp_fusion).launch(
                metadata.name,
                grid,
                metadata.num_warps * WARP_SIZE,
                *_values(tuple(kinds), arguments, layouts),
                *self._scratch(math.prod(grid)),
                shared_bytes=metadata.shared,
                cooperative=metadata.launch_cooperative_grid,
                cluster=cluster,
            )

    def _scratch(self, blocks: int) -> Iterator[Any]:
        """The parameters that Triton adds after the kernel's own."""
        for use in ("global", "profile"):
            size = getattr(self._metadata, f"{use}_scratch_size", None)
            if size:
                alignment = getattr(self._metadata, f"{use}_scratch_align")
                given = _from_the_allocator(blocks * size, alignment) if use == "global" else None
                yield _aligned_zeros(blocks * size, alignment) if given is None else given
            elif size is not None:
                yield None


class Driver:
    """As much of Triton's interface as compiling and launching use."""

    launcher_cls = Launcher

    def __init__(self) -> None:
        self.utils = self
        self.falls_back = False

    def get_current_target(self) -> Any:
        number = FALLBACK_ARCH if self.falls_back else _arch().number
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
        if _arch().number != LAST_FULL_ARCH:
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


def _with_fallback(run: Callable[..., Any], driver: Driver) -> Callable[..., Any]:
    """A kernel's `run`, which takes an older arch's code if the simulator cannot run its own."""

    def lack_in(compiled: Any) -> str | None:
        metadata = compiled.metadata
        ptx = _ptx_of(metadata.hash, compiled.src.name, metadata.enable_fp_fusion)
        return ptx.lack_in(metadata.name)

    def run_what_can(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        only_compiling = kwargs | {"warmup": True}
        if _arch().number <= LAST_FULL_ARCH or not (
            lack := lack_in(run(kernel, *args, **only_compiling))
        ):
            return run(kernel, *args, **kwargs)
        with mock.patch.object(driver, "falls_back", True):
            try:
                # Where ptxas fails, Triton prints all of the PTX.
                with contextlib.redirect_stdout(io.StringIO()):
                    run(kernel, *args, **only_compiling)
            except Exception:
                with on_the_simulator():
                    raise SetupError(
                        f"{kernel.__name__} does not compile for sm_{FALLBACK_ARCH}, and in its "
                        f"code for sm_{_arch().number} {lack}"
                    ) from None
            return run(kernel, *args, **kwargs)

    return run_what_can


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
        mock.patch.object(kernel, "run", _with_fallback(kernel.run, driver)),
    ):
        choice.set_active(driver)
        yield
