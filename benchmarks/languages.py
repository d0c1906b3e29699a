"""Synthetic text in 30 made-up languages, in 16 real scripts. It is not real text.

It imitates what makes real text costly to train on. Words are drawn by Zipf's law from a list with
no end, so the distinct words keep growing with the text. A word is often followed by one of a few
others, so phrases recur. Three scripts have no spaces, and five have combining marks.

    python benchmarks/languages.py FOLDER 2G
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa


def span(first, last):
    return [chr(code) for code in range(first, last + 1)]


def syllables(consonants, vowels, finals=("",)):
    return [c + v + f for f in finals for c in consonants for v in vowels]


def latin(extra):
    return syllables(["", *"bcdfghklmnprstv", "ch", "st", "tr"], f"aeiou{extra}", ["", *"nsrl"])


VOWELS = ["éè", "äü", "áñ", "ãç", "ąę", "ěů", "åø", "ıö", "őű", "ăî", "ơệ", "y", "āē"]
CYRILLIC = syllables("бвгдзклмнпрстхчш", "аеиоуыя", ["", *"йнс"])
ARABIC = syllables(span(0x628, 0x63A) + span(0x641, 0x647), ["", *"اوي"])
HAN = span(0x4E00, 0x4E00 + 3999)
LANGUAGES = {  # Name: syllables, the gap between words, and its share of the text.
    "latin00": (latin(""), " ", 12),
    **{f"latin{number:02}": (latin(extra), " ", 3) for number, extra in enumerate(VOWELS, 1)},
    **{f"cyrillic{number}": (CYRILLIC, " ", 3) for number in range(2)},
    "greek": (syllables("βγδκλμνπρστφχ", "αεηιουάέό", ["", "ς"]), " ", 2),
    "arabic": (ARABIC, " ", 3),
    "hebrew": (syllables(span(0x5D0, 0x5EA), ["", *"וי"]), " ", 2),
    "georgian": (syllables(span(0x10D1, 0x10E5), "აეიოუ"), " ", 1),
    "armenian": (syllables(span(0x562, 0x580), "աեիո"), " ", 1),
    "hangul": (span(0xAC00, 0xD7A3)[::7], " ", 3),
    "devanagari": (syllables(span(0x915, 0x928), ["", *span(0x93E, 0x942)], ["", "ं"]), " ", 3),
    "bengali": (syllables(span(0x995, 0x9A8), ["", *span(0x9BE, 0x9C2)], ["", "ং"]), " ", 2),
    "tamil": (syllables("கசடதநபமயரலவ", ["", *span(0xBBE, 0xBC2), "்"]), " ", 2),
    "khmer": (syllables(span(0x1780, 0x179C), span(0x17B6, 0x17BC), ["", "ំ"]), "\u200b", 1),
    "ethiopic": (span(0x1200, 0x1247), " ", 1),
    "thai": (syllables(span(0xE01, 0xE23), ["า", *span(0xE34, 0xE39)], ["", "่"]), "", 2),
    "han": (HAN, "", 5),
    "kana": (span(0x3041, 0x3093) * 30 + HAN[:1500], "", 3),
}

LISTED = 2**17
"""Words are spelled in advance up to this rank; the rarer ones are compounds of those."""
USUAL_GAPS = 870
"""Of every 1,024. The others are punctuation or numbers."""
WORDS_AT_ONCE = 2**15
FILE_BYTES = 500 * 10**6


class Language:
    def __init__(self, name):
        parts, gap, _ = LANGUAGES[name]
        self.rng = rng = np.random.default_rng(list(name.encode()))
        parts = rng.permutation(parts)
        picks = parts[(len(parts) * rng.random((LISTED, 5)) ** 2.5).astype(int)].tolist()
        most = 1.6 if len(parts) > 1000 else 2.6
        lengths = 1 + (most * np.log(np.arange(LISTED) + 2) / 11 + rng.random(LISTED) - 0.6)
        words = ["".join(row[: max(int(n), 1)]) for row, n in zip(picks, lengths, strict=True)]
        stops = [", ", ". ", ".\n", ": "] if gap else ["，", "。", "。\n", "："]
        gaps = [gap] * USUAL_GAPS + np.repeat(stops, [60, 40, 18, 3]).tolist()
        gaps += [f" {number} " for number in rng.integers(2030, size=1024 - len(gaps))]
        # The usual gap is spelled with its word, which nearly halves the pieces to be joined.
        self.pieces = pa.array([*words, *(word + gap for word in words), *gaps])
        self.followers = np.minimum(self.ranks(4 * LISTED), LISTED - 1).astype(np.int32)

    def ranks(self, count):
        """Zipf's exponent is 1.25 in the tail, so distinct words grow as the text to the 0.8."""
        uniform = 1 - self.rng.random(count)
        return np.minimum(4 / np.square(uniform * uniform) - 4, 2.0**50).astype(np.int64)

    def lines(self):
        rng, count = self.rng, WORDS_AT_ONCE
        ranks = self.ranks(count).reshape(8, -1)
        choices = rng.integers(0, 8, ranks.shape, np.uint8)
        for (before, row), choice in zip(pairwise(ranks), choices[1:], strict=True):
            follows = np.flatnonzero((choice < 4) & (before < LISTED))
            row[follows] = self.followers.take(4 * before[follows] + choice[follows] ** 2 // 3)
        ranks, gaps = ranks.T.ravel(), rng.integers(0, 1024, count, np.uint16)
        compounds, stops = np.flatnonzero(ranks >= LISTED), np.flatnonzero(gaps >= USUAL_GAPS)
        sizes = 1 + (ranks >= LISTED) + (gaps >= USUAL_GAPS)
        ends = np.cumsum(sizes)
        starts, pieces = ends - sizes, np.empty(ends[-1], np.int32)
        pieces[starts] = ranks & LISTED - 1
        pieces[starts[compounds] + 1] = ranks[compounds] // LISTED & LISTED - 1
        pieces[ends - 1] += LISTED
        pieces[ends[stops] - 1] = 2 * LISTED + gaps[stops].astype(np.int32)
        return self.pieces.take(pieces).buffers()[2].to_pybytes()


def write_language(folder, name, size):
    language, number = Language(name), 0
    (folder / name).mkdir(parents=True, exist_ok=True)
    while size > 0:
        with (folder / name / f"{number:03}.txt").open("wb") as file:
            while size > 0 and file.tell() < FILE_BYTES:
                text = language.lines()
                end = text.find(b"\n", size) + 1 or text.rfind(b"\n") + 1
                size -= file.write(text[:end])
        number += 1


def write(folder, size, processes=2):
    """A folder of text files for each language, `size` bytes in all."""
    total = sum(share for _, _, share in LANGUAGES.values())
    sizes = [size * share // total for _, _, share in LANGUAGES.values()]
    with ProcessPoolExecutor(processes) as pool:
        list(pool.map(write_language, [Path(folder)] * len(sizes), LANGUAGES, sizes))
    return Path(folder)


def main():
    from tokenshard.units import parse_size

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("size", type=parse_size)
    flags = parser.parse_args()
    write(flags.folder, flags.size)


if __name__ == "__main__":
    main()
