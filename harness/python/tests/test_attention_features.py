"""Attention's features, in files and through a function, against values known otherwise."""

import math

import pytest

import ulpgate

torch = pytest.importorskip("torch")
attend = torch.nn.functional.scaled_dot_product_attention


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).bfloat16()


def heads(batch=2, seq=40):
    return {name: normal(batch, 3, seq, 16, seed=seed) for seed, name in enumerate("qkv")}


def plainly(q, k, v, mask=None, **options):
    return attend(q.double(), k.double(), v.double(), mask, **options).to(q.dtype)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def failure_of(out, **arguments):
    with pytest.raises(AssertionError) as raised:
        ulpgate.assert_output(out, "attention", **arguments)
    return str(raised.value)


def test_one_query_by_hand():
    # Of the scores 0, 1, 2, 3 the window hides the first. The rest are capped, then penalised.
    k = torch.arange(4.0).reshape(1, 1, 4, 1)
    features = {"window": [2, 0], "softcap": 2.0, "alibi_slopes": torch.tensor([0.5]), "lse": True}
    out, lse = ulpgate.reference(
        "attention",
        q=torch.ones(1, 1, 1, 1),
        k=k,
        v=10 * k,
        sinks=torch.tensor([1.0]),
        align="bottom_right",
        **features,
    )
    weights = {j: math.exp(2 * math.tanh(j / 2) - (3 - j) / 2) for j in (1, 2, 3)}
    total = sum(weights.values()) + math.e
    assert lse.item() == pytest.approx(math.log(total), rel=1e-14)
    assert out.item() == pytest.approx(
        sum(10 * j * w for j, w in weights.items()) / total, rel=1e-14
    )


def test_another_convention_is_named_and_then_passes():
    given = heads()
    behind = torch.arange(40)[:, None] - torch.arange(40)
    out = plainly(**given, mask=(behind >= 0) & (behind < 8))
    given |= {"causal": True, "window": (8, 0)}
    assert 'window_start="exclusive"' in failure_of(out, **given)
    ulpgate.assert_output(out, "attention", window_start="exclusive", **given)

    given = heads()
    lse = (given["q"].float() @ given["k"].float().mT / 4).logsumexp(-1) / math.log(2)
    assert 'lse_base="2"' in failure_of((plainly(**given), lse), **given)
    ulpgate.assert_output((plainly(**given), lse), "attention", lse_base="2", **given)


def test_tokens_may_come_before_heads():
    def tokens_first(q, k, v, *, causal, scale):
        q, k, v = (each.transpose(1, 2) for each in (q, k, v))
        return plainly(q, k, v, is_causal=causal, scale=scale, enable_gqa=True).transpose(1, 2)

    options = {
        "op": "attention",
        "dtype": torch.bfloat16,
        "features": "gqa",
        "cases": ["gqa", "odd"],
    }
    ulpgate.assert_kernel(tokens_first, layout="bshd", backward=True, **options)
    assert ulpgate.check(tokens_first, **options).verdict == "fail"


@pytest.mark.parametrize("shape", [(40, 40), (3, 40, 40), (2, 1, 40, 40), (2, 1, 1, 40)])
def test_the_gradient_of_a_bias_that_broadcasts_is_its_sum(shape):
    given = heads() | {"bias": normal(*shape, seed=5), "grad_out": normal(2, 3, 40, 16, seed=6)}
    leaves = {name: given[name].double().requires_grad_() for name in ("q", "k", "v", "bias")}
    out = plainly(*leaves.values())
    out.backward(given["grad_out"].double())
    given |= {f"grad_{name}": each.grad.bfloat16() for name, each in leaves.items()}
    ulpgate.assert_output(out.detach().bfloat16(), "attention", **given)
    given["grad_bias"] = given["grad_bias"] / 2
    assert "in grad_bias" in failure_of(out.detach().bfloat16(), **given)


def packed():
    given = {name: each[0].transpose(0, 1) for name, each in heads(1).items()}
    parts = zip(
        *(each[:33].transpose(0, 1)[None].split([9, 24], 2) for each in given.values()), strict=True
    )
    out = torch.cat(
        [
            *(plainly(*each)[0].transpose(0, 1) for each in parts),
            torch.full((7, 3, 16), math.nan).bfloat16(),
        ]
    )
    return out, given | dict.fromkeys(["cu_seqlens_q", "cu_seqlens_k"], ints(0, 9, 9, 33))


def test_packed_rows_past_the_last_sequence_are_not_judged():
    out, given = packed()
    ulpgate.assert_output(out, "attention", **given)
    out[32, 1] = 0
    assert "out[32, 1," in failure_of(out, **given)


@pytest.mark.parametrize(
    ("starts", "complaint"),
    [
        ((0, 9, 0, 24), "running totals"),
        ((9, 9, 9, 33), "rise from 0"),
        ((0, 9, 9, 41), "there are 40 tokens"),
    ],
)
def test_bad_offsets_are_refused(starts, complaint):
    out, given = packed()
    with pytest.raises(ulpgate.SetupError, match=complaint):
        ulpgate.assert_output(out, "attention", **given | {"cu_seqlens_q": ints(*starts)})


def test_a_cache_is_read_through_its_table():
    q, cache = normal(1, 2, 1, 16), normal(5, 4, 2, 16, seed=1)
    cache[1, 2:] = math.nan
    keys = torch.cat([cache[3], cache[1, :2]]).transpose(0, 1)[None]
    given = {"q": q, "k": cache, "v": cache, "seq_lens": ints(6)}
    out = plainly(q, keys, keys)
    ulpgate.assert_output(out, "attention", block_table=ints(3, 1, -1)[None], **given)
    assert "FAIL" in failure_of(out, block_table=ints(2, 1, -1)[None], **given)
    with pytest.raises(
        ulpgate.SetupError, match=r"block_table\[0, 1\] is 5, and there are 5 pages"
    ):
        ulpgate.assert_output(out, "attention", block_table=ints(3, 5, 0)[None], **given)


def test_a_kernel_that_needs_a_feature_gets_it_by_name_in_every_case():
    seen = set()

    def wrong(q, k, v, bias=None, sinks=None, **_):
        seen.add((bias is not None, sinks.ndim))
        return q

    options = {"op": "attention", "dtype": "bf16", "features": ["only_sinks", "bias"]}
    report = ulpgate.check(wrong, cases=["sinks", "bias+sinks"], **options)
    assert (seen, report.verdict) == ({(False, 1), (True, 1)}, "fail")
