"""Bad input gives one message and no partial output; others' files are never harmed."""

import hashlib
import json
import resource
import shutil
import subprocess

import pytest
from support.documents import jsonl, write

SHARD = "datasets/fineweb10B_sp400/fineweb_train_000000.bin"
MODEL = "tokenizers/fineweb_400_bpe.model"


@pytest.mark.parametrize("name", [SHARD, MODEL, "manifest.json"])
def test_a_file_that_we_did_not_build_stops_the_run_before_any_job(project, name):
    write(project.data / name, b"someone else's")
    message = project.fail("--forceall")
    assert f"{name}: tokenshard has no record of building this file" in message
    assert project.contents() == {name: b"someone else's"}
    assert not (project.data / ".build").exists()


def test_a_shard_that_someone_replaced_is_theirs(built):
    write(built.data / SHARD, b"downloaded by another program")
    before = built.stamps()
    assert "has changed since it was built" in built.fail(shard_size=3000)
    assert built.stamps() == before


def test_files_with_the_right_hash_are_adopted(built):
    shutil.rmtree(built.data / ".build")
    before = built.stamps()
    built.run()
    assert built.stamps() == before


def test_a_model_used_in_place_is_never_trained_over(project, original):
    write(project.data / MODEL, original.contents()[MODEL])
    project.run(f"data/{MODEL}", tokenizers={"sp400": {"model": f"data/{MODEL}"}})
    assert MODEL in project.fail(f"data/{MODEL}", tokenizers={"sp400": {"train_docs": 60}})
    assert project.contents()[MODEL] == original.contents()[MODEL]


def test_downloaded_documents_outlast_another_revision(project, hub, texts):
    name = "datasets/docs_selected.jsonl"
    hub.commit("org/corpus", {name: jsonl(texts)})
    hub.commit("org/corpus", {name: jsonl(texts[1:])}, branch="newer")
    write(project.data / "docs_selected.jsonl", jsonl(texts))
    project.config |= {"docs": None, "repo_id": "org/corpus"}
    project.run(f"data/{MODEL}")
    assert name not in hub.downloads()
    before = project.stamps()
    assert "mian" in project.fail(revision="mian")
    assert "this file was downloaded" in project.fail(revision="newer")
    assert project.stamps() == before


def test_with_no_hub_a_dry_run_works_and_a_real_one_says_why_not(project, hub):
    hub.close()
    assert project.run("--dry-run", docs=None).jobs == ["resolve_revision"]
    assert not project.data.exists()
    assert "--config docs=" in project.fail(docs=None)
    assert not project.files()


@pytest.mark.parametrize(
    ("line", "cause"), [(b'{"text": "cut\n', "JSON"), (b'{"body": "x"}\n', "text")]
)
def test_a_bad_line_is_named(project, texts, line, cause):
    write(project.folder / "docs.jsonl", jsonl(texts[:150]) + line + jsonl(texts[150:]))
    message = project.fail(range_size="4K").split("\n")[0]
    assert message.startswith("docs.jsonl:151:")
    assert cause in message
    assert not project.files()


def test_a_sidecar_that_disagrees_stops_everything(project, texts):
    found = hashlib.sha256(jsonl(texts)).hexdigest()
    sidecar = {"docs_sha256": "ab" * 32, "num_docs": 5}
    write(project.folder / "docs.source_manifest.json", json.dumps(sidecar).encode())
    message = project.fail()
    assert all(text in message for text in (found, "ab" * 32, "docs_sha256"))
    assert f"holds {len(texts)} documents" in project.fail(docs_sha256=found)
    assert not project.files()


@pytest.mark.parametrize(
    ("target", "config", "expected"),
    [
        ("all", {"shard_sise": 5}, "Did you mean 'shard_size'"),
        ("data/datasets/fineweb10B_spp1024", {}, "Unknown variant 'spp1024'"),
        ("data/datasets/other_sp400", {}, "fineweb10B_<variant>"),
        ("data/datasets/fineweb10B_sp100", {}, "vocab_size"),
        ("all", {"train_shards": 4}, "in 3 shards"),
        ("all", {"num_val_docs": 999}, "only 201 documents"),
    ],
)
def test_what_cannot_be_built_is_explained(built, target, config, expected):
    before = built.stamps()
    assert expected in built.fail(target, **config)
    assert built.stamps() == before


def test_too_many_shards_are_refused(project):
    assert "larger shard_size" in project.fail(variants=["byte260"], shard_size=1)
    assert not list(project.data.glob("datasets/*/*"))


def test_a_failed_write_leaves_nothing_that_looks_finished(project, texts):
    """The limit on a file's size stands in for a full disk: a chunk fits, and a shard does not."""
    write(project.folder / "docs.jsonl", jsonl(f"{n}{text}" for n in range(3) for text in texts))
    project.config |= {"variants": ["byte260"], "shard_size": 10**6, "range_size": "48K"}
    limited = subprocess.run(
        project.command(),
        cwd=project.folder,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
    )
    assert "fineweb_train_000000.bin: File too large" in limited.stderr
    assert "Traceback" not in limited.stderr
    assert not [name for name in project.files() if "_val_" not in name and "byte_260" not in name]
    project.run()
    assert project.tokens("datasets/*/*.bin").count(1) == 3 * len(texts)
