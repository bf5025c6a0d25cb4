import json
import signal
import subprocess

import pytest
from slurm import wait_until

# The value 5 waits for as long as the file `hold` is there.
RUN = """echo $ULPGATE_VALUE $SLURM_JOB_ID $GREETING >>started
while [ $ULPGATE_VALUE = 5 -a -e hold ]; do touch held; sleep 0.1; done
test $ULPGATE_VALUE -lt 7"""


@pytest.fixture
def start(root, tmp_path, slurm):
    def run(*extra, command=RUN, metric="exit"):
        arguments = ["bisect", "--values", "1,2,3,4,5,6,7,8,9", "--metric", metric, "--json"]
        return subprocess.Popen(
            [root / "build/bin/ulpgate", *arguments, "--executor=slurm", "--run", command, *extra],
            cwd=tmp_path,
            env=slurm,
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
