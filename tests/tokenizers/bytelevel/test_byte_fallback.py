"""SentencePiece BPE models in tokenizer.json form, such as Llama 2's and Gemma's."""

import random
import sys

import pytest
from support.bytelevel import add_token, assert_exact, awkward_texts, write_fallback_tokenizer

from tokenshard.documents.batch import Batch
from tokenshard.tokenizers import load_tokenizer

PLAIN = [*awkward_texts(150), *(unit * 1500 for unit in ["a", " ", "中", "中文", " the", "e🙂"])]
_PARTS = ["▁", "▁", " ", "▂", "\n", "\n\n", "the", "<b>", "<s>", "s>", "e\u0301", "é", "a"]
TEXTS = PLAIN + ["".join(random.Random(n).choices(_PARTS, k=n % 9)) for n in range(400)]

PREPEND = {"type": "Prepend", "prepend": "▁"}
REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
AT_SPACES = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious"}


def metaspace(scheme, split):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


SHAPES = {
    "llama2": ([PREPEND, REPLACE], None),
    "gemma": ([REPLACE], AT_SPACES | {"invert": False}),
    "mistral": ([], metaspace("first", False)),
    "always": ([{"type": "NFC"}], metaspace("always", True)),
    "never": ([], metaspace("never", False)),
    "both": ([REPLACE], metaspace("first", True)),
}


@pytest.fixture
def load(tmp_path):
    def load(shape="llama2", edit=lambda document: None):
        def reshape(document):
            document["normalizer"]["normalizers"], document["pre_tokenizer"] = SHAPES[shape]
            edit(document)

        return load_tokenizer(write_fallback_tokenizer(tmp_path / "tokenizer.json", reshape))

    return load


def add_plain_tokens(document):
    for content in ("\n", "\n\n", "▁▁", "s>"):
        add_token(document, content)
    for content in ("<b>", " the", "e\u0301"):
        add_token(document, content, normalized=True)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("edit", [lambda document: None, add_plain_tokens])
def test_kernel_equals_the_library(load, shape, edit):
    tokenizer = load(shape, edit)
    assert tokenizer.library_reason is None
    assert_exact(tokenizer, TEXTS)


@pytest.mark.parametrize("shape", ["llama2", "gemma"])
def test_ids_decode_to_the_text_without_the_library(load, shape, monkeypatch):
    load(shape)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    tokenizer = load(shape)
    encoded = tokenizer.encode_batch(Batch.from_texts(PLAIN))
    assert tokenizer.decode_batch(encoded).texts() == PLAIN
    assert (tokenizer.bos_id, tokenizer.eos_id, encoded.dropped_bytes) == (1, 2, 0)


def test_it_looks_the_same_as_when_the_library_encodes_it(load):
    def lowercase(document):
        add_plain_tokens(document)
        document["normalizer"] = {"type": "Lowercase"}

    ours, theirs = load(edit=add_plain_tokens), load(edit=lowercase)
    assert "Lowercase" in theirs.library_reason
    assert (ours.kind, ours.token_bytes()) == (theirs.kind, theirs.token_bytes())


def rename(old, new):
    def edit(document):
        vocab = document["model"]["vocab"]
        vocab[new] = vocab.pop(old)

    return edit


def merge_bytes(document):
    model = document["model"]
    model["vocab"]["<0xC3><0xA9>"] = len(model["vocab"])
    model["merges"].append(["<0xC3>", "<0xA9>"])


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (rename("<0x61>", "unused"), None),
        (rename("<0xA9>", "unused"), "no token for the byte 0xa9"),
        (rename("<0xFF>", "a b"), "hold a space"),
        (merge_bytes, "take part in merges"),
        (lambda document: document["model"].update(ignore_merges=True), "ignore_merges"),
        (lambda document: document.update(normalizer=None), "does not write spaces"),
    ],
)
def test_what_the_kernel_cannot_follow_goes_to_the_library(load, edit, reason):
    tokenizer = load(edit=edit)
    assert reason in tokenizer.library_reason if reason else tokenizer.library_reason is None
    assert_exact(tokenizer, TEXTS[-60:])
