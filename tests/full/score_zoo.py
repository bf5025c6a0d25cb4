"""Scores verdicts and causes on a zoo of implementations, through `cases` and `judge`.

    python score_zoo.py ULPGATE ZOO_FOLDER [SEED...]

The folder holds a zoo.py, whose ZOO lists entries with a name, op, fn, dtypes and is_correct, and
whose EAGER has each op's plain implementation. Two common rules are scored on the same inputs.
"""

import importlib
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from plain_ops import PLAIN
from safetensors import safe_open
from safetensors.torch import load_file, save_file

INPUTS = {
    "rms_norm": ("x", "weight"),
    "attention": ("q", "k", "v"),
    "swiglu_mlp": ("x", "w_gate", "w_up", "w_down"),
}

# What a cause must say to be right, by the fault's name (model-labelled). For a fault that is not
# here, every cause is wrong.
RIGHT_CAUSES = {
    "rms_no_upcast": "never converted|squares are taken",
    "rms_acc_lowp": "squares are summed",
    "rms_squares_overflow": "squares are taken",
    "rms_eps_outside": "outside the square root",
    "rms_eps_x10": "eps is 1e",
    "rms_eps_zero": "eps is left out",
    "rms_eps_as_floor": "eps is a floor",
    "rms_drop_(last|tail)": "sum leaves out",
    "rms_n_minus_1": "divided by n - 1",
    "rms_padded_n": "padded width",
    "rms_variance": "variance is taken",
    "rms_ms_lowp": "mean square is held",
    "rms_via_bf16": "`out` goes through bf16",
    "rms_weight_bf16": "`weight` goes through bf16",
    "(rms|attn|mlp)_truncate": "`out` truncates",
    "attn_mask_leak": "next key",
    "attn_mask_no_diagonal": "its own key",
    "attn_mask_1e4": "-10,000",
    "attn_no_max": "not subtracted",
    "attn_drop_last_key": "leaves out the last key",
    "attn_unmasked_padding": "keys are padded",
    "attn_default_scale": "`scale` is ignored",
    "attn_no_rescale_acc": "output is not rescaled",
    "attn_no_rescale_l": "denominator is not rescaled",
    "attn_max_starts_at_0": "starts at 0",
    "attn_p_fp8": "`weights` goes through e4m3",
    "attn_p_bf16": "`weights` goes through bf16",
    "attn_p_truncate": "`(weights|probabilities)` truncates",
    "attn_scores_lowp": "`scores` may be",
    "attn_scale_lowp": "`scale` is rounded",
    "attn_log2e_3_digits": "1.44",
    "(attn|mlp)_tf32": "tf32",
    "(attn|mlp)_(acc|l|partials|atomics)_lowp": "partial sums may be|sums are accumulated",
    "mlp_gelu": "GELU",
    "mlp_hardswish": "hardswish",
    "mlp_exp_overflow": "which overflows",
    "mlp_gate_clamped": "clamped",
    "mlp_swapped": "swapped",
    "mlp_drop_(last|tail)": "second product leaves out",
    "mlp_hidden_truncate": "`hidden` truncates",
    "mlp_hidden_bf16": "`hidden` goes through bf16",
    "mlp_hidden_fp16": "`hidden` goes through fp16",
}


@dataclass
class Score:
    """What one implementation did in one dtype, over all cases."""

    name: str
    dtype: str
    is_correct: bool
    verdicts: dict[str, set[str]] = field(default_factory=dict)
    causes: dict[str, list[str]] = field(default_factory=dict)

    def fails(self, rule: str = "ulpgate") -> bool:
        return "fail" in self.verdicts[rule]

    def is_right(self, cause: str) -> bool:
        patterns = [text for name, text in RIGHT_CAUSES.items() if re.fullmatch(name, self.name)]
        return any(re.search(pattern, cause) for pattern in patterns)

    def misleading(self) -> dict[str, list[str]]:
        """The cases that offer causes, and not the right one."""
        return {k: v for k, v in self.causes.items() if not any(map(self.is_right, v))}

    def is_explained(self) -> bool:
        """Some case offers the right cause alone, and no case misleads."""
        alone = any(all(map(self.is_right, offered)) for offered in self.causes.values())
        return alone and not self.misleading()


def run_json(*command: str | Path) -> Any:
    finished = subprocess.run([*command, "--json"], capture_output=True, text=True, check=False)
    report = json.loads(finished.stdout)
    if report["verdict"] == "error":
        raise RuntimeError(report["message"])
    return report


def other_rules(out: torch.Tensor, exact: torch.Tensor, eager: torch.Tensor) -> dict[str, bool]:
    try:
        torch.testing.assert_close(out, exact.to(out.dtype))
        is_close = True
    except AssertionError:
        is_close = False
    errors = [(each.double() - exact).abs().max() for each in (out, eager)]
    return {"assert_close": is_close, "FlashAttention's": bool(errors[0] <= 2 * errors[1])}


def judge_case(
    ulpgate: Path, op: str, eager: Any, case: Path, rows: list[tuple[Any, Score]]
) -> None:
    tensors = load_file(case)
    with safe_open(case, "pt") as file:
        metadata = file.metadata()
    inputs = [tensors[name] for name in INPUTS[op]]
    attributes = {name: json.loads(text) for name, text in metadata.items() if name != "op"}
    exact = PLAIN[op](*(each.double() for each in inputs), **attributes)
    baseline = eager(*inputs, **attributes)
    files = [case.with_name(f"{entry.name}.safetensors") for entry, _ in rows]
    for (entry, score), path in zip(rows, files, strict=True):
        out = entry.fn(*inputs, **attributes)
        save_file({**tensors, "out": out.contiguous()}, path, metadata)
        for rule, passes in other_rules(out, exact, baseline).items():
            score.verdicts.setdefault(rule, set()).add("pass" if passes else "fail")
    for (_, score), result in zip(rows, run_json(ulpgate, "judge", *files)["cases"], strict=True):
        score.verdicts.setdefault("ulpgate", set()).add(result["verdict"])
        if result["likely"]:
            score.causes[case.stem] = [cause["text"] for cause in result["likely"]]


def score(ulpgate: Path, zoo: Any, seed: int = 0, ops: Iterable[str] = INPUTS) -> list[Score]:
    scores = []
    for op in ops:
        for dtype in (torch.bfloat16, torch.float16, torch.float32):
            entries = [e for e in zoo.ZOO if e.op == op and dtype in e.dtypes]
            rows = [
                (e, Score(e.name, str(dtype), e.is_correct))
                for e in entries
                if e.is_correct is not None
            ]
            choice = ["--op", op, "--dtype", str(dtype), "--seed", str(seed)]
            with tempfile.TemporaryDirectory() as folder:
                for case in (
                    run_json(ulpgate, "cases", *choice, "--out", folder)["files"] if rows else []
                ):
                    judge_case(ulpgate, op, zoo.EAGER[op], Path(case), rows)
            scores += [each for _, each in rows]
    return scores


def load_zoo(folder: Path) -> Any:
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(folder))
    return importlib.import_module("zoo")


def show(scores: list[Score]) -> None:
    correct = [s for s in scores if s.is_correct]
    faulty = [s for s in scores if not s.is_correct]
    for rule in scores[0].verdicts:
        caught = sum(s.fails(rule) for s in faulty)
        alarms = sum(s.verdicts[rule] != {"pass"} for s in correct)
        print(f"{rule}: {caught} of {len(faulty)} caught, {alarms} of {len(correct)} not passed")
    explained = sum(s.is_explained() for s in faulty)
    print(f"causes: {explained} right, {sum(bool(s.misleading()) for s in faulty)} misleading")
    for s in faulty:
        if not s.is_explained():
            print(
                " ", s.name, s.dtype, s.misleading() or ("no cause" if s.fails() else "NOT CAUGHT")
            )


if __name__ == "__main__":
    for argument in sys.argv[3:] or ["0"]:
        show(score(Path(sys.argv[1]), load_zoo(Path(sys.argv[2])), int(argument)))
