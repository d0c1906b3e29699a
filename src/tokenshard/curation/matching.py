"""Finds, for every document, the earliest one that it copies, within a memory budget.

The digests are matched first, and then one band after another. If a band has too many entries for
one table, they are parted by their leading bits into a scratch file, and matched a partition at a
time. Each entry is written and read once, so time grows in step with the documents.
"""

import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from tokenshard.curation import _copies
from tokenshard.curation.arrays import scratch_array
from tokenshard.curation.signatures import BANDS, Hashes

_NEAR = 1 << 62
"""Added to a match that is not exact, so that an exact one always ranks before it."""
_NONE = 2**64 - 1
_BLOCK_PARTITIONS = 8
"""Entries are partitioned in blocks the size of this many partitions."""
_ENTRY_BYTES = 24 * (3 * _BLOCK_PARTITIONS + 3)
"""The most that an entry of a partition costs, in the blocks and in the table."""
_CACHED_ENTRIES = 2**17
"""A table for this many stays in the processor's cache."""

Keys = Callable[[int | None], Iterable[Hashes]]
"""Gives all documents' keys in order, in pieces: their digests for None, and else that band."""


@dataclass(frozen=True)
class Copies:
    """What matching found. Documents are numbered from 0, in the order of their keys."""

    _earliest: Hashes

    def among(self, start: int, stop: int) -> tuple[NDArray[np.int64], ...]:
        """Return the copies among these documents, counted from `start`, and what each matched.

        The third array is 1 where the match is near, and 0 where it is exact.
        """
        found = self._earliest[1 + start : 1 + stop]
        copies = np.flatnonzero(found != _NONE)
        near, original = np.divmod(found[copies].astype(np.int64), _NEAR)
        return copies, original - 1, near


def find_copies(keys: Keys, docs: int, near: bool, memory: int, scratch: Path) -> Copies:
    """Match each of `docs` documents to the first with its text, or else with one of its bands.

    The result is the same for any `memory`, which is in bytes.
    """
    scratch.mkdir(parents=True, exist_ok=True)
    earliest = scratch_array(1 + docs, memory // 2, scratch)
    earliest.fill(_NONE)
    # Partitions grow with the root of the corpus, so that each read is of thousands of entries.
    wanted = max(_CACHED_ENTRIES, math.isqrt(docs << 9))
    size = max(min(wanted, memory // 2 // _ENTRY_BYTES, docs), 1024)
    count = -(-docs // size)
    with tempfile.TemporaryFile(dir=scratch) as spill:
        for band in [None, *range(BANDS if near else 0)]:
            width = 3 if band is None else 2
            table = np.empty((3 * size, width), np.uint64)
            blocks = _blocks(keys(band), _BLOCK_PARTITIONS * size, width)
            for partition in _parted(blocks, count, spill) if count > 1 else [blocks]:
                table.fill(0)
                for entries in partition:
                    _copies.match(entries, table, earliest, 0 if band is None else _NEAR)
    return Copies(earliest)


def _blocks(pieces: Iterable[Hashes], size: int, width: int) -> Iterator[Hashes]:
    """Yield rows of a key and its document's number, `size` at a time, in one reused array."""
    block, filled, number = np.empty((size, width), np.uint64), 0, 1
    for piece in map(np.atleast_2d, pieces):
        while count := min(piece.shape[1], size - filled):
            rows = block[filled : filled + count]
            for word, values in enumerate(piece):
                rows[:, word] = values[:count]
            rows[:, -1] = np.arange(number, number + count, dtype=np.uint64)
            piece, filled, number = piece[:, count:], filled + count, number + count
            if filled == size:
                yield block
                filled = 0
    if filled:
        yield block[:filled]


def _parted(blocks: Iterable[Hashes], count: int, spill: IO[bytes]) -> Iterator[Iterator[Hashes]]:
    """Yield each of `count` partitions in pieces, since many copies can make one very large."""
    spill.seek(0)
    places, width = [], 0
    for block in blocks:
        grouped, starts = np.empty_like(block), np.zeros(count + 1, np.int64)
        _copies.partition(block, grouped, starts)
        width = block.shape[1]
        places.append(spill.tell() + 8 * width * starts)
        spill.write(grouped.data)
    spill.flush()

    def pieces(partition: int) -> Iterator[Hashes]:
        for place in places:
            start, stop = place[partition : partition + 2].tolist()
            data = os.pread(spill.fileno(), stop - start, start)
            yield np.frombuffer(data, np.uint64).reshape((stop - start) // 8 // width, width)

    yield from map(pieces, range(count))
