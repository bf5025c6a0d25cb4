import json
import shutil
import signal
import subprocess
import time

import pytest
from slurm import wait_until

# The value 5 waits for as long as the file `hold` is there.
RUN = """echo $ULPGATE_VALUE $SLURM_JOB_ID $GREETING >>started
while [ $ULPGATE_VALUE = 5 -a -e hold ]; do touch held; sleep 0.1; done
test $ULPGATE_VALUE -lt 7"""


@pytest.fixture
def start(root, tmp_path, slurm):
    def run(*extra, command=RUN, metric="exit", **variables):
        arguments = ["bisect", "--values", "1,2,3,4,5,6,7,8,9", "--metric", metric, "--json"]
        return subprocess.Popen(
            [root / "build/bin/ulpgate", *arguments, "--executor=slurm", "--run", command, *extra],
            cwd=tmp_path,
            env=slurm | variables,
            stdout=subprocess.PIPE,
        )

    return run


def report(process):
    return json.loads(process.communicate(timeout=600)[0])


def queue(slurm):
    return subprocess.check_output(["squeue", "-h", "-o", "%i"], env=slurm, text=True).split()


def test_a_cancelled_job_is_neither_good_nor_bad(start, tmp_path, slurm):
    (tmp_path / "hold").touch()
    process = start("--sbatch", "--export='ALL,GREETING=a b' --time=5")
    wait_until((tmp_path / "held").exists)
    running = queue(slurm)
    subprocess.run(["scancel", *running], env=slurm, check=True)
    wait_until(lambda: not set(running) & set(queue(slurm)))
    (tmp_path / "hold").unlink()
    found = report(process)
    assert found["culprits"][0]["value"] == "7"
    lines = (tmp_path / "started").read_text().splitlines()
    assert found["runs"] == len(lines) - 1
    assert all(line.endswith(" a b") for line in lines)


def test_a_job_cancelled_before_it_ran_is_submitted_again(start, slurm):
    process = start("--sbatch=--begin=now+3", "--max-runs=1")
    subprocess.run(["scancel", *wait_until(lambda: queue(slurm))], env=slurm, check=True)
    result = report(process)
    assert result["runs"] == 1
    assert result["measurements"][0]["folders"][0].endswith("0002")


def test_ctrl_c_cancels_the_job_and_a_kill_leaves_it_to_finish(start, tmp_path, slurm):
    (tmp_path / "hold").touch()
    for number in (signal.SIGINT, signal.SIGKILL):
        process = start()
        wait_until((tmp_path / "held").exists)
        process.send_signal(number)
        process.communicate()
        if number == signal.SIGINT:
            wait_until(lambda: not queue(slurm))
            (tmp_path / "held").unlink()
    process = start("--jobs=2")
    (tmp_path / "hold").unlink()
    found = report(process)
    assert found["culprits"][0]["value"] == "7"
    assert found["runs"] == len((tmp_path / "started").read_text().splitlines()) - 1


def test_timed_probes_have_the_node_to_themselves(start, tmp_path):
    command = """mkdir busy || touch overlapped; sleep 0.5; rmdir busy
        ms=$((ULPGATE_VALUE < 7 ? 10 : 15))
        for s in 1 2 3 4 5; do echo step $s loss 2.$s time $ms ms; done"""
    assert report(start("--jobs=2", command=command, metric="time"))["culprits"][0]["value"] == "7"
    assert not (tmp_path / "overlapped").exists()


def test_a_refused_job_is_an_error(start):
    assert "Slurm refused the job" in report(start("--sbatch=--partition=none"))["message"]


def runs_started(folder):
    return len((folder / "started").read_text().splitlines())


def wrapped(folder, slurm, **scripts):
    """A PATH on which these commands are scripts. $real is the command itself."""
    (folder / "bin").mkdir()
    for name, script in scripts.items():
        (folder / "bin" / name).write_text(f"#!/bin/bash\nreal={shutil.which(name)}\n{script}\n")
        (folder / "bin" / name).chmod(0o755)
    return f"{folder / 'bin'}:{slurm['PATH']}"


def test_a_job_that_the_users_squeue_hides_is_not_taken_for_lost(start, tmp_path, slurm):
    # Slurm hides no partition from root, so this squeue does as it would for another user.
    path = wrapped(tmp_path, slurm, squeue='[[ " $* " == *" --all "* ]] || exit 0; exec $real "$@"')
    command = f"sleep 3; {RUN}"
    options = "--sbatch=--partition=hidden", "--max-runs=2"
    result = report(start(*options, command=command, PATH=path, SQUEUE_PARTITION="main"))
    assert [row["folders"][0][-4:] for row in result["measurements"]] == ["0001", "0002"]
    assert runs_started(tmp_path) == 2


def test_a_job_that_is_preempted_with_a_grace_time_is_submitted_again(start, tmp_path, slurm):
    (tmp_path / "hold").touch()
    (tmp_path / "run.sh").write_text(RUN)
    process = start("--sbatch=--partition=spare", command="srun sh run.sh")
    wait_until((tmp_path / "held").exists)
    urgent = ["sbatch", "--wait", "--exclusive", "--output=/dev/null", "--wrap=rm hold"]
    subprocess.run(urgent, cwd=tmp_path, env=slurm, check=True)
    found = report(process)
    assert found["culprits"][0]["value"] == "7"
    assert found["runs"] == runs_started(tmp_path) - 1


def test_the_cluster_is_passed_on(start, tmp_path, slurm):
    # The real option needs an accounting database, so these take it away, and insist on it.
    rest = '[[ " $* " == *" --clusters=far "* ]] || exit 0; set -- ${@/--clusters=far}\n'
    path = wrapped(
        tmp_path,
        slurm,
        sbatch=rest + 'echo "$($real "$@");far"',
        squeue=rest + 'echo CLUSTER: far; exec $real "$@"',
        scancel=rest + 'exec $real "$@"',
    )
    (tmp_path / "hold").touch()
    process = start("--sbatch=--clusters=far", PATH=path)
    wait_until((tmp_path / "held").exists)
    time.sleep(3)
    process.send_signal(signal.SIGINT)
    assert report(process)["runs"] == runs_started(tmp_path) - 1
    wait_until(lambda: not queue(slurm))


def test_a_result_that_shows_late_is_waited_for(start, tmp_path, slurm):
    # The job writes to a copy of its folder, whose result appears well after the job has gone.
    sbatch = """folder=${!#}; cp -r $folder $folder.far
        (until [ -e $folder.far/result.json ]; do sleep 0.1; done; sleep 8
         cp $folder.far/run.log $folder; mv $folder.far/result.json $folder) >/dev/null 2>&1 &
        exec $real "${@:1:$#-1}" $folder.far"""
    result = report(start("--max-runs=1", PATH=wrapped(tmp_path, slurm, sbatch=sbatch)))
    assert (result["runs"], runs_started(tmp_path)) == (1, 1)
