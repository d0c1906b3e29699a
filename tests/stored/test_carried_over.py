"""Downloads and pinned commits carry over from the caches of earlier releases.

The files here are named and written as those releases did it.
"""

import hashlib
import json
import zlib
from pathlib import Path

import pytest
from support import exports
from support.blends import BlendProject, decoded, texts
from support.damage import damage
from support.documents import jsonl, write
from support.hub import sha256

from tokenshard import targets
from tokenshard.engine.run import Run
from tokenshard.engine.steps import Pending
from tokenshard.errors import InputError

PRIVATE, CORPUS, DATASET = Path("data/.build"), "hf://org/corpus", "datasets/fineweb10B_byte260"
THEN, NOW = texts("then", 300), texts("now", 300)
CONTENT = jsonl(THEN)


def name_of(*values):
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]


def store(version, name, value):
    text = json.dumps(value, indent=2 if version == 1 else None).encode()
    if version == 2:
        text = b'{"crc32": "%08x", "value": %s}\n' % (zlib.crc32(text), text)
    stated = {"format": 1, "settings": {}} if version == 1 else {"format": 2, "copy": 2}
    write(PRIVATE / "run.json", json.dumps(stated).encode())
    return write(PRIVATE / name, text)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = BlendProject(tmp_path, shard_size=10**6)
    project.phases(({"datasets": [{"name": "web", "path": CORPUS}]}, 2000))
    return project


def leave_download(hub, version, is_corpus):
    """Pin and download a file, which then changes on the Hub. Returns the pin and the download."""
    commit = hub.commit("org/corpus", {"a.jsonl": CONTENT})
    hub.commit("org/corpus", {"a.jsonl": jsonl(NOW)})
    name = f"downloads/{name_of('org/corpus', len(CONTENT), sha256(CONTENT))}/a.jsonl"
    if version == 1 and is_corpus:
        record = f"steps/fetch_documents/documents/{name_of(1, [CORPUS, 'main', True])}.0.json"
        pin = store(1, record, {"result": {"documents": [f".build/{name}"], "commit": commit}})
        return pin, write(PRIVATE / name, CONTENT)
    repo = {"repo_id": "org/corpus", "commit": commit, "repo_type": "dataset"}
    remote = {"repo": repo, "path": "a.jsonl", "size": len(CONTENT), "sha256": sha256(CONTENT)}
    file = {"name": "a.jsonl", "size": len(CONTENT), "version": sha256(CONTENT), "hub_file": remote}
    listing = f"sources/listings/{name_of(1, [CORPUS, None, None, 'text'])}.json"
    return store(version, listing, [file]), write(PRIVATE / "sources" / name, CONTENT)


def upgraded(project, target, **config):
    """Take the folder as a run does, and build."""
    run = Run(project.new_build(**config))
    run.start_writing()
    run.end()
    project.make(target, **config)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("how", [None, "flip", "cut"])
def test_a_corpus_keeps_its_commit_and_any_sound_download(project, hub, version, how):
    _, download = leave_download(hub, version, is_corpus=True)
    if how:
        damage(download, how)
    upgraded(project, DATASET, docs=CORPUS, num_val_docs=0)
    assert decoded(project.tokens(f"{DATASET}/*_train_*.bin")) == THEN
    assert hub.downloads() == ["a.jsonl"] * bool(how)


@pytest.mark.parametrize("version", [1, 2])
def test_so_does_a_blend_and_planning_changes_no_pin(project, hub, version):
    pin, _ = leave_download(hub, version, is_corpus=False)
    before = pin.read_bytes()
    with pytest.raises(Pending):
        targets.find(project.new_build(), "blends", "mix")[0].wait()
    assert (pin.read_bytes(), hub.requests) == (before, [])
    upgraded(project, "blends/mix")
    assert {*project.documents("p1/train")[:-1]} < {*THEN}
    assert hub.downloads() == []


@pytest.mark.parametrize("version", [1, 2])
def test_a_damaged_pin_is_never_passed_over(project, hub, version):
    pin, _ = leave_download(hub, version, is_corpus=True)
    damage(pin, "zero")
    with pytest.raises(InputError, match=f"{pin}: .* damaged.\nDelete it"):
        upgraded(project, DATASET, docs=CORPUS, num_val_docs=0)
    pin.unlink()
    project.make(DATASET, docs=CORPUS, num_val_docs=0)
    assert decoded(project.tokens(f"{DATASET}/*_train_*.bin")) == NOW


@pytest.mark.parametrize("version", [1, 2])
def test_the_published_export_keeps_its_commit_and_its_files(project, hub, version):
    files = exports.export() | {"docs_selected.jsonl": CONTENT}
    commit = exports.put(hub, files)
    exports.put(hub, exports.export(seed=1) | {"docs_selected.jsonl": jsonl(NOW)})
    for name, content in files.items():
        write(project.data / name, content)
    record = f"steps/resolve_revision/export/{name_of(1, [exports.REPO, 'main'])}.0.json"
    store(version, record, {"result": {"commit": commit}})
    before = project.stamps()
    upgraded(project, exports.FOLDER, shards_from="published", train_shards=3)
    project.make("docs_selected.jsonl")
    assert project.stamps() == before
    assert {*hub.downloads()} <= {"datasets/manifest.json"}
