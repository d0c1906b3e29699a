"""Rewrite the byte-level scanners' Unicode tables, by asking the tokenizers library.

Run it when a new release of that library or of tiktoken fails the tests of every code point.
"""

import json
import sys
import unicodedata
from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise

from tokenizers import Regex, normalizers, pre_tokenizers

from tokenshard.tokenizers.bytelevel.pretokenizing import unicode

CHARACTERS = [chr(code) for code in range(unicode.CODE_POINTS) if not 0xD800 <= code < 0xE000]


def matching(character_class: str) -> str:
    others = Regex(f"[^{character_class}]+")
    return str(normalizers.Replace(others, "").normalize_str("".join(CHARACTERS)))


def split_as_digits() -> list[str]:
    pieces = pre_tokenizers.Digits(individual_digits=True).pre_tokenize_str("aa".join(CHARACTERS))
    return [piece for piece, _ in pieces if len(piece) == 1]


def normalizable(decompose: Callable[[str], str]) -> set[str]:
    """Characters that decompose, are part of a decomposition, or are reordered as marks."""
    found: set[str] = set()
    for character in CHARACTERS:
        # The marks of the highest and lowest combining class swap unless a starter parts them.
        between_marks = f"\u0345{character}\u0334"
        if decompose(between_marks) != between_marks:
            found.update(character, decompose(character))
    return found


def run_lengths(members: Iterable[str]) -> str:
    codes = set(map(ord, members))
    edges = sorted(codes ^ {code + 1 for code in codes})
    return " ".join(str(stop - start) for start, stop in pairwise([0, *edges]))


def main() -> None:
    if unicodedata.unidata_version != "14.0.0":
        sys.exit("Run this with Python 3.11, which has Unicode 14.")
    tables: dict[str, Iterable[str]] = {
        name: matching(rf"\p{{{name}}}") for name in unicode.CATEGORIES
    }
    tables |= {"space": matching(r"\s"), "word": matching(r"\w")}
    tables |= {"digit": split_as_digits(), "Han": matching(r"\p{Han}")}
    tables["normalizable"] = normalizable(normalizers.NFD().normalize_str)
    tables["normalizable14"] = normalizable(partial(unicodedata.normalize, "NFD"))
    encoded = {name: run_lengths(members) for name, members in tables.items()}
    unicode.TABLES.write_text(json.dumps(encoded, indent=0) + "\n")


if __name__ == "__main__":
    main()
