import json
import subprocess
import sys

import pytest
from support.documents import jsonl, write

import tokenshard
from tokenshard.console import Progress


@pytest.fixture
def command(tmp_path):
    write(tmp_path / "docs.jsonl", jsonl(["hi", "", "\x1b[2J[red]"]))

    def run(*arguments, code=0):
        line = [sys.executable, "-m", "tokenshard", *arguments]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    return run


def test_encode_then_inspect(command, tmp_path):
    command("encode", "--tokenizer", "byte260", "docs.jsonl", "datasets/set/out.bin")
    assert tokenshard.read_shard(tmp_path / "datasets/set/out.bin")[:5].tolist() == [
        1,
        108,
        109,
        1,
        1,
    ]
    assert "give --tokenizer" in command("inspect", "datasets/set/out.bin")

    tokenshard.tokenizers.export("byte260", tmp_path)
    manifest = {
        "datasets": [
            {"name": "set", "tokenizer_name": "t", "stats": {"files_val": 0, "files_train": 1}}
        ],
        "tokenizers": [{"name": "t", "path": "fineweb_pure_byte_260.json"}],
    }
    write(tmp_path / "manifest.json", json.dumps(manifest).encode())
    rows = dict(
        line.split(None, 1) for line in command("inspect", "datasets/set/out.bin").splitlines()
    )
    assert (rows["tokens"], rows["documents"], rows["sample"]) == ("14", "3", r"'hi\x1b[2J[red]'")
    assert "20240520" in rows["format"]


def test_the_text_may_be_under_another_key(command, tmp_path):
    write(tmp_path / "docs.jsonl", b'{"text": "zz", "body": "hi hi"}')
    field = ("--text-field", "body", "docs.jsonl")
    command("train", "--kind", "bpe", "--vocab-size", "258", *field, "t.json")
    command("encode", "--tokenizer", "t.json", *field, "out.bin")
    ids = tokenshard.read_shard(tmp_path / "out.bin")[1:]
    assert (len(ids), tokenshard.load_tokenizer(tmp_path / "t.json").decode(ids)) == (3, "hi hi")


def test_a_bad_line_leaves_no_output(command, tmp_path):
    write(tmp_path / "docs.jsonl", jsonl(["hi"]) + b"{\n")
    assert "docs.jsonl:2" in command(
        "encode", "--tokenizer", "byte260", "docs.jsonl", "o.bin", code=1
    )
    assert [path.name for path in tmp_path.iterdir()] == ["docs.jsonl"]


def test_only_a_shard_is_written_over(command, tmp_path):
    arguments = ("encode", "--tokenizer", "byte260", "docs.jsonl", "docs.jsonl")
    assert "is not a shard" in command(*arguments, code=1)
    assert (tmp_path / "docs.jsonl").read_bytes().startswith(b'{"text"')


def test_progress_shows_rate_and_time_left(capsys, monkeypatch):
    clock = iter([0, 1, 10])
    monkeypatch.setattr(
        "tokenshard.console.time", type("Clock", (), {"monotonic": lambda: next(clock)})
    )
    progress = Progress("Encoding", 100 * 2**20)
    progress.advance(2**20)
    progress.advance(19 * 2**20)
    assert capsys.readouterr().err == "Encoding: 20.0 MiB of 100.0 MiB, 2.0 MiB/s, 0:00:40 left\n"


def test_the_public_names():
    assert {"load_tokenizer", "read_shard", "train_tokenizer"} <= set(tokenshard.__all__)
    tokenizer = tokenshard.load_tokenizer("byte260")
    assert (tokenizer.vocab_size, tokenizer.decode(tokenizer.encode("\u732b"))) == (260, "\u732b")
