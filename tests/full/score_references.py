"""Scores `reference=` on faulty and correct kernels, from a plain reference and a maker of inputs.

    python score_references.py ZOO_FOLDER [OP...]

The folder is as for score_zoo.py. The kernels of faulty_forward.py and faulty_backward.py are
scored too. No reference rounds anything but what PyTorch's own functions do.
"""

import math
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import faulty_backward
import faulty_forward
import pytorch_ops
import torch
from plain_ops import swiglu_mlp
from score_zoo import load_zoo
from sweep_ops import sharing_budgets
from torch import randn
from torch.nn import functional

import ulpgate

#: What a cause must say to be right, by the fault's name (model-labelled).
RIGHT_CAUSES = {
    "rms_no_upcast": "nothing is converted|square.* is rounded to fp16",
    "rms_squares_overflow": "square.* is rounded to fp16",
    ".*(acc|l|partials|atomics)_lowp|.*(sums|atomics|adds|chunks)_in_16_bits": "kept in 16 bits",
    "rms_eps_outside|.*eps_outside_root": "outside the square root",
    "rms_eps_x10": "`eps` is 1e-05",
    "rms_eps_zero|.*eps_hard_coded": "`eps` is ignored",
    "rms_eps_as_floor": "is a floor",
    ".*_drop_(last|tail).*|.*tail_dropped": "leaves out the last",
    "rms_n_minus_1|rms_padded_n|.*unbiased_variance|.*mean_over_padded_width": "the divisor",
    "rms_variance": "variance is taken",
    "rms_ms_lowp": "`mean_square` .* is rounded",
    "rms_via_bf16": "is rounded to bf16",
    "rms_weight_bf16": "`weight` goes through bf16",
    ".*truncat(e|ing_store)": "truncates to",
    ".*truncated_table": "is truncated",
    "attn_mask_(leak|no_diagonal)": "has the diagonal",
    "attn_mask_1e4|.*finite_mask_value": "-10,000",
    "attn_no_max": "not subtracted",
    "attn_default_scale": "`scale` is 0.17",
    "attn_p_fp8": "weights.* rounded to e4m3|exp.* rounded to e4m3",
    "attn_p_bf16": "weights.* rounded to bf16|exp.* rounded to bf16",
    "attn_scores_lowp|.*scaled_in_16_bits": "(`scores`|`x.float.. . scale`) .*is rounded",
    "attn_scale_lowp": "`scale` is rounded",
    "attn_log2e_3_digits": "1.44",
    ".*tf32.*": "tf32",
    "mlp_gelu": "GELU takes",
    "mlp_hardswish": "hardswish",
    "mlp_exp_overflow|.*sigmoid_overflows": "which overflows",
    "mlp_swapped": "swapped",
    "mlp_hidden_bf16": "`hidden` .* is rounded to bf16",
    "mlp_hidden_fp16": "`hidden` .* is rounded to fp16",
    ".*operands_cast_to_fp16": "goes through fp16",
    ".*scale_forgotten": "`scale` is 1,|lacks its mul",
    ".*(lacks_product_term|mean_term_missing)": "lacks its",
    ".*log_sum_in_16_bits": "log .* is rounded",
    ".*hidden_gradient_in_fp16": "gradient .* is rounded to fp16",
    ".*gradient_cast_to_bf16": "`grad_out` goes through bf16",
    ".*smoothing_over_(other_classes|local_shard)": "smoothing|0.1 |the divisor|the factor",
    ".*offset_added_before_upcast": "weight.* is rounded to bf16",
    ".*offset_forgotten": "`weight_offset` is ignored|weight_offset` .* lacks its add",
}


def rms_norm(x, weight, eps, weight_offset=0.0):
    mean_square = x.float().square().mean(-1, keepdim=True)
    gain = weight.float() + weight_offset if weight_offset else weight.float()
    return (x.float() * (mean_square + eps).rsqrt() * gain).to(x.dtype)


def attention(q, k, v, causal, scale):
    scores = q.float() @ k.float().mT * scale
    if causal:
        future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        scores = scores.masked_fill(future, -torch.inf)
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


def masked_attention(q, k, v, keep=None, *, causal, scale, align="top_left"):
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    seen = pytorch_ops.seen_keys(q.shape[-2], k.shape[-2], keep, causal, align)
    return (pytorch_ops.masked_softmax(q.float() @ k.float().mT * scale, seen) @ v.float()).to(
        q.dtype
    )


def softmax(x, keep=None, *, scale, causal):
    seen = pytorch_ops.seen_keys(*x.shape[-2:], keep, causal)
    return pytorch_ops.masked_softmax(x.float() * scale, seen).to(x.dtype)


def rope(x, cos, sin, interleaved):
    return pytorch_ops.rope(x, cos, sin, interleaved, rounds_table=False, rounds_terms=False)


def reference_and_maker(op: str, dtype: torch.dtype, features: Any) -> tuple[Any, Any]:
    """Each maker gives plain normal values, and turns on the features that the kernel has."""

    def normal(*shape, scale=1.0):
        return (randn(shape) * scale).to(dtype)

    def keep(rows, keys):
        """A batch's padding: its last row sees no key."""
        return (randn(1, 1, rows, keys) > -1) & (torch.arange(rows) < rows - 1)[:, None]

    def of_rms_norm(rows=16, n=256):
        more = {"weight_offset": 1.0} if features else {}
        return {"x": normal(rows, n), "weight": normal(n), "eps": 1e-6} | more

    def of_attention(seq=128, dim=32, causal=False):
        return *(normal(1, 1, seq, dim) for _ in "qkv"), causal, dim**-0.5

    def of_masked_attention(seq=48, keys=64, dim=32, causal=True):
        keys = keys if "cross_length" in features else seq
        kv_heads = 2 if "gqa" in features else 4
        inputs = {"q": normal(1, 4, seq, dim)} | {n: normal(1, kv_heads, keys, dim) for n in "kv"}
        inputs |= {"keep": keep(seq, keys)} if "mask" in features else {}
        inputs |= {"align": "bottom_right"} if "cross_length" in features else {}
        return inputs | {"causal": causal, "scale": dim**-0.5}

    def of_swiglu_mlp(tokens=16, hidden=64, inner=96):
        gate, up = (normal(inner, hidden, scale=hidden**-0.5) for _ in range(2))
        return normal(tokens, hidden), gate, up, normal(hidden, inner, scale=inner**-0.5)

    def of_rope(seq=48, pairs=8, rest=16, interleaved=False):
        angles = torch.arange(seq)[:, None] * 10000 ** -(torch.arange(pairs) / pairs)
        x = normal(1, 2, seq, 2 * pairs + rest).requires_grad_()
        return {"x": x, "cos": angles.cos(), "sin": angles.sin(), "interleaved": interleaved}

    def of_softmax(seq=80, causal=True):
        mask = {"keep": keep(seq, seq)} if features else {}
        return {"x": normal(1, 1, seq, seq)} | mask | {"scale": 1 / math.sqrt(3), "causal": causal}

    def of_cross_entropy(rows=16, vocab=512):
        target = torch.randint(1, max(vocab, 2), (rows,)) % vocab
        target[0] = 0
        inputs = {"logits": normal(rows, vocab), "target": target, "ignore_index": 0}
        return inputs | {"label_smoothing": 0.1} | ({"shards": 4} if features else {})

    return {
        "rms_norm": (rms_norm, of_rms_norm),
        "attention": (attention, of_attention),
        "masked_attention": (masked_attention, of_masked_attention),
        "swiglu_mlp": (swiglu_mlp, of_swiglu_mlp),
        "swiglu": (
            pytorch_ops.own_swiglu,
            lambda rows=16, n=256: {"gate": normal(rows, n), "up": normal(rows, n)},
        ),
        "layer_norm": (
            pytorch_ops.fused_layer_norm,
            lambda rows=16, n=256: {
                "x": normal(rows, n),
                "weight": normal(n),
                "bias": normal(n),
                "eps": 1e-5,
            },
        ),
        "linear": (
            lambda x, weight: functional.linear(x, weight),
            lambda rows=16, k=128, n=32: {"x": normal(rows, k), "weight": normal(n, k)},
        ),
        "rope": (rope, of_rope),
        "softmax": (softmax, of_softmax),
        "cross_entropy": (pytorch_ops.cross_entropy, of_cross_entropy),
    }[op]


@dataclass
class Entry:
    name: str
    op: str
    fn: Callable[..., Any]
    dtype: torch.dtype
    is_correct: bool
    features: tuple[str, ...] = ()
    backward: bool = False


@dataclass
class Score:
    entry: Entry
    report: ulpgate.Report

    def causes(self) -> list[str]:
        return [
            cause["text"] for case in self.report.cases for cause in case.details.get("likely", [])
        ]

    def is_explained(self) -> bool:
        patterns = [
            text for name, text in RIGHT_CAUSES.items() if re.fullmatch(name, self.entry.name)
        ]
        return any(re.search(pattern, cause) for pattern in patterns for cause in self.causes())


def _by_position(fn: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(**arguments: Any) -> Any:
        tensors = [
            arguments.pop(name) for name, each in list(arguments.items()) if torch.is_tensor(each)
        ]
        return fn(*tensors, **arguments)

    return kernel


def entries(zoo: Any) -> Iterator[Entry]:
    for each in zoo.ZOO:
        for dtype in each.dtypes if each.is_correct is not None else ():
            yield Entry(each.name, each.op, each.fn, dtype, each.is_correct)
    for source in (faulty_forward, faulty_backward):
        for each in source.FAULTS + source.CONTROLS:
            op = "masked_attention" if each.op == "attention" else each.op
            fn = each.fn if op == "swiglu_mlp" else _by_position(each.fn)
            is_correct, backward = each in source.CONTROLS, source is faulty_backward
            yield Entry(each.name, op, fn, each.dtype, is_correct, each.features, backward)


def score(chosen: list[Entry]) -> Iterator[Score]:
    with sharing_budgets():
        for entry in chosen:
            reference, maker = reference_and_maker(entry.op, entry.dtype, entry.features)
            arguments = {"reference": reference, "inputs": maker, "backward": entry.backward}
            yield Score(entry, ulpgate.check(entry.fn, name=entry.name, **arguments))


if __name__ == "__main__":
    wanted = sys.argv[2:] or [""]
    everything = entries(load_zoo(Path(sys.argv[1])))
    scores = []
    for each in score(
        [e for e in everything if any(re.search(w, f"{e.name} {e.dtype}") for w in wanted)]
    ):
        scores.append(each)
        is_right = each.report.verdict == ("pass" if each.entry.is_correct else "fail")
        if not is_right or not (each.entry.is_correct or each.is_explained()):
            wrong = [f"{c.case}: {c.message}" for c in each.report.cases if c.verdict != "pass"]
            print(
                each.entry.name,
                each.entry.dtype,
                each.report.verdict,
                each.causes() if is_right else wrong[:4],
                flush=True,
            )
    faulty = [each for each in scores if not each.entry.is_correct]
    alarms = sum(each.entry.is_correct and not each.report for each in scores)
    print(f"{sum(s.report.verdict == 'fail' for s in faulty)} of {len(faulty)} caught")
    print(f"{alarms} of {len(scores) - len(faulty)} correct ones not passed")
    misleading = sum(bool(s.causes()) and not s.is_explained() for s in faulty)
    print(f"causes: {sum(s.is_explained() for s in faulty)} right, {misleading} other")
