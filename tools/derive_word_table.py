"""Rewrite the table by which curation finds words, from `regex` and Python's lower case.

The table is stored so that every machine finds the same words. A new table can change which
documents are dropped, so raise `WORDS_VERSION` with it.
"""

import json
import sys
from itertools import pairwise

import regex

from tokenshard.curation import words

CHARACTERS = "".join(map(chr, range(sys.maxunicode + 1)))
UNSPACED = r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
CLASSES = {
    "word": r"[\p{L}\p{M}\p{Nd}]",
    "mark": r"\p{M}",
    "alone": rf"[\p{{L}}&&[{UNSPACED}]]",
    # Unicode counts these operators as punctuation, and two accents, typed for quotes, as symbols.
    "symbol": r"[[\p{S}#%&*/@\\\[\]{}]--[\x60\xb4]]",
}


def run_lengths(character_class: str) -> str:
    runs = regex.finditer(f"{character_class}+", CHARACTERS, regex.V1)
    edges = [edge for run in runs for edge in run.span()]
    return " ".join(str(stop - start) for start, stop in pairwise([0, *edges]))


def main() -> None:
    table = {name: run_lengths(members) for name, members in CLASSES.items()}
    letters = regex.findall(CLASSES["word"], CHARACTERS)
    # Both small sigmas have one capital, so they must count as one letter.
    lower = {c: c.lower()[0] for c in letters if c.lower() != c} | {"ς": "σ"}
    table |= {"upper": "".join(lower), "lower": "".join(lower.values())}
    text = json.dumps(table, indent=0, ensure_ascii=False)
    words.TABLE.write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
