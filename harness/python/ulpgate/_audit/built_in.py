"""Operations that are calls of a built-in op, and need no reference even if they are custom."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from ulpgate import _arguments, _core
from ulpgate._audit.cases import Outcome
from ulpgate._check.given import judge_given
from ulpgate._report import Report
from ulpgate._watch.state import uses_tf32

Arguments = dict[str, Any]


@dataclass
class Call:
    op: str
    #: Its outputs come last.
    tensors: dict[str, torch.Tensor | None]
    attributes: Arguments = field(default_factory=dict)
    allow: tuple[str, ...] = ()

    def judge(self) -> Outcome:
        tensors = {name: each for name, each in self.tensors.items() if each is not None}
        rule = _arguments.rule_of(None, None, self.allow, ())
        plan = _core.Plan(self.op, "", rule, _arguments.attribute_texts(self.attributes), None, "")
        results = judge_given(plan, self.op, tensors, [*tensors.values()][-1])
        (case,) = Report(results.json(), "").cases
        return Outcome(
            case.verdict,
            "" if case.verdict == "pass" else case.message or "",
            case["output"],
            causes=[each["text"] for each in case["likely"]],
            budget_used=case.budget_used,
            elements=case["elements"],
            correctly_rounded=round(case["correctly_rounded"] * case["elements"]),
            max_ulp=case.max_ulp,
        )


def _first(arguments: Arguments, *names: str) -> Any:
    """Libraries name one argument in several ways."""
    return next((arguments[name] for name in names if arguments.get(name) is not None), None)


def _flash_attention(arguments: Arguments, result: Any) -> Call | None:
    """A wrong lse shows in the gradients, which are judged from q, k and v alone."""
    table, lengths = arguments.get("block_table"), arguments.get("seqused_k")
    slopes = arguments.get("alibi_slopes")
    if (
        arguments.get("dropout_p")
        or arguments.get("leftpad_k") is not None
        or (table is None) != (lengths is None)
        or (slopes is not None and slopes.ndim > 1)
    ):
        return None
    starts = _first(arguments, "cu_seqlens_q", "cum_seq_q", "cu_seq_q")
    is_packed = starts is not None and starts.numel() > 0
    key_starts = _first(arguments, "cu_seqlens_k", "cum_seq_k", "cu_seq_k")
    tensors = {
        name: _first(arguments, name, long)
        for name, long in zip("qkv", ("query", "key", "value"), strict=True)
    }
    tensors |= {"alibi_slopes": slopes, "block_table": table, "seq_lens": lengths}
    if is_packed:
        tensors |= {"cu_seqlens_q": starts, "cu_seqlens_k": key_starts if table is None else None}
    if (grad_out := _first(arguments, "dout", "grad_out")) is None:
        tensors["out"] = result[0]
    else:
        gradients = [arguments[f"d{name}"] for name in "qkv"] if "dq" in arguments else result
        tensors["grad_out"] = grad_out
        tensors |= {f"grad_{name}": each for name, each in zip("qkv", gradients, strict=True)}
    ends = arguments.get("window_size") or [
        arguments.get(f"window_size_{end}") for end in ("left", "right")
    ]
    attributes = {
        "layout": "bshd",
        "align": "bottom_right",
        "causal": _first(arguments, "causal", "is_causal"),
        "scale": _first(arguments, "softmax_scale", "scale"),
        "window": [-1 if end is None else max(end, -1) for end in ends],
        "softcap": arguments.get("softcap") or None,
    }
    return Call("attention", tensors, attributes, ("approximate_tanh",))


def _grouped_product(arguments: Arguments, result: Any) -> Call | None:
    left, right, ends = arguments["self"], arguments["mat2"], arguments["offs"]
    if ends is None or left.ndim != 2 or arguments["bias"] is not None or not ends[-1]:
        return None
    allow = ("tf32",) * (left.is_cuda and uses_tf32(False))
    if right.ndim == 3:
        return Call(
            "grouped_linear",
            {"x": left, "weight": right.mT, "ends": ends, "out": result},
            allow=allow,
        )
    # The groups cut the sum, as in a weight's gradient. With weights of zero, that of x is zero.
    inputs = {"x": right, "weight": torch.zeros_like(result), "ends": ends, "grad_out": left.T}
    return Call(
        "grouped_linear",
        inputs | {"grad_x": torch.zeros_like(right), "grad_weight": result},
        allow=allow,
    )


def _block_scaled_product(arguments: Arguments, result: Any) -> Call | None:
    """Only those by 128 have plain scales: the narrower blocks' are swizzled."""
    x, weight = arguments["self"], arguments["mat2"].T
    x_scale, weight_scale = arguments["scale_a"], arguments["scale_b"]
    blocks = -(-x.shape[1] // 128)
    if x_scale.dtype != torch.float32 or x_scale.shape[1:] != (blocks,) or blocks == 1:
        return None
    tensors = {"x": x, "weight": weight, "x_scale": x_scale, "weight_scale": weight_scale.T}
    attributes = {
        f"{name}_block": [1 if len(tensors[f"{name}_scale"]) == len(tensors[name]) else 128, 128]
        for name in ("x", "weight")
    }
    return Call("linear", {**tensors, "bias": arguments["bias"], "out": result}, attributes)


CALLS: dict[str, Callable[[Arguments, Any], Call | None]] = {
    "aten::_grouped_mm": _grouped_product,
    "aten::_scaled_mm": _block_scaled_product,
    "aten::_flash_attention_forward": _flash_attention,
    "aten::_flash_attention_backward": _flash_attention,
    "torch_attn::_varlen_attn": _flash_attention,
    "torch_attn::_varlen_attn_backward": _flash_attention,
    "flash_attn::_flash_attn_forward": _flash_attention,
    "flash_attn::_flash_attn_backward": _flash_attention,
    "flash_attn::_flash_attn_varlen_forward": _flash_attention,
    "flash_attn::_flash_attn_varlen_backward": _flash_attention,
}


def call_of(name: str, arguments: Arguments, result: Any) -> Call | None:
    """`name` has its namespace. None of these changes what it reads."""
    return CALLS[name](arguments, result) if name in CALLS else None


def causes_of_update(before: Arguments, after: Arguments) -> list[str]:
    """For a call of _fused_adamw_ that has failed. Its own formula is quicker on a whole model."""
    names = {"param": "self", "exp_avg": "exp_avgs", "exp_avg_sq": "exp_avg_sqs"}
    attributes = {key: before[key] for key in ("lr", "beta1", "beta2", "eps", "weight_decay")}
    if before["amsgrad"] or before["maximize"] or before["grad_scale"] is not None:
        return []
    for place, step in enumerate(before["state_steps"]):
        tensors = {"grad": before["grads"][place]} | {
            own: before[key][place] for own, key in names.items()
        }
        tensors |= {f"{own}_out": after[key][place] for own, key in names.items()}
        outcome = Call("adamw", tensors, attributes | {"step": int(step)}).judge()
        if outcome.verdict == "fail":
            return outcome.causes
    return []
