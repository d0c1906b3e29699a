"""How many bytes of its document each token came from.

Where the tokens spell the document, that is their length. Where a normalizer has changed it, the
two texts are aligned, and bytes that were dropped go to the next token.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tokenshard.audit.alignment import Counts, ends_in_source
from tokenshard.documents import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers import Encoded, Tokenizer

VERSION = 1
"""Raise it whenever a token could get another count."""
MOST = 2**16 - 1


class SourceBytes:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._transform, tokens = tokenizer.transform, tokenizer.plain.token_bytes()
        # An unknown token spells nothing. As a space, it takes a share of the text around it.
        self._spellings = np.array([token or b" " for token in tokens], object)
        self._lengths = np.array([len(token) for token in self._spellings], np.int64)

    def of(self, batch: Batch, encoded: Encoded) -> NDArray[np.uint16]:
        """Return the source bytes of each of `encoded.ids`. A document's counts sum to its size.

        A delimiter counts 0, unless the document has too few tokens to hold all its bytes.
        """
        if self._transform:
            batch = self._transform.apply(batch)
        counts = self._lengths[encoded.ids]
        counts[encoded.offsets[:-1]] = 0
        spans = pairwise(batch.offsets.tolist()), pairwise(encoded.offsets.tolist())
        for (start, stop), (first, last) in zip(*spans, strict=True):
            text, own = batch.text[start:stop].tobytes(), counts[first:last]
            spelled = b"".join(self._spellings[encoded.ids[first + 1 : last]].tolist())
            if spelled != text:
                ends = ends_in_source(spelled, text, np.cumsum(own))
                own[:] = np.diff(ends, prepend=0)
            if self._transform:
                own[:] = np.diff(self._transform.original_places(text, np.cumsum(own)), prepend=0)
            if len(text) > MOST:
                spill(own)
        return counts.astype("<u2")


def spill(counts: Counts) -> None:
    """Cap each count at the uint16 limit, in place, and give the excess to other tokens.

    The excess goes to later tokens first, then to earlier ones, and last to the delimiter.
    """
    if counts.max() <= MOST:
        return
    if counts.sum() > MOST * len(counts):
        raise InputError(
            f"A validation document of {counts.sum():,} bytes has {len(counts) - 1:,} tokens, and "
            f"val_bytes holds at most {MOST:,} bytes a token.\n"
            "Remove the document, or use a tokenizer that keeps its text."
        )
    carried = 0
    for index in [*range(1, len(counts)), *reversed(range(len(counts)))]:
        wanted = int(counts[index]) + carried
        counts[index] = min(wanted, MOST)
        carried = max(wanted - MOST, 0)
