"""Counting the bytes of source text that each validation token stands for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tokenshard.audit.source_bytes import SourceBytes
from tokenshard.audit.surface_bytes import SurfaceBytes
from tokenshard.documents import Documents
from tokenshard.engine.tasks import Reservation
from tokenshard.formats import Delimiters, Piece
from tokenshard.layout.folders import ShardPlan
from tokenshard.layout.sequential import Slice
from tokenshard.shards.boundaries import frame_counts
from tokenshard.shards.encoding import Encoding, spliced

_SLOW_TOKENS_PER_SECOND = 50e3


@dataclass(frozen=True)
class ByteCountShard(ShardPlan):
    """A shard that holds, for each token of a validation shard, the bytes that it came from."""

    rule = "val_bytes"

    slices: list[Slice]
    delimiters: Delimiters
    by_surface: bool = False
    """Whether to count as parameter-golf's byte sidecars do."""

    def resources(self) -> Reservation:
        return Reservation(self.tokens / _SLOW_TOKENS_PER_SECOND)

    def pieces(self, threads: int) -> Iterator[Piece]:
        tokenizer = self.spool.tokenizer.loaded
        measure = SurfaceBytes(tokenizer) if self.by_surface else SourceBytes(tokenizer)
        for chunk, start, stop, _ in self.slices:
            offsets = self.spool.index(chunk).offsets
            first = int(np.searchsorted(offsets, start, "right")) - 1
            at, encoding = int(offsets[first]), Encoding(tokenizer, chunk.ops)
            for rows in Documents([chunk.part(first, int(offsets.searchsorted(stop)))]).rows():
                encoded = encoding.encode_pieces(pieces := encoding.pieces(rows))
                counted = spliced(pieces, replace(encoded, ids=measure.of(pieces.texts, encoded)))
                counts = frame_counts(counted, self.delimiters).ids
                yield Piece(counts[max(start - at, 0) : stop - at], np.zeros(0, np.int64))
                at += len(counts)
