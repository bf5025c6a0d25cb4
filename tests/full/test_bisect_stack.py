"""Searches of a stack, with real kills, a real Slurm and a real pip."""

import json
import os
import random
import signal
import subprocess
import sys
import time

import pytest

HISTORY = """for day in $(seq 10 29); do
  name=$([ $((day % 2)) = 0 ] && echo app || echo lib)
  git init -q -b main $name; echo $day >$name/n
  git -C $name add n
  export GIT_COMMITTER_DATE=2026-01-${day}T12:00:00Z
  git -C $name -c user.name=- -c user.email=- commit -qm $day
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


PINNED = """commit() { git add -A; git -c user.name=- -c user.email=- commit -qm $1; }
git init -q lib; cd lib
for n in 0 1 2 3 4 5 6 7; do
  printf '[project]\\nname="my-lib"\\nversion="1.%s"\\n' $((n / 7)) >pyproject.toml
  echo "N = $n" >my_lib.py; commit $n
done
git init -q ../app; cd ../app
for back in 7 0; do
  hash=$(git -C ../lib rev-parse @~$back)
  echo "my-lib @ git+file://localhost$PWD/../lib@$hash" >requirements.txt
  commit $back
done"""


def test_pip_installs_each_commit_of_one_version(tmp_path, ulpgate):
    subprocess.run(["sh", "-ec", PINNED], cwd=tmp_path, check=True)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "v"], check=True)
    python = tmp_path / "v/bin/python"
    subprocess.run([python, "-m", "pip", "install", "-qU", "setuptools", "wheel"], check=True)
    build = f"{python} -m pip install -q --no-build-isolation -r requirements.txt"
    run = f"{python} -c 'import my_lib; assert my_lib.N < 3'"
    found = ulpgate("bisect", "--repo", "app", "--good", "@~", "--build", build, "--run", run)
    assert [(each["repo"], each["subject"]) for each in found["culprits"]] == [("my-lib", "3")]
