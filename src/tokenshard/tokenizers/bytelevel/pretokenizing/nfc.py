"""NFC normalization, as each reference library performs it.

The tokenizers library knows Unicode 9. Models that ship a rank file call Python's `unicodedata`,
for which we take Unicode 14, so that the ids do not depend on the Python that runs us. A
character's normalization never changes, so either is Python's data without the newer characters.
"""

import unicodedata
from functools import cache

import numpy as np

from tokenshard.documents.batch import Batch
from tokenshard.tokenizers.bytelevel.pretokenizing import unicode
from tokenshard.tokenizers.bytelevel.pretokenizing._nfc import Composer
from tokenshard.tokenizers.bytelevel.pretokenizing.patterns import Dialect

_KNOWN: dict[Dialect, str] = {"tokenizers": "normalizable", "tiktoken": "normalizable14"}
_HANGUL_SYLLABLES = slice(0xAC00, 0xD7A4)


def normalize(batch: Batch, dialect: Dialect = "tokenizers") -> Batch:
    """Return the batch in NFC: the same object, if it already is. This releases the GIL."""
    return composer(dialect).normalize(batch)


@cache
def composer(dialect: Dialect, simd: bool = True) -> Composer:
    known = unicode.members(_KNOWN[dialect])
    known[_HANGUL_SYLLABLES] = False
    classes, decompositions, compositions, excluded = {}, {}, {}, []
    for code in np.flatnonzero(known).tolist():
        character = chr(code)
        if combining := unicodedata.combining(character):
            classes[code] = combining
        if (parts := unicodedata.normalize("NFD", character)) == character:
            continue
        decompositions[code] = parts
        if unicodedata.normalize("NFC", character) == character:
            first, second = (int(each, 16) for each in unicodedata.decomposition(character).split())
            compositions[first, second] = code
        else:
            excluded.append(code)
    return Composer(classes, decompositions, compositions, excluded, simd)
