"""Real failures of several processes under torchrun, which talk over the loopback interface."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("failure", "ranks", "kind", "words", "frame"),
    [
        ("raise", "2", "ValueError", "the batch is empty", "in explode"),
        ("mismatch", "012", "RuntimeError", "shapes cannot be multiplied", "in <lambda>"),
        ("memory", "1", "RuntimeError", "allocate memory", "in <lambda>"),
        ("segfault", "1", "SIGSEGV", "Segmentation fault", ""),
        ("kill", "2", "SIGKILL", "Killed", ""),
        ("raise", "none", None, "", ""),
    ],
)
def test_root_cause_of_a_torchrun_failure(tmp_path, ulpgate, failure, ranks, kind, words, frame):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=3"]
    # The launcher kills the other ranks as soon as it looks, so it looks seldom.
    options = [
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        "--monitor-interval=3",
    ]
    job = [Path(__file__).with_name("failing_job.py"), failure, ranks]
    with (tmp_path / "job.log").open("w") as log:
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        subprocess.run(
            [*launcher, *options, *job],
            stdout=log,
            stderr=log,
            env=environment,
            cwd=tmp_path,
            timeout=300,
        )
    run = ulpgate("runs", "read", "job.log")
    assert run["loss"][0] == [1, 3]
    if kind is None:
        assert run["crash"] is None
        return
    assert run["crash"]["type"] == kind
    assert words in run["crash"]["message"]
    assert frame in (run["crash"]["frame"] or "")
    assert run["crash"]["ranks"] == [int(rank) for rank in ranks]
