"""A download is used only while it has the bytes that the Hub lists."""

import json
import shutil

import pytest
from support import exports
from support.damage import damage
from support.documents import jsonl
from support.hub import sha256
from support.steps import complete

from tokenshard.documents import locations
from tokenshard.errors import InputError

DATASET, CORPUS = "datasets/fineweb10B_byte260", "hf://org/corpus"


@pytest.fixture(autouse=True)
def within(project, monkeypatch):
    monkeypatch.chdir(project.folder)


def test_one_run_fetches_again_what_an_encoding_job_finds_damaged(project, hub, texts):
    hub.commit("org/corpus", {"a.jsonl": jsonl(texts)})
    project.config |= {"docs": CORPUS, "variants": ["byte260"], "shard_size": 10**6}
    complete(DATASET, **project.config)
    clean = project.contents()
    complete(DATASET, **project.config | {"max_train_tokens": 10})
    shutil.rmtree(project.data / ".build/steps/layout")
    shutil.rmtree(project.data / ".build/spool")
    [path] = project.data.glob(".build/sources/downloads/*/a.jsonl")
    damage(path, "flip")
    assert "a.jsonl: this working file cannot be trusted" in project.run().output
    assert project.contents() == clean
    assert hub.downloads() == ["a.jsonl", "a.jsonl"]


def test_published_documents_that_have_changed_are_refused(project, hub):
    exports.put(hub, {"docs_selected.jsonl": jsonl(["some words"] * 400)})
    complete(DATASET)
    path = project.data / "docs_selected.jsonl"
    path.write_bytes(path.read_bytes().replace(b"words", b"wards", 1))
    with pytest.raises(InputError, match="changed since it was downloaded"):
        complete(DATASET)
    path.unlink()
    complete(DATASET)
    assert b"wards" not in path.read_bytes()


@pytest.mark.parametrize("how", ["flip", "cut"])
def test_the_users_cache_is_checked(project, hub, texts, monkeypatch, how):
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.folder / "cache"))
    hub.commit("org/corpus", {"a.jsonl": jsonl(texts)})
    damage(locations.open_documents(CORPUS).parts[0].path, how)
    assert list(locations.open_documents(CORPUS).texts()) == texts


@pytest.mark.parametrize("docs", [None, f"hf://{exports.REPO}/datasets/docs_selected.jsonl"])
def test_a_hash_that_is_not_the_hubs_is_refused_before_the_download(hub, texts, docs):
    content, sidecar = jsonl(texts), json.dumps({"docs_sha256": "ab" * 32})
    exports.put(
        hub, {"docs_selected.jsonl": content, "docs_selected.source_manifest.json": sidecar}
    )
    with pytest.raises(InputError, match=rf"(?s)its sidecar.*{sha256(content)}.*set docs_sha256"):
        complete(DATASET, docs=docs)
    with pytest.raises(InputError, match="that docs_sha256 gives"):
        complete(DATASET, docs=docs, docs_sha256="cd" * 32)
    assert "datasets/docs_selected.jsonl" not in hub.downloads()
    assert "finish" in complete(DATASET, docs=docs, docs_sha256=sha256(content))
