"""Real frameworks' logs are read to the values that the frameworks themselves recorded."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def train(tmp_path):
    def run(framework):
        with (tmp_path / "console.log").open("w") as log:
            command = [sys.executable, Path(__file__).with_name("train_with.py"), framework]
            subprocess.run(command, cwd=tmp_path, stdout=log, stderr=log, check=True)
        return dict(json.loads((tmp_path / "recorded.json").read_text()))

    return run


@pytest.fixture
def losses(ulpgate):
    return lambda path: dict(ulpgate("runs", "read", path)["loss"])


def test_the_trainer(train, losses, ulpgate):
    recorded = train("trainer")
    assert losses("console.log") == pytest.approx(recorded, rel=1e-3)
    assert losses("out/trainer_state.json") == recorded
    assert losses("out/runs") == pytest.approx(recorded)
    for path in ("console.log", "out/trainer_state.json", "out/runs"):
        same = ulpgate("runs", "compare", "--baseline", path, "--candidate", path)
        assert (same["verdict"], same["time"]["verdict"]) == ("same", "same")


def test_lightning(train, losses):
    recorded = train("lightning")
    assert len(recorded) == 150
    assert losses("console.log") == pytest.approx(recorded, rel=5e-3)
    # Its loggers count from 0, and keep every fiftieth step.
    logged = {step - 1: loss for step, loss in recorded.items() if step % 50 == 0}
    assert losses("csv/lightning_logs/version_0/metrics.csv") == logged
    assert losses("tb") == pytest.approx(logged)


def test_keras(train, losses):
    recorded = train("keras")
    assert losses("console.log") == pytest.approx(recorded, abs=1e-4)
    assert losses("log.csv") == {epoch - 1: loss for epoch, loss in recorded.items()}


@pytest.mark.parametrize(("store", "path"), [("file:", "mlruns"), ("sqlite:///", "mlflow.db")])
def test_mlflow(tmp_path, monkeypatch, losses, store, path):
    import mlflow

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    mlflow.set_tracking_uri(f"{store}{tmp_path / path}")
    mlflow.set_experiment("tiny")
    with mlflow.start_run():
        for step, loss in enumerate([3.5, 2.5, float("nan")]):
            mlflow.log_metrics({"train/loss": loss, "lr": 0.1}, step=step)
    assert losses(path) == {0: 3.5, 1: 2.5, 2: "nan"}
