"""The ranks and the pattern of a saved tokenizer, in tiktoken."""

import base64
import json
import unicodedata

import pytest
import tiktoken
from support.bytelevel import awkward_texts, write_tokenizer
from support.training import prose

from tokenshard import load_tokenizer, train_tokenizer

TEXTS = [*prose(3, docs=30), *awkward_texts(200), "Hello world 1234567 and\n\n more"]


def assert_same_in_tiktoken(tokenizer, folder, texts=TEXTS):
    lines = map(bytes.split, (folder / "tokenizer.tiktoken").read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    config = json.loads((folder / "tiktoken_config.json").read_text())
    form = config.pop("normalizer", None)
    theirs = tiktoken.Encoding("mine", mergeable_ranks=ranks, **config)
    given = [unicodedata.normalize(form.upper(), text) for text in texts] if form else texts
    expected = [ids.tolist() for ids in tokenizer.encode_batch(texts)]
    assert list(map(theirs.encode_ordinary, given)) == expected
    assert (theirs.eot_token, theirs.n_vocab) == (tokenizer.eos_id, tokenizer.vocab_size)


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "bpe", "special_tokens_first": True},
        {"kind": "bpe", "pattern": r"\p{L}+"},
        {"kind": "superbpe", "transition": "50%"},
        {"kind": "superbpe", "transition": "50%", "superword_pattern": "digits"},
        {"kind": "superbpe", "normalizer": "nfc"},
    ],
    ids=str,
)
def test_tiktoken_gives_a_trained_tokenizers_ids(settings, tmp_path):
    tokenizer = train_tokenizer(prose(1), vocab_size=900, **settings)
    tokenizer.save(tmp_path)
    assert_same_in_tiktoken(tokenizer, tmp_path, TEXTS[:30] if "normalizer" in settings else TEXTS)


@pytest.mark.parametrize("kind", ["bpe", "superbpe"])
def test_and_an_extended_ones(kind, tmp_path):
    base = write_tokenizer(tmp_path / "base.json")
    tokenizer = train_tokenizer(prose(1), kind=kind, vocab_size=1000, extend=base)
    tokenizer.save(tmp_path / "saved")
    assert_same_in_tiktoken(tokenizer, tmp_path / "saved")


def test_nothing_is_left_for_tiktoken_where_it_would_differ(tmp_path, capsys):
    def swap(document):
        merges = document["model"]["merges"]
        merges[0], merges[1] = merges[1], merges[0]

    load_tokenizer(write_tokenizer(tmp_path / "a.json")).save(tmp_path / "saved")
    assert len(list(tmp_path.glob("saved/*tiktoken*"))) == 2
    load_tokenizer(write_tokenizer(tmp_path / "b.json", edit=swap)).save(tmp_path / "saved")
    assert "merging in the order of the ids" in capsys.readouterr().err
    assert not list(tmp_path.glob("saved/*tiktoken*"))
