"""The audit against a plain model, or plain functions."""

import copy
import json
import random

import numpy as np
import pytest

import ulpgate

torch = pytest.importorskip("torch")
import tiny_model  # noqa: E402
from test_audit_operations import ByPointer, Calling, custom_double, places  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402


def against_plain(dtype="float32", autocast=None, **options):
    plain, model = tiny_model.make(dtype), tiny_model.make(dtype, **options)
    with ulpgate.audit(model, reference=plain) as audit:
        tiny_model.step(model, autocast=autocast)
    return audit.report


def judged(model, plain, x=None, **options):
    with ulpgate.audit(model, plain, **options) as audit:
        model(
            torch.randn(4, 5, 32, requires_grad=True) if x is None else x
        ).square().sum().backward()
    return audit.report


@pytest.mark.parametrize("fault", tiny_model.FAULTS)
def test_a_fault_is_charged_to_the_innermost_module_alone(fault):
    report = against_plain("bfloat16", fused=True, fault=fault)
    assert places(report) == [tiny_model.FAULTS[fault]]


def test_a_failure_says_what_differs():
    text = against_plain(fault="scale").text
    assert "FAIL  blocks.1.attention  forward  Attention  fp32" in text
    assert "its scale is 1, and the plain one's 0.25" in text
    assert "is 1.3 times what it should be" in against_plain(fault="gradient").text


@pytest.mark.parametrize("is_reentrant", [True, False])
def test_a_gradient_is_judged_within_a_checkpoint(is_reentrant):
    report = against_plain(fault="gradient", checkpoints={"use_reentrant": is_reentrant})
    assert places(report) == [("blocks.1.mlp.1", "backward")]


@pytest.mark.parametrize("is_reentrant", [True, False])
def test_a_checkpoint_that_draws_another_mask_is_charged_to_its_caller(is_reentrant):
    report = against_plain(checkpoints={"use_reentrant": is_reentrant, "preserve_rng_state": False})
    assert places(report) == [("", "backward")]


@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
def test_fused_weights_are_found_by_their_values(autocast):
    assert (report := against_plain(joint=True, autocast=autocast)), report


def test_the_plain_model_gets_the_live_weights_and_is_left_as_it_was():
    plain, model = tiny_model.make(weights=1).eval(), tiny_model.make(fused=True)
    before, optimizer = copy.deepcopy(plain.state_dict()), torch.optim.Adam(model.parameters())
    with ulpgate.audit(model, plain) as audit:
        for data in range(2):
            tiny_model.step(model, optimizer, data)
    assert audit.report, audit.report
    assert all(torch.equal(before[name], each) for name, each in plain.state_dict().items())
    assert not plain.training
    assert all(each.grad is None for each in plain.parameters())


def chain(*functions):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(32, 32), *map(Calling, functions), nn.Linear(32, 32))


def test_work_that_moves_between_modules_is_no_fault():
    assert judged(chain(lambda x: x.tanh() * 3, lambda x: x / 3), chain(torch.tanh, torch.clone))
    report = judged(chain(lambda x: x.tanh() * 3, lambda x: x / 2), chain(torch.tanh, torch.clone))
    assert places(report) == [("1", "forward"), ("2", "forward")]


def test_a_lost_gradient_and_a_hook_are_found():
    assert places(judged(chain(lambda x: x.detach().tanh()), chain(torch.tanh))) == [
        ("1", "backward")
    ]
    model = chain(torch.tanh)
    model[2].bias.register_hook(lambda gradient: gradient * 2)
    assert places(judged(model, chain(torch.tanh))) == [("2", "backward")]


def test_work_in_place_on_a_view_passes():
    assert (report := judged(chain(torch.relu_), chain(torch.relu))), report


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(32, 32)),
        lambda: nn.Sequential(nn.Linear(32, 32), torch.jit.script(nn.GELU())),
        lambda: chain(lambda x: x * random.random() * np.random.rand()),
        lambda: chain(lambda x: x * (torch.tensor(3) / 2)),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_unusual_model_passes_against_itself(make):
    model, plain = make(), make()
    assert (report := judged(model, plain)), report


def test_autocast_within_the_live_forward_reaches_the_plain_model():
    model = chain(torch.tanh)
    model.forward = torch.autocast("cpu", torch.bfloat16)(model.forward)
    assert (report := judged(model, chain(torch.tanh))), report


def test_a_weight_that_is_no_longer_tied_fails():
    plain = chain()
    plain[1].weight = plain[0].weight
    assert judged(copy.deepcopy(plain), plain)
    assert places(judged(chain(), plain)) == [("1", "backward")]


def test_running_statistics_are_judged():
    x = torch.randn(16, 32)
    assert judged(nn.Sequential(nn.BatchNorm1d(32)), nn.Sequential(nn.BatchNorm1d(32)), x)
    report = judged(
        nn.Sequential(nn.BatchNorm1d(32, momentum=0.9)), nn.Sequential(nn.BatchNorm1d(32)), x
    )
    assert places(report) == [("0", "forward")]


def test_a_custom_kernel_is_judged_by_its_reference():
    with torch.no_grad():
        for plain, verdict in ((torch.clone, "pass"), (torch.neg, "fail")):
            model = chain(ByPointer.apply)
            with ulpgate.audit(model, chain(plain)) as audit:
                model(torch.randn(3, 32))
            assert audit.report.verdict == verdict


@pytest.mark.parametrize(
    "function",
    [
        lambda module, x: functional.rms_norm(x, x.shape[-1:], module.weight, 1e-6),
        lambda x, weight: functional.rms_norm(x, x.shape[-1:], weight, 1e-6),
    ],
)
def test_a_function_serves_for_a_class(function):
    for fault, expected in ((None, []), ("epsilon", [("blocks.1.norm", "forward")])):
        model = tiny_model.make(fault=fault)
        with ulpgate.audit(model, references={tiny_model.Norm: function}) as audit:
            tiny_model.step(model)
        assert places(audit.report) == expected
        assert sum(case.kernel == "Norm" for case in audit.report.cases) == 4 - len(expected)


def test_a_kernel_that_the_reference_runs_too_is_no_pass():
    with (
        torch.no_grad(),
        ulpgate.audit(model := chain(custom_double), chain(custom_double)) as audit,
    ):
        model(torch.randn(3, 32))
    assert places(audit.report, "inconclusive") == [("1", "forward")]


def test_a_reference_that_is_never_used_or_raises_is_no_pass():
    assert judged(chain(), None, references={nn.GELU: print}).verdict == "inconclusive"
    report = judged(chain(torch.tanh), chain(lambda x: x[99]))
    assert report.verdict == "inconclusive"
    assert "the plain model raised IndexError" in report.text


class Uncorrected(torch.optim.Adam):
    def step(self):
        for state in self.state.values():
            state["step"] += 1000
        super().step()


def test_a_plain_class_serves_for_an_optimiser():
    for kind, verdict in ((torch.optim.Adam, "pass"), (Uncorrected, "fail")):
        model = tiny_model.make()
        optimizer = kind(model.head.parameters(), foreach=True)
        tiny_model.step(model, optimizer)
        with ulpgate.audit(model, references={kind: torch.optim.Adam}) as audit:
            tiny_model.step(model, optimizer)
        assert audit.report.verdict == verdict
    assert set(places(audit.report)) == {("head", "optimizer")}


def run_rank(rank, folder, kind):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
    model = tiny_model.make(fused=True, fault="gradient" if kind == "sharded fault" else None)
    if kind.startswith("sharded"):
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        for part in (*model.blocks, model):
            fully_shard(part, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    elif kind != "unwrapped":
        model = nn.parallel.DistributedDataParallel(model)
        model.require_backward_grad_sync = kind != "no_sync"
    with ulpgate.audit(model, tiny_model.make()) as audit:
        tiny_model.step(model, torch.optim.AdamW(model.parameters()), data=rank)
    audit.report.save(f"rank{rank}.json")


@pytest.mark.parametrize(
    ("kind", "first"),
    [
        ("replicated", None),
        ("no_sync", ""),
        ("unwrapped", "embedding"),
        ("sharded", None),
        ("sharded fault", "blocks.1.mlp.1"),
    ],
)
def test_two_ranks_have_a_report_each_that_merge_joins(tmp_path, shell, kind, first):
    torch.multiprocessing.start_processes(run_rank, (tmp_path, kind), 2, start_method="forkserver")
    report = json.loads(shell("ulpgate merge rank0.json rank1.json --json").stdout)
    failed = [
        (case["module"], case["phase"]) for case in report["cases"] if case["verdict"] == "fail"
    ]
    assert failed[:1] == ([] if first is None else [(first, "backward")])
    assert report["verdict"] == ("pass" if first is None else "fail"), report["coverage"]
    assert {case["rank"] for case in report["cases"]} == {0, 1}
    assert shell("ulpgate merge rank1.json").returncode in (1, 3)
