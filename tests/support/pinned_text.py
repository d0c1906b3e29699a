"""Seeded documents on which reference programs were run. Any change here voids their hashes.

Only `Random.random` is used: Python promises the same sequence from it in every version.
"""

import json
import random

_SYLLABLES = [start + vowel for start in ["", *"bdfklmnprstv", "th", "st"] for vowel in "aeiouy"]
_GAPS = [*[" "] * 40, ", ", ", ", ". ", ". ", ": ", "'s ", "-", "\n", ".\n\n", "  ", "\t", " \r\n"]
_ODDITIES = [
    *("1984", "3.14", "I", "URLs", "iPhone", "McDonald", "DÉJÀ", "E\u0301te\u0301", "Straße"),
    *("世界", "Привет", "🙂", "ﬁn", "ＡＢ", "½", "ﷺ", "\xa0", "\u200b", "\0", "\x01", "▁", "<s>"),
    *("\ue001", "\ue002A", "a\ue003", "\ue004\ue004"),
]
_EDGES = ["", " ", "\n Padded \0\t", "Skipped \u2585 in training", "A " * 1000, "long " * 1000]
"""The last two are too long for sentencepiece's trainer, the first of them only under CaseOps."""


def documents(count=240):
    rng = random.Random(2026)

    def pick(choices, skew=1):
        return choices[int(len(choices) * rng.random() ** skew)]

    lexicon = ["".join(pick(_SYLLABLES) for _ in range(pick([1, 2, 3]))) for _ in range(900)]
    cases = [*[str.lower] * 20, *[str.title] * 4, str.upper, lambda word: word + word.title()]

    def word():
        return pick(_ODDITIES) if rng.random() < 0.04 else pick(cases)(pick(lexicon, skew=4))

    texts = ["".join(word() + pick(_GAPS) for _ in range(pick(range(150)))) for _ in range(count)]
    return [*texts[:3], *_EDGES, *texts[3:], *_EDGES]


def jsonl():
    return "".join(json.dumps({"text": text}) + "\n" for text in documents())
