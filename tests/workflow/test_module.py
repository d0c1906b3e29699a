"""The workflow inside another, with Snakemake's default settings: examples/toy_model."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.documents import jsonl, write
from support.steps import complete
from support.training import prose
from support.workflow import execute

EXAMPLE = Path(__file__).parents[2] / "examples/toy_model"
SHARD = "data/datasets/toy_byte260/toy_train_000000.bin"
LOCK_PROBE = """
rule probe:
    input: data.shards("data/datasets/toy_byte260")
    output: "probe.txt"
    shell: "flock --nonblock data/.build/lock echo free > {output} || echo held > {output}"
"""
THROUGH_THE_API = """
import fcntl, sys
from pathlib import Path
from snakemake.api import SnakemakeApi
from snakemake.exceptions import WorkflowError
from snakemake.settings import types
import tokenshard

def build(target, **config):
    with SnakemakeApi(types.OutputSettings()) as api:
        workflow = api.workflow(
            types.ResourceSettings(cores=2),
            types.ConfigSettings(config={"docs": "docs.jsonl", "variants": "byte260"} | config),
            snakefile=Path(tokenshard.SNAKEFILE),
        )
        workflow.dag(types.DAGSettings(targets={target})).execute_workflow()

build("data/datasets/fineweb10B_byte260/fineweb_val_000000.bin")
fcntl.flock(open("data/.build/lock"), fcntl.LOCK_EX | fcntl.LOCK_NB)
try:
    build("all", shard_sise=1)
except WorkflowError as error:
    print("caught:", error)
"""


@pytest.fixture
def host(tmp_path, monkeypatch):
    folder = shutil.copytree(EXAMPLE, tmp_path / "examples/toy_model")
    write_documents(folder, seed=1)
    monkeypatch.chdir(folder)
    return folder


def write_documents(host, seed):
    write(host.parents[1] / "demo/docstrings.jsonl", jsonl(prose(seed, docs=60)))


def snakemake(host, *arguments):
    outcome = execute([sys.executable, "-m", "snakemake", "--cores=2", *arguments], host)
    assert outcome.code == 0, outcome.output
    return outcome


def test_a_hosts_rules_get_their_shards_built_and_never_read_stale_ones(host):
    write(host / "config/config.yaml", b"the_hosts_own: true\n")
    with (host / "Snakefile").open("a") as file:
        file.write(LOCK_PROBE)
    results = ["results/bigram.json", "results/first_tokens.txt"]
    snakemake(host, *results, "probe.txt")
    assert (host / "probe.txt").read_text() == "held\n"
    model, first = json.loads(Path(results[0]).read_text()), Path(results[1]).read_text()
    assert model["pairs"] == sum(len(text.encode()) + 1 for text in prose(1, docs=60)[20:]) - 1
    assert 0 < model["bits_per_token"] < 8
    assert "Nothing to be done" in snakemake(host, *results).output

    write_documents(host, seed=2)
    assert snakemake(host, results[1]).jobs[-2:] == ["shard", "first_tokens"]
    assert Path(results[1]).read_text() != first
    assert snakemake(host).jobs[-1] == "train"
    assert json.loads(Path(results[0]).read_text())["pairs"] != model["pairs"]


def test_forcing_and_cleaning_spare_files_that_we_did_not_build(host):
    config = {"corpus": "toy", "prefix": "toy", "num_val_docs": 20, "shard_size": 500_000}
    config["docs"] = "../../demo/docstrings.jsonl"
    complete("datasets/toy_byte260", **config)
    shutil.rmtree("data/.build")
    manifest = json.loads(Path("data/manifest.json").read_text())
    del manifest["datasets"][0]["build_version"]
    Path("data/manifest.json").write_text(json.dumps(manifest))
    complete("datasets/toy_byte260", **config)  # It takes them for an earlier release's.
    before = Path(SHARD).stat()
    assert snakemake(host, "results/first_tokens.txt", "--forceall").jobs == ["first_tokens"]
    snakemake(host, "results/first_tokens.txt", "--delete-all-output")
    assert not Path("results/first_tokens.txt").exists()
    after = Path(SHARD).stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_a_program_can_run_it_through_snakemakes_api(tmp_path):
    write(tmp_path / "docs.jsonl", jsonl(prose(1, docs=5)))
    command = [sys.executable, "-c", THROUGH_THE_API, "data/datasets/the_programs_own_argument"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Did you mean 'shard_size'" in done.stdout.partition("caught:")[2]
    built = [path.name for path in tmp_path.glob("data/datasets/*/*")]
    assert built == ["fineweb_val_000000.bin"]
