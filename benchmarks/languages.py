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
EXPONENT = 1.25
"""Zipf's, in the tail. The distinct words then grow about as the text's size to the power 0.8."""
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
        gaps = [gap] * 870 + [stops[0]] * 60 + [stops[1]] * 40 + [stops[2]] * 18 + [stops[3]] * 3
        gaps += [f" {number} " for number in rng.integers(2030, size=1024 - len(gaps))]
        self.pieces = pa.array([*words, *gaps])
        self.followers = np.minimum(self.ranks(4 * LISTED), LISTED - 1).reshape(LISTED, 4)

    def ranks(self, count):
        uniform = 1 - self.rng.random(count)
        return np.minimum(4 * uniform ** (-1 / (EXPONENT - 1)) - 4, 2.0**50).astype(np.int64)

    def lines(self):
        rng, count = self.rng, WORDS_AT_ONCE
        ranks = self.ranks(count).reshape(8, -1)
        for before, row in pairwise(ranks):
            choice = rng.integers(0, 8, len(row))
            follows = (choice < 4) & (before < LISTED)
            row[follows] = self.followers[before[follows], choice[follows] ** 2 // 3]
        ranks = ranks.T.ravel()
        endings = np.where(ranks < LISTED, -1, ranks // LISTED & LISTED - 1)
        gaps = LISTED + rng.integers(0, 1024, count)
        pieces = np.stack([ranks & LISTED - 1, endings, gaps], axis=1).ravel()
        return self.pieces.take(pieces[pieces >= 0]).buffers()[2].to_pybytes()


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
