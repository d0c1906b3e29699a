"""A real SLURM cluster of two nodes, for the length of one test.

The daemons listen on every address and want their settings in /etc/slurm, so the test runs again
in namespaces of its own: a network with only loopback, private mounts, and a process tree that
ends with it.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest

PACKAGES = "slurmctld slurmd slurm-client munge iproute2 procps"
_PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "pgrep", "unshare")
_UNSHARE = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
NODES = ("one", "two")
_INSIDE = "TOKENSHARD_TEST_ISOLATED"


def is_isolated():
    return _INSIDE in os.environ


def rerun_isolated(request, timeout):
    """Run the calling test in new namespaces, or skip it, saying why."""
    if not shutil.which("unshare") or subprocess.run([*_UNSHARE, "true"]).returncode:
        pytest.skip("a private SLURM needs root, to make namespaces")
    if missing := [program for program in _PROGRAMS if not shutil.which(program)]:
        pytest.skip(f"SLURM is absent (no {missing[0]}); on Debian, install: {PACKAGES}")
    test = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", request.node.nodeid]
    done = subprocess.run(
        [*_UNSHARE, "sh", "-c", '"$@"; exit', "init", *test],  # The shell reaps orphans.
        cwd=request.config.rootpath,
        env=os.environ | {_INSIDE: "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout,
    )
    if done.returncode or "1 passed" not in done.stdout:
        pytest.fail(done.stdout, pytrace=False)


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def wait_for(condition, what, seconds=60):
    """The first true result of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


def jobs():
    """Every job so far, oldest first, with the fields of `scontrol show job`."""
    lines = output("scontrol", "--oneliner", "show", "job").splitlines()
    found = [dict(word.split("=", 1) for word in line.split() if "=" in word) for line in lines]
    return sorted(filter(None, found), key=lambda job: int(job["JobId"]))


def start_loopback():
    assert is_isolated()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # getaddrinfo finds nothing for SLURM on a machine whose only address is 127.0.0.1.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)


def _settings(folder):
    host = socket.gethostname().partition(".")[0]
    return {
        "ClusterName": "tokenshard",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "NodeName": f"{','.join(NODES)} NodeHostname={host} NodeAddr=127.0.0.1 Port=[7001-7002] "
        "CPUs=8 RealMemory=64000",
        "PartitionName": "test Nodes=ALL Default=YES LLN=YES",  # A job goes to the emptier node.
        "SlurmdParameters": "config_overrides",  # Believe that size, whatever the machine's.
        "SlurmUser": "root",
        "AuthInfo": f"socket={folder}/munge",
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": folder / "%n",
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "%n.pid",
        "ProctrackType": "proctrack/linuxproc",  # Containers seldom delegate cgroups.
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "MinJobAge": 86400,  # There is no accounting database, so squeue must remember.
    }


@contextmanager
def cluster(folder):
    """Keeps its state in `folder`, whose path must be short enough for a socket."""
    assert is_isolated()
    lines = (f"{key}={value}\n" for key, value in _settings(folder).items())
    (folder / "slurm.conf").write_text("".join(lines))
    subprocess.run(["mount", "--bind", folder, "/etc/slurm"], check=True)  # srun loses SLURM_CONF.
    subprocess.run(["mungekey", "--create", f"--keyfile={folder}/key"], check=True)
    with ExitStack() as daemons:

        def start(*command):
            log = daemons.enter_context((folder / f"{command[0]}.log").open("a"))
            daemon = daemons.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            daemons.callback(daemon.kill)

        files = (f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed"))
        start("munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
        wait_for((folder / "munge").exists, "munged")
        start("slurmctld", "-D")
        for node in NODES:
            (folder / node).mkdir()
            start("slurmd", "-D", "-N", node)
        wait_for(lambda: output("sinfo", "--noheader", "--format=%t") == "idle\n", "the nodes")
        yield
