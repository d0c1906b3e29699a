"""`text_separator`, `include` and `on_bad_doc` in a build."""

import re
from contextlib import chdir
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.blends import BlendProject, decoded, texts
from support.documents import jsonl, write
from typer.testing import CliRunner

from tokenshard import read_shard
from tokenshard.cli import app
from tokenshard.documents import Reading
from tokenshard.errors import InputError

DATASET = "datasets/fineweb10B_byte260"
TALES = [tale.strip() for tale in texts("t", 60)]


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "tales.txt", "\n<|endoftext|>\n".join(TALES).encode() + b"\n")
    return BlendProject(tmp_path, num_val_docs=0)


def build(project, **config):
    project.make(DATASET, blends={}, **config)
    return decoded(project.tokens(f"{DATASET}/*_train_*.bin"))


def command(project, *arguments):
    with chdir(project.folder):
        result = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_a_separator_parts_the_corpus_over_jobs(project):
    with pytest.raises(InputError, match="`text_separator`"):
        build(project, docs="tales.txt")
    config = {"docs": "tales.txt", "text_separator": "<|endoftext|>", "range_size": 500}
    assert project.make(DATASET, blends={}, **config).count("encode") > 2
    assert build(project, **config) == TALES
    command(project, "verify", "data", "--docs", "tales.txt")
    assert build(project, docs="tales.txt", text_separator="\\n")[:2] == [TALES[0], "<|endoftext|>"]


def test_include_reads_source_code(project):
    for name in "a.py", "lib/b.py", "lib/c.rs", "notes.txt":
        write(project.folder / "code" / name, f"# {name}".encode())
    assert build(project, docs="code", include="*.py") == ["# a.py", "# lib/b.py"]
    command(project, "verify", "data", "--docs", "code")
    assert build(project, docs="code", include=["lib/"]) == ["# lib/b.py", "# lib/c.rs"]
    with pytest.raises(InputError, match="`include` is for `docs`, which is not set"):
        build(project, include=["*.py"])


def test_text_field_counts_for_a_table_that_include_chose(project):
    (project.folder / "parts").mkdir()
    table = pa.table({"a": ["one", "two"], "b": ["three", "four"]})
    pq.write_table(table, project.folder / "parts/part-00000")
    config = {"docs": "parts", "include": "part-*"}
    assert build(project, **config, text_field="a") == ["one", "two"]
    assert build(project, **config, text_field="b") == ["three", "four"]


def test_the_nearest_key_wins_in_a_blend(project):
    for name in "a.txt", "b.txt", "c/1.txt", "c/2.txt", "d/1.py", "d/2.md":
        write(project.folder / name, f"{name} x;{name} y\n{name} z".encode())
    entries = [
        {"name": "a", "path": "a.txt"},
        {"name": "b", "path": "b.txt", "text_separator": "\n"},
        {"name": "c", "path": "c", "text_separator": None},
        {"name": "d", "path": "d", "include": ["*.py"]},
    ]
    project.source("train", texts("train", 50))
    project.phases(({"train": [{"name": "train", "path": "train"}], "valid": entries}, 100))
    del project.blend["val_docs"]

    def validation(**config):
        project.make(**config)
        found = project.documents("val")
        return {name: sum(text.startswith(name) for text in found) for name in "abcd"}, found

    counts, found = validation(text_separator=";")
    assert counts == {"a": 2, "b": 2, "c": 2, "d": 2} and "a.txt x" in found
    project.blend["text_separator"] = "\n"
    assert "a.txt z" in validation(text_separator=";")[1]
    project.blend["text_separator"] = None
    assert validation(text_separator=";")[0] == {"a": 1, "b": 2, "c": 2, "d": 1}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"text_separator": ""}, "`text_separator` cannot be ''"),
        ({"include": [3]}, r"`include` cannot be \[3\]"),
        ({"text_separator": "\n"}, "part this file differently"),
    ],
)
def test_entries_that_are_refused(project, keys, message):
    entry = {"name": "t", "path": "tales.txt"}
    project.phases(({"train": [entry | keys], "valid": [entry]}, 100))
    with pytest.raises(InputError, match=message):
        project.make()


@pytest.mark.parametrize("separator", ["\n", "\\n", '"\\n"'])
def test_the_commands_take_both_keys(project, separator):
    write(project.folder / "code/a.py", b"one\ntwo\n")
    keys = ["--set", f"text_separator={separator}", "--set", "include=*.py"]
    command(project, "encode", "--tokenizer", "byte260", "code", "a.bin", *keys)
    assert decoded(read_shard(project.folder / "a.bin").tolist()) == ["one", "two"]


def test_a_huge_text_file_is_trained_on_but_not_encoded(project, monkeypatch):
    write(project.folder / "huge.txt", "\n".join(texts("h", 6000)).encode())
    config = {
        "docs": "huge.txt",
        "blends": {},
        "tokenizers": {"b": {"kind": "bpe", "vocab_size": 300}},
    }
    project.make("tokenizers/b", data_dir="fits", **config)
    of_file = Reading.of_file
    monkeypatch.setattr(Reading, "of_file", lambda *each: replace(of_file(*each), longest=2**16))
    monkeypatch.setattr("tokenshard.sources.sample.MAX_DOCUMENT_BYTES", 2**16)
    project.make("tokenizers/b", **config)
    fits, huge = (
        project.folder / f"{root}/tokenizers/b/tokenizer.json" for root in ("fits", "data")
    )
    assert fits.read_bytes() == huge.read_bytes()
    with pytest.raises(InputError, match=r"huge\.txt:1: .* limit .*\n.*`text_separator`"):
        project.make("datasets/fineweb10B_b", **config)


def test_skipped_lines_are_summed_up_and_kept_out_of_the_manifest(project, capsys):
    write(project.folder / "in/a.jsonl", jsonl(TALES) + b"oops\n" * 20)
    write(project.folder / "in/b.jsonl", b"oops\n" * 3000 + jsonl(TALES))
    assert build(project, docs="in", on_bad_doc="skip") == TALES * 2
    said = capsys.readouterr().err
    assert "20 of 80 documents (25.0%)" in said and "3,000 of 3,060 documents (98.0%)" in said
    assert re.findall(r"(\S+): over half", said) == ["in/b.jsonl"] and len(said) < 2000
    listing = project.folder / re.findall(r"listed in (\S+)\.", said)[1]
    assert listing.read_text().splitlines()[-1].startswith("in/b.jsonl:3000: invalid JSON")
    meta = project.manifest()["docs_meta"]
    assert meta["docs_skipped"] == 3020
    assert [(f["docs_skipped"], len(f["skipped"])) for f in meta["files"]] == [(20, 20), (3000, 20)]
