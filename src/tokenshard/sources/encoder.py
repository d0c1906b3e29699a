"""What the choosing of documents needs to know of their encoding."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenshard.ops import in_context
from tokenshard.recipes.source import Source
from tokenshard.sources.chunks import Chunk

Context = Mapping[str, Any] | None
"""The build's settings that operations on encoding may need, or None if nothing is encoded."""


@dataclass(frozen=True)
class Encoder:
    context: Context = None
    token_counts: Callable[[Sequence[Chunk]], Iterable[NDArray[np.int64]]] | None = None
    """Counts each document's tokens. Estimates and samples have none, and so ignore lengths."""

    def to_encode(self, source: Source, chunks: list[Chunk]) -> list[Chunk]:
        """Return the chunks with their operations."""
        if self.context is None:
            return chunks
        kinds = {chunk.file.has_chats for chunk in chunks}
        ops = {chats: in_context(source.encoding, self.context, chats) for chats in kinds}
        return [replace(c, ops=own) if (own := ops[c.file.has_chats]) else c for c in chunks]

    def fitting(self, source: Source, chunks: list[Chunk]) -> list[Chunk]:
        """Return each chunk with only its documents of the source's lengths."""
        if not (self.token_counts and source.criteria.has_lengths):
            return chunks
        counts = self.token_counts(self.to_encode(source, [c for c in chunks if c.docs]))
        masks = map(source.criteria.fits, counts)
        return [chunk.select(next(masks)) if chunk.docs else chunk for chunk in chunks]
