"""Only what is stale is rebuilt, and all of that is."""

import os
import shutil
import signal
import subprocess
import time

from support.documents import jsonl, write
from support.training import prose
from support.workflow import Project

TRAIN = "datasets/fineweb10B_sp400/fineweb_train_{:06d}.bin"


def rewritten(project, before):
    after = project.stamps()
    return {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}


def everything(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_threads_batches_and_ranges_rebuild_nothing(built):
    names = ("TOKENIZER_THREADS", "TIKTOKEN_THREADS", "SP_BATCH_SIZE", "GPT2_DECODE_BATCH_SIZE")
    environment = os.environ | {f"MATCHED_FINEWEB_{name}": "3" for name in names}
    work = {
        "range_size": "8K",
        "scratch_dir": "elsewhere",
        "tokenizers": {"sp400": {"memory": "1G"}},
    }
    assert "Nothing to be done" in built.run(cores=1, env=environment, **work).output


def test_a_deleted_shard_alone_is_rebuilt(built, original):
    before = built.stamps()
    (built.data / TRAIN.format(1)).unlink()
    state = everything(built.data)
    assert built.run("--dry-run").jobs == ["shard", "finish"]
    assert everything(built.data) == state
    assert built.run().jobs == ["shard", "finish"]
    assert rewritten(built, before) == {TRAIN.format(1)}
    assert built.contents() == original.contents()
    assert built.run().jobs == []


def test_a_cap_leaves_full_shards_untouched_and_no_surplus(built, original):
    before = built.stamps()
    origins = "datasets/fineweb10B_sp400/origins/fineweb_train_{:06d}.origins.parquet"
    touched = {"manifest.json", *(name.format(n) for name in (TRAIN, origins) for n in (1, 2))}
    built.run(max_train_tokens=9000, shuffle="none")
    assert rewritten(built, before) == touched
    assert built.tokens("datasets/*/*_train_*") == original.tokens("datasets/*/*_train_*")[:9000]
    built.run()
    assert rewritten(built, before) == touched
    assert built.contents() == original.contents()


def test_a_new_variant_leaves_the_others_untouched_and_listed(built):
    before = built.stamps()
    built.run("data/datasets/fineweb10B_byte260", shard_size=10**6)
    assert rewritten(built, before) & before.keys() == {"manifest.json"}
    sizes = {each["name"]: each["settings"]["shard_size"] for each in built.manifest()["datasets"]}
    assert sizes == {"fineweb10B_byte260": 10**6, "fineweb10B_sp400": 6000}
    assert built.run().jobs == []


def test_a_changed_tokenizer_setting_rebuilds_without_snakemakes_records(built, original):
    before = built.stamps()
    outcome = built.run(tokenizers={"sp400": {"train_docs": 60}})
    assert "checksum" not in outcome.jobs
    assert rewritten(built, before) >= before.keys()
    built.run()
    assert built.contents() == original.contents()


def test_content_decides_and_not_time(built, texts):
    docs = write(built.folder / "docs.jsonl", jsonl(texts))
    before = built.stamps()
    assert built.run(docs=docs).jobs == ["checksum", "draw_sample", "plan", "layout", "finish"]
    docs.touch()
    assert built.run(docs=docs).jobs == ["checksum"]
    assert not rewritten(built, before)

    os.utime(write(docs, jsonl(prose(3, docs=100))), (0, 0))
    built.run(docs=docs)
    afresh = Project(built.folder / "afresh", **built.config)
    afresh.run(docs=docs)
    assert built.contents() == afresh.contents()
    assert TRAIN.format(2) not in built.files()


def test_a_touched_shard_is_not_written_again(built):
    os.utime(built.data / TRAIN.format(0), (0, 0))
    before = built.stamps()
    built.run()
    assert not rewritten(built, before)


def test_no_shard_waits_for_the_ranges_that_were_encoded(built):
    """If it took the earlier ranges as input, the graph would grow as the square."""
    for path in built.data.glob("datasets/*/*.bin"):
        path.unlink()
    jobs = built.run("--dry-run").output.split("rule shard:")[1:]
    inputs = [job.split("input: ")[1].split("\n")[0] for job in jobs]
    assert len(inputs) == 4
    assert len(set(inputs)) == 1
    assert ".build" not in inputs[0]


def test_a_run_that_leaves_work_undone_never_reports_success(built, original):
    (built.data / TRAIN.format(1)).unlink()
    outcome = built.attempt("--forcerun", "encode")
    assert (outcome.code == 0) == (built.contents() == original.contents())


def test_a_checkpoint_that_ends_beside_another_job_drops_no_later_one(built):
    """Snakemake is paused so that it plans anew with the shard written, but not yet seen to be."""
    (built.data / TRAIN.format(1)).unlink()
    (built.data / "manifest.json").unlink()
    shutil.rmtree(built.data / ".build/logs")
    process = start(built, "all", "data/tokenizers/fineweb_pure_byte_260.json")
    wait_for_job(built, process, "shard")
    wait_for_job(built, process, "fetch_tokenizer")
    process.send_signal(signal.SIGSTOP)
    fetched = built.data / ".build/steps/fetch_tokenizer"
    while not ((built.data / TRAIN.format(1)).exists() and any(fetched.glob("*/*.json"))):
        time.sleep(0.01)
    process.send_signal(signal.SIGCONT)
    assert process.wait() == 0
    assert "manifest.json" in built.files()


def start(project, *targets):
    return subprocess.Popen(
        project.command(*targets),
        cwd=project.folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def wait_for_job(project, process, rule):
    """Its log appears as a job starts its work."""
    while not any((project.data / ".build/logs" / rule).rglob("*.log")):
        assert process.poll() is None
        time.sleep(0.001)


def test_a_build_killed_at_every_stage_gives_the_same_bytes(project, original):
    write(project.data / "datasets/fineweb10B_sp400/.0123.tokenshard-partial", b"half a shard")
    for rule in (
        "checksum",
        "count_words",
        "train_tokenizer",
        "encode",
        "layout",
        "shard",
        "finish",
    ):
        if not any((project.data / ".build/logs" / rule).rglob("*.log")):
            process = start(project)
            wait_for_job(project, process, rule)
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    project.run()
    assert project.contents() == original.contents()


def test_a_second_run_at_the_same_time_is_refused(project, original):
    first = start(project)
    wait_for_job(project, first, "checksum")
    os.killpg(first.pid, signal.SIGSTOP)
    try:
        clone = Project(project.folder / "clone", **project.config)
        message = clone.fail(data_dir=project.data, docs=project.folder / "docs.jsonl")
    finally:
        os.killpg(first.pid, signal.SIGCONT)
    assert "another run is using this data folder" in message
    assert first.wait() == 0
    assert project.contents() == original.contents()
