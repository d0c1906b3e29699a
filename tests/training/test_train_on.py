"""`tokenshard train --set train_on=BLEND.json`."""

import json
from pathlib import Path

import pytest
from support.steps import complete
from support.training import prose, write_documents
from typer.testing import CliRunner

from tokenshard.cli import app
from tokenshard.errors import InputError


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lists = {"train": [], "valid": []}
    for weight, name in enumerate("ab", 1):
        for seed, (split, docs) in enumerate([("train", 200), ("valid", 5)], 2 * weight):
            path = write_documents(tmp_path / f"{name}-{seed}.jsonl", prose(seed, docs=docs))
            lists[split].append({"name": name, "path": str(path), "weight": weight**2})
    Path("blend.json").write_text(json.dumps(lists))
    start = "train --kind bpe --vocab-size 400"
    return lambda line: CliRunner().invoke(app, f"{start} {line}", catch_exceptions=False)


@pytest.mark.parametrize("more", [{}, {"train_bytes": 9000}, {"train_docs": 50, "parity": {}}])
def test_the_model_is_the_workflows(train, more):
    given = {"train_on": "blend.json", **more}
    train(" ".join(f"--set {key}={value}" for key, value in given.items()) + " out/tokenizer.json")
    docs = write_documents(Path("other.jsonl"), prose(9, docs=3))
    complete("tokenizers/bpe400", docs=str(docs), data_dir="data", tokenizers={"bpe400": given})
    built = Path("data/tokenizers/bpe400/tokenizer.json")
    assert Path("out/tokenizer.json").read_bytes() == built.read_bytes()
    assert not list(Path("out").glob(".*"))


def test_a_remote_source_gives_the_model_of_its_local_copy(train, hub):
    hub.commit("org/web", {"a.jsonl": Path("a-2.jsonl").read_bytes()})
    for name, path in {"local": "a-2.jsonl", "remote": "hf://org/web"}.items():
        source = {"name": "a", "path": path, "weight": 1}
        Path("blend.json").write_text(json.dumps({"datasets": [source]}))
        train(f"--set train_on=blend.json {name}/tokenizer.json")
    assert Path("remote/tokenizer.json").read_bytes() == Path("local/tokenizer.json").read_bytes()
    assert not list(Path("remote").glob(".*"))


def test_training_ends_by_naming_the_engines(train):
    said = train("--set train_on=blend.json --set pattern=qwen35 out/tokenizer.json").stderr
    assert said.endswith("transformers, tiktoken, llama.cpp with the pre-tokenizer `qwen35`.\n")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--set train_on=blend.json a-2.jsonl t.json", "one source of text"),
        ("t.json", "one source of text"),
        ("--set train_on=absent.json t.json", "absent.json"),
    ],
)
def test_a_refusal_leaves_nothing_behind(train, line, message):
    before = set(Path().iterdir())
    with pytest.raises(InputError, match=message):
        train(line)
    assert set(Path().iterdir()) == before
