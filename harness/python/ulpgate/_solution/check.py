"""`check_solution`, which trusts nothing that the solution could have touched."""

import contextlib
import inspect
import os
import secrets
import signal
import subprocess
import sys
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from ulpgate._arguments import names_in
from ulpgate._check.check import check
from ulpgate._check.launcher import WrongResultError
from ulpgate._check.memory import describe_raised
from ulpgate._core import SetupError
from ulpgate._frameworks import PyTorch, format_of
from ulpgate._report import Report
from ulpgate._sim import settings
from ulpgate._sim.monitor import current_call
from ulpgate._tensors import LONG_NAMES


class _Solution:
    """A callable in this process, for the model in the other."""

    def __init__(self, path: Path, start: dict[str, Any], timeout: float) -> None:
        self._timeout, self._start = timeout, start
        self._connection, theirs = Pipe()
        with theirs:
            program = "ulpgate._solution.process", str(theirs.fileno()), str(path.absolute())
            self._process = subprocess.Popen(
                [sys.executable, "-B", "-m", *program],
                stdin=subprocess.DEVNULL,
                stdout=2,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        #: Why it can run nothing more.
        self._ending = ""
        self._is_loaded = False
        #: A check varies these in place of any that it would find itself.
        self.weights: Any = None

    def close(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._connection.close()

    def _ask(self, message: Any) -> dict[str, Any]:
        from ulpgate._solution.messages import receive, send

        try:
            if not self._ending:
                send(self._connection, message)
                if self._connection.poll(self._timeout):
                    return dict(receive(self._connection))
                self._ending = f"hung: no result within {self._timeout:g} s"
        except (EOFError, OSError):
            self.close()
            status = self._process.returncode
            how = signal.strsignal(-status) if status < 0 else f"status {status}"
            self._ending = f"crashed: its process ended ({how})"
        except Exception as error:
            self._ending = f"it returned more than tensors and numbers ({type(error).__name__})"
        self.close()
        return {"failure": self._ending}

    def _load(self) -> None:
        if not self._is_loaded:
            self._is_loaded = True
            self._ending = self._ask(self._start).get("failure", "")

    def find(self, wanted: Any) -> list[str]:
        """With `fill`, it stands for the solution's side of the weights."""
        self._load()
        return list(self._ask({"find": wanted}).get("missing", []))

    def fill(self, wanted: Any, is_varied: bool) -> None:
        self._ask({"fill": (wanted, is_varied)})

    def __call__(self, *arguments: Any) -> Any:
        import torch
        from torch.utils import _pytree as pytree

        self._load()
        reply = self._ask(
            pytree.tree_map_only(torch.Tensor, lambda t: t.to("cpu", copy=True), arguments)
        )
        if reply.get("failure"):
            raise WrongResultError(reply["failure"])
        if reply["has_simulated"]:
            current_call().archs.add(self._start["arch"])
        tensors = filter(torch.is_tensor, pytree.tree_leaves(arguments))
        for tensor, after in zip(tensors, reply["inputs"], strict=True):
            if 0 not in tensor.stride():
                tensor.copy_(after)
        return reply["out"]


def check_solution(
    problem: str | os.PathLike[str],
    solution: str | os.PathLike[str],
    *,
    dtype: Any = None,
    device: Any = None,
    seed: int | None = None,
    timeout: float = 600,
    **options: Any,
) -> Report:
    """Judges the `ModelNew` of one file against the `Model` of another, as KernelBench writes them.

    Args:
        problem: has `Model`, `get_inputs` and `get_init_inputs`. It is trusted, and runs here.
        solution: has `ModelNew`. It runs in a process of its own.
        dtype: of both models and of their real inputs. The default is as they are made.
        device: the default is CUDA if there is one, and the CPU inside `simulate`.
        seed: for the weights and the inputs. The default is a fresh one, which the report gives.
        timeout: the seconds in which the solution must load, and then answer each call.
        options: `allow`, `forbid`, `ulp`, `cases`, `features`, `require`, `name` and `failures`, as
            for `check`.
    """
    import torch

    from ulpgate._reference.weights import Side, Weights
    from ulpgate._solution.messages import built, load_file

    for path in (problem, solution):
        if not Path(path).is_file():
            raise SetupError(f"{path}: there is no such file")
    if options.get("backward"):
        raise SetupError("check_solution judges forward passes alone")
    seed = secrets.randbits(31) if seed is None else seed
    arch = settings.entered_arch()
    device = PyTorch("cpu" if arch and device is None else device).device
    dtype = None if dtype is None else getattr(torch, LONG_NAMES[format_of(dtype)])
    try:
        with torch.random.fork_rng([device] * (device.type == "cuda")):
            source = load_file(Path(problem), "ulpgate_problem")
            torch.manual_seed(seed)
            arguments = source.get_init_inputs()
            model = built(source.Model, arguments, seed, dtype, device)
            torch.manual_seed(seed + 1)
            inputs = tuple(source.get_inputs())
    except Exception as error:
        raise SetupError(f"{problem}: {describe_raised(error)}") from error

    # The solution's own buffers are out of reach, so the model is judged by what it returns.
    def reference(*inputs: Any) -> Any:
        return model(*inputs)

    reference.__signature__ = inspect.signature(model.forward)  # type: ignore[attr-defined]
    reference.__name__ = Path(problem).stem
    kernel = _Solution(
        Path(solution),
        {"arguments": arguments, "seed": seed, "dtype": dtype, "device": device, "arch": arch},
        timeout,
    )
    kernel.weights = Weights(Side(model), kernel, are_required=True)
    features = [*names_in(options.pop("features", ())), "fixed_sizes"]
    options = {"name": Path(solution).stem, "features": features} | options
    with contextlib.closing(kernel):
        return check(
            kernel,
            reference=reference,
            inputs=inputs,
            dtype=dtype,
            device=device,
            seed=seed,
            **options,
        )
