"""What is said of inference engines. tools/check_engines.py runs the engines themselves."""

import pytest
from support.bytelevel import add_token, write_tokenizer

from tokenshard import load_tokenizer
from tokenshard.tokenizers import engines
from tokenshard.tokenizers.bytelevel.pretokenizing import patterns

MERGES = [(b"a", b"b"), (b"b", b"c")]
UNREACHABLE = [*MERGES, (b"a", b"bc")]
BOTH = "tokenshard, transformers, tiktoken"


def nfc(document):
    document["normalizer"] = {"type": "NFC"}


def whole_words(document):
    document["model"]["ignore_merges"] = True


@pytest.mark.parametrize(
    ("pattern", "merges", "edit", "expected"),
    [
        (patterns.LLAMA3, MERGES, None, f"{BOTH}, llama.cpp with the pre-tokenizer `llama-bpe`."),
        (patterns.DIGITS, MERGES, None, f"{BOTH}, llama.cpp with the pre-tokenizer `superbpe`."),
        (patterns.O200K, MERGES, None, f"{BOTH}. llama.cpp may give others, since it splits"),
        (patterns.QWEN, MERGES, nfc, "tiktoken (on text in NFC), llama.cpp (on text in NFC) with"),
        (patterns.LLAMA3, UNREACHABLE, None, "transformers. llama.cpp may give others"),
        (patterns.LLAMA3, UNREACHABLE, whole_words, "`llama-bpe`"),
        (patterns.QWEN, UNREACHABLE, None, "transformers, llama.cpp with"),
        (patterns.QWEN, UNREACHABLE, whole_words, "no merge leads"),
        (patterns.QWEN, MERGES, lambda d: add_token(d, "<think>"), "transformers, llama.cpp with"),
        (patterns.QWEN, MERGES, lambda d: add_token(d, "  "), "added tokens might overlap"),
    ],
)
def test_it_names_only_the_engines_that_agree(tmp_path, pattern, merges, edit, expected):
    tokenizer = load_tokenizer(write_tokenizer(tmp_path / "t.json", pattern, edit, merges))
    tokenizer.save(tmp_path / "saved")
    assert expected in engines.summary(tokenizer, list((tmp_path / "saved").iterdir()))
