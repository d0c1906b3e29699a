"""`add_bos`, `add_eos` and `end_token`, in every format, for corpora and for blends."""

import json
from itertools import pairwise, product

import numpy as np
import pytest
from support.blends import BlendProject
from support.blends import texts as labelled
from support.bytelevel import write_tokenizer
from support.documents import jsonl, write
from support.steps import complete
from support.workflow import Project
from typer.testing import CliRunner

from tokenshard import load_tokenizer, open_dataset, read_shard
from tokenshard.cli import app
from tokenshard.errors import InputError
from tokenshard.formats import FORMATS, open_shard
from tokenshard.verification.checks import verify

CHOICES = list(product([True, False], repeat=2))
FILES = [["", "one", "two", ""], ["", ""], ["", *labelled("a", 30), ""], [""]]
TEXTS = [text for file in FILES for text in file]
TARGET = "datasets/fineweb10B_byte260"


def framed(text, add_bos, add_eos):
    return [1] * add_bos + [byte + 4 for byte in text.encode()] + [2] * add_eos


def shards(folder, format_, split):
    pattern = f"*{split}_*{FORMATS[format_].suffixes[0]}"
    return [open_shard(path) for path in sorted(folder.rglob(pattern))]


def stream(found):
    return [token for shard in found for token in shard.ids().tolist()]


def documents(found):
    pairs = ((shard, pair) for shard in found for pair in pairwise(shard.bounds()))
    return [shard.read(*pair).tolist() for shard, pair in pairs]


def assert_verifies(data, docs=None):
    assert [each for each in verify(data, docs) if each.status == "damaged"] == []


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, file in enumerate(FILES):
        write(tmp_path / f"docs/{number}.jsonl", jsonl(file))
    return Project(tmp_path, docs="docs", variants=["byte260"], shard_size=300, num_val_docs=4)


@pytest.mark.parametrize("format_", FORMATS)
@pytest.mark.parametrize(("add_bos", "add_eos"), CHOICES)
def test_a_corpus_gets_the_tokens_asked_for(format_, add_bos, add_eos, project, capsys):
    config = {"format": format_, "add_bos": add_bos, "add_eos": add_eos, "val_bytes": True}
    for split, texts, held_out in ("train", TEXTS, 0), ("val", TEXTS[:4], 4):
        complete(TARGET, **project.config | config | {"num_val_docs": held_out})
        assert project.manifest()["datasets"][0]["stats"][f"docs_{split}"] == len(texts)
        expected = [framed(text, add_bos, add_eos) for text in texts]
        found = shards(project.data / TARGET, format_, split)
        assert stream(found) == [token for document in expected for token in document]
        if FORMATS[format_].whole_documents:
            assert documents(found) == list(filter(None, expected))
    val = np.array(stream(shards(project.data / TARGET, format_, "val")))
    assert project.tokens(f"{TARGET}/*_bytes_*.bin") == (val > 3).tolist()
    assert project.manifest()["append_eos"] == add_eos
    said = capsys.readouterr().err
    assert ("starts with <s> (id 1)" in said, "ends with </s> (id 2)" in said) == (add_bos, add_eos)
    assert ("are both off" in said) == (not add_bos and not add_eos)
    assert_verifies(project.data, "docs")
    dataset = open_dataset(project.data / TARGET, split="val")
    origin = dataset.origin(len(framed("", add_bos, add_eos)))
    assert (origin.file, origin.line) == ("0.jsonl", 2)
    assert dataset[origin.start : origin.stop].tolist() == framed("one", add_bos, add_eos)


@pytest.mark.parametrize("format_", FORMATS)
@pytest.mark.parametrize(("add_bos", "add_eos"), [(True, True), (False, False)])
def test_a_blend_gets_them_too(format_, add_bos, add_eos, tmp_path):
    project = BlendProject(tmp_path, format=format_, add_bos=add_bos, add_eos=not add_eos)
    project.blend["add_eos"] = add_eos  # The nearest setting wins.
    project.source("a", *FILES[1:])
    project.source("b", [each for text in labelled("b", 60) for each in ("", text)])
    project.phases(({"a": 1, "b": 2}, 2500))
    project.make()
    found = shards(project.data / "blends/mix/p1", format_, "train")
    assert len(stream(found)) >= 2500
    known = [bytes(framed(text, add_bos, add_eos)) for text in [*TEXTS, *labelled("b", 60)]]
    rest = bytes(stream(found))
    while whole := max((each for each in known if rest.startswith(each)), key=len, default=b""):
        rest = rest.removeprefix(whole)
    assert any(each.startswith(rest) for each in known)  # Only the last document may be cut.
    assert_verifies(project.data)


def test_naming_the_default_rebuilds_nothing_and_a_change_rebuilds_all(project):
    complete(TARGET, **project.config)
    before = project.contents()
    assert complete(TARGET, **project.config, add_bos=True, add_eos=False) == []
    complete(TARGET, **project.config, add_eos=True)
    assert project.tokens(f"{TARGET}/*val_*.bin")[:3] == [1, 2, 1]
    complete(TARGET, **project.config)
    assert project.contents() == before


def test_blends_that_differ_in_their_boundaries_keep_their_own_spools(tmp_path):
    project = BlendProject(tmp_path)
    project.source("a", labelled("a", 60))
    project.phases(({"a": 1}, 500))
    project.config["blends"]["other"] = project.blend | {"add_eos": True}
    project.make()
    project.make("blends/other")
    assert 2 not in project.tokens("blends/mix/p1/*.bin")
    assert 2 in project.tokens("blends/other/p1/*.bin")
    assert len({path.parent for path in project.data.glob(".build/spool/**/*.tokens")}) == 2


@pytest.mark.parametrize(("cap", "last"), [(10, 2), (9, 2), (8, 1)])
def test_a_document_that_the_cap_cuts_still_ends_if_there_is_room(cap, last, project):
    config = {"format": "megatron", "add_bos": True, "max_train_tokens": cap}
    config |= {"num_val_docs": 0, "shuffle": "none"}
    complete(TARGET, **project.config | config)
    tokens = stream(shards(project.data / TARGET, "megatron", "train"))
    assert (len(tokens), tokens[-1]) == (cap, last)
    assert_verifies(project.data, "docs")


def test_published_shards_cannot_be_given_others():
    with pytest.raises(InputError, match="add_eos cannot change ready shards"):
        complete(TARGET, shards_from="published", add_eos=True)


@pytest.fixture
def chat_model(project):
    """As SmolLM2-Instruct does, it declares another end token than pre-training used."""

    def add_token(document):
        document["added_tokens"].append(document["added_tokens"][0] | {"content": "<|im_end|>"})
        document["added_tokens"][-1]["id"] = 857

    (folder := project.folder / "chat").mkdir()
    write_tokenizer(folder / "tokenizer.json", edit=add_token)
    (folder / "tokenizer_config.json").write_text('{"eos_token": {"content": "<|im_end|>"}}')
    return folder


@pytest.mark.parametrize(
    ("format_", "end_token", "last"),
    [("megatron", "<|im_end|>", 857), ("megatron", 856, 856), ("llmc", None, 856)],
)
def test_shards_with_an_end_token_wait_for_a_choice_where_the_config_declares_another(
    format_, end_token, last, chat_model, project, capsys
):
    def build(format_, end_token):
        entry = {"model": str(chat_model), "end_token": end_token}
        config = {"variants": ["chat"], "tokenizers": {"chat": entry}, "format": format_}
        complete("datasets/fineweb10B_chat", **project.config | config | {"num_val_docs": 0})

    with pytest.raises(InputError, match=r'Set tokenizers.chat.end_token to "<.im_end.>".* 856'):
        build("megatron", None)
    assert not [*project.data.rglob("*.bin"), *project.data.rglob("*.tokens")]
    build(format_, end_token)
    assert stream(shards(project.data / "datasets", format_, "train"))[-1] == last
    assert "end_token" not in capsys.readouterr().err


def test_a_tokenizer_without_special_tokens_needs_none_if_none_is_written(project):
    entry = {"kind": "bpe", "vocab_size": 270, "special_tokens": []}
    config = project.config | {"variants": ["bare"], "tokenizers": {"bare": entry}}
    with pytest.raises(InputError, match=r"Name one as tokenizers\.bare\.delimiter"):
        complete("datasets/fineweb10B_bare", **config, add_eos=True)
    complete("datasets/fineweb10B_bare", **config, add_bos=False)
    tokens = project.tokens("datasets/*/*train_*.bin")
    assert load_tokenizer("data/tokenizers/bare").decode(tokens) == "".join(TEXTS[4:])
    assert_verifies(project.data, "docs")


@pytest.mark.parametrize(("add_bos", "add_eos"), CHOICES)
def test_the_encode_command_takes_them(add_bos, add_eos, project):
    sets = ["--set", f"add_bos={json.dumps(add_bos)}", "--set", f"add_eos={json.dumps(add_eos)}"]
    CliRunner().invoke(app, ["encode", "docs", "out.bin", "--tokenizer", "byte260", *sets])
    expected = [token for text in TEXTS for token in framed(text, add_bos, add_eos)]
    assert read_shard("out.bin").tolist() == expected


@pytest.mark.parametrize(
    ("setting", "message"), [("add_eos=true", "Set end_token to"), ("end_token=857", "no effect")]
)
def test_the_encode_command_stops_too(chat_model, project, setting, message):
    arguments = ["encode", "docs", "out.bin", "--tokenizer", "chat", "--set", setting]
    assert message in str(CliRunner().invoke(app, arguments).exception)
    assert not (project.folder / "out.bin").exists()
