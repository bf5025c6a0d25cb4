"""Two repositories, no good end, runs that end early and kept builds, all in one search that is
killed again and again."""

import json
import os
import random
import signal
import subprocess
import time

import pytest

HISTORY = """for day in $(seq 10 29); do
  name=$([ $((day % 2)) = 0 ] && echo app || echo lib); git init -q -b main $name; echo $day >$name/n
  git -C $name add n
  GIT_COMMITTER_DATE=2026-01-${day}T12:00:00Z git -C $name -c user.name=- -c user.email=- commit -qm $day
done"""
TRAIN = """n=$(cat $ULPGATE_BUILD_DIR/n)
for s in $(seq 1 100); do echo step $s loss $(((n < 17 ? 2 : 3) * (200 - s))).5; sleep 0.01; done"""


@pytest.mark.parametrize("executor", ["local", "slurm"])
def test_it_resumes_after_any_kill(executor, request, root, tmp_path):
    subprocess.run(["sh", "-ec", HISTORY], cwd=tmp_path, check=True)
    (tmp_path / "train").write_text(TRAIN)
    variables = request.getfixturevalue("slurm") if executor == "slurm" else os.environ
    command = [root / "build/bin/ulpgate", "bisect", "--json", f"--executor={executor}"]
    command += ["--repo=app=app", "--repo=lib=lib", "--good=auto", "--keep-builds", "--worktrees=w"]
    command += ["--build=cp $ULPGATE_DIR_LIB/n $ULPGATE_BUILD_DIR", f"--run=sh {tmp_path}/train"]
    moments = random.Random(0)
    for _ in range(12):
        process = subprocess.Popen(command, cwd=tmp_path, env=variables, stdout=subprocess.DEVNULL)
        time.sleep(moments.uniform(0, 1.8))
        process.send_signal(signal.SIGKILL)
        process.wait()
    found = json.loads(subprocess.check_output(command, cwd=tmp_path, env=variables, timeout=600))
    assert [(each["repo"], each["subject"]) for each in found["culprits"]] == [("lib", "17")]
    assert found["new_runs"] < found["runs"]
    results = [json.loads(each.read_text()) for each in tmp_path.glob("app/.git/**/result.json")]
    assert len(results) == found["runs"]
    assert "at_step" in [each["cut"] for each in results]
    assert not list((tmp_path / "w").iterdir())
