"""The sequential order: documents one after another, as their files give them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tokenshard.formats import Piece
from tokenshard.formats.origins import Origins
from tokenshard.layout.folders import MAX_SHARDS, Placed, ShardPlan
from tokenshard.layout.spool import Spool
from tokenshard.sources.chunks import Chunk, Excerpt

if TYPE_CHECKING:  # A shard's job starts faster without this import.
    from tokenshard.sources.files import ScannedFile


class Slice(NamedTuple):
    """Tokens `start` to `stop` of a chunk."""

    chunk: Chunk
    start: int
    stop: int
    file: str = ""
    """The `content` hash of the chunk's file."""
    before: int = 0
    """The number of tokens in that file before the chunk."""


def slices_of(spool: Spool, excerpts: Iterable[Excerpt]) -> Iterator[Slice]:
    for chunk, first, stop in excerpts:
        yield Slice(chunk, *spool.index(chunk).offsets[[first, stop]].tolist())


def divide(slices: Iterable[Slice], sizes: Iterable[int]) -> Iterator[list[Slice]]:
    """Cut a stream of slices into consecutive runs, whose token counts are `sizes`."""
    stream, rest = (each for each in slices if each.start < each.stop), None
    for size in sizes:
        run = []
        while size:
            whole = rest or next(stream)
            middle = min(whole.start + size, whole.stop)
            run.append(whole._replace(stop=middle))
            rest = whole._replace(start=middle) if middle < whole.stop else None
            size -= middle - whole.start
        yield run


def content(slices: Sequence[Slice]) -> list[tuple[str, int, int]]:
    """Describe slices as token ranges of their files, which do not depend on the chunking."""
    places: list[tuple[str, int, int]] = []
    for _, start, stop, file, before in slices:
        start += before
        if places and (places[-1][0], places[-1][2]) == (file, start):
            start = places.pop()[1]
        places.append((file, start, before + stop))
    return places


@dataclass
class Split:
    """One split's stream of tokens, and where its shards begin."""

    shard_size: int
    whole_documents: bool
    cap: int | None = None
    slices: list[Slice] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    shards: int = 0
    """An upper bound on the shard count. If documents stay whole, a long one can make it fewer."""
    docs: int = 0
    tokens: int = 0

    @property
    def full(self) -> bool:
        return self.cap is not None and self.tokens >= self.cap

    def add(self, whole: Slice, offsets: np.ndarray) -> None:
        """Append the documents that begin at these offsets of a chunk, as far as the cap."""
        if self.full or len(offsets) < 2:
            return
        start, size = int(offsets[0]), self.shard_size
        offsets = offsets - start + self.tokens
        end = int(offsets[-1] if self.cap is None else min(offsets[-1], self.cap))
        starts = np.arange(-(-self.tokens // size) * size, end, size)
        self.shards += len(starts)
        # Beyond the limit the build will be refused, so the shards are only counted.
        if self.shards <= MAX_SHARDS:
            moved = offsets[np.searchsorted(offsets, starts)] if self.whole_documents else starts
            self.starts += moved.tolist()
        self.slices.append(whole._replace(start=start, stop=start + end - self.tokens))
        self.tokens = end
        self.docs += int(np.searchsorted(offsets, end)) if self.full else len(offsets) - 1

    @property
    def bounds(self) -> list[int]:
        """The position at which each shard begins, and then the token count."""
        return [*sorted({start for start in self.starts if start < self.tokens}), self.tokens]


def fill(
    val: Split,
    train: Split,
    files: Iterable["ScannedFile"],
    val_docs: int,
    spool: Spool,
    threads: int,
) -> tuple[list["ScannedFile"], int]:
    """Give `val` the first `val_docs` documents and `train` the rest, until its cap is reached.

    No file beyond the cap is read. Return the files that were taken, and the number of bytes that
    the tokenizer dropped from them.
    """
    taken, dropped_bytes, stream = [], 0, iter(files)
    while (val.docs < val_docs or not train.full) and (scanned := next(stream, None)):
        taken.append(scanned)
        before = 0
        for chunk in scanned.chunks:
            if val.docs == val_docs and train.full:
                break
            index, held = spool.index(chunk, threads), min(val_docs - val.docs, chunk.span.docs)
            whole = Slice(chunk, 0, index.tokens, scanned.content, before)
            val.add(whole, index.offsets[: held + 1])
            train.add(whole, index.offsets[held:])
            before += index.tokens
            dropped_bytes += index.dropped_bytes
    return taken, dropped_bytes


@dataclass(frozen=True)
class SequentialShard(ShardPlan):
    """A shard of consecutive slices.

    Writing it deletes the chunks that no other shard uses, so disk use stays near the output's
    size.
    """

    slices: list[Slice]

    def placements(self) -> Iterator[Placed]:
        before = 0
        for name, (chunk, start, stop, _, _) in zip(self.names, self.slices, strict=True):
            offsets = self.spool.index(chunk).offsets
            first, last = np.searchsorted(offsets, [start, stop])
            documents = np.arange(first - (offsets[first] > start), last)
            yield Placed(name, chunk, documents, offsets[documents] - start + before)
            before += stop - start

    def origins(self) -> Iterator[Origins]:
        """Yield the origins one chunk at a time, since the placements are already in order."""
        return self._placed_origins(self.spool.lines)

    def pieces(self, threads: int) -> Iterator[Piece]:
        for chunk, start, stop, _, _ in self.slices:
            yield from self.spool.read(chunk, start, stop, threads)
            if stop - start == self.spool.index(chunk).tokens:
                self.spool.release(chunk)
