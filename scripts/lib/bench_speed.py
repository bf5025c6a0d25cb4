"""Times verdicts at production sizes, in turn with PyTorch's fp64 on the same device."""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import ulpgate

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ON_GPU = DEVICE == "cuda"
HIDDEN, HEAD, WIDTH, VOCAB = 4096, 128, 11008, 32000
Tensors = dict[str, Any]


def normal(*shape: int, scale: float = 1) -> Any:
    return (torch.randn(shape, device=DEVICE) * scale).bfloat16()


def widened(tensors: Tensors) -> Tensors:
    return {n: each.double() if each.is_floating_point() else each for n, each in tensors.items()}


@dataclass
class Contest:
    peer: Callable[[], object]
    verdict: Callable[..., object]
    #: The output that `verdict` judges, unless it is given another.
    out: Any = None
    rounds: int = 5


@dataclass
class BuiltIn:
    op: str
    function: Callable[..., Any]
    inputs: Tensors
    attributes: dict[str, Any] = field(default_factory=dict)

    def contest(self, rounds: int, backward: bool = False) -> Contest:
        """The outputs are PyTorch's fp64 ones, rounded once."""
        wide = widened(self.inputs)
        sent = {"grad_out": normal(*self.function(*wide.values()).shape)} if backward else {}
        grad_out = widened(sent).get("grad_out")

        def peer() -> Tensors:
            leaves = [each.detach().requires_grad_(backward) for each in wide.values()]
            out = self.function(*leaves)
            gradients = torch.autograd.grad(out, leaves, grad_out) if backward else ()
            return {"out": out} | dict(zip((f"grad_{n}" for n in wide), gradients, strict=False))

        dtype = torch.float32 if self.op == "cross_entropy" else torch.bfloat16
        outputs = {name: each.detach().to(dtype) for name, each in peer().items()}
        out = outputs.pop("out")
        arguments = self.inputs | sent | outputs | self.attributes

        def verdict(result: Any = out) -> None:
            with tempfile.TemporaryDirectory() as failures:
                report = ulpgate.assert_output(result, self.op, failures=failures, **arguments)
            if ON_GPU and report.cases[0]["reference_device"] == "cpu":
                sys.exit(f"the reference did not run on the GPU:\n{report.text}")

        return Contest(peer, verdict, out, rounds)


def rms_norm(tokens: int) -> BuiltIn:
    def function(x: Any, weight: Any) -> Any:
        return functional.rms_norm(x, (HIDDEN,), weight, 1e-6)

    return BuiltIn("rms_norm", function, {"x": normal(tokens, HIDDEN), "weight": normal(HIDDEN)})


def layer_norm(tokens: int) -> BuiltIn:
    def function(x: Any, weight: Any, bias: Any) -> Any:
        return functional.layer_norm(x, (HIDDEN,), weight, bias)

    inputs = {"x": normal(tokens, HIDDEN), "weight": normal(HIDDEN), "bias": normal(HIDDEN)}
    return BuiltIn("layer_norm", function, inputs)


def attention(heads: int, tokens: int, causal: bool = True) -> BuiltIn:
    function = partial(functional.scaled_dot_product_attention, is_causal=causal)
    inputs = {name: normal(1, heads, tokens, HEAD) for name in "qkv"}
    return BuiltIn("attention", function, inputs, {"causal": causal})


def linear(tokens: int) -> BuiltIn:
    inputs = {"x": normal(tokens, HIDDEN), "weight": normal(HIDDEN, HIDDEN, scale=HIDDEN**-0.5)}
    return BuiltIn("linear", functional.linear, inputs)


def mlp(tokens: int) -> BuiltIn:
    def function(x: Any, gate: Any, up: Any, down: Any) -> Any:
        return (functional.silu(x @ gate.T) * (x @ up.T)) @ down.T

    shapes = {"w_gate": (WIDTH, HIDDEN), "w_up": (WIDTH, HIDDEN), "w_down": (HIDDEN, WIDTH)}
    weights = {name: normal(*shape, scale=shape[1] ** -0.5) for name, shape in shapes.items()}
    return BuiltIn("swiglu_mlp", function, {"x": normal(tokens, HIDDEN)} | weights)


def cross_entropy(tokens: int) -> BuiltIn:
    target = torch.randint(VOCAB, (tokens,), device=DEVICE)
    function = partial(functional.cross_entropy, reduction="none")
    return BuiltIn("cross_entropy", function, {"logits": normal(tokens, VOCAB), "target": target})


def add_and_norm(x: Any, residual: Any, weight: Any) -> tuple[Any, Any]:
    total = x + residual
    wide = total.to(torch.promote_types(x.dtype, torch.float32))
    factor = (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    return weight * (wide * factor).to(x.dtype), total


def geglu(gate: Any, up: Any) -> Any:
    return functional.gelu(gate) * up


def through_reference(function: Callable[..., Any], *inputs: Any) -> Contest:
    peer = partial(function, *(each.double() for each in inputs))
    check = partial(ulpgate.assert_kernel, function, reference=function, inputs=inputs)
    return Contest(peer, partial(check, cases="given"), rounds=3)


def close(elements: int) -> Contest:
    expected = normal(elements)
    actual = expected.clone()
    peer = partial(torch.testing.assert_close, actual, expected)
    return Contest(peer, partial(ulpgate.assert_close, actual, expected, ulp=1), rounds=3)


def size(on_cpu: int, on_gpu: int) -> int:
    return on_gpu if ON_GPU else on_cpu


WORKLOADS: dict[str, Callable[[], Contest]] = {
    "rms_norm": lambda: rms_norm(size(2048, 16384)).contest(15),
    "layer_norm": lambda: layer_norm(size(2048, 16384)).contest(15),
    "attention": lambda: attention(32, size(2048, 4096), causal=False).contest(3),
    "causal_attention": lambda: attention(32, size(2048, 4096)).contest(3),
    "linear": lambda: linear(size(2048, 8192)).contest(3),
    "swiglu_mlp": lambda: mlp(size(2048, 4096)).contest(1),
    "cross_entropy": lambda: cross_entropy(size(1024, 4096)).contest(3),
    "rms_norm_backward": lambda: rms_norm(size(2048, 16384)).contest(3, backward=True),
    "attention_backward": lambda: attention(size(2, 8), size(1024, 2048)).contest(5, backward=True),
    "add_and_norm": lambda: through_reference(
        add_and_norm, normal(1024, HIDDEN), normal(1024, HIDDEN), normal(HIDDEN)
    ),
    "geglu": lambda: through_reference(geglu, normal(2048, HIDDEN), normal(2048, HIDDEN)),
    "assert_close": lambda: close(size(2**26, 2**28)),
}


def seconds_of(action: Callable[[], object]) -> float:
    wait = torch.cuda.synchronize if ON_GPU else lambda: None
    time.sleep(0.25)  # OpenMP's threads spin for up to 0.2 s after their work
    wait()
    start = time.perf_counter()
    action()
    wait()
    return time.perf_counter() - start


def find_one_wrong_element(contest: Contest) -> str:
    """It is off by half of its row's RMS."""
    place = [int(torch.randint(length, ())) for length in contest.out.shape]
    wrong = contest.out.clone()
    wrong[tuple(place)] += contest.out[tuple(place[:-1])].float().square().mean().sqrt() / 2
    start = time.perf_counter()
    try:
        contest.verdict(wrong)
    except AssertionError as error:
        found = "found" if str(place) in str(error) else "MISPLACED"
    else:
        found = "MISSED"
    return f"{found} in {time.perf_counter() - start:.1f} s"


def measure(name: str, plants: bool) -> None:
    torch.manual_seed(0)
    contest = WORKLOADS[name]()
    actions = contest.peer, contest.verdict
    rounds = [[seconds_of(action) for action in actions] for _ in range(contest.rounds + ON_GPU)]
    # A GPU's first round loads code.
    theirs, ours = map(statistics.median, zip(*rounds[ON_GPU:], strict=True))
    found = find_one_wrong_element(contest) if plants and contest.out is not None else ""
    print(f"{name:<20}{theirs:9.4f} s{ours:9.3f} s{ours / theirs:8.1f}    {found}", flush=True)


def main() -> None:
    names = [word for word in sys.argv[1:] if word != "--faults"]
    if unknown := set(names) - set(WORKLOADS):
        sys.exit(f"no workload is named {unknown.pop()}. They are {', '.join(WORKLOADS)}.")
    threads = len(os.sched_getaffinity(0))
    torch.set_num_threads(threads)
    place = torch.cuda.get_device_name() if ON_GPU else "the CPU"
    print(f"PyTorch {torch.__version__} on {place}, and {threads} threads on each side.")
    print(f"{'':<20}{'PyTorch':>11}{'verdict':>11}{'times':>8}")
    for name in names or WORKLOADS:
        measure(name, plants="--faults" in sys.argv)


if __name__ == "__main__":
    main()
