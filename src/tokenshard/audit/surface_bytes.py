"""The byte counts in a CaseOps dataset's `*_val_bytes_*` files, as parameter-golf defines them.

A token counts the original bytes of its SentencePiece surface. White space at a document's ends is
in no surface, so these counts can sum to less than the text, unlike those of `source_bytes`.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tokenshard.audit.source_bytes import spill
from tokenshard.documents import Batch
from tokenshard.tokenizers import Encoded, Tokenizer

VERSION = 1
"""Raise it whenever a token could get another count."""


class SurfaceBytes:
    """Counts bytes for a SentencePiece model, with or without a transform. It is thread-safe."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        from tokenshard.tokenizers.sentencepiece import SentencePiece

        assert isinstance(tokenizer.plain, SentencePiece)
        self._model, self._transform = tokenizer.plain, tokenizer.transform

    def of(self, batch: Batch, encoded: Encoded) -> NDArray[np.uint16]:
        """Return a count for each of `encoded.ids`. A delimiter counts 0."""
        if self._transform:
            batch = self._transform.apply(batch)
        counts = np.zeros(len(encoded.ids), np.int64)
        spans = pairwise(batch.offsets.tolist()), pairwise(encoded.offsets.tolist())
        for (start, stop), (first, last) in zip(*spans, strict=True):
            text = batch.text[start:stop].tobytes()
            surfaces = self._model.surfaces(text)
            if self._transform:
                surfaces = self._transform.original_places(text, surfaces)
            counts[first + 1 : last] = surfaces[:, 1] - surfaces[:, 0]
            spill(counts[first:last])
        return counts.astype("<u2")
