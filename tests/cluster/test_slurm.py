"""The workflow on a real SLURM. It takes a few minutes, mostly of waiting."""

import json
import subprocess

from support import exports, slurm
from support.hub import serving
from support.training import prose
from support.workflow import Project

SUBMIT = [
    *("--profile", "profiles/slurm", "--slurm-status-command=squeue", "--slurm-no-account"),
    *("--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1"),
]


def jobs_of(rule):
    return [job for job in slurm.jobs() if rule in job["Comment"]]


def working_on(record_folder):
    """Whether a job has reached our own code. The process tree holds only this test's."""
    return f"/steps/{record_folder}/" in slurm.output("pgrep", "--list-full", "--full", "job[.]py")


def test_a_cancelled_job_is_retried_and_the_bytes_are_a_local_builds(request, tmp_path_factory):
    if not slurm.is_isolated():
        slurm.rerun_isolated(request, timeout=1200)
        return
    slurm.start_loopback()
    folder = tmp_path_factory.mktemp
    docs = "".join(json.dumps({"text": text}) + "\n" for text in prose(0))
    config = {"variants": ["sp400"], "num_val_docs": 5, "shard_size": len(docs) // 3}
    local = Project(folder("local"), **config)
    cluster = Project(folder("cluster"), **config, range_size=len(docs) // 2)
    log = cluster.folder / "log"

    with serving(folder("hf_home")) as hub, slurm.cluster(folder("slurm")), log.open("w") as out:
        exports.put(hub, {"docs_selected.jsonl": docs})
        local.run()
        command = cluster.command(*SUBMIT, cores=8)
        run = subprocess.Popen(command, cwd=cluster.folder, stdout=out, stderr=out)
        try:
            slurm.wait_for(lambda: run.poll() or working_on("encode"), "an encode job", 600)
            assert run.poll() is None, log.read_text()
            subprocess.run(["scancel", jobs_of("encode")[0]["JobId"]], check=True)
            assert run.wait() == 0, log.read_text()
        finally:
            run.kill()  # Asked more gently, Snakemake waits for its jobs.
        jobs, (cancelled, retried), (shards,) = slurm.jobs(), jobs_of("encode"), jobs_of("shard")

    assert cluster.contents() == local.contents()
    assert (cancelled["JobState"], retried["JobState"]) == ("CANCELLED", "COMPLETED")
    assert retried["TimeLimit"] > cancelled["TimeLimit"]
    assert int(retried["MinMemoryNode"][:-1]) == 2 * int(cancelled["MinMemoryNode"][:-1])
    assert int(shards["NumCPUs"]) == len(list(cluster.data.glob("datasets/*/*.bin"))) > 1
    assert len(jobs) == 6  # With verify, count_words and train_tokenizer; and no download.
