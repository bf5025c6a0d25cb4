"""Faults of scale, mask, epsilon, rotation and precision, with their labels and reports."""

from . import library, models, optimizers, rewrites, wrong_forward
from .case import at, become, fault, setting, there
from .layers import LowRankAdapter

SCALE = [
    fault(
        "scale-by-model-width",
        models.decoder,
        "bf16",
        after=at("blocks.0.attn", become(rewrites.SdpaAttention)),
        module="blocks.1.attn",
        phase="forward",
        source="https://github.com/lucidrains/vit-pytorch/issues/65",
        plant=there(setting(scale=models.WIDTH**-0.5)),
    ),
    fault(
        "scale-by-head-count",
        library.vit,
        "autocast-fp16",
        after=library.use_sdpa,
        module="vit.layers.1.attention",
        phase="forward",
        source="https://github.com/tenstorrent/tt-metal/pull/56789",
        plant=there(setting(scaling=4**-0.5)),
    ),
    fault(
        "scale-of-adapter-by-rank",
        library.llama,
        "autocast-bf16",
        after=at("model.layers.0.mlp", rewrites.FusedGateUp),
        module="model.layers.1.self_attn.v_proj",
        phase="forward",
        source="https://github.com/NVIDIA/TensorRT-LLM/issues/1668",
        plant=there(setting(scale=LowRankAdapter.alpha / LowRankAdapter.rank)),
        shared=(at("model.layers.*.self_attn.v_proj", LowRankAdapter),),
    ),
    fault(
        "scale-of-experts-not-renormalised",
        models.mixture,
        "bf16",
        after=at("blocks.0.attn", become(rewrites.OnlineAttention)),
        module="blocks.1.mlp.router",
        phase="forward",
        source="https://github.com/pytorch/torchtitan/issues/1448",
        plant=there(setting(renormalize=False)),
    ),
]

MASK = [
    fault(
        "mask-window-one-too-wide",
        models.decoder,
        "bf16",
        after=at("blocks.0.attn", rewrites.fuse_qkv),
        module="blocks.2.attn",
        phase="forward",
        source="https://github.com/huggingface/transformers/issues/39408",
        plant=there(setting(window=17)),
        shared=(at("blocks.*.attn", setting(window=16)),),
    ),
    fault(
        "mask-added-as-zeros-and-ones",
        models.encoder,
        "fp16",
        after=at("blocks.0.mlp.1", become(rewrites.SpelledGELU)),
        module="blocks.1.attn",
        phase="forward",
        source="https://github.com/huggingface/diffusers/issues/14342",
        plant=there(become(wrong_forward.AdditiveMaskAttention)),
    ),
    fault(
        "mask-crosses-documents",
        models.decoder,
        "fp32",
        after=at("embed", become(rewrites.DividedEmbedding)),
        module="",
        phase="forward",
        source="https://github.com/huggingface/transformers/pull/46634",
        plant=there(become(wrong_forward.CrossDocumentDecoder)),
    ),
    fault(
        "mask-of-padding-ignored",
        library.bert,
        "autocast-bf16",
        after=library.use_sdpa,
        module="bert.encoder.layer.1.attention.self",
        phase="forward",
        source="https://github.com/pytorch/pytorch/issues/92554",
        plant=there(wrong_forward.ignore_padding),
    ),
]

EPSILON = [
    fault(
        "epsilon-of-rms-norm",
        library.llama,
        "fp32",
        after=library.use_sdpa,
        module="model.layers.1.input_layernorm",
        phase="forward",
        source="https://github.com/foundation-model-stack/foundation-model-stack/pull/99",
        plant=there(setting(variance_epsilon=1e-6)),
    ),
    fault(
        "epsilon-of-layer-norm",
        library.gpt2,
        "fp16",
        after=library.use_sdpa,
        module="transformer.h.0.ln_2",
        phase="forward",
        source="https://github.com/huggingface/transformers/pull/585",
        plant=there(setting(eps=1e-12)),
    ),
    fault(
        "epsilon-of-adam-uncorrected",
        models.decoder,
        "fp32",
        after=at("blocks.0.mlp.act", become(rewrites.SpelledSiLU)),
        module="head",
        phase="optimizer",
        source="https://github.com/karpathy/nanochat/issues/304",
        plant=optimizers.uncorrected_epsilon,
    ),
]

ROTARY = [
    fault(
        "rotary-base-left-at-default",
        models.decoder,
        "bf16",
        after=at("blocks.0.mlp.act", become(rewrites.SpelledSiLU)),
        module="blocks.1.attn.rotary",
        phase="forward",
        source="https://github.com/sgl-project/SpecForge/issues/265",
        plant=there(setting(base=10_000.0)),
    ),
    fault(
        "rotary-base-of-global-layers",
        library.gemma3,
        "fp32",
        after=at("model.embed_tokens", rewrites.divide_embedding),
        module="model.rotary_emb",
        phase="forward",
        source="https://github.com/huggingface/candle/pull/3746",
        plant=there(wrong_forward.default_global_base),
    ),
    fault(
        "rotary-ignores-positions",
        models.decoder,
        "autocast-fp16",
        after=at("blocks.0.attn", become(rewrites.OnlineAttention)),
        module="blocks.2.attn.rotary",
        phase="forward",
        source="https://github.com/huggingface/transformers/issues/22161",
        plant=there(become(wrong_forward.CountingRotary)),
        shared=(models.gapped_positions,),
    ),
]

UPCAST = [
    fault(
        "upcast-missing-in-rms-norm",
        models.decoder,
        "fp16",
        after=at("blocks.0.attn", become(rewrites.SdpaAttention)),
        module="blocks.2.mlp_norm",
        phase="forward",
        source="https://github.com/pytorch/pytorch/pull/133085",
        plant=there(become(wrong_forward.NarrowRMSNorm)),
        shared=(at("blocks.2.attn.out", models.outlier_channel),),
    ),
    fault(
        "upcast-undone-by-autocast-in-rotary",
        models.decoder,
        "autocast-bf16",
        after=at("blocks.0.attn", become(rewrites.SdpaAttention)),
        module="blocks.1.attn.rotary",
        phase="forward",
        source="https://github.com/huggingface/diffusers/issues/13920",
        plant=there(become(wrong_forward.AutocastRotary)),
        shared=(models.late_positions,),
    ),
    fault(
        "upcast-missing-in-group-norm",
        models.group_norm_convnet,
        "fp16",
        after=at("stages.0.conv", become(rewrites.SplitSumConv)),
        module="stages.1.norm",
        phase="forward",
        source="https://github.com/neuroneural/brainchop-cli/pull/56",
        plant=there(become(wrong_forward.NarrowGroupNorm)),
        shared=(at("stages.1.conv", models.large_filters),),
    ),
]

FAULTS = [*SCALE, *MASK, *EPSILON, *ROTARY, *UPCAST]
