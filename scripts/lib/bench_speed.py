"""Times references and verdicts at production sizes, in turn with PyTorch's fp64 forward pass."""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn import functional

import ulpgate

TOKENS, HIDDEN, HEADS, WIDTH = 2048, 4096, 32, 11008


@dataclass
class Workload:
    op: str
    shapes: dict[str, tuple[int, ...]]
    peer: Callable[..., Any]
    rounds: int
    attributes: dict[str, Any] = field(default_factory=dict)

    def inputs(self) -> dict[str, Any]:
        torch.manual_seed(0)
        return {
            name: (torch.randn(shape) / (shape[-1] ** 0.5 if "w_" in name else 1)).bfloat16()
            for name, shape in self.shapes.items()
        }


def attention(causal: bool) -> Workload:
    def peer(*tensors: Any) -> Any:
        return functional.scaled_dot_product_attention(*tensors, is_causal=causal)

    shapes = dict.fromkeys("qkv", (1, HEADS, TOKENS, HIDDEN // HEADS))
    return Workload("attention", {**shapes}, peer, 5, {"causal": causal})


WORKLOADS = {
    "rms_norm": Workload(
        "rms_norm",
        {"x": (TOKENS, HIDDEN), "weight": (HIDDEN,)},
        lambda x, weight: functional.rms_norm(x, (HIDDEN,), weight, 1e-6),
        15,
    ),
    "layer_norm": Workload(
        "layer_norm",
        {"x": (TOKENS, HIDDEN), "weight": (HIDDEN,), "bias": (HIDDEN,)},
        lambda x, weight, bias: functional.layer_norm(x, (HIDDEN,), weight, bias),
        15,
    ),
    "attention": attention(causal=False),
    "causal_attention": attention(causal=True),
    "swiglu_mlp": Workload(
        "swiglu_mlp",
        {
            "x": (TOKENS, HIDDEN),
            "w_gate": (WIDTH, HIDDEN),
            "w_up": (WIDTH, HIDDEN),
            "w_down": (HIDDEN, WIDTH),
        },
        lambda x, gate, up, down: (functional.silu(x @ gate.T) * (x @ up.T)) @ down.T,
        3,
    ),
}


def seconds_of(action: Callable[[], object]) -> float:
    time.sleep(0.05)  # the other side's threads spin for a while after its work
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def with_one_wrong_element(out: Any) -> tuple[Any, list[int]]:
    """It is off by half of its row's RMS."""
    place = [int(torch.randint(size, ())) for size in out.shape]
    wrong = out.clone()
    wrong[tuple(place)] += out[tuple(place[:-1])].float().square().mean().sqrt() / 2
    return wrong, place


def measure(name: str, workload: Workload, failures: str) -> None:
    inputs = workload.inputs()
    doubles = [tensor.double() for tensor in inputs.values()]
    arguments = inputs | workload.attributes
    exact = workload.peer(*doubles)
    out = exact.bfloat16()

    def reference() -> Any:
        return ulpgate.reference(workload.op, **arguments)

    def verdict(result: Any = out) -> None:
        ulpgate.assert_output(result, workload.op, failures=failures, **arguments)

    torch.testing.assert_close(torch.from_numpy(reference()), exact, rtol=1e-11, atol=1e-12)
    actions = [lambda: workload.peer(*doubles), reference, verdict]
    rounds = [[seconds_of(action) for action in actions] for _ in range(workload.rounds)]
    theirs, ours, whole = map(statistics.median, zip(*rounds, strict=True))

    wrong, place = with_one_wrong_element(out)
    start = time.perf_counter()
    try:
        verdict(wrong)
    except AssertionError as error:
        found = "found" if str(place) in str(error) else "MISPLACED"
    else:
        found = "MISSED"
    print(
        f"{name:<18}{theirs:8.3f} s{theirs / ours:12.2f}{whole / theirs:10.2f}"
        f"    {found} in {time.perf_counter() - start:.1f} s",
        flush=True,
    )


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(WORKLOADS):
        sys.exit(f"no workload is named {unknown.pop()}. They are {', '.join(WORKLOADS)}.")
    threads = len(os.sched_getaffinity(0))
    torch.set_num_threads(threads)
    print(f"PyTorch {torch.__version__}, and {threads} threads on each side.")
    print("The reference's speed and the verdict's time are multiples of PyTorch's.")
    print(f"{'':<18}{'PyTorch':>10}{'reference':>12}{'verdict':>10}    one wrong element")
    with tempfile.TemporaryDirectory() as failures:
        for name in sys.argv[1:] or WORKLOADS:
            measure(name, WORKLOADS[name], failures)


if __name__ == "__main__":
    main()
