import math
import unicodedata

import numpy as np
import pytest

from tokenshard.curation import reference, signatures
from tokenshard.curation.contamination import ItemIndex
from tokenshard.documents import Batch


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It's 3.5%, snake_Case!", "it s 3 5 snake case"),
        ("ΟΔΟΣ οδος İÉ e\u0301x", "οδοσ οδοσ ié éx"),
        ("GPU用のコード2つ", "gpu 用 の コ ー ド 2 つ"),
        ("กินข้าว हिन्दी 한국어", "กิ น ข้ า ว हिन्दी 한국어"),
        ("— 😀 …", ""),
    ],
)
def test_words(text, words):
    assert reference.words(text) == words.split()


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        ("if (n < 0) { return n * 2; }", "if (n >= 0) { return n / 2; }", False),
        ("I like C++", "I like C#", False),
        ("return -1", "return 1", False),
        ("if (!done)", "if (done)", False),
        ("WHERE a!=b", "WHERE a=b", False),
        ("It costs $5", "It costs €5", False),
        ("x=a+b*-2", "X = A + B * -2", True),
        ('Well-known - "yes" (it is)! No?', "well known — “yes,” it is... no.", True),
        ("Tiếng Việt 한국어", unicodedata.normalize("NFD", "Tiếng Việt 한국어"), True),
    ],
)
def test_symbols_count_in_near_copies_and_punctuation_does_not(first, second, alike):
    bands = signatures.bands(Batch.from_texts([first, second]))
    assert set(bands[:, 0] == bands[:, 1]) == {alike}


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_an_item_is_found_in_either_normal_form(form):
    item = "Mùa thu này chúng tôi sẽ về thăm quê ngoại"
    index, _ = ItemIndex.build(lambda: [Batch.from_texts([unicodedata.normalize(form, item)])])
    texts = [unicodedata.normalize(each, f"1 + {item}!") for each in ("NFC", "NFD")]
    assert index.find(Batch.from_texts([*texts, "other"])).tolist() == [0, 0, -1]


def test_the_digest_is_murmurhash3():
    batch = Batch.from_texts(["The quick brown fox jumps over the lazy dog"])
    assert signatures.digests(batch)[:, 0].tolist() == [0xE34BBC7BBC071B6C, 0x7A433CA9C49A9347]


@pytest.mark.parametrize(
    ("shared", "own"), [(90, 5), (80, 10), (6, 1), (150, 25), (60, 20), (2, 1), (50, 25), (30, 35)]
)
def test_recall_follows_the_curve(shared, own):
    """Each pair has `shared` 5-grams in common, and each of the two has `own` more."""
    pairs, length = 3000, shared + 4 + 2 * own
    texts = []
    for pair in range(pairs):
        words = list(map(str, range(pair * length, (pair + 1) * length)))
        texts += [" ".join(words[:-own]), " ".join(words[own:])]
    first, second = map(reference.shingles, texts[:2])
    similarity = len(first & second) / len(first | second)
    assert similarity == shared / (shared + 2 * own)

    bands = signatures.bands(Batch.from_texts(texts))
    equal = bands[:, ::2] == bands[:, 1::2]
    for seen, chance in [
        (equal.any(axis=0), 1 - (1 - similarity**8) ** 14),
        (equal, similarity**8),
    ]:
        expected = seen.size * chance
        assert abs(seen.sum() - expected) <= 4 * math.sqrt(expected * (1 - chance)) + 1


def test_unrelated_short_texts_share_no_band():
    """If a band followed only 32 bits of a shingle, about ten of these would."""
    texts = [*map(str, range(300_000)), "", "?", "!", "😀"]
    for band in signatures.bands(Batch.from_texts(texts)):
        assert np.diff(np.sort(band)).all()


def test_the_rules_of_contamination(tmp_path):
    def say(letter, start, stop):
        return " ".join(f"{letter}{number}" for number in range(start, stop))

    items = [say("a", 0, 20), say("b", 0, 12), say("c", 0, 8), say("d", 0, 7), say("a", 0, 30)]
    index, ignored = ItemIndex.build(lambda: [Batch.from_texts(items)])
    index.save(tmp_path / "index")
    cases = {
        f"so: {say('A', 3, 16).replace(' ', ', ')}.": 0,
        f"so {say('a', 3, 15)} on": -1,
        say("a", 10, 23): 4,
        f"so {say('b', 0, 12)} on": 1,
        f"so {say('b', 1, 12)} on": -1,
        say("c", 0, 8): 2,
        f"so {say('d', 0, 7)} on": -1,
    }
    assert ignored == 1
    loaded = ItemIndex.load(tmp_path / "index")
    assert loaded.find(Batch.from_texts(cases)).tolist() == [*cases.values()]
    empty, _ = ItemIndex.build(list)
    assert set(empty.find(Batch.from_texts(cases))) == {-1}
