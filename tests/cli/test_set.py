"""`--set`, `--version`, and the folder that `tokenshard train` leaves for transformers."""

from importlib.metadata import version

import pytest
from support.model_files import assert_same_ids, auto_tokenizer
from support.training import prose, write_documents
from typer.testing import CliRunner

from tokenshard import load_tokenizer, read_shard
from tokenshard.cli import app
from tokenshard.errors import InputError

TEXTS = prose(1, docs=80)


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def sets(*assignments):
    return [word for assignment in assignments for word in ("--set", assignment)]


@pytest.fixture
def docs(tmp_path):
    return write_documents(tmp_path / "docs.jsonl", TEXTS)


def train(docs, out, kind, *assignments):
    return command("train", docs, out, "--kind", kind, "--vocab-size", 400, *sets(*assignments))


def test_version():
    assert command("--version") == f"tokenshard {version('tokenshard')}\n"


def test_settings_reach_training_and_encoding(docs, tmp_path):
    model, shard = tmp_path / "m" / "tokenizer.json", tmp_path / "out.bin"
    shared = ["pattern=cl100k", "special_tokens=[<s>, </s>]"]
    train(docs, model, "bpe", *shared)
    docs.write_text('{"body": "la 1984"}\nnot JSON\n')
    given = sets(*shared, "text_field=body", "on_bad_doc=skip", "delimiter=</s>")
    command("encode", docs, shard, "--tokenizer", model.with_suffix(".tiktoken"), *given)
    assert read_shard(shard).tolist() == [399, *load_tokenizer(model).encode("la 1984")]


def test_the_reading_keys_reach_the_reader(tmp_path):
    (tmp_path / "rows.dat").write_text('1\t"a"\n')
    given = sets("include=*.dat", "read_as=plain_tsv", "text_field=2")
    command("encode", tmp_path, tmp_path / "out.bin", "--tokenizer", "byte260", *given)
    assert read_shard(tmp_path / "out.bin").tolist()[1:] == list(
        load_tokenizer("byte260").encode('"a"')
    )


def test_a_dotted_key_sets_one_entry_of_a_mapping(docs, tmp_path):
    overrides = "trainer_overrides.bos_id=5", "trainer_overrides.eos_id=6"
    train(docs, tmp_path / "sp.model", "sentencepiece", *overrides)
    tokenizer = load_tokenizer(tmp_path / "sp.model")
    assert (tokenizer.bos_id, tokenizer.eos_id) == (5, 6)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("pattern", "has no value"),
        ("patern=gpt2", "Did you mean 'pattern'"),
        ("shard_size=5", "'shard_size' does not apply here"),
        ("on_bad_doc=ignore", "on_bad_doc: Input should be"),
        ("delimiter=[SEP]", "quote it twice"),
        ("pattern=[a-z]+", "quote it twice"),
        ("model=gpt2", "--tokenizer sets this too"),
        ("pattern=gpt2", "Remove `pattern`"),
    ],
)
def test_a_mistaken_setting_is_refused_by_name(assignment, message, docs, tmp_path):
    with pytest.raises(InputError, match=message):
        command("encode", docs, tmp_path / "o.bin", "--tokenizer", "byte260", *sets(assignment))
    assert not (tmp_path / "o.bin").exists()


@pytest.mark.parametrize(
    ("kind", "name"), [("superbpe", "tokenizer.json"), ("sentencepiece", "tokenizer.model")]
)
def test_transformers_loads_the_folder_also_after_training_again(kind, name, docs, tmp_path):
    out = tmp_path / "model" / name
    train(docs, out, kind, "train_docs=20")
    assert "Warning" not in train(docs, out, kind)
    tokenizer, theirs = load_tokenizer(out), auto_tokenizer(out.parent)
    assert_same_ids(tokenizer, theirs, TEXTS)
    assert (theirs.bos_token_id, theirs.eos_token_id) == (tokenizer.bos_id, tokenizer.eos_id)
