"""A real Slurm of one node, on loopback."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

SETTINGS = """ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={0}
SlurmdPort={1}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.sock
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/ctld.pid
SlurmdPidFile={folder}/d.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
MailProg=/bin/true
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=localhost Default=YES State=UP
PartitionName=hidden Nodes=localhost Hidden=YES State=UP
PartitionName=spare Nodes=localhost PriorityTier=0 PreemptMode=CANCEL GraceTime=60 State=UP
"""


def wait_until(condition, seconds=120):
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.1)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def cluster():
    """Yields the environment in which Slurm's commands reach it."""
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as daemons:
        folder = Path(name)
        folder.chmod(0o755)
        for part in ("state", "spool"):
            (folder / part).mkdir()
        (folder / "slurm.conf").write_text(SETTINGS.format(free_port(), free_port(), folder=folder))
        environment = {**os.environ, "SLURM_CONF": str(folder / "slurm.conf")}

        def start(*command):
            daemon = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
            daemons.callback(daemon.wait)
            daemons.callback(daemon.terminate)

        def state():
            command = ["sinfo", "--noheader", "--format=%t"]
            return subprocess.run(command, env=environment, capture_output=True, text=True).stdout

        subprocess.run(["mungekey", "-c", "-k", folder / "key"], check=True)
        files = {"key-file": "key", "socket": "munge.sock", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "-F", *(f"--{flag}={folder / file}" for flag, file in files.items()))
        wait_until((folder / "munge.sock").exists)
        start("slurmctld", "-D", "-c")
        start("slurmd", "-D", "-N", "localhost")
        wait_until(lambda: state().strip() == "idle")
        yield environment
