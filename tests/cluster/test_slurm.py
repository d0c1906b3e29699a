"""The workflow on a real SLURM. It takes a few minutes, mostly of waiting."""

import json
import subprocess
from contextlib import chdir

import pytest
from support import exports, slurm
from support.documents import jsonl, write
from support.hub import serving
from support.steps import complete
from support.training import prose
from support.workflow import Project

STEPS = "checksum draw_sample count_words train_tokenizer plan layout finish".split()  # noqa: SIM905
SUBMIT = [
    *("--profile", "profiles/slurm", "--slurm-status-command=squeue", "--slurm-no-account"),
    *("--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1"),
]


def jobs_of(rule):
    return [job for job in slurm.jobs() if f"_{rule}" in job["Comment"].partition("_wildcards")[0]]


def working_on(rule):
    """Whether a job has reached our own code. The process tree holds only this test's."""
    return f"/plans/{rule}/" in slurm.output("pgrep", "--list-full", "--full", "engine[.]job")


def minutes(job):
    hours, rest, _ = map(int, job["TimeLimit"].split(":"))
    return 60 * hours + rest


def test_a_cancelled_job_is_retried_and_the_bytes_are_a_local_builds(request, tmp_path_factory):
    if not slurm.is_isolated():
        slurm.rerun_isolated(request, timeout=1200)
        return
    slurm.start_loopback()
    folder = tmp_path_factory.mktemp
    docs = "".join(json.dumps({"text": text}) + "\n" for text in prose(0))
    config = {"variants": ["sp400"], "num_val_docs": 5, "shard_size": len(docs) // 3}
    local = Project(folder("local"), **config)
    cluster = Project(folder("cluster"), **config, range_size=len(docs) // 4)
    log = cluster.folder / "log"

    with serving(folder("hf_home")) as hub, slurm.cluster(folder("slurm")), log.open("w") as out:
        exports.put(hub, {"docs_selected.jsonl": docs})
        with chdir(local.folder):
            complete("datasets/fineweb10B_sp400", **config)
        command = cluster.command(*SUBMIT, cores=8)
        run = subprocess.Popen(command, cwd=cluster.folder, stdout=out, stderr=out)
        try:
            slurm.wait_for(lambda: run.poll() or working_on("encode"), "an encode job", 600)
            assert run.poll() is None, log.read_text()
            slurm.wait_for(lambda: len(jobs_of("encode")) > 1, "a second encode job")
            subprocess.run(["scancel", jobs_of("encode")[0]["JobId"]], check=True)
            assert run.wait() == 0, log.read_text()
        finally:
            run.kill()  # Asked more gently, Snakemake waits for its jobs.
        jobs, encoding, shards = slurm.jobs(), jobs_of("encode"), jobs_of("shard")
        steps = [*map(jobs_of, STEPS)]

    assert cluster.contents() == local.contents()
    cancelled, beside, retried = encoding[0], encoding[1], encoding[-1]
    assert (cancelled["JobState"], retried["JobState"]) == ("CANCELLED", "COMPLETED")
    assert minutes(retried) > minutes(cancelled)
    assert int(retried["MinMemoryNode"][:-1]) == 2 * int(cancelled["MinMemoryNode"][:-1])
    assert {cancelled["NodeList"], beside["NodeList"]} == {*slurm.NODES}
    assert beside["StartTime"] <= cancelled["EndTime"] < beside["EndTime"]
    assert len(shards) == len(list(cluster.data.glob("datasets/*/*.bin"))) > 1
    assert {(int(shard["NumCPUs"]), minutes(shard)) for shard in shards} == {(1, 5)}
    assert [len(each) for each in steps] == [1] * len(STEPS)
    assert len(jobs) == len(encoding) + len(shards) + len(STEPS)  # So none downloads.


def submit_shards(folder, environment, account="known"):
    """Return the output of a run whose two jobs go to stand-ins for SLURM's commands, and fail."""
    project = Project(folder, docs="docs.jsonl", variants=["byte260"], num_val_docs=1)
    write(folder / "docs.jsonl", jsonl(prose(0, docs=5)))
    with chdir(folder):
        complete("datasets/fineweb10B_byte260", **project.config)
    for path in project.data.glob("datasets/*/*.bin"):
        path.unlink()
    site = ("--default-resources", f"slurm_account={account}", "slurm_partition=batch")
    submit = [flag for flag in SUBMIT if flag != "--slurm-no-account"]
    outcome = project.attempt(*submit, "--retries=0", *site, env=environment)
    assert outcome.code == 1, outcome.output
    return outcome.output


@pytest.mark.parametrize(
    ("account", "cause"), [("known", "QOSMaxSubmitJobPerUserLimit"), ("other", "account other")]
)
def test_a_rejected_submission_ends_the_run_with_its_message(tmp_path, stand_ins, account, cause):
    rejection = "echo sbatch: error: QOSMaxSubmitJobPerUserLimit >&2; exit 1"
    environment = stand_ins(sacctmgr="echo known", sbatch=rejection)
    _, message = submit_shards(tmp_path, environment, account).split("Error: ")
    assert message.startswith("The cluster rejected a job.")
    assert cause in message


def test_a_preempted_job_fails_as_a_cancelled_one_does(tmp_path, stand_ins):
    states = "echo '1|PREEMPTED'; echo '2|CANCELLED by 1000'"
    environment = stand_ins(
        sacctmgr="echo known",
        sbatch="mkdir first 2>/dev/null && echo 1 || echo 2",
        scancel='echo "$@" >> cancelled',
        sacct=states,
        squeue=states,
    )
    output = submit_shards(tmp_path, environment)
    assert "SLURM preempted job 1" in output
    assert all(f"SLURM-job '{n}' failed, SLURM status is: 'CANCELLED'" in output for n in (1, 2))
    assert (tmp_path / "cancelled").read_text() == "1\n"
