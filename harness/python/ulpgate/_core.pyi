from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Any

version: str
noise_replays: int
drift_replays: int

class SetupError(ValueError):
    """Bad usage or bad input. It is never a verdict on a kernel."""

class Fault(RuntimeError):
    """What the simulator found wrong with a kernel or its launch."""

class View:
    def __init__(self, array: Any, format: str = "") -> None: ...
    @property
    def shape(self) -> list[int]: ...
    @property
    def dtype(self) -> str: ...

class Rule:
    def __init__(
        self, ulp: float | None, recipe: str, allow: Sequence[str], forbid: Sequence[str]
    ) -> None: ...

class Target:
    def __init__(self, device: str, arch: str, gpu: str) -> None: ...

class Results:
    def text(self) -> str: ...
    def json(self) -> str: ...

class Plan:
    def __init__(
        self,
        op: str,
        name: str,
        rule: Rule,
        attributes: Mapping[str, str],
        failures: str,
        cache: str,
    ) -> None: ...
    def choose(
        self,
        dtypes: Sequence[str],
        cases: Sequence[str],
        shapes: Sequence[Mapping[str, int]],
        seed: int,
        backward: bool,
    ) -> None: ...
    def declare(
        self,
        features: Sequence[str],
        limits: Mapping[str, tuple[int, int, int]],
        required: Sequence[str],
    ) -> None: ...
    def cases(self) -> list[str]: ...
    def run(
        self, target: Target, launch: Callable[..., dict[str, View] | str | None]
    ) -> Results: ...
    def judge(self, target: Target, tensors: Mapping[str, View]) -> Results: ...

class ReplayKind(Enum):
    noisy = 0
    drifted = 1
    permitted = 2

class Steps:
    def __init__(self, allows_tf32: bool) -> None: ...
    def replay(self, kind: ReplayKind, number: int) -> Steps: ...
    def fp32(self, z: Any, units: float) -> None: ...
    def cast(self, z: Any, dtype: str, is_scaled: bool) -> None: ...
    def dot(self, a: Any, b: Any, out: Any) -> None: ...
    def row_sum(self, a: Any, out: Any) -> None: ...

class Judgement:
    @property
    def verdict(self) -> str: ...

class Recording:
    def __init__(self, dtype: str, shape: Sequence[int], reference: Any) -> None: ...
    def add(self, kind: ReplayKind, values: Any, /) -> None: ...
    def judge(self, out: View, ulp: float | None) -> Judgement: ...

class Findings:
    def __init__(self, name: str, reference: str, target: Target, rule: Rule) -> None: ...
    def add(
        self,
        name: str,
        dtype: str,
        inputs: str,
        output: str,
        judgement: Judgement | None,
        faults: Sequence[str],
        doubts: Sequence[str],
        is_deterministic: bool | None,
        saved: str,
    ) -> None: ...
    def note(self, note: str, /) -> None: ...
    @property
    def results(self) -> Results: ...

class Arch:
    def __init__(self, name: str, /) -> None: ...
    @property
    def number(self) -> int: ...
    @property
    def most_shared_bytes(self) -> int: ...
    @property
    def multiprocessors(self) -> int: ...

class Options:
    def __init__(
        self,
        arch: str,
        schedule_seed: int,
        approx_seed: int,
        instruction_limit: int | None,
        threads: int,
        finds_races: bool,
        finds_uninitialised: bool,
        contracts: bool,
        turns_warps: bool,
    ) -> None: ...

class Launch:
    def __init__(
        self, grid: Sequence[int], block: Sequence[int], shared_bytes: int, is_cooperative: bool
    ) -> None: ...

class Counts:
    @property
    def instructions(self) -> int: ...
    @property
    def bytes_loaded(self) -> int: ...
    @property
    def bytes_stored(self) -> int: ...

class Module:
    def __init__(self, text: str, options: Options, /) -> None: ...
    def run(
        self,
        kernel: str,
        launch: Launch,
        arguments: Sequence[bytes],
        spans: Sequence[tuple[int, int]],
        options: Options,
        print: Callable[[bytes], object],
        /,
    ) -> Counts: ...

def compare(pairs: Sequence[tuple[str, View, View]], ulp: float | None) -> str | None: ...
def dimensions_of(op: str, /) -> list[str]: ...
def file_name_part(text: str, /) -> str: ...
def format_named(name: str, /) -> str: ...
def hash_of(array_of_bytes: Any, /) -> str: ...
def inputs_of(op: str, /) -> list[str]: ...
def kernels_in(ptx: str, /) -> dict[str, list[tuple[str, str, int]]]: ...
def readable_name(mangled: str, /) -> str: ...
def reference(op: str, tensors: Mapping[str, View], attributes: Mapping[str, str], /) -> Any: ...
def tensors_of(op: str, /) -> list[str]: ...
