"""The process in which a solution runs. It never sees the reference, nor any right answer."""

import contextlib
import os
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ulpgate._check.memory import describe_raised, fresh_memory_as_nan
from ulpgate._frameworks import PyTorch
from ulpgate._reference.calls import place
from ulpgate._reference.weights import Side
from ulpgate._sim import settings
from ulpgate._sim.simulate import simulate
from ulpgate._solution.messages import built, load_file, receive, send


def _call(model: Any, arguments: Any, device: Any) -> dict[str, Any]:
    leaves, structure = pytree.tree_flatten(arguments)
    placed = {n: place(each.to(device)) for n, each in enumerate(leaves) if torch.is_tensor(each)}
    given = [placed[n].tensor if n in placed else each for n, each in enumerate(leaves)]
    size = max((each.tensor.nbytes for each in placed.values()), default=0)
    with torch.no_grad(), fresh_memory_as_nan(PyTorch(device), size):
        out = model(*pytree.tree_unflatten(given, structure))
        # Work that is left on another stream, or put off by a subclass of Tensor, is no result yet.
        out = pytree.tree_map_only(torch.Tensor, _plain_copy, out)
    harm = [each.harm(f"number {n}", may_change=True) for n, each in placed.items()]
    inputs = [_plain_copy(each.tensor) for each in placed.values()]
    return {"out": out, "inputs": inputs, "failure": "; ".join(filter(None, harm))}


def _plain_copy(tensor: torch.Tensor) -> torch.Tensor:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        raise TypeError(f"it returned a {type(tensor).__name__}, and not a plain tensor")
    return tensor.detach().to("cpu", copy=True)


def _answer(message: Any, model: Any, weights: Side, device: Any) -> dict[str, Any]:
    if not isinstance(message, dict):
        return _call(model, message, device) | {"has_simulated": settings.arch_in_use() is not None}
    if "find" in message:
        return {"missing": weights.find(message["find"])}
    weights.fill(*message["fill"])
    return {}


def _serve(connection: Connection, path: Path) -> None:
    start = receive(connection)
    with simulate(start["arch"]) if start["arch"] else contextlib.nullcontext():
        try:
            sys.path.insert(0, str(path.parent))
            solution = load_file(path, "solution").ModelNew
            model = built(
                solution, start["arguments"], start["seed"], start["dtype"], start["device"]
            )
        except Exception as error:
            send(connection, {"failure": f"it raised {describe_raised(error)} while it was loaded"})
            return
        send(connection, {})
        weights = Side(model)
        while True:
            message = receive(connection)
            try:
                send(connection, _answer(message, model, weights, start["device"]))
            except Exception as error:
                send(connection, {"failure": f"it raised {describe_raised(error)}"})


if __name__ == "__main__":
    os.set_inheritable(descriptor := int(sys.argv[1]), False)
    with contextlib.suppress(EOFError):
        _serve(Connection(descriptor), Path(sys.argv[2]))
