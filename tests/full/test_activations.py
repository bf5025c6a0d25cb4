"""What a pretrained model really computes raises no false alarm."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

import ulpgate

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (
    "The loss curve looked healthy for nine thousand steps. Then it parted from last month's run, "
    "by so little at first that everyone blamed the seed.\n\nfor i in range(10):\n    print(i)\n"
)


def judge_attention(attention, arguments, out, allow):
    def heads(x):
        return x.unflatten(-1, (-1, attention.head_dim)).transpose(1, 2)

    projections = attention.q_proj, attention.k_proj, attention.v_proj
    q, k, v = (heads(each(arguments["hidden_states"])) for each in projections)
    q, k = apply_rotary_pos_emb(q, k, *arguments["position_embeddings"])
    k, v = (each.repeat_interleave(attention.num_key_value_groups, 1) for each in (k, v))
    attributes = {"causal": True, "scale": attention.scaling, "allow": allow}
    return ulpgate.assert_output(heads(out), op="attention", q=q, k=k, v=v, **attributes)


@pytest.mark.parametrize(("backend", "allow"), [("sdpa", []), ("eager", ["scores"])])
@torch.no_grad()
def test_every_norm_attention_and_mlp_passes(backend, allow, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.bfloat16, attn_implementation=backend
    ).model
    seen = {}
    hooks = [
        module.register_forward_hook(lambda m, *call: seen.update({m: call}), with_kwargs=True)
        for module in model.modules()
    ]
    model(AutoTokenizer.from_pretrained(MODEL)(TEXT * 2, return_tensors="pt").input_ids)
    for hook in hooks:
        hook.remove()

    reports = []
    for module, (args, kwargs, out) in seen.items():
        kind = type(module).__name__
        if kind == "LlamaRMSNorm":
            tensors = {"x": args[0], "weight": module.weight, "eps": module.variance_epsilon}
            reports.append(ulpgate.assert_output(out, op="rms_norm", **tensors))
        elif kind == "LlamaAttention":
            reports.append(judge_attention(module, kwargs, seen[module.o_proj][0][0], allow))
        elif kind == "LlamaMLP":
            weights = {
                f"w_{n}": getattr(module, f"{n}_proj").weight for n in ("gate", "up", "down")
            }
            reports.append(ulpgate.assert_output(out, op="swiglu_mlp", x=args[0], **weights))
    assert len(reports) == 4 * len(model.layers) + 1
