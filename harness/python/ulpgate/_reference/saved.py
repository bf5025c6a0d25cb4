"""A failure in a file, with the reference's tape, so that it can be judged again by itself."""

import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from ulpgate import _core
from ulpgate._check.launcher import Bits
from ulpgate._core import Judgement, SetupError, Verdict
from ulpgate._reference.arguments import Tensors
from ulpgate._reference.causes import causes_of
from ulpgate._reference.contract import Contract
from ulpgate._reference.exchange import for_core, from_core
from ulpgate._reference.judge import Judge
from ulpgate._reference.source import Source
from ulpgate._reference.tape import Kind, Ref, Step, Tape
from ulpgate._tensors import view_of

if TYPE_CHECKING:
    from ulpgate._reference.recorded import Recorded

VERSION = 1
#: A tape's records, by the key that marks each in a file.
RECORDS = {"ref": Ref, "step": Step, "source": Source, "tape": Tape}
#: A replay computes on tensors alone.
NAMESPACES = ("aten", "prims", "ulpgate")


def _plain(value: Any) -> Any:
    """What `torch.load` takes with `weights_only`."""
    for key, record in RECORDS.items():
        if isinstance(value, record):
            return {
                "is": key,
                "fields": [_plain(getattr(value, f.name)) for f in dataclasses.fields(record)],
            }
    if isinstance(value, Kind):
        return {"is": "kind", "name": value.name}
    if isinstance(value, torch._ops.OpOverload):
        return {"is": "operation", "name": str(value)}
    if isinstance(value, torch.memory_format | torch.layout):
        return {"is": "constant", "name": str(value).removeprefix("torch.")}
    if isinstance(value, dict):
        return {"is": "dict", "items": _plain(list(value.items()))}
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value


def _restored(value: Any) -> Any:
    if not isinstance(value, dict):
        return type(value)(map(_restored, value)) if type(value) in (list, tuple) else value
    if value["is"] in RECORDS:
        return RECORDS[value["is"]](*_restored(value["fields"]))
    if value["is"] == "dict":
        return dict(_restored(value["items"]))
    if value["is"] == "kind":
        return Kind[value["name"]]
    if value["is"] == "constant":
        found = getattr(torch, value["name"])
        if isinstance(found, torch.memory_format | torch.layout):
            return found
    elif (parts := value["name"].split("."))[0] in NAMESPACES and parts[1] not in (
        "from_file",
        "save",
    ):
        return functools.reduce(getattr, parts, torch.ops)
    raise ValueError(f"it uses {value['name']}, which is no operation of PyTorch's own")


def write(file: str, recorded: "Recorded", found: Tensors) -> None:
    traced = recorded.traced
    parts = {
        "inputs": recorded.arguments.tensors,
        "grad_outputs": traced.grad_outputs,
        "actual": found,
        "reference": traced.outputs,
    }
    contents: dict[str, Any] = {
        part: {name: each.detach().to("cpu", copy=True) for name, each in tensors.items()}
        for part, tensors in parts.items()
    }
    contents["scalars"] = recorded.arguments.scalars
    contents["replay"] = {
        "version": VERSION,
        "tape": _plain(recorded.judging.script.tape),
        "rule": [list(recorded.contract.allow), list(recorded.contract.forbid), recorded.ulp],
        "labels": [recorded.name, recorded.dtype, recorded.description],
    }
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    torch.save(contents, file)


class _Saved:
    """In the place of a `Recorded`."""

    def __init__(self, contents: dict[str, Any], more_allowed: list[str]) -> None:
        replay = contents["replay"]
        if replay["version"] != VERSION:
            raise ValueError(
                f"it has version {replay['version']}, and this ulpgate reads {VERSION}"
            )
        allow, forbid, self.ulp = replay["rule"]
        self.contract = Contract((*allow, *more_allowed), tuple(forbid))
        self.name, self.dtype, self.description = replay["labels"]
        self.found, self._own = contents["actual"], contents["reference"]
        self.judging = Judge(_restored(replay["tape"]), self._own, self.contract)
        self.points = [
            "its own casts",
            *self.judging.script.allowances.names(),
            *self.contract.allow,
        ]
        self.output_names = list(self._own)

    def reals(self) -> list[Any]:
        return []

    def judge(self, outputs: Bits) -> dict[str, Judgement]:
        return self.judging.judge(from_core(outputs, self._own), self.ulp)


def judge_again(file: str, allow: list[str]) -> _core.Results:
    try:
        saved = _Saved(torch.load(file, weights_only=True, map_location="cpu"), allow)
    except Exception as error:
        why = error.strerror if isinstance(error, OSError) else str(error).partition("\n")[0]
        raise SetupError(f"{file} is no failure that reference= has saved: {why}") from error
    if not saved.found:
        raise SetupError(f"{file} holds no output, since the kernel gave none")
    rule = _core.Rule(saved.ulp, "", saved.contract.allow, saved.contract.forbid)
    check = _core.RecordedCheck(Path(file).name, _core.Target("file", "", ""), rule, [])
    trial = check.judge("saved", saved, {n: view_of(for_core(t)) for n, t in saved.found.items()})
    if trial.verdict is Verdict.failed:
        failure = saved.judging, trial.output, saved.found[trial.output]
        trial.explain(list(causes_of([failure]).values()))
    check.keep(trial, saved.description, saved.points, saved.output_names)
    return check.results
