"""The budgets of a traced function's real outputs."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from ulpgate import _core, _session
from ulpgate._core import ReplayKind, SetupError
from ulpgate._reference.noise import CoreNoise
from ulpgate._reference.outcomes import Outcomes
from ulpgate._reference.replay import Replay, Rounding, Tensors
from ulpgate._reference.script import Script
from ulpgate._tensors import short_name

BYTES_FOR_AN_ELEMENT = 4 * (_core.noise_replays + _core.drift_replays) + 64
Recordings = dict[str, _core.Recording]
#: Other outcomes for a noisy or a drifting replay, by its number.
Loosening = Callable[[ReplayKind, int], Outcomes]


def flat(values: torch.Tensor) -> Any:
    return values.contiguous().view(-1).numpy()


class Replays:
    """Those of one script, whose decisions are all forced."""

    def __init__(self, script: Script, outcomes: Outcomes) -> None:
        self._script, self._outcomes = script, outcomes
        self._steps = _core.Steps()
        Replay(script, CoreNoise(self._steps), forced=outcomes).run()

    def make(self, kind: ReplayKind, number: int, outcomes: Outcomes | None = None) -> Replay:
        """Permitted ones are numbered by where they round."""
        roundings = {ReplayKind.noisy: Rounding.at_points_too, ReplayKind.permitted: number}
        rounding = Rounding(roundings.get(kind, Rounding.nowhere))
        forced = outcomes or self._outcomes
        return Replay(self._script, CoreNoise(self._steps.replay(kind, number)), rounding, forced)

    def all(self, loosening: Loosening | None = None) -> Iterator[tuple[ReplayKind, Tensors]]:
        sums = self._script.allowances.sums.values()
        for kind, count in (
            (ReplayKind.permitted, len(roundings_of(self._script))),
            (ReplayKind.noisy, _core.noise_replays),
            (ReplayKind.drifted, _core.drift_replays),
            (ReplayKind.lossy, int(any(point == "fp8_accumulator" for point, _ in sums))),
        ):
            for number in range(count):
                yield kind, self.make(kind, number, loosening and loosening(kind, number)).run()


def roundings_of(script: Script) -> list[Rounding]:
    """A kernel may round nowhere, as the reference does, or at the contract's points too."""
    return list(Rounding)[: 3 if script.allowances.names() else 2]


def start_recording(
    script: Script, name: str, exact: torch.Tensor, dtype: torch.dtype, cache: str = ""
) -> _core.Recording:
    saturates = script.saturates(name)
    return _core.Recording(short_name(dtype), exact.shape, flat(exact), saturates, cache)


def fill(recordings: Recordings, replays: Iterator[tuple[ReplayKind, Tensors]]) -> None:
    for kind, values in replays:
        for name, recording in recordings.items():
            recording.add(kind, flat(values[name]))


def _require_memory(elements: int) -> None:
    needed, present = BYTES_FOR_AN_ELEMENT * elements, _core.usable_memory()
    if needed > present:
        raise SetupError(
            f"the budget of these outputs needs {needed / 1e9:.3g} GB of memory, and this process "
            f"may use {present / 1e9:.3g} GB. Give smaller inputs."
        )


@functools.cache
def _version() -> str:
    """Of the code that makes budgets. The cache's folder stands for that of the core."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources)))
    return f"{digest.hexdigest()} {torch.__version__}"


def key_of(script: Script, outcomes: Outcomes, dtypes: dict[str, torch.dtype]) -> str:
    own = [outcomes[number] for number in script.decisions]
    return f"{script.tape.fingerprint(*own)} {dtypes} {script.contract} {script.allowances}"


def recordings_for(
    script: Script,
    outcomes: Outcomes,
    exact: Tensors,
    dtypes: dict[str, torch.dtype],
    *,
    is_cached: bool = True,
    loosening: Loosening | None = None,
) -> Recordings:
    """Of the outputs in `dtypes`, which are what they are rounded to."""
    _require_memory(sum(exact[name].numel() for name in dtypes))
    folder = _session.current.cache() if is_cached and loosening is None else ""
    key = folder and _version() + key_of(script, outcomes, dtypes)
    recordings = {}
    for name, dtype in dtypes.items():
        file = folder and str(Path(folder, hashlib.sha256((key + name).encode()).hexdigest()))
        recordings[name] = start_recording(script, name, exact[name], dtype, file)
    if missing := {name: each for name, each in recordings.items() if not each.is_ready}:
        fill(missing, Replays(script.only(list(missing)), outcomes).all(loosening))
    return recordings
