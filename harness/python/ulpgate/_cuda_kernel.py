"""A CUDA launcher of any op, as a callable. It runs in a worker, behind that worker's guards."""

import dataclasses
import numbers
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ulpgate import _core
from ulpgate._core import Fault, SetupError
from ulpgate._sim import settings
from ulpgate._sim.monitor import Call, on_the_simulator, reporting_errors
from ulpgate._tensors import LONG_NAMES, bits_of, is_torch, short_name

#: The numbers of `enum UlpgateDtype`.
DTYPES = {name: number for number, name in enumerate([*LONG_NAMES, "bool", "int32", "int64"])}
#: Other dtypes come as the one of their width.
BY_WIDTH = {1: "bool", 2: "fp16", 4: "int32", 8: "int64"}


def _form(name: str, dtype: Any, shape: Sequence[int]) -> tuple[str, int, list[int]]:
    return name, DTYPES.get(short_name(dtype), DTYPES[BY_WIDTH[dtype.itemsize]]), list(shape)


class CudaKernel:
    """The launcher in a .cu or .so file, called with PyTorch tensors and numbers.

    It runs on the tensors' GPU. With CPU tensors it runs on the simulator, as the enclosing
    `simulate` says, or else as sm_80. A crash, a hang or a broken guard raises `Fault`.

    Args:
        kernel: its name, if the file registers several.
        outputs: from the arguments to a tensor, or a tuple of them, with the dtypes and shapes of
            the outputs. In a check the default is those of the reference, and otherwise the first
            input's.
        nvcc_flags: for a .cu file.
        timeout: the seconds that one launch may take.
    """

    def __init__(
        self,
        file: str | os.PathLike[str],
        kernel: str | None = None,
        *,
        outputs: Callable[..., Any] | None = None,
        nvcc_flags: Sequence[str] = (),
        timeout: float = 200,
    ) -> None:
        self._file, self._kernel = Path(file).absolute(), kernel or ""
        if not self._file.is_file():
            raise SetupError(f"{file}: there is no such file")
        self.__name__ = kernel or self._file.stem
        self._outputs, self._timeout = outputs, timeout
        self._flags = [nvcc_flags] if isinstance(nvcc_flags, str) else list(nvcc_flags)
        self._libraries: dict[Any, _core.CudaLibrary] = {}

    def _library(self, device: Any) -> _core.CudaLibrary:
        import torch

        simulation, options = settings.current(), None
        if device.type == "cuda":
            key = arch, _ = (
                "sm_{}{}".format(*torch.cuda.get_device_capability(device)),
                device.index,
            )
        else:
            simulation.has_launched = True
            arch, options = simulation.arch, simulation.options()
            key = arch, repr(dataclasses.replace(simulation, reachable=()))
        if key not in self._libraries:
            self._libraries[key] = _core.CudaLibrary(
                str(self._file), self._kernel, self._flags, arch, device.index or 0, options
            )
        return self._libraries[key]

    def _expected(self, call: Call, first: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """The dtype and the shape of each output."""
        import torch

        if self._outputs is not None:
            like = self._outputs(*args, **kwargs)
            if is_torch(like):
                return {"out": (like.dtype, like.shape)}
            return {f"out[{number}]": (each.dtype, each.shape) for number, each in enumerate(like)}
        forms = {n: each for n, each in call.forms.items() if n == "out" or n[4:-1].isdigit()}
        # Where a reference gives fp64, the kernel gives the dtype of its input.
        return {
            name: (
                first.dtype if own[0] == "fp64" else getattr(torch, LONG_NAMES.get(own[0], own[0])),
                shape,
            )
            for name, (own, shape) in forms.items()
        } or {"out": (first.dtype, first.shape)}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        import torch

        first = next(filter(is_torch, (*args, *kwargs.values())), None)
        if first is None:
            raise SetupError("a CudaKernel takes PyTorch tensors, and got none")
        with reporting_errors() if first.is_cuda else on_the_simulator() as call:
            names = [
                *call.positional,
                *(f"input{n}" for n in range(len(call.positional), len(args))),
            ]
            names[:1] = ["x" if name in ("input", "input0") else name for name in names[:1]]
            given = {
                n: each
                for n, each in (dict(zip(names, args, strict=False)) | kwargs).items()
                if each is not None
            }
            tensors = {name: each for name, each in given.items() if is_torch(each)}
            attributes = {name: each for name, each in given.items() if name not in tensors}
            for name, value in attributes.items():
                if not isinstance(value, str | numbers.Real):
                    raise SetupError(
                        f"{name} must be a tensor, a number or a text for a CudaKernel"
                    )
            library = self._library(first.device)
            dtype = next(
                (n for t in tensors.values() if (n := short_name(t.dtype)) in LONG_NAMES), None
            )
            if dtype is not None and dtype not in library.dtypes:
                raise SetupError(
                    f"{self.__name__} takes {', '.join(library.dtypes)}, and not {dtype}"
                )
            expected = self._expected(call, first, *args, **kwargs)
            found, failure, doubt = library.run(
                dtype or "fp32",
                [
                    (
                        _form(name, t.dtype, t.shape),
                        np.ascontiguousarray(bits_of(t)).reshape(-1).view("u1"),
                    )
                    for name, t in tensors.items()
                ],
                {name: t.stride() for name, t in tensors.items() if not t.is_contiguous()},
                [_form(name, *form) for name, form in expected.items()],
                attributes,
                call.turns_warps,
                self._timeout,
            )
            if failure:
                raise Fault(failure)
            if doubt:
                raise SetupError(f"{self.__name__} gave no result: {doubt}")
        outputs = [
            torch.tensor(found[n][0]).view(form[0]).to(first.device) for n, form in expected.items()
        ]
        return outputs[0] if list(expected) == ["out"] else tuple(outputs)
