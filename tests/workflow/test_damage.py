"""Damage each kind of private file in turn, as SQLite's tests do, and build again.

A file is damaged twice over: just after it is written, when the rest of the build has yet to read
it; and once the build is finished, before one with other settings. The result must be the clean
bytes, at once or after one error whose remedy works.
"""

import itertools
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import exports
from support.damage import DAMAGES, damage
from support.documents import jsonl, write
from support.steps import complete
from support.training import prose
from support.workflow import Project

from tokenshard.curation import arrays
from tokenshard.engine import job, storage
from tokenshard.engine.steps import Step
from tokenshard.errors import InputError
from tokenshard.layout import sequential
from tokenshard.layout.lengths import EncodedGroups
from tokenshard.steps import counting
from tokenshard.training.merging import parity
from tokenshard.training.merging.checkpoint import Checkpoint

DATA = Path("data")
MAY_ASK = r"sources/listings/|files/|sources/downloads/"
"""Only the user can say that a list of files may be made anew, or that a file may be replaced."""


def one_of_each_kind(data, pattern):
    """Files are of one kind if their names differ only in hashes and numbers."""
    kinds = {}
    for path in sorted((data / ".build").rglob("*")):
        name = path.relative_to(data / ".build").as_posix()
        if path.is_file() and path.stat().st_size and re.match(pattern, name):
            kinds.setdefault(re.sub(r"[0-9a-f]{16,}|\d+", "N", name), name)
    return kinds


def follow_advice(error):
    message = str(error)
    if not message.endswith("Run the same command again."):
        named = re.match(r"(data/\S+?)( \(and \d+ more\))?: .*\n(Move or d|D)elete ", message)
        assert named, message
        Path(named[1]).unlink()


def outcome(make):
    """Return what users see after a build, and whether it first stopped with an error."""
    try:
        make()
    except InputError as error:
        follow_advice(error)
        make()
        return Project(".").contents(), True
    return Project(".").contents(), False


@pytest.fixture
def survives(tmp_path, monkeypatch):
    """Gives a function that builds `target`, and tries damage to the files that match `pattern`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)

    def restore(state):
        shutil.rmtree(DATA)
        shutil.copytree(state, DATA)

    def survives(target, pattern, later, **config):
        numbers, fresh = itertools.count(), {}

        def keep():
            return shutil.copytree(DATA, f"state{next(numbers)}")

        def noting_new_files(function):
            def noted(*arguments):
                present = one_of_each_kind(DATA, pattern)
                if new := [kind for kind in present if kind not in fresh]:
                    state = keep()
                    fresh.update({kind: (present[kind], state) for kind in new})
                return function(*arguments)

            return noted

        with monkeypatch.context() as patch:
            moments = (Step, "perform"), (job, "run_task"), (Checkpoint, "save")
            for owner, name in (*moments, (parity.Learner, "_save"), (parity.Learner, "_wanted")):
                patch.setattr(owner, name, noting_new_files(getattr(owner, name)))
            complete(target, **config)
        clean, finished = Project(".").contents(), keep()
        trials = [(name, state, config, clean) for name, state in fresh.values()]
        if later:
            complete(target, **config | later)
            names, after = one_of_each_kind(Path(finished), pattern), Project(".").contents()
            trials += [(name, finished, config | later, after) for name in names.values()]

        in_turn = itertools.cycle(DAMAGES)
        for name, state, settings, expected in trials:
            is_record = name.startswith(("steps/", "plans/", "files/"))  # One function reads them.
            for how in [next(in_turn)] if is_record else DAMAGES:
                restore(state)
                damage(DATA / ".build" / name, how)
                found, asked = outcome(lambda settings=settings: complete(target, **settings))
                assert found == expected, (name, how)
                assert not asked or re.match(MAY_ASK, name), (name, how)
        return " ".join(name for name, *_ in trials)

    return survives


def blend(**sources):
    entries = [{"name": name, "path": path} for name, path in sources.items()]
    Path("mix.json").write_text(json.dumps({"datasets": entries}))
    phases = [{"name": "one", "blend": "mix.json", "tokens": 9000}]
    return {"mix": {"tokenizer": "byte260", "val_docs": 2, "phases": phases}}


def test_a_dataset(survives):
    write(Path("docs.jsonl"), jsonl(prose(1, docs=40)))
    config = {"docs": "docs.jsonl", "num_val_docs": 3, "shard_size": 6000, "val_bytes": True}
    tried = survives("datasets/fineweb10B_byte260", "", {"shard_size": 7000}, **config)
    assert all(kind in tried for kind in (".offsets", ".tokens", ".facts", "scans", "manifests"))


def test_a_blend(survives):
    for seed, name in enumerate("ab"):
        write(Path(f"{name}.jsonl"), jsonl(prose(seed, docs=40)))
    config = {"blends": blend(a="a.jsonl", b="b.jsonl"), "shard_size": 6000}
    tried = survives("blends/mix", "spool|plans|manifests", {"shard_size": 7000}, **config)
    assert all(kind in tried for kind in (".offsets", ".tokens", "plans/blends"))


@pytest.mark.parametrize("docs", [8, 40], ids=["in Git", "in LFS"])
def test_downloaded_documents(survives, hub, docs):
    hub.commit("org/corpus", {"a.jsonl": jsonl(prose(1, docs=docs))})
    config = {"docs": "hf://org/corpus", "num_val_docs": 3}
    later = {"on_bad_doc": "skip", "shard_size": 1500} if docs == 8 else {"shard_size": 7000}
    pattern = "sources/(downloads|listings)|steps/(list_sources|fetch)/"
    tried = survives("datasets/fineweb10B_byte260", pattern, later, **config)
    assert all(kind in tried for kind in ("a.jsonl", ".sha256.json", "listings"))


def test_published_shards(survives, hub):
    exports.put(hub, exports.export(train=2))
    config = {"shards_from": "published", "train_shards": 1}
    tried = survives(exports.FOLDER, "", {"train_shards": 2}, **config)
    assert all(kind in tried for kind in ("fetch_manifest", "resolve_revision", "files/"))


@pytest.mark.parametrize(
    ("settings", "kinds"),
    [
        ({"kind": "sentencepiece"}, ["documents.json", "words.spill", "models/files"]),
        ({"kind": "superbpe", "transition": 30}, ["first-stage", "checkpoint", "superwords/band"]),
        ({"kind": "bpe", "parity": {}, "train_on": "mix.json"}, ["checkpoint.json", "words-0"]),
    ],
    ids=["sentencepiece", "superbpe", "parity"],
)
def test_training(survives, settings, kinds):
    for seed, name in enumerate("ab"):
        write(Path(f"{name}.jsonl"), jsonl(prose(seed, docs=30)))
    blend(a="a.jsonl", b="b.jsonl")
    tokenizers = {"mine": {"vocab_size": 330, **settings}}
    pattern = "counts|scratch" + "|models" * (settings["kind"] == "sentencepiece")
    tried = survives("tokenizers/mine", pattern, None, docs="a.jsonl", tokenizers=tokenizers)
    assert all(kind in tried for kind in kinds)


def test_counts_in_shares(survives, monkeypatch):
    monkeypatch.setattr(counting, "SHARE_BYTES", 4000)
    write(Path("a.jsonl"), jsonl(prose(1, docs=40)))
    tried = survives("tokenizers/bpe300", "counts/.*-shares", None, docs="a.jsonl", range_size=4000)
    assert "-shares" in tried


def test_token_shards_as_documents(survives):
    write(Path("a.jsonl"), jsonl(prose(1, docs=20)))
    complete("datasets/fineweb10B_byte260", docs="a.jsonl", data_dir="first")
    config = {"docs": "first/datasets/fineweb10B_byte260", "docs_tokenizer": "byte260"}
    pattern = "sources/decodings|models/docs_tokenizer"
    tried = survives("datasets/fineweb10B_byte260", pattern, {"shard_size": 3000}, **config)
    assert all(kind in tried for kind in ("decodings", "docs_tokenizer"))


def test_curation(survives):
    texts = prose(1, docs=30)
    rows = [{"text": text, "score": n % 5} for n, text in enumerate([*texts, *texts[10:15]])]
    Path("docs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    write(Path("items.jsonl"), jsonl([max(texts[16:20], key=len)]))
    keys = {"where": "score > 0", "dedup": "near", "decontaminate": ["items.jsonl"]}
    config = {"docs": "docs.jsonl", "num_val_docs": 3, "range_size": 10**5, **keys}
    tried = survives(
        "datasets/fineweb10B_byte260", "sources/curation", {"dedup": "exact"}, **config
    )
    assert all(kind in tried for kind in ("bands", "digests", "copies", "items", "where"))


def each_flip(path):
    """Flip bits near the file's ends, where its headers are."""
    data = path.read_bytes()
    places = [at for at in range(len(data)) if min(at, len(data) - at) < 200]
    for at, bit in itertools.product(places, [1, 32]):
        path.write_bytes(data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :])
        yield


def test_no_flipped_bit_changes_a_record_or_an_array(tmp_path):
    path, record, numbers = tmp_path / "file", {"docs": 12}, np.arange(3000, dtype=np.uint16)
    storage.save(path, record)
    for _ in each_flip(path):
        assert storage.load(path, storage.Json) in (None, record)
    arrays.save(path, {"numbers": numbers})
    for _ in each_flip(path):
        assert np.array_equal((arrays.load(path, "numbers") or [numbers])[0], numbers)


def test_documents_that_go_missing_are_noticed(tmp_path, monkeypatch):
    """No damage should get this far, so faults are put into the layout and the origins."""
    monkeypatch.chdir(tmp_path)
    write(Path("docs.jsonl"), jsonl(prose(1, docs=20)))
    lengths, origins = EncodedGroups._lengths_of, sequential.SequentialShard.origins

    def lose_the_last(groups, chunk):
        return lengths(groups, chunk)[: -1 if chunk.docs > 10 else None]

    def skip_the_second(plan):
        for part in origins(plan):
            yield part.rows(np.delete(np.arange(len(part.starts)), 1))

    for owner, name, fault, cause in [
        (EncodedGroups, "_lengths_of", lose_the_last, "20 were read, but 19 written or dropped"),
        (sequential.SequentialShard, "origins", skip_the_second, "but the shards have 18"),
    ]:
        with monkeypatch.context() as patch, pytest.raises(InputError, match=cause):
            patch.setattr(owner, name, fault)
            complete("datasets/fineweb10B_byte260", docs="docs.jsonl", num_val_docs=3)
        assert not (DATA / "manifest.json").exists()
        for folder in ("datasets", ".build/steps", ".build/spool"):
            shutil.rmtree(DATA / folder, ignore_errors=True)
    assert "finish" in complete("datasets/fineweb10B_byte260", docs="docs.jsonl", num_val_docs=3)
