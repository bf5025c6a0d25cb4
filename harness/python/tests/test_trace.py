"""`trace record` and `trace diff`. Most runs are recorded in this process, which is quicker."""

import contextlib
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
import tiny_model  # noqa: E402
from torch import nn  # noqa: E402

from ulpgate._watch.recorder import Recorder  # noqa: E402
from ulpgate._watch.summary import summarise  # noqa: E402

TRAIN = f"{sys.executable} {tiny_model.__file__}"
#: The recorded Python has no ulpgate.
RECORD = "env -u PYTHONPATH ulpgate trace record"


def record(folder, run=tiny_model.train, **options):
    Path(folder).mkdir()
    recorder = Recorder(Path(folder), None)
    with recorder.watching():
        run(**options)
    recorder.close()


@pytest.fixture
def diff(shell):
    def compare(good="good", bad="bad"):
        finished = shell(f"ulpgate trace diff {good} {bad} --json")
        found = json.loads(finished.stdout)
        statuses = {"identical": 0, "rounding": 0, "fault": 1, "error": 2, "inconclusive": 3}
        assert finished.returncode == statuses[found["verdict"]]
        return found

    return compare


def places(found):
    return [(each["module"], each["phase"]) for each in found["faults"]]


def test_a_command_is_recorded_unchanged_and_keeps_its_status(shell, diff):
    watched = shell(f"{RECORD} --out good --steps 2 -- sh -c '{TRAIN} steps=3; exit 7'")
    assert (watched.returncode, watched.stderr) == (7, "")
    assert watched.stdout == shell(f"{TRAIN} steps=3").stdout
    record("bad")
    found = diff()
    assert (found["verdict"], found["steps"], found["first_difference"]) == ("identical", 2, None)
    assert "holds files already" in shell(f"{RECORD} --out good -- true").stderr


def test_a_killed_run_reads_as_far_as_it_goes(shell, diff):
    record("good")
    assert shell(f"{RECORD} --out bad -- {TRAIN} killed_at=1").returncode != 0
    for found in (diff(), diff("bad", "bad")):
        assert (found["verdict"], found["faults"], found["steps"]) == ("inconclusive", [], 2)
    record("faulty", fault="mask")
    assert places(diff("faulty", "bad")) == [("blocks.1.attention", "forward")]


def test_a_run_that_gives_up_within_a_step_has_no_fault(diff):
    def run(gives_up):
        model = tiny_model.make()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        tiny_model.step(model, optimizer)
        if gives_up:
            model.head.register_forward_hook(lambda *_: sys.exit(1))
        with contextlib.suppress(SystemExit):
            tiny_model.step(model, optimizer)

    record("good", run, gives_up=False)
    record("bad", run, gives_up=True)
    assert diff()["verdict"] == "inconclusive"


@pytest.mark.parametrize("file", ["rank0.jsonl", "rank0.f32"])
def test_a_file_cut_anywhere_is_never_identical(diff, file):
    record("good")
    shutil.copytree("good", "bad")
    size = Path("bad", file).stat().st_size
    for share in (0.9999, 0.7, 0.4, 0.1, 0.001, 0):
        os.truncate(Path("bad", file), int(size * share))
        found = diff()
        assert (found["verdict"], found["faults"]) == ("inconclusive", [])


def test_what_is_no_trace_is_said(shell, diff):
    shell(f"{RECORD} --out empty -- true; mkdir other; touch other/notes")
    assert diff("empty", "empty")["verdict"] == "inconclusive"
    assert "other is no trace" in diff("empty", "other")["message"]
    assert "nowhere is no folder" in diff("nowhere", "empty")["message"]
    shell("""echo '{"format": 2}' > other/rank0.jsonl""")
    assert "format version 2" in diff("other", "other")["message"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "change", [{"fused": True}, {"joint": True, "checkpoints": {"use_reentrant": True}}]
)
def test_a_harmless_change_is_rounding(diff, dtype, change):
    record("good", dtype=dtype)
    record("bad", dtype=dtype, **change)
    found = diff()
    assert found["verdict"] == "rounding", found
    assert found["first_difference"]["module"] == "blocks.0.attention"


@pytest.mark.parametrize("fault", tiny_model.FAULTS)
def test_a_fault_after_a_harmless_change_is_named_alone(diff, fault):
    record("good", dtype="bfloat16")
    record("bad", dtype="bfloat16", joint=True, fault=fault)
    found = diff()
    assert places(found) == [tiny_model.FAULTS[fault]]
    assert (found["faults"][0]["step"], found["faults"][0]["rank"]) == (0, 0)


@pytest.mark.parametrize("by_hand", [False, True])
def test_another_learning_rate_is_the_optimisers_fault(diff, by_hand):
    record("good", by_hand=by_hand)
    record("bad", by_hand=by_hand, fused=True, lr=1.05e-3)
    assert places(diff()) == [("", "optimizer")]


@pytest.mark.parametrize("kind", ["data", "weights", "seed"])
def test_other_data_weights_and_seeds_are_named_as_that(diff, kind):
    record("good")
    record("bad", **{kind: 1})
    found = diff()
    assert (found["verdict"], found["faults"]) == ("inconclusive", [])
    assert found["first_difference"]["kind"] == kind
    assert [each["kind"] for each in found["set_up"]] == [kind]


def small_run(after=lambda model: None, momentum=0.1, scale=None, extra=None, frozen=False):
    torch.manual_seed(0)
    layers = nn.Linear(32, 32), nn.BatchNorm1d(32, momentum=momentum), nn.Linear(32, 32)
    model, scaler = (
        nn.Sequential(*layers),
        torch.amp.GradScaler("cpu", scale or 1, enabled=bool(scale)),
    )
    model[0].requires_grad_(not frozen)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x in torch.randn(2, 16, 32):
        loss = model(x).square().mean()
        if extra == "gradient":
            torch.autograd.grad(loss, model[2].weight, retain_graph=True)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        with torch.no_grad():
            after(model)
            if extra == "evaluation":
                model.eval()(x)
                model.train()


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"after": lambda model: model[2].weight.mul_(0.99)}, [("2", "optimizer")]),
        ({"after": lambda model: model[2].weight.clamp_(-0.16, 0.16)}, [("2", "optimizer")]),
        ({"momentum": 0.9}, [("1", "forward")]),
        ({"frozen": True}, [("0", "backward")]),
        ({"scale": 1024.0}, []),
        ({"extra": "gradient"}, []),
        ({"extra": "evaluation"}, []),
    ],
)
def test_changes_to_the_training_loop(diff, change, expected):
    record("good", small_run)
    record("bad", small_run, **change)
    found = diff()
    assert places(found) == expected
    assert found["verdict"] != "inconclusive"


class Rectified(nn.Module):
    def __init__(self, rows):
        super().__init__()
        self.rows = rows

    def forward(self, x):
        """Only its first rows pass a gradient on."""
        return torch.cat([x[: self.rows], x[self.rows :].detach()]).relu()


def test_a_kink_excuses_no_fault_in_a_few_rows(diff):
    def run(rows):
        torch.manual_seed(0)
        nn.Sequential(nn.Linear(32, 32), Rectified(rows))(torch.randn(64, 32)).sum().backward()

    record("good", run, rows=64)
    record("bad", run, rows=60)
    assert places(diff()) == [("1", "backward")]


def test_the_values_of_another_run_are_noticed(diff):
    record("good")
    record("bad", fault="scale")
    shutil.copy("good/rank0.f32", "bad")
    assert "other values" in diff()["not_checked"][0]


class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * 3 / 3 * self.factor


def test_renamed_and_added_modules_line_up(diff, shell):
    def run(factor=None, name="<b>scale"):
        torch.manual_seed(0)
        first, second = nn.Linear(32, 32), nn.Linear(32, 32)
        model = nn.Sequential(first, nn.Tanh(), second)
        if factor is not None:
            model = nn.Sequential(nn.Sequential(first), nn.Sequential(nn.Tanh()), second)
            model[1].add_module(name, Scale(factor))
        model(torch.randn(8, 32)).square().sum().backward()

    record("good", run)
    record("same", run, factor=1.0)
    record("bad", run, factor=1.01)
    assert diff(bad="same")["verdict"] == "rounding"
    assert places(diff()) == [("1.<b>scale", "forward")]
    shell("ulpgate trace diff good bad --html page.html")
    page = Path("page.html").read_text()
    assert 'class="fault"' in page
    assert "<polygon" in page
    assert "<b>" not in page


def test_a_missed_all_reduce_between_two_ranks(shell, diff):
    def on_two_ranks(folder, options):
        store = f"STORE=file://$PWD/{folder}.store"
        ranks = f"{store} RANK=1 {TRAIN} {options} & {store} RANK=0 {TRAIN} {options}; wait"
        assert shell(f"{RECORD} --out {folder} -- sh -c '{ranks}'").returncode == 0

    on_two_ranks("good", "")
    on_two_ranks("bad", "fused=True syncs=False")
    assert diff(bad="good")["verdict"] == "identical"
    faults = diff()["faults"]
    assert [(each["module"], each["phase"], each["rank"]) for each in faults] == [
        ("", "backward", 0),
        ("", "backward", 1),
    ]
    assert "all-reduce" in faults[0]["likely"][0]
    Path("good/rank1.jsonl").unlink()
    assert diff(bad="good")["verdict"] == "inconclusive"


@pytest.mark.parametrize("size", [5, 1025, 300_001])
def test_a_summary_shows_any_one_element_and_the_distance(size):
    torch.manual_seed(0)
    x, noise = torch.randn(2, size)
    for place in (0, size // 2, size - 1):
        other = x.clone()
        other[place] = other[place].nextafter(torch.tensor(9.0))
        assert summarise(other).hash != summarise(x).hash
    assert summarise(-x).hash != summarise(x).hash
    apart = (summarise(x + noise).values - summarise(x).values)[:1024].norm()
    assert apart.item() == pytest.approx(noise.norm().item(), rel=0.1)


def test_bisect_explains_its_culprit(shell):
    shell("git init -q repo")
    for options in ("", "fused=True", "fused=True fault=\\'mask\\'"):
        Path("repo/run").write_text(f"{TRAIN} steps=1 {options} && test {len(options)} -lt 20\n")
        author = "-c user.name=a -c user.email=a@example.invalid"
        shell(f"cd repo && git add . && git {author} commit -qm change")
    command = "ulpgate bisect --repo repo --good HEAD~1 --bad HEAD --worktrees trees"
    command += " --metric exit --run 'sh run' --explain"
    (culprit,) = json.loads(shell(f"{command} --json").stdout)["culprits"]
    assert places(culprit["explanation"]) == [("blocks.1.attention", "forward")]
    assert "module      blocks.1.attention (Attention), forward, step 0" in shell(command).stdout
