"""A job that outlives its run changes nothing once another run has begun."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir

import psutil
import pytest
from support.documents import jsonl, write
from support.steps import complete
from support.workflow import Project, execute

from tokenshard import SNAKEFILE
from tokenshard.engine import locks
from tokenshard.engine.ledger import Ledger

FOLDER = "datasets/fineweb10B_byte260"
SHARD = f"{FOLDER}/fineweb_train_000001.bin"
JOB = """
import pathlib, sys, time
from tokenshard.engine import locks
locks.join_run(pathlib.Path(sys.argv[1]))
print("working", flush=True)
time.sleep(60)
"""


@pytest.fixture
def project(tmp_path):
    """A finished build of two shards."""
    write(tmp_path / "docs.jsonl", jsonl(["a" * 99, "b" * 99]))
    config = {"docs": "docs.jsonl", "variants": ["byte260"], "num_val_docs": 0, "shard_size": 100}
    with chdir(tmp_path):
        complete(FOLDER, **config)
    return Project(tmp_path, **config)


def test_a_shard_job_that_outlives_kill_9_adds_no_stale_shard(project):
    (project.data / SHARD).unlink()
    with locks.exclusive(Ledger(project.data), f"shard/{SHARD}"):  # The job waits for it.
        run = subprocess.Popen(project.command(), cwd=project.folder, stderr=subprocess.PIPE)
        assert any(b"Waiting for an earlier attempt" in line for line in run.stderr)
        jobs = psutil.Process(run.pid).children(recursive=True)
        run.kill()
        run.wait()
        assert jobs and all(job.is_running() for job in jobs)
        project.run(shard_size=1000)
    run.stderr.read()  # The pipe closes when the job has ended.
    assert [path.name for path in (project.data / FOLDER).glob("*.bin")] == [
        "fineweb_train_000000.bin"
    ]


@pytest.mark.parametrize("take", [locks.claim_data_folder, locks.keeping_still])
def test_the_next_run_begins_only_when_they_have_ended(tmp_path, take):
    write(tmp_path / ".build/lock", b"")
    write(tmp_path / ".build/jobs", b"killed")
    environment = os.environ | {locks.RUN_VARIABLE: "killed"}
    command = [sys.executable, "-c", JOB, tmp_path]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"working\n"
        job.send_signal(signal.SIGSTOP)
        with ThreadPoolExecutor(1) as pool:
            begun = pool.submit(take(tmp_path).__enter__)
            time.sleep(0.2)
            waited = not begun.done()
            job.send_signal(signal.SIGCONT)
        assert waited and job.wait() == 1


def test_a_job_that_leaves_a_clusters_queue_late_deletes_nothing(project):
    """On a node, Snakemake deletes a job's outputs before our own code starts."""
    project.command()  # It writes the config.
    before = project.stamps()
    node = [sys.executable, "-m", "snakemake", "--force", "--mode=remote", "--target-jobs"]
    node += [f"shard:folder={FOLDER},shard=fineweb_train_000001"]
    node += ["--allowed-rules=shard", "--cores=1", "-s", SNAKEFILE, "--configfile=test.yaml"]
    outcome = execute(node, project.folder, os.environ | {locks.RUN_VARIABLE: "killed"})
    assert outcome.code == 1 and "this job's run has ended" in outcome.output
    assert project.stamps() == before
