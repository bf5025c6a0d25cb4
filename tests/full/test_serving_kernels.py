"""Unchanged Triton kernels of SGLang 0.5.5 and Liger, on the simulator.

SGLang is installed with --no-deps, so each file is loaded alone, with stubs for its imports.
"""

import functools
import importlib.metadata
import importlib.util
import sys
from unittest import mock

import pytest
import torch
import triton.language as tl
from liger_kernel.ops.fused_add_rms_norm import LigerFusedAddRMSNormFunction
from liger_kernel.ops.fused_linear_cross_entropy import LigerFusedLinearCrossEntropyFunction
from liger_kernel.ops.geglu import LigerGELUMulFunction

import ulpgate

STUBS = ["utils", "layers", "layers.moe.topk"]
STUBS += ["layers.quantization.fp8_kernel", "layers.quantization.int8_kernel"]
QUESTIONS = "is_cuda is_hip is_cpu cpu_has_amx_support get_bool_env_var supports_custom_op"
DECODING = ["only_paged", "gqa", "softcap", "sinks"]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@functools.cache
def sglang(file):
    path = importlib.metadata.distribution("sglang").locate_file(f"sglang/srt/layers/{file}.py")
    stub = mock.Mock(**{f"{name}.return_value": False for name in QUESTIONS.split()})
    stub.get_device_name.return_value = "simulator"
    spec = importlib.util.spec_from_file_location(f"sglang_{path.stem}", path)
    module = importlib.util.module_from_spec(spec)
    with pytest.MonkeyPatch.context() as patch:
        for name in STUBS:
            patch.setitem(sys.modules, f"sglang.srt.{name}", stub)
        spec.loader.exec_module(module)
    return module


def check(verdict, fn, op, cases, arch="sm_80", **arguments):
    """Asserts the verdict of every case, and returns the report's text."""
    with ulpgate.simulate(arch):
        report = ulpgate.check(fn, op=op, dtype=torch.bfloat16, cases=cases.split(), **arguments)
    assert {(case.verdict, case.device) for case in report.cases} == {(verdict, "sim")}, str(report)
    return str(report)


def prefill(q, k, v, cu_seqlens_q, cu_seqlens_k, *, causal, scale):
    out, lengths = torch.empty_like(q), cu_seqlens_q.diff()
    sglang("attention/triton_ops/prefill_attention").context_attention_fwd(
        q, k, v, out, cu_seqlens_q, lengths, int(lengths.max()), causal
    )
    return out


def decode(q, k, v, block_table, seq_lens, *, scale, softcap=0.0, sinks=None, **_):
    (batch, heads), page, splits = q.shape[:2], k.shape[1], 4
    slots = (block_table[:, :, None] * page + torch.arange(page)).flatten(1)
    slots = slots[torch.arange(slots.shape[1]) < seq_lens[:, None]]
    starts = torch.nn.functional.pad(seq_lens.cumsum(0), (1, 0)).int()
    out = q.new_empty(batch, heads, v.shape[-1])
    parts = torch.empty(batch, heads, splits, v.shape[-1]), torch.empty(batch, heads, splits)
    sglang("attention/triton_ops/decode_attention").decode_attention_fwd(
        *(q[:, :, 0], k.flatten(0, 1), v.flatten(0, 1), out, starts, slots, *parts),
        *(torch.full_like(seq_lens, splits), splits, scale, softcap, sinks),
    )
    return out[:, :, None]


def block_product(x, weight, x_scale, weight_scale, *, weight_block, **_):
    product = sglang("quantization/fp8_kernel").w8a8_block_fp8_matmul_triton
    return product(x, weight, x_scale, weight_scale, weight_block, torch.bfloat16)


def experts(x, weight, ends):
    """Each token is routed to its group, and each group is padded to whole tiles."""
    tile, tokens, rows, owners = 16, len(x), [], []
    for group, (start, end) in enumerate(zip([0, *ends.tolist()], ends.tolist(), strict=False)):
        rows += [*range(start, end), *[tokens] * ((start - end) % tile)]
        owners += [group] * (len(rows) // tile - len(owners))
    out, routes = x.new_empty(tokens, 1, weight.shape[1]), torch.ones(tokens, 1)
    tables = [torch.tensor(table, dtype=torch.int32) for table in (rows, owners, [len(rows)])]
    config = {"BLOCK_SIZE_M": tile, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 1}
    sglang("moe/fused_moe_triton/fused_moe_triton_kernels").invoke_fused_moe_kernel(
        *(x, weight, None, out, None, None, None, routes, routes, *tables),
        *(False, 1, config, tl.bfloat16, *[False] * 5),
    )
    return out[:, 0]


def router(logits, *, top_k, **_):
    """The kernel makes its logits itself: here as one token, 1, times a column."""
    route = sglang("moe/router").fused_moe_router_cudacore
    rows = [route(torch.ones(1, 1), row[:, None], top_k, 0.0) for row in logits]
    return tuple(torch.cat(output) for output in zip(*rows, strict=True))


def fp8_groups(x, *, block, **_):
    return sglang("quantization/fp8_kernel").per_token_group_quant_fp8(x, block[1])


def int8_groups(x, *, block, **_):
    return sglang("quantization/int8_kernel").per_token_group_quant_int8(x, block[1])


def add_rms_norm(x, residual, weight, eps):
    return LigerFusedAddRMSNormFunction.apply(x, residual, weight, eps, 0.0, "llama", False)


def geglu(gate, up, approximate):
    return LigerGELUMulFunction.apply(gate, up)


def fused_loss(x, weight, target, ignore_index, label_smoothing, reduction, accum_dtype=None):
    options = None, None, ignore_index, 0.0, label_smoothing, reduction, None, False, accum_dtype
    return LigerFusedLinearCrossEntropyFunction.apply(x, weight, target, *options)[0]


check_decode = functools.partial(
    check, fn=decode, op="attention", features=DECODING, limits={"seq": (1, 1)}
)


def test_packed_attention_is_right_but_for_its_fixed_scale():
    packed = {"features": ["only_varlen", "gqa"]}
    cases = "varlen varlen_empty varlen_tiles varlen_uncausal varlen_high_scores gqa+varlen"
    check("pass", prefill, "attention", cases, **packed)
    # context_attention_fwd takes no scale: sm_scale = 1.0 / (Lq**0.5).
    assert "`scale` is ignored" in check("fail", prefill, "attention", "varlen_peaked", **packed)


def test_paged_attention():
    check_decode("pass", cases="paged_decode paged_edges paged_shared gqa+paged")
    check_decode("pass", cases="paged+softcap paged+sinks")


def test_paged_attention_gives_nan_for_an_empty_sequence():
    # Stage 2 stores acc / e_sum, which is 0 / 0.
    assert "a row with no key gives NaN" in check_decode("fail", cases="paged_empty")
    check_decode("pass", cases="paged_empty", empty_rows="ignored")


def test_paged_attention_multiplies_in_bf16():
    # With no shared KV heads, tl.sum(q[None, :] * k, 1) rounds each product to bf16.
    check_decode("fail", cases="paged_high_scores paged_low_scores")
    check_decode("pass", cases="paged_high_scores paged_low_scores", allow="scores")


def test_paged_attention_reads_the_wrong_kv_head_in_groups_of_24():
    # A block takes 16 heads and one KV head, so that of heads 16 to 31 spans two groups.
    assert "heads = 24 to 31" in check_decode("fail", cases="paged_large_groups")


def test_block_scaled_fp8_product():
    cases = "blocks blocks_offset blocks_swinging blocks_odd blocks_one_token"
    check("pass", block_product, "linear", cases, "sm_89", features="only_block_scales")


def test_experts():
    check("pass", experts, "grouped_linear", "normal huge empty_groups around_tiles decode odd")


def test_the_router_is_right_but_for_masked_experts():
    plain = {"scoring": "softmax", "renormalize": False, "limits": {"tokens": (1, 8)}}
    check("pass", router, "moe_route", "normal ties near_ties high_logits top_one", **plain)
    # It picks a logit by tl.sum(logits * (index == top2)), and -inf * 0 is NaN.
    assert "NaN" in check("fail", router, "moe_route", "masked_experts", **plain)


def test_the_fp8_quantiser_rounds_twice_and_floors_amax():
    quantiser = functools.partial(check, fn=fp8_groups, op="quantize", arch="sm_89")
    # For sm_89, Triton casts fp32 to fp8 through fp16, toward zero: cvt.rz.f16.f32.
    assert "first cut to fp16" in quantiser("fail", cases="normal")
    quantiser("pass", cases="normal", arch="sm_90")
    # _absmax = tl.maximum(tl.max(tl.abs(y)), eps)
    assert "min_amax=1e-10" in quantiser("fail", cases="tiny", allow="scaled")
    quantiser("pass", cases="normal tiny zero_blocks", allow="scaled", min_amax=1e-10)


def test_the_int8_quantiser_truncates():
    # tl.clamp(y / y_s, ...).to(int8) has no rounding step.
    report = check("fail", int8_groups, "quantize", "normal", format="int8", block=[1, 128])
    assert "the cast truncates" in report


def test_ligers_add_rms_norm_and_its_gradients():
    check("pass", add_rms_norm, "add_rms_norm", "normal tiny huge cancelling odd", backward=True)


def test_ligers_geglu_and_its_gradients_are_by_tanh():
    # The backward kernel stores the gradients over gate and up.
    cases = "normal_tanh sweep_tanh odd_tanh"
    check("pass", geglu, "geglu", cases, backward=True, features="in_place")
    # Its only kernel is _geglu_tanh_forward_kernel.
    assert "its tanh formula" in check("fail", geglu, "geglu", "normal")


def test_ligers_fused_loss_is_right_but_for_its_sum_of_chunks():
    loss = functools.partial(check, fn=fused_loss, op="linear_cross_entropy", backward=True)
    loss("pass", cases="normal each_token ignored smoothed")
    # Without accum_dtype, the chunks add up in a bf16 grad_weight.
    assert "in grad_weight" in loss("fail", cases="many_chunks", allow="partial_sums")
    widely = functools.partial(fused_loss, accum_dtype=torch.float32)
    loss("pass", fn=widely, cases="many_chunks", allow="partial_sums")
