"""What real runs show."""

import os
import pty
import re
import signal
import subprocess
from contextlib import chdir, suppress

import psutil
import pytest
from support.documents import jsonl, write
from support.steps import complete
from support.training import prose
from support.workflow import Project

from tokenshard.engine import locks
from tokenshard.engine.ledger import Ledger

FOLDER = "datasets/fineweb10B_byte260"
SHARD = f"{FOLDER}/fineweb_train_000000.bin"


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "docs.jsonl", jsonl(prose(0, docs=5)))
    return Project(tmp_path, docs="docs.jsonl", variants=["byte260"], num_val_docs=1)


def ours(output):
    """Snakemake names the profile before it reads the workflow."""
    return [line for line in output.splitlines() if not line.startswith("Using workflow specific")]


def test_a_build_shows_its_warnings_and_then_what_was_built(project):
    write(project.folder / "docs.jsonl", jsonl(prose(0, docs=5)) + b"not JSON\n")
    outcome = project.run(on_bad_doc="skip")
    lines = ours(outcome.output)
    assert len(lines) < 15 and "rule shard:" not in outcome.output
    [warning] = [line for line in lines if "docs.jsonl:6: skipped" in line]
    [tokenizer] = [line for line in lines if line.startswith("data/tokenizers: wrote ")]
    assert lines.index(warning) < lines.index(tokenizer)
    assert lines[-1].startswith("Finished in ")
    assert "shard" in outcome.jobs  # Snakemake's own account is in its log.


def test_snakemakes_own_account_is_shown_on_request(project):
    with chdir(project.folder):
        complete(FOLDER, **project.config)
    (project.data / SHARD).unlink()
    output = project.run("--printshellcmds").output
    assert output.count("rule shard:") == 1 and "tokenshard.engine.job" in output


def test_an_error_of_snakemakes_own_is_shown(project):
    outcome = project.attempt("no-such-target")
    assert outcome.code == 1 and outcome.output.count("No rule to produce no-such-target") == 1


def test_a_dry_run_counts_every_job_and_describes_a_few(project):
    project.config["shard_size"] = 8
    with chdir(project.folder):
        complete(FOLDER, **project.config)
    shards = [path.unlink() for path in project.data.glob(f"{FOLDER}/*.bin")]
    outcome = project.run("--dry-run")
    assert outcome.jobs == ["shard"] * 10 and "finish waits for" in outcome.output
    assert ["shard", str(len(shards))] in map(str.split, outcome.output.splitlines())


def test_a_narrowed_run_does_not_claim_that_all_is_built(project):
    output = project.run("--until", "layout").output
    assert "work may be left" in output and "up to date" not in output


def test_a_failure_shows_its_cause_alone(project):
    write(project.folder / "docs.jsonl", b"not JSON\n")
    outcome = project.attempt("--quiet")
    cause, _remedy = ours(outcome.output)
    assert outcome.code == 1 and cause.startswith("Error: docs.jsonl:1")


@pytest.mark.parametrize(
    ("victim", "cause"), [("job", "a job was killed"), ("run", "The run was interrupted")]
)
def test_a_terminal_has_a_live_display_and_is_left_with_the_cause(project, victim, cause):
    with chdir(project.folder):
        complete(FOLDER, **project.config)
    (project.data / SHARD).unlink()
    reader, terminal = pty.openpty()
    with locks.exclusive(Ledger(project.data), f"shard/{SHARD}"):  # The job waits for it.
        run = subprocess.Popen(
            project.command(),
            cwd=project.folder,
            env=os.environ | {"TERM": "xterm"},
            stderr=terminal,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        os.close(terminal)
        seen = b""
        while b"Writing shards" not in seen.partition(b"Waiting for an earlier")[2]:
            seen += os.read(reader, 4096)
        if victim == "run":
            os.killpg(run.pid, signal.SIGINT)
        else:
            for job in psutil.Process(run.pid).children(recursive=True):
                job.kill()
        with suppress(OSError):  # Linux gives EIO once the terminal is closed.
            while data := os.read(reader, 4096):
                seen += data
    os.close(reader)
    assert run.wait() == 1
    left = re.sub(r"\x1b\[\?25h|\r", "", seen.decode().rpartition("\x1b[2K")[2])
    assert left.count("\n") == 2 and left.startswith("Error: ") and cause in left
