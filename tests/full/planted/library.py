"""Models of the transformers library from small configs, each with its batch."""

import torch

from .models import BATCH, VOCABULARY, WIDTH, random_tokens, unpadded

SIZES = {
    "hidden_size": WIDTH,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
TEXT = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2, "use_cache": False}


def construct(class_name, **options):
    # Imported late: it takes seconds, and most cases do without it.
    import transformers

    cls = getattr(transformers, class_name)
    return cls(cls.config_class(attn_implementation="eager", **options))


def text_batch():
    tokens, present = random_tokens(), unpadded()
    labels = tokens.masked_fill(~present, -100)
    return {"input_ids": tokens, "attention_mask": present.long(), "labels": labels}


def causal(class_name, **options):
    model = construct(class_name, **SIZES, **TEXT, num_key_value_heads=2, head_dim=24, **options)
    return model, text_batch()


def llama():
    return causal("LlamaForCausalLM", rms_norm_eps=1e-5)


def mistral():
    return causal("MistralForCausalLM", sliding_window=12)


def qwen3():
    return causal("Qwen3ForCausalLM")


def gemma3():
    return causal(
        "Gemma3ForCausalLM",
        sliding_window=12,
        query_pre_attn_scalar=24,
        layer_types=["sliding_attention", "full_attention"],
    )


def mixtral():
    return causal("MixtralForCausalLM", num_local_experts=4, experts_implementation="eager")


def gpt2():
    sizes = {"n_embd": WIDTH, "n_layer": 2, "n_head": 4, "n_positions": 64}
    return construct("GPT2LMHeadModel", **sizes, **TEXT, attn_pdrop=0.0), text_batch()


def bert():
    model = construct("BertForMaskedLM", **SIZES, **TEXT, attention_probs_dropout_prob=0.0)
    return model, text_batch()


def t5():
    sizes = {"d_model": WIDTH, "d_kv": 24, "d_ff": 128, "num_layers": 2, "num_heads": 4}
    model = construct("T5ForConditionalGeneration", **sizes, **TEXT, decoder_start_token_id=0)
    return model, text_batch()


def vit():
    sizes = {"image_size": 20, "patch_size": 4, "num_labels": 10, "initializer_range": 0.08}
    model = construct("ViTForImageClassification", **SIZES, **sizes)
    images = torch.randn(BATCH, 3, 20, 20)
    return model, {"pixel_values": images, "labels": torch.randint(10, (BATCH,))}


def use_sdpa(run):
    run.model.set_attn_implementation("sdpa")


def use_batched_experts(run):
    run.model.set_experts_implementation("batched_mm")


def use_checkpointing(run):
    run.model.gradient_checkpointing_enable({"use_reentrant": False})
