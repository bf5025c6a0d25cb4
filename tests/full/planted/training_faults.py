"""Faults of gradients, of reductions and of other kinds, with their labels and reports."""

from torch import nn

from . import library, models, optimizers, parallel, rewrites, wrong_backward, wrong_forward
from .case import at, become, fault, setting, there

GRADIENT = [
    fault(
        "gradient-of-swiglu-swapped",
        models.mixture,
        "autocast-bf16",
        after=at("blocks.0.attn", become(rewrites.SdpaAttention)),
        module="blocks.1.mlp.experts.2",
        phase="backward",
        source="https://github.com/unslothai/unsloth/issues/3314",
        plant=there(become(wrong_backward.SwappedGradientMLP)),
    ),
    fault(
        "gradient-of-soft-cap-omitted",
        models.decoder,
        "fp16",
        after=at("blocks.*.mlp_norm", rewrites.native_rms_norm),
        module="cap",
        phase="backward",
        source="https://github.com/Dao-AILab/flash-attention/pull/1033",
        plant=there(become(wrong_backward.StraightThroughCap)),
    ),
    fault(
        "gradient-of-loss-ignores-token-weights",
        models.decoder,
        "bf16",
        after=at("blocks.0.attn", become(rewrites.OnlineAttention)),
        module="loss",
        phase="backward",
        source="https://github.com/linkedin/Liger-Kernel/pull/1298",
        plant=there(become(wrong_backward.ScalarGradientLoss)),
    ),
    fault(
        "gradient-from-fresh-dropout",
        models.encoder,
        "fp32",
        after=at("blocks.0.attn", become(rewrites.SdpaAttention)),
        module="blocks.1",
        phase="backward",
        source="https://github.com/allenai/OLMo-core/pull/828",
        plant=there(become(wrong_backward.FreshDropoutBlock)),
    ),
    fault(
        "gradient-reaches-padding-row",
        models.encoder,
        "fp32",
        after=at("embed", become(rewrites.DividedEmbedding)),
        module="tags",
        phase="backward",
        source="https://github.com/pytorch/pytorch/issues/26302",
        plant=there(become(wrong_backward.TrainedPaddingEmbedding)),
    ),
    fault(
        "gradient-of-norm-weight-missing",
        library.qwen3,
        "autocast-bf16",
        after=library.use_sdpa,
        module="model.layers.1.self_attn.k_norm",
        phase="backward",
        source="https://github.com/unslothai/unsloth/issues/4533",
        plant=there(wrong_backward.drop_weight_gradient),
    ),
]

ALL_REDUCE = [
    fault(
        "all-reduce-of-partial-outputs",
        models.decoder,
        "bf16",
        after=at("blocks.0.attn", become(rewrites.SdpaAttention)),
        module="blocks.1.mlp.down",
        phase="forward",
        source="https://github.com/vllm-project/tpu-inference/pull/3435",
        plant=there(setting(all_reduce=False)),
        shared=(at("blocks.*.mlp", parallel.shard_mlp),),
        ranks=2,
    ),
    fault(
        "all-reduce-of-input-gradients",
        models.decoder,
        "fp32",
        after=at("blocks.0.attn", become(rewrites.OnlineAttention)),
        module="blocks.1.mlp.up",
        phase="backward",
        source="https://github.com/NovaSky-AI/SkyRL/pull/1886",
        plant=there(setting(all_reduce=False)),
        shared=(at("blocks.*.mlp", parallel.shard_mlp),),
        ranks=2,
    ),
    fault(
        "all-reduce-skipped-by-bypassing-ddp",
        models.decoder,
        "autocast-bf16",
        after=at("module.blocks.0.attn", become(rewrites.SdpaAttention)),
        module="",
        phase="backward",
        source="https://github.com/jingyaogong/minimind/issues/853",
        plant=lambda _: setting(bypass_wrapper=True),
        shared=(parallel.split_batch, parallel.wrap()),
        ranks=2,
    ),
]

OTHER = [
    fault(
        "gelu-exact-instead-of-tanh",
        library.gemma3,
        "fp32",
        after=library.use_sdpa,
        module="model.layers.1.mlp.act_fn",
        phase="forward",
        source="https://github.com/google/gemma_pytorch/pull/37",
        plant=there(lambda _: nn.GELU()),
    ),
    fault(
        "key-heads-tiled",
        models.decoder,
        "autocast-bf16",
        after=at("blocks.0.mlp.down", become(rewrites.SplitSumLinear)),
        module="blocks.1.attn",
        phase="forward",
        source="https://github.com/ekzhang/jax-js/pull/180",
        plant=there(become(wrong_forward.TiledHeadsAttention)),
    ),
    fault(
        "running-variance-biased",
        models.convnet,
        "fp32",
        after=at("stages.0.conv", become(rewrites.SplitSumConv)),
        module="stages.2.norm",
        phase="forward",
        source="https://github.com/tenstorrent/tt-metal/issues/55438",
        plant=there(become(wrong_forward.BiasedBatchNorm)),
    ),
    fault(
        "weight-decay-on-swapped-norm",
        models.decoder,
        "autocast-bf16",
        after=at("blocks.0.attn", become(rewrites.SdpaAttention)),
        module="norm",
        phase="optimizer",
        source="https://github.com/bigscience-workshop/Megatron-DeepSpeed/pull/262",
        plant=there(rewrites.native_rms_norm),
        shared=(setting(optimizer=optimizers.adamw_sparing_norms),),
    ),
]

FAULTS = [*GRADIENT, *ALL_REDUCE, *OTHER]
