"""Character classes as the reference libraries have them, whatever Python's own Unicode version.

The patterns of tiktoken 0.14 and tokenizers 0.23 both follow Unicode 16. Besides the general
categories there are `space` (\\s), `word` (\\w) and `Han`. Three classes follow other versions:
`digit` is what the Digits pre-tokenizer splits off, `normalizable` is what the NFC of tokenizers
knows (Unicode 9), and `normalizable14` is what that of Python 3.11 knows.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

CODE_POINTS = 0x110000
CATEGORIES = [
    major + minor
    for major, minors in {
        "L": "ultmo",
        "M": "nce",
        "N": "dlo",
        "P": "cdseifo",
        "S": "mcko",
        "Z": "slp",
        "C": "cfon",
    }.items()
    for minor in minors
]

TABLES = Path(__file__).with_name("unicode_tables.json")
"""For each class, the lengths of the runs of code points that are in turn outside and inside it.

tools/derive_unicode_tables.py writes it.
"""

Members = NDArray[np.bool_]
"""For each code point, whether it is in a class."""


def members(*names: str) -> Members:
    """Return the union of the named classes. One letter, such as `L`, names all its categories."""
    found = np.zeros(CODE_POINTS, np.bool_)
    for table, runs in _tables().items():
        if table in names or (table in CATEGORIES and table[0] in names):
            for start, stop in runs:
                found[start:stop] = True
    return found


def is_category(name: str) -> bool:
    return any(name in (category, category[0]) for category in CATEGORIES)


def every_code_point() -> str:
    return np.arange(CODE_POINTS, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


def spell(found: Members) -> str:
    """Return the ranges of a class, written to go between the brackets of a Python pattern."""
    edges = np.flatnonzero(np.diff(found, prepend=False, append=False)).reshape(-1, 2)
    return "".join(rf"\U{start:08x}-\U{stop - 1:08x}" for start, stop in edges.tolist())


def ranges(lengths: str) -> list[list[int]]:
    """Return the start and stop of each range of a class, given its stored run lengths."""
    return list(np.cumsum(list(map(int, lengths.split()))).reshape(-1, 2).tolist())


@cache
def _tables() -> dict[str, list[list[int]]]:
    return {name: ranges(lengths) for name, lengths in json.loads(TABLES.read_bytes()).items()}
