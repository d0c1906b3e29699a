"""What a word is, for finding copies and contamination.

A word is a maximal run of letters, marks and digits, in lower case. In scripts that are written
without spaces, each letter is a word, with the marks that follow it. Texts are compared in NFC.
For finding copies, each operator or other symbol is a word too.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents import Batch

WORDS_VERSION = 2
"""Raise it whenever a text could give other words or other hashes."""
TABLE = Path(__file__).with_name("word_table.json")
"""tools/derive_word_table.py writes it. A class is the lengths of the runs outside and in it."""

SIGN = 1 << 29
"""`-` and `!` are punctuation too. They count only before `=` or at the start of an operand."""
MARK = 1 << 30
ALONE = 1 << 31


def composed(batch: Batch) -> Batch:
    """Return the batch in NFC, by tables that do not depend on the Python that runs us."""
    from tokenshard.tokenizers.bytelevel.pretokenizing import nfc

    return nfc.normalize(batch, "tiktoken")


@cache
def letters(symbols: bool = False) -> NDArray[np.uint32]:
    """Return a table by code point: 0 for a word separator, or else its lower case and flags.

    The flags are `SIGN`, `MARK` and `ALONE`.
    """
    from tokenshard.tokenizers.bytelevel.pretokenizing.unicode import CODE_POINTS, ranges

    stored = json.loads(TABLE.read_bytes())
    table = np.zeros(CODE_POINTS, np.uint32)
    for start, stop in ranges(stored["word"]):
        table[start:stop] = np.arange(start, stop)
    table[list(map(ord, stored["upper"]))] = list(map(ord, stored["lower"]))
    for name, flag in (("mark", MARK), ("alone", ALONE)):
        for start, stop in ranges(stored[name]):
            table[start:stop] |= flag
    if symbols:
        for start, stop in ranges(stored["symbol"]):
            table[start:stop] = np.arange(start, stop) | ALONE
        for sign in b"-!":
            table[sign] = sign | SIGN | ALONE
    return table
