"""A shard of documents that come one after another, as their files give them."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tokenshard.engine.tasks import Reservation
from tokenshard.formats import Piece
from tokenshard.formats.origins import Origins
from tokenshard.layout.folders import ShardPlan
from tokenshard.sources.chunks import Chunk

_SLOW_READING = 100e6
"""The bytes of text that a slow node reads in a second."""


class Slice(NamedTuple):
    """Tokens `start` to `stop` of a chunk."""

    chunk: Chunk
    start: int
    stop: int
    source: str = ""


def divide(slices: Iterable[Slice], sizes: Iterable[int]) -> Iterator[list[Slice]]:
    """Cut a stream of slices into consecutive lists, whose token counts are `sizes`."""
    stream, rest = (each for each in slices if each.start < each.stop), None
    for size in sizes:
        own = []
        while size:
            whole = rest or next(stream)
            middle = min(whole.start + size, whole.stop)
            own.append(whole._replace(stop=middle))
            rest = whole._replace(start=middle) if middle < whole.stop else None
            size -= middle - whole.start
        yield own


@dataclass(frozen=True)
class SequentialShard(ShardPlan):
    """Writing it releases the chunks that no other shard uses, so the disk holds them only once."""

    slices: list[Slice]

    def origins(self) -> Iterator[Origins]:
        numbers, before = {name: number for number, name in enumerate(self.names)}, 0
        for chunk, start, stop, source in self.slices:
            offsets = self.spool.index(chunk).offsets
            first, last = np.searchsorted(offsets, [start, stop])
            docs = np.arange(first - (offsets[first] > start), last)
            docs = docs[offsets[docs] < offsets[docs + 1]]  # One with no tokens has no position.
            files = np.full(len(docs), numbers[source, chunk.file.name], np.int32)
            yield Origins(
                offsets[docs] - start + before, self.names, files, chunk.facts()["line"][docs]
            )
            before += stop - start

    def pieces(self, threads: int) -> Iterator[Piece]:
        with ThreadPoolExecutor(1) as releasing:  # Deleting a file can wait for the disk.
            for chunk, start, stop, _ in self.slices:
                yield from self.spool.read(chunk, start, stop, threads)
                if stop - start == self.spool.index(chunk).tokens:
                    releasing.submit(self.spool.release, chunk)

    def resources(self) -> Reservation:
        """If its chunks are gone, it reads each one's whole span, however little it takes of it."""
        seconds = sum(each.chunk.span.text_bytes for each in self.slices) / _SLOW_READING
        return Reservation(super().resources().seconds + seconds)
