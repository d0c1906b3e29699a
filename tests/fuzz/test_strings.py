"""Batches made from strings hold the bytes that Python's own encoder gives."""

import os
import random
from itertools import accumulate

import pytest

from tokenshard.documents.batch import PADDING, Batch, _strings

CASES = int(os.environ.get("FUZZ_CASES", 1000))
EDGES = "\0a\x7f\x80\xff\u0100\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0001d800\U0010ffff"


def assert_holds(batch, texts):
    encoded = [text.encode() for text in texts]
    assert batch.text.tobytes() == b"".join(encoded) + bytes(PADDING)
    assert batch.offsets.tolist() == [0, *accumulate(map(len, encoded))]


def test_every_code_point_in_strings_of_each_width():
    every = "".join(chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000)
    texts = [every[:128], every[:256], "", every[: 0x10000 - 0x800], every]
    assert_holds(Batch.from_texts(texts), texts)
    assert_holds(Batch(*_strings.pack(texts, PADDING, simd=False)), texts)


def test_random_strings():
    for seed in range(CASES):
        rng = random.Random(seed)
        alphabets = ("a" * rng.choice([0, 99]) + EDGES[: rng.randint(1, 14)] for _ in range(3))
        texts = ["".join(rng.choices(each, k=rng.randrange(70))) for each in alphabets]
        assert_holds(Batch.from_texts(texts), texts)


def test_surrogates_are_joined_or_replaced_without_changing_the_callers_list():
    texts = ["a" * 5000 + "\ud800", "\ud83d\ude42", "🙂\udfff\ud800"]
    assert_holds(Batch.from_texts(texts), ["a" * 5000 + "\ufffd", "🙂", "🙂\ufffd\ufffd"])
    assert texts[1] == "\ud83d\ude42"


def test_subclasses_of_str_are_taken_and_other_types_refused():
    class Odd(str):
        def __len__(self):
            return 1000

    assert_holds(Batch.from_texts([Odd("abc"), Odd("é")]), ["abc", "é"])
    with pytest.raises(TypeError, match="not bytes"):
        Batch.from_texts(["a", b"b"])
