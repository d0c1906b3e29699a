"""The patterns in wide use, and which scanner does the work of each."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache
from itertools import product
from typing import Literal

from tokenshard.errors import InputError, suggest

Dialect = Literal["tokenizers", "tiktoken"]
"""Whose reading of a pattern applies. They differ on `$` and `{1,3}+`; Python reads as tiktoken."""
DIALECTS_DIFFER = r"[\d,]\}\+|\$"

_SPACES = r"\s+(?!\S)|\s+"
_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_PREFIX = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def _cased(suffix: str, digits: str) -> str:
    return (
        rf"{_PREFIX}{_UPPER}*{_LOWER}+{suffix}|{_PREFIX}{_UPPER}+{_LOWER}*{suffix}"
        rf"|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|\s*[\r\n]+|{_SPACES}"
    )


def _with_marks(pattern: str) -> str:
    """Rewrite a pattern so that combining marks count as letters, and not as punctuation."""
    pattern = pattern.replace(r"\p{L}+", r"[\p{L}\p{M}]+")
    return pattern.replace(r"[^\s\p{L}\p{N}]", r"[^\s\p{L}\p{M}\p{N}]")


GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|{_SPACES}"
R50K = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"
"""tiktoken's spelling of `GPT2`."""
CL100K = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)
"""This is in tiktoken's dialect. Unlike `LLAMA3`, it keeps a document's final white space whole."""
LLAMA3 = (
    rf"{_CONTRACTIONS}|{_PREFIX}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*"
    rf"|\s*[\r\n]+|{_SPACES}"
)
QWEN = LLAMA3.replace("{1,3}", "")
QWEN35 = _with_marks(QWEN)
O200K = _cased(f"{_CONTRACTIONS}?", r"\p{N}{1,3}")
"""Also known as GPT-4o's pattern."""
TEKKEN = _cased("", r"\p{N}")
KIMI = r"[\p{Han}]+|" + O200K.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace("/]", "]")
SUPERBPE_STAGE1 = _cased("", r"\p{N}{1,3}")
SUPERBPE_STAGE2 = r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)"
SUPERBPE_STAGE2_MARKS = _with_marks(SUPERBPE_STAGE2)
DIGITS = r"\d{1,3}(?=(?:\d{3})*(?!\d))|\p{N}+"
"""Cuts numbers into threes from the right, and nothing else, as llama.cpp's `superbpe` does."""
DIGIT_GROUPS = r"(?=(\d{3})+(?!\d))"
"""SuperBPE's first releases cut a number into threes from the right."""

_CJK = "\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff"
_ASCII_WORD = r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
DEEPSEEK_SPLITS = (
    r"\p{N}{1,3}",
    f"[{_CJK}]+",
    _ASCII_WORD + "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*"
    f"|\\s*[\r\n]+|{_SPACES}",
)
_CJK_LETTER, _CJK_UNASSIGNED = rf"[\p{{L}}\p{{M}}&&{_CJK}]", rf"[\p{{Cn}}&&{_CJK}]"
DEEPSEEK = (
    rf"\p{{N}}{{1,3}}|{_CJK_UNASSIGNED}?{_CJK_LETTER}+|[\p{{P}}\p{{S}}&&{_CJK}]+"
    rf"|(?:{_CJK_UNASSIGNED}(?!{_CJK_LETTER}))+|{_ASCII_WORD}"
    rf"|[^\r\n\p{{L}}\p{{P}}\p{{S}}\p{{N}}{_CJK}]?[\p{{L}}\p{{M}}&&[^{_CJK}]]+"
    rf"| ?[\p{{P}}\p{{S}}&&[^{_CJK}]]+[\r\n]*|\s*[\r\n]+|\s+(?![^\s\p{{N}}{_CJK}])|\s+"
)
"""One pattern that cuts where those three do in turn: the third, on each side of `_CJK`."""

_EITHER = {"o200k": O200K, "llama3": LLAMA3, "qwen2": QWEN, "qwen35": QWEN35}
_NAMED: dict[Dialect, dict[str, str]] = {
    "tiktoken": {"gpt2": R50K, "cl100k": CL100K, **_EITHER},
    "tokenizers": {"gpt2": GPT2, "cl100k": LLAMA3, **_EITHER},
}
SUPERWORD_NAMES = {"marks": SUPERBPE_STAGE2_MARKS, "authors": SUPERBPE_STAGE2, "digits": DIGITS}


def spelled_out(pattern: str, dialect: Dialect, more_names: Mapping[str, str] = {}) -> str:
    """Return the regular expression for a user's pattern, which may be a built-in name.

    A bare word that is not a known name is refused, since it is never meant literally.
    """
    named = {**more_names, **_NAMED[dialect]}
    if pattern not in named and re.fullmatch(r"[\w-]{2,}", pattern):
        raise InputError(
            f"No pattern is called {pattern!r}.\n{suggest(pattern, named)} "
            "Or give a regular expression."
        )
    return named.get(pattern, pattern)


class Family(IntEnum):
    """Patterns that one scanner serves. `_match.pxd` has the same numbers."""

    WHOLE = 0
    LINES = 1
    NUMBERS = 2
    DIGITS = 3
    GPT2 = 4
    CL100K = 5
    O200K = 6
    SUPERWORD = 7
    KIMI = 8
    THOUSANDS = 9
    DEEPSEEK = 10


@dataclass(frozen=True)
class Grammar:
    """A scanner and its options."""

    family: Family
    max_digits: int = 0
    """The longest run of digits in a pretoken; 0 is no limit."""
    contractions: bool = False
    """O200K: a word takes a following `'s`, `'ll` and so on."""
    whole_last_space: bool = False
    """CL100K: the white space that ends a document is not cut after its last newline."""
    marks: bool = False
    """CL100K and SUPERWORD: marks count as letters."""

    @property
    def leaves_gaps(self) -> bool:
        """Whether some text matches no branch of the pattern."""
        return self.family in (Family.NUMBERS, Family.SUPERWORD, Family.THOUSANDS, Family.DEEPSEEK)


def recognise(pattern: str, dialect: Dialect) -> Grammar | None:
    return _spellings(dialect).get(pattern)


@cache
def _spellings(dialect: Dialect) -> dict[str, Grammar]:
    gpt2 = Grammar(Family.GPT2)
    known = {GPT2: gpt2, GPT2.replace("'s|'t|'re|'ve|'m|'ll|'d", "'(?:[sdmt]|ll|ve|re)"): gpt2}
    if dialect == "tiktoken":
        known |= {R50K: gpt2, CL100K: Grammar(Family.CL100K, 3, whole_last_space=True)}
    known[DIGITS] = Grammar(Family.THOUSANDS)
    known[DEEPSEEK] = Grammar(Family.DEEPSEEK, 3)
    known[KIMI] = Grammar(Family.KIMI, 3, contractions=True)
    for repeat, most in {"": 1, "{1}": 1, "{1,2}": 2, "{1,3}": 3, "+": 0}.items():
        digits = rf"\p{{N}}{repeat}"
        known[digits] = Grammar(Family.NUMBERS, most)
        known[SUPERBPE_STAGE2.replace("{1,3}", repeat)] = Grammar(Family.SUPERWORD, most)
        known[_cased("", digits)] = cased = Grammar(Family.O200K, most)
        known[_cased(f"{_CONTRACTIONS}?", digits)] = replace(cased, contractions=True)
        for branches in product(
            [_CONTRACTIONS, r"'(?i:[sdmt]|ll|ve|re)"],
            [rf"{_PREFIX}\p{{L}}+", rf"{_PREFIX}+\p{{L}}+"],
            [digits],
            [r" ?[^\s\p{L}\p{N}]+[\r\n]*", r" ?[^\s\p{L}\p{N}]++[\r\n]*"],
            [r"\s*[\r\n]+", r"\s*[\r\n]"],
            [_SPACES],
        ):
            known["|".join(branches)] = Grammar(Family.CL100K, most)
    for pattern, grammar in list(known.items()):
        if grammar.family in (Family.CL100K, Family.SUPERWORD) and "]?+" not in pattern:
            known[_with_marks(pattern)] = replace(grammar, marks=True)
    # Some files hold the two line ends themselves, not their escapes.
    return known | {pattern.replace(r"\r\n", "\r\n"): each for pattern, each in known.items()}
