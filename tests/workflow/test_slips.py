"""A slip stops the run before it replaces finished work. A real change still rebuilds."""

import json
import shutil
from pathlib import Path

import pytest
from support import exports
from support.blends import decoded, texts
from support.documents import jsonl, write
from support.steps import complete
from support.training import prose
from support.workflow import Project

from tokenshard.errors import InputError
from tokenshard.sources.judging import ExamineRange

DATASET, TOKENIZER = "datasets/fineweb10B_bpe280", "tokenizers/bpe280"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("mine.jsonl"), jsonl(prose(1, docs=30)))
    write(Path("other.jsonl"), jsonl(texts("other", 200)))
    return Project(tmp_path)


def stops(project, message, target, **config):
    before = project.stamps()
    with pytest.raises(InputError, match=message):
        complete(target, **config)
    assert project.stamps() == before


@pytest.mark.parametrize(
    ("built", "is_copied", "message"),
    [
        (DATASET, False, r"bpe280: this was made from mine\.jsonl, .*\nSet docs to yours"),
        (TOKENIZER, False, r"tokenizers: this was made from mine\.jsonl, .*\nSet docs to yours"),
        (DATASET, True, r"bpe280: this was made from your own documents, .*\nSet docs to yours"),
        (TOKENIZER, True, "no record of building this file"),
    ],
)
def test_a_run_that_forgets_docs(project, hub, built, is_copied, message):
    exports.put(hub, {"docs_selected.jsonl": jsonl(texts("published", 200))})
    complete(built, docs="mine.jsonl")
    if is_copied:
        shutil.rmtree(project.data / ".build")
    for target in (DATASET, TOKENIZER):
        stops(project, message, target)
    assert hub.requests == []


def test_the_way_on_to_the_published_documents_works(project, hub):
    exports.put(hub, {"docs_selected.jsonl": jsonl(texts("published", 200))})
    complete(DATASET, docs="mine.jsonl")
    shutil.rmtree(project.data / DATASET)
    stops(project, "data/tokenizers: this was made from", DATASET)
    shutil.rmtree(project.data / "tokenizers")
    complete(DATASET)
    assert project.manifest()["docs_meta"]["remote_repo_id"] == exports.REPO
    assert complete(DATASET) == []


@pytest.mark.parametrize("is_copied", [False, True])
@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("datasets/second_bpe280", "the model of data/datasets/fineweb10B_bpe280|holds one"),
        ("tokenizers/bpe280", "the model of data/datasets/fineweb10B_bpe280|holds one"),
        ("datasets/second_byte260", "fineweb10B_bpe280: this was made from other documents"),
    ],
)
def test_a_second_corpus_replaces_and_unlists_nothing(project, is_copied, target, message):
    complete(DATASET, docs="mine.jsonl")
    if is_copied:
        shutil.rmtree(project.data / ".build")
    stops(project, message, target, docs="other.jsonl", corpus="second")
    before = project.contents()
    complete(DATASET, docs="mine.jsonl")
    assert project.contents() == before


@pytest.mark.parametrize("is_copied", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        {"shard_size": 1000},
        {"num_val_docs": 7},
        {"tokenizers": {"bpe280": {"train_docs": 5}}},
        {"docs": "other.jsonl"},
        {},
    ],
    ids=lambda change: "".join(change) or "a document",
)
def test_a_change_still_rebuilds(project, is_copied, change):
    complete(DATASET, docs="mine.jsonl")
    before = project.contents()
    if is_copied:
        shutil.rmtree(project.data / ".build")
    if not change:
        write(Path("mine.jsonl"), jsonl([*prose(1, docs=29), "zzzz qqqq " * 200]))
    for data_dir in ("data", "afresh"):
        complete(DATASET, **{"docs": "mine.jsonl", "data_dir": data_dir} | change)
    assert before != project.contents() == Project(".", data_dir="afresh").contents()


def test_a_field_that_is_edited_during_a_run_and_put_back(project, monkeypatch):
    """The text and the file's size stay the same, so no span's checksum shows the edit."""
    documents, target = texts("a", 40), "datasets/fineweb10B_byte260"

    def score(first):
        rows = ({"text": text, "score": (first + n) % 2} for n, text in enumerate(documents))
        Path("scored.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def edited_meanwhile(*arguments, examine=ExamineRange.run):
        score(1)
        examine(*arguments)

    config = {"docs": "scored.jsonl", "where": "score = 0", "num_val_docs": 0}
    score(0)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="changed while"):
        patch.setattr(ExamineRange, "run", edited_meanwhile)
        complete(target, **config)
    score(0)
    complete(target, **config)
    assert decoded(project.tokens(f"{target}/*_train_*.bin")) == documents[::2]
