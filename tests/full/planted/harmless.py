"""The changes that alter nothing but rounding."""

from functools import partial

from torch import nn

from . import library, models, optimizers, parallel, rewrites
from .case import at, become, harmless, setting
from .layers import LowRankAdapter

SDPA = at("blocks.*.attn", become(rewrites.SdpaAttention))

HARMLESS = [
    harmless("llama-sdpa", library.llama, "bf16", library.use_sdpa),
    harmless(
        "bert-sdpa-spelled-norms",
        library.bert,
        "autocast-fp16",
        library.use_sdpa,
        at("bert.encoder.layer.*.output.LayerNorm", become(rewrites.SpelledLayerNorm)),
    ),
    harmless(
        "gemma-sdpa-checkpointed",
        library.gemma3,
        "autocast-bf16",
        library.use_sdpa,
        library.use_checkpointing,
    ),
    harmless(
        "online-softmax",
        models.decoder,
        "fp16",
        at("blocks.*.attn", become(rewrites.OnlineAttention)),
    ),
    harmless("fused-qkv", models.decoder, "bf16", at("blocks.*.attn", rewrites.fuse_qkv)),
    harmless(
        "mistral-fused-gate-up",
        library.mistral,
        "autocast-bf16",
        at("model.layers.*.mlp", rewrites.FusedGateUp),
    ),
    harmless(
        "gpt2-split-qkv",
        library.gpt2,
        "fp32",
        at("transformer.h.*.attn.c_attn", rewrites.SplitProjection),
    ),
    harmless(
        "gpt2-native-gelu",
        library.gpt2,
        "bf16",
        at("transformer.h.*.mlp.act", lambda _: nn.GELU("tanh")),
    ),
    harmless(
        "qwen-native-rms-norm",
        library.qwen3,
        "bf16",
        at("model.layers.*.self_attn.q_norm", rewrites.native_rms_norm),
        at("model.layers.*.input_layernorm", rewrites.native_rms_norm),
    ),
    harmless(
        "t5-split-sums",
        library.t5,
        "fp32",
        at("*.block.*.layer.*.DenseReluDense.wo", become(rewrites.SplitSumLinear)),
    ),
    harmless(
        "vit-patches-as-linear",
        library.vit,
        "fp32",
        at("vit.embeddings.patch_embeddings.projection", become(rewrites.UnfoldedConv)),
        library.use_sdpa,
    ),
    harmless("mixtral-batched-experts", library.mixtral, "fp32", library.use_batched_experts),
    harmless(
        "llama-merged-adapters",
        library.llama,
        "autocast-bf16",
        at("model.layers.*.self_attn.v_proj", become(rewrites.MergedAdapter)),
        shared=(at("model.layers.*.self_attn.v_proj", LowRankAdapter),),
    ),
    harmless(
        "dense-experts", models.mixture, "fp32", at("blocks.*.mlp", become(rewrites.DenseMixture))
    ),
    harmless(
        "router-in-fp32",
        models.mixture,
        "autocast-bf16",
        at("blocks.*.mlp.router.score", become(rewrites.FullPrecisionLinear)),
        SDPA,
    ),
    harmless(
        "residual-in-fp32",
        models.decoder,
        "bf16",
        at("blocks.*", become(rewrites.WideResidualBlock)),
    ),
    harmless(
        "complex-rotary",
        models.decoder,
        "bf16",
        at("blocks.*.attn.rotary", become(rewrites.ComplexRotary)),
        shared=(models.late_positions,),
    ),
    harmless("renamed-blocks", models.decoder, "fp16", at("blocks.*", rewrites.RenamedBlock)),
    harmless(
        "chunked-mlp", models.decoder, "bf16", at("blocks.*.mlp", become(rewrites.ChunkedMLP))
    ),
    harmless(
        "chunked-loss", models.decoder, "autocast-bf16", at("", become(rewrites.ChunkedLossDecoder))
    ),
    harmless(
        "reentrant-checkpoints-with-dropout",
        models.encoder,
        "fp32",
        SDPA,
        at("blocks.*", partial(rewrites.Checkpointed, reentrant=True)),
    ),
    harmless(
        "spelled-gelu-and-norms",
        models.encoder,
        "fp16",
        at("blocks.*.mlp.1", become(rewrites.SpelledGELU)),
        at("blocks.*.attn_norm", become(rewrites.SpelledLayerNorm)),
    ),
    harmless(
        "sdpa-with-an-outlier",
        models.decoder,
        "fp16",
        SDPA,
        at("blocks.*.mlp_norm", rewrites.native_rms_norm),
        shared=(at("blocks.1.attn.out", models.outlier_channel),),
    ),
    harmless("channels-last", models.convnet, "autocast-bf16", rewrites.channels_last),
    harmless(
        "convolution-as-product-foreach-sgd",
        models.group_norm_convnet,
        "fp32",
        at("stages.*.conv", become(rewrites.UnfoldedConv)),
        setting(optimizer=partial(optimizers.sgd, foreach=True)),
        shared=(setting(optimizer=optimizers.sgd),),
    ),
    harmless(
        "fused-adamw",
        library.llama,
        "bf16",
        setting(optimizer=partial(optimizers.adamw, fused=True)),
    ),
    harmless(
        "folded-adamw-flat-clipping",
        models.encoder,
        "fp32",
        setting(optimizer=optimizers.folded_adamw, clip=optimizers.clip_flattened),
        shared=(setting(clip=optimizers.clip),),
    ),
    harmless(
        "checkpointed-chunks-foreach-adamw",
        models.decoder,
        "autocast-fp16",
        at("blocks.*.mlp", become(rewrites.ChunkedMLP)),
        at("blocks.*.mlp", rewrites.Checkpointed),
        setting(optimizer=partial(optimizers.adamw, foreach=True)),
    ),
    harmless(
        "tensor-parallel-mlp",
        models.decoder,
        "bf16",
        at("blocks.*.mlp", parallel.shard_mlp),
        ranks=2,
    ),
    harmless(
        "ddp-sdpa",
        models.decoder,
        "autocast-bf16",
        at("module.blocks.*.attn", become(rewrites.SdpaAttention)),
        shared=(parallel.split_batch, parallel.wrap(gradient_as_bucket_view=True)),
        ranks=2,
    ),
]
