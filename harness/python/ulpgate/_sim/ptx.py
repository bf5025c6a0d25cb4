"""Kernels in PTX, launched on the simulator with the CPU's tensors."""

import numbers
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ulpgate import _core
from ulpgate._arguments import whole
from ulpgate._core import SetupError
from ulpgate._sim import settings
from ulpgate._sim.monitor import on_the_simulator, reporting_errors
from ulpgate._sim.packing import Parameter, Span, merged, pack, spans_of
from ulpgate._sim.settings import Simulation

Extent = int | Sequence[int]


@dataclass(frozen=True)
class Counts:
    """The work of a launch. It is the same on every run, and says nothing of time."""

    #: Once for each warp.
    instructions: int
    #: Of global memory.
    bytes_loaded: int
    bytes_stored: int


def _unsigned(what: str, value: Any) -> int:
    number = whole(what, value)
    if number >= 2**32:
        raise SetupError(f"{what} must fit in 32 bits, and {number} does not")
    return number


def _extent(what: str, extent: Any) -> list[int]:
    sizes = [extent] if isinstance(extent, numbers.Number) else extent
    if not isinstance(sizes, Sequence) or not 1 <= len(sizes) <= 3:
        raise SetupError(f"{what} is a number, or up to three of them, and not {extent!r}")
    return [_unsigned(f"a size of {what}", size) for size in [*sizes, 1, 1][:3]]


def _print(text: bytes) -> None:
    if text:
        sys.stdout.write(text.decode(errors="replace"))


class Ptx:
    """The kernels of one PTX file. They run as the enclosing `simulate` says, or else as sm_80.

    Args:
        source: the text, or a `Path` to it.
        fmad: False for code that is meant for `ptxas --fmad=false`.
    """

    def __init__(self, source: str | os.PathLike[str], *, fmad: bool = True) -> None:
        is_text = isinstance(source, str)
        if not is_text and not isinstance(source, os.PathLike):
            raise SetupError(f"Ptx takes text or a Path, and not {type(source).__name__}")
        self._name = "the PTX" if is_text else os.fspath(source)
        self._fmad = bool(fmad)
        self._modules: dict[tuple[object, ...], _core.Module] = {}
        with reporting_errors():
            self._read(source)

    def _read(self, source: str | os.PathLike[str]) -> None:
        try:
            if not isinstance(source, str):
                # Only comments and the names of source files hold more than ASCII.
                source = Path(source).read_text("utf-8-sig", errors="replace")
            self._text = source
            target = re.search(r"^\s*\.target\s+sm_(\d+)(a?)", self._text, re.MULTILINE)
            if target is None:
                raise SetupError("it has no .target, so it is not PTX. Name a file with a Path.")
            self._kernels = _core.kernels_in(self._text)
        except (OSError, SetupError) as error:
            raise SetupError(f"{self._name}: {error}") from error
        self._target, self._is_specific = int(target[1]), bool(target[2])

    @property
    def kernels(self) -> list[str]:
        """Their names, as the PTX has them."""
        return list(self._kernels)

    def launch(
        self,
        kernel: str,
        grid: Extent,
        block: Extent,
        *arguments: Any,
        shared_bytes: int = 0,
        cooperative: bool = False,
        cluster: Extent | None = None,
    ) -> Counts:
        """Runs a kernel to its end, on the tensors' own memory.

        Args:
            kernel: its name in the PTX, or in C++ if no other kernel shares that.
            arguments: a tensor or an array is a pointer, and None a null one. A Python number takes
                its parameter's type. NumPy scalars and bytes go as they are, and a tuple of such
                things is a C struct. A `TensorMap` is a CUtensorMap, passed by value.
            shared_bytes: of dynamic shared memory, up to all that the arch has.
            cluster: its size in blocks, unless the kernel fixes that itself.

        Raises:
            Fault: for a finding, such as an access outside the tensors.
            SetupError: for bad arguments, or an instruction that the simulator lacks.
        """
        with on_the_simulator() as call:
            simulation = settings.current()
            name = self._find(kernel)
            launch = _core.Launch(
                _extent("the grid", grid),
                _extent("the block", block),
                _unsigned("shared_bytes", shared_bytes),
                bool(cooperative),
                None if cluster is None else _extent("the cluster", cluster),
            )
            spans = spans_of(simulation.reachable)
            values = self._pack(name, arguments, spans)
            options = simulation.options(self._fmad, call.turns_warps)
            module = self._module(simulation, options)
            simulation.has_launched = True
            counts = module.run(name, launch, values, merged(spans), options, _print)
        return Counts(counts.instructions, counts.bytes_loaded, counts.bytes_stored)

    def lack_in(self, kernel: str) -> str | None:
        """The refusal of the kernel's first instruction that the simulator lacks, if it has one."""
        simulation = settings.current()
        try:
            return self._module(simulation, simulation.options(self._fmad)).lack_in(kernel)
        except SetupError as error:
            return str(error)

    def _find(self, kernel: str) -> str:
        if kernel in self._kernels:
            return kernel
        matches = [name for name in self._kernels if _core.readable_name(name) == kernel]
        if len(matches) != 1:
            count = f"{len(matches)} kernels" if matches else "no kernel"
            listing = ", ".join(matches or self._kernels) or "none"
            raise SetupError(f"{self._name} has {count} named {kernel!r}. It has {listing}.")
        return matches[0]

    def _pack(self, kernel: str, arguments: Sequence[Any], spans: list[Span]) -> list[bytes]:
        parameters = [Parameter(*each) for each in self._kernels[kernel]]
        name = _core.readable_name(kernel)
        if len(arguments) != len(parameters):
            raise SetupError(f"{name} takes {len(parameters)} arguments, and got {len(arguments)}")
        values = []
        for place, (argument, parameter) in enumerate(zip(arguments, parameters, strict=True), 1):
            try:
                values.append(pack(argument, parameter, spans))
            except SetupError as error:
                what = f"{parameter.size} bytes of .{parameter.type}"
                raise SetupError(f"argument {place} of {name} is {what}: {error}") from None
        return values

    def _module(self, simulation: Simulation, options: _core.Options) -> _core.Module:
        """It is loaded once for each choice of the settings that decoding depends on."""
        number = _core.Arch(simulation.arch).number
        if self._target > number or (self._is_specific and self._target != number):
            target = f"sm_{self._target}{'a' * self._is_specific}"
            raise SetupError(f"{self._name} is for {target}, which {simulation.arch} cannot run")
        key = (simulation.arch, simulation.approx_seed, simulation.races, simulation.uninitialised)
        if key not in self._modules:
            self._modules[key] = _core.Module(self._text, options)
        return self._modules[key]
