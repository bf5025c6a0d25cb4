"""The audit, on operations that it judges as built-in ops."""

import pytest

import ulpgate

torch = pytest.importorskip("torch")
from torch.nn import functional  # noqa: E402


class Calling(torch.nn.Module):
    def __init__(self, function, *shapes):
        super().__init__()
        torch.manual_seed(0)
        self.function = function
        self.tensors = torch.nn.ParameterList(torch.randn(each).bfloat16() for each in shapes)

    def forward(self):
        return self.function(*self.tensors)


def cases_of(model, kernel):
    with ulpgate.audit(model) as audit:
        out = model()
        if out.requires_grad:
            out.backward(torch.randn_like(out))
    return [case for case in audit.report.cases if case.kernel.startswith(kernel)]


def test_a_grouped_product_and_both_its_gradients_are_judged():
    ends = torch.tensor([16, 16, 40], dtype=torch.int32)
    model = Calling(lambda x, weight: torch._grouped_mm(x, weight.mT, ends), (40, 32), (3, 24, 32))
    cases = cases_of(model, "aten._grouped_mm")
    assert [(case["phase"], case.verdict) for case in cases] == [
        ("forward", "pass"),
        *[("backward", "pass")] * 2,
    ]


@pytest.mark.parametrize(("slip", "verdict"), [(0, "pass"), (1, "fail")])
def test_flash_attentions_operator_needs_no_reference(slip, verdict):
    def forward(q, k, v, dropout, scale, causal, left, right, softcap, slopes, returns_softmax):
        behind = torch.arange(q.shape[1])[:, None] - torch.arange(q.shape[1])
        q, k, v = (each.transpose(1, 2).float() for each in (q, k, v))
        mask = (behind >= 0) & (behind <= left + slip)
        out = functional.scaled_dot_product_attention(q, k, v, mask, scale=scale)
        return out.transpose(1, 2).bfloat16(), *(torch.empty(0) for _ in range(3))

    with torch.library._scoped_library("flash_attn", "FRAGMENT") as library:
        library.define(
            "_flash_attn_forward(Tensor q, Tensor k, Tensor v, float dropout_p, "
            "float softmax_scale, bool causal, int window_size_left, int window_size_right, "
            "float softcap, Tensor? alibi_slopes, bool return_softmax) "
            "-> (Tensor, Tensor, Tensor, Tensor)"
        )
        library.impl("_flash_attn_forward", forward, "CPU")
        operator = torch.ops.flash_attn._flash_attn_forward
        settings = 0.0, 0.2, True, 9, -1, 0.0, None, False
        model = Calling(lambda *qkv: operator(*qkv, *settings)[0], *[(2, 40, 3, 16)] * 3)
        (case,) = cases_of(model.requires_grad_(False), "flash_attn")
    assert case.verdict == verdict
    assert ("starts a key too early" in str(case["likely"])) == bool(slip)
