"""The audit and the trace on other people's models and kernels, and on faults planted blind."""

import contextlib
import copy

import pytest
import score_planted
import small_models
import torch
import transformers
from liger_kernel.transformers import apply_liger_kernel_to_llama
from planted import CASES
from transformers.models.llama import modeling_llama

import ulpgate
from ulpgate._watch.recorder import Recorder

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
#: The optimiser is given other settings, and a plain model has none to hold them against.
UNSEEN_BY_THE_AUDIT = {"weight-decay-on-swapped-norm"}


def failures(report):
    return [(case["module"], case["phase"]) for case in report.cases if case.verdict == "fail"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", small_models.MAKERS)
def test_unchanged_models_pass_and_keep_their_bits(name, dtype):
    for seed in range(10):
        results = []
        for is_watched in (False, True):
            plain, _ = small_models.make(name, dtype, seed)
            model, batch = small_models.make(name, dtype, seed)
            with ulpgate.audit(model, plain) if is_watched else contextlib.nullcontext() as audit:
                results.append(small_models.step(model, batch, small_models.optimizer_of(model)))
        assert audit.report, audit.report.text
        assert all(map(torch.equal, *results))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["llama", "gpt2", "bert", "mixtral"])
def test_another_back_end_of_attention_is_rounding(tmp_path, name, dtype):
    for seed in range(4):
        for attention in ("sdpa", "eager"):
            model, batch = small_models.make(name, dtype, seed, attn_implementation=attention)
            optimizer, folder = small_models.optimizer_of(model), tmp_path / f"{attention}{seed}"
            folder.mkdir()
            recorder = Recorder(folder, None)
            with recorder.watching():
                for _ in range(3):
                    small_models.step(model, batch, optimizer)
                    optimizer.zero_grad()
            recorder.close()
        report = score_planted.program("trace", "diff", tmp_path / f"sdpa{seed}", folder)
        assert report.startswith(("ROUNDING", "IDENTICAL")), report


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_planted(case):
    for tool, (outcome, report) in score_planted.score(case).items():
        is_unseen = tool == "audit" and case.name in UNSEEN_BY_THE_AUDIT
        assert outcome == (
            "quiet" if case.module is None else "missed" if is_unseen else "right"
        ), report


@pytest.mark.parametrize("is_in_place", [False, True])
def test_compiled_code_keeps_its_bits_and_needs_a_reference(is_in_place):
    def run(reference=None, is_watched=True, eps=1e-6):
        model, batch = small_models.make("llama", torch.bfloat16)
        layer = model.model.layers[1]
        layer.post_attention_layernorm.variance_epsilon = eps
        for name in ("mlp", "post_attention_layernorm"):
            if is_in_place:
                getattr(layer, name).compile()
            else:
                setattr(layer, name, torch.compile(getattr(layer, name)))
        with ulpgate.audit(model, reference) if is_watched else contextlib.nullcontext() as audit:
            results = small_models.step(model, batch, small_models.optimizer_of(model))
        return results, audit and audit.report

    plain, _ = small_models.make("llama", torch.bfloat16)
    results, report = run(plain)
    assert report, report.text
    assert all(map(torch.equal, results, run(is_watched=False)[0]))
    assert run()[1].verdict == "inconclusive"
    ((module, phase),) = failures(run(plain, eps=1e-4)[1])
    assert (module.removesuffix("._orig_mod"), phase) == (
        "model.layers.1.post_attention_layernorm",
        "forward",
    )


def test_smollm_passes_with_ligers_kernels(monkeypatch):
    plain = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.bfloat16)
    model = copy.deepcopy(plain).train()
    text = "The simulator runs each of these kernels, and the audit judges it."
    tokens = transformers.AutoTokenizer.from_pretrained(SMOLLM)(text, return_tensors="pt").input_ids
    # Liger patches the library too, and the plain model must not see that.
    before = dict(vars(modeling_llama))
    apply_liger_kernel_to_llama(model=model, fused_linear_cross_entropy=False)
    patches = {
        name: each for name, each in vars(modeling_llama).items() if each is not before[name]
    }
    vars(modeling_llama).update(before)

    with ulpgate.simulate("sm_80"), ulpgate.audit(model, reference=plain) as audit:
        with monkeypatch.context() as patching:
            patching.setattr(
                modeling_llama, "apply_rotary_pos_emb", patches["apply_rotary_pos_emb"]
            )
            loss = model(tokens, labels=tokens).loss
        loss.backward()
    assert audit.report, audit.report.text
    norms = [case for case in audit.report.cases if case.kernel == "LlamaRMSNorm"]
    assert len(norms) == 2 * 61
    assert any(case.budget_used > 0 for case in norms)

    with ulpgate.simulate("sm_80"), ulpgate.audit(model) as audit, torch.no_grad():
        model.model.norm(torch.randn(4, 576, dtype=torch.bfloat16))
    assert audit.report.verdict == "inconclusive"
    assert "_rms_norm_forward_kernel" in audit.report.text
