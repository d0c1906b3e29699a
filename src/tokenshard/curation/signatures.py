"""The hashes by which copies are found. Each function gives a column for each document."""

import numpy as np
from numpy.typing import NDArray

from tokenshard.curation import _copies
from tokenshard.curation.words import composed, letters
from tokenshard.documents import Batch

SHINGLE_WORDS = 5
BANDS = 14
ROWS = 8

Hashes = NDArray[np.uint64]


def digests(batch: Batch) -> Hashes:
    """Return the two halves of each text's 128-bit hash."""
    out = np.empty((2, len(batch)), np.uint64)
    _copies.digests(batch.text, batch.offsets, out)
    return out


def bands(batch: Batch, simd: bool = True) -> Hashes:
    """Return a hash of each band of each document's MinHash over word 5-grams.

    At Jaccard similarity s, two documents have an equal band with chance 1 - (1 - s^8)^14.
    """
    out = np.empty((BANDS, len(batch)), np.uint64)
    batch = composed(batch)
    _copies.bands(batch.text, batch.offsets, letters(symbols=True), out, simd)
    return out
