"""The curation kernels against their plain twins, on seeded text of many scripts and lengths."""

import os
import random

import numpy as np
import pytest

from tokenshard.curation import contamination, reference, signatures
from tokenshard.curation.matching import find_copies
from tokenshard.documents import Batch

CASES = int(os.environ.get("FUZZ_CASES", 1000))
PIECES = [
    *("a", "B", "the ", "The ", "7", "é", "É", "e\u0301", "Σ", "ς", "İ", "ß", "𐐀", "٣", "한"),
    *("語", "カ", "ー", "ก", "\u0e34", "\u0301", "𠀀", "😀", "\U0010ffff"),
    *(" ", " ", " ", ", ", "\n", "\0", "_", "'", "—"),
    *("-", "!", "=", "(", "+", "≠", "\u0338", "\u1112\u1161"),
]


def text(rng):
    """Some cross the 2,048 bytes that the kernels read at a time, with few words or with many."""
    pieces = rng.choices(PIECES, k=rng.choice([0, 1, 4, 12, 30, 60]))
    if rng.random() < 0.1:
        filler = rng.choice(["x", " ", "\u0301", "語", "a ", "+", "-a", "a+"])
        long = filler * (rng.randrange(2030, 2050) // len(filler.encode())) * rng.choice([1, 2])
        pieces.insert(rng.randrange(len(pieces) + 1), long)
    return "".join(pieces)


def test_signatures():
    rng = random.Random(0)
    texts = [text(rng) for _ in range(CASES)]
    batch = Batch.from_texts(["before", *texts]).slice(1, CASES + 1)
    assert contamination.count_words(batch).tolist() == [len(reference.words(t)) for t in texts]
    assert signatures.digests(batch).T.tolist() == [list(reference.digest(t)) for t in texts]
    expected = list(map(reference.bands, texts))
    assert signatures.bands(batch).T.tolist() == expected
    assert signatures.bands(batch, simd=False).T.tolist() == expected


def test_items():
    rng = random.Random(1)
    items = [text(rng) for _ in range(CASES // 3)]
    quotes = [item[rng.choice([0, 0, 9]) : rng.choice([None, -3])] for item in items]
    texts = [f"{text(rng)} {quote} {text(rng)}" for quote in quotes]
    halves = [Batch.from_texts(items[:20]), Batch.from_texts(items[20:])]
    index, ignored = contamination.ItemIndex.build(lambda: halves)
    expected = reference.matched_items(items, texts)
    assert index.find(Batch.from_texts(texts)).tolist() == expected
    assert ignored == sum(len(reference.words(item)) < 8 for item in items)
    assert len(texts) / 10 < expected.count(-1) < len(texts) * 0.9


@pytest.mark.parametrize("near", [False, True])
@pytest.mark.parametrize("memory", [1, 2**30])
def test_matching(tmp_path, near, memory):
    rng, docs = np.random.default_rng(2), 9000
    pool = rng.integers(0, 2**64, 100_000, np.uint64)
    pool[0] = 0
    keys = pool[rng.integers(0, [[80], [80], *[[len(pool)]] * 14], (16, docs))]
    keys[:, rng.random(docs) < 0.4] = keys[:, :1]  # One partition gets far more than its share.

    def pieces(band):
        return np.array_split(keys[:2] if band is None else keys[2 + band], [7, 7, 3000], axis=-1)

    copies, originals, nearly = find_copies(pieces, docs, near, memory, tmp_path).among(0, docs)
    signed = [[tuple(row[:2]), *(row[2:] if near else [])] for row in keys.T.tolist()]
    found = dict(zip(copies, zip(originals, nearly, strict=True), strict=True))
    assert found == reference.copies(signed)
    assert nearly.any() == near
    assert not list(tmp_path.iterdir())
