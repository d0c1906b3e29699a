"""The lengths of each group's documents, in the order of their keys.

No two keys of a group are equal, so the order is the same however the work is divided.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tokenshard.layout.gathering import within
from tokenshard.layout.mixing import KeyRange, Lengths
from tokenshard.layout.spool import EncodeRange, Spool
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.chunks import Chunk
from tokenshard.sources.sort_keys import KEYS
from tokenshard.sources.streams import Group

_RANGE_DOCS, _RANGE_TEXT_BYTES = 2**14, 2**26
_SORTED_DOCS = 2**22
"""The approximate number of documents that are sorted in memory at once."""
_UNSPILLED_BYTES = 2**26
_PAIR = np.dtype([("key", "<u8"), ("length", "<i8")])


def even_bounds(high: int, parts: int) -> list[int]:
    """Return the bounds that divide the keys below `high` into `parts` equal ranges."""
    return [high * number // parts for number in range(parts + 1)]


@contextmanager
def spill_in(scratch: Path) -> Iterator[IO[bytes]]:
    """Yield an anonymous temporary file, which stays in memory while it is small."""
    scratch.mkdir(parents=True, exist_ok=True)
    with SpooledTemporaryFile(_UNSPILLED_BYTES, dir=str(scratch)) as file:
        yield file


def _read(file: IO[bytes], dtype: np.dtype[Any], first: int, stop: int) -> NDArray[Any]:
    file.seek(first * dtype.itemsize)
    return np.frombuffer(file.read((stop - first) * dtype.itemsize), dtype)


def _in_order(parts: Sequence[NDArray[np.void]]) -> NDArray[np.void]:
    pairs = np.concatenate(parts)
    return pairs.take(np.argsort(pairs["key"]))


class EncodedGroups:
    """The groups that a layout has reached. Whatever the spool lacks of them is encoded."""

    def __init__(self, cache: SourceCache, spool: Spool, spill: IO[bytes]) -> None:
        self._cache, self.spool, self._spill = cache, spool, spill
        self.groups: dict[str, Group] = {}
        self.tokens: dict[str, int] = {}
        """The tokens of each chunk of a shuffled group, by its name."""
        self.dropped_bytes: dict[str, int] = {}
        """The bytes of text that the tokenizer dropped, for each chunk."""
        self._places: dict[tuple[str, int], int] = {}
        """Where each range's lengths begin in `spill`, by its group and its lowest key."""

    def encode(self, chunks: Sequence[Chunk]) -> None:
        ranges = self._cache.chunk_ranges(c for c in chunks if not self.spool.has(c))
        self._cache.perform([EncodeRange(self.spool, each, 1) for each in ranges])

    def token_counts(self, chunks: Sequence[Chunk]) -> Iterator[Lengths]:
        self.encode(chunks)
        return map(self.spool.token_counts, chunks)

    def add(self, group: Group) -> list[KeyRange]:
        """Return the group's documents, as ranges in order."""
        self.encode(group.chunks)
        self.groups[group.key], docs = group, group.firsts[-1]
        if group.salt is None or not docs:
            return [KeyRange(group.key, 0, KEYS, 0, docs)] if docs else []
        text_bytes = sum(chunk.text_bytes for chunk in group.chunks)
        bounds = even_bounds(KEYS, 1 + max(docs // _RANGE_DOCS, text_bytes // _RANGE_TEXT_BYTES))
        lows = np.array(bounds[:-1], np.uint64)
        ranks, at = np.zeros(len(lows), np.int64), self._spill.seek(0, 2) // 8
        for pairs in self._sorted(group):
            ranks += pairs["key"].searchsorted(lows)
            self._spill.write(pairs["length"].tobytes())
        ranges, edges = [], pairwise([*ranks.tolist(), docs])
        for (low, high), (first, stop) in zip(pairwise(bounds), edges, strict=True):
            if first < stop:
                self._places[group.key, low] = at + first
                ranges.append(KeyRange(group.key, low, high, 0, stop - first))
        return ranges

    def lengths(self, docs: KeyRange) -> Lengths:
        if (group := self.groups[docs.group]).salt is None:
            [chunk] = group.chunks
            return self._lengths_of(chunk)[docs.begin : docs.end]
        at = self._places[docs.group, docs.low]
        return _read(self._spill, _PAIR["length"], at + docs.begin, at + docs.end)

    def first_key(self, docs: KeyRange) -> int:
        """Return the key at which a range begins, even if it is empty."""
        group = self.groups[docs.group]
        every = map(group.keys, range(len(group.chunks)))
        keys = np.sort(np.concatenate([own[within(own, docs.low, docs.high)] for own in every]))
        return int(keys[docs.begin]) if docs.begin < len(keys) else docs.high

    def _lengths_of(self, chunk: Chunk) -> Lengths:
        index = self.spool.index(chunk)
        self.dropped_bytes[chunk.name], self.tokens[chunk.name] = index.dropped_bytes, index.tokens
        return np.diff(index.offsets)

    def _batches(self, group: Group) -> Iterator[NDArray[np.void]]:
        """Yield every document's key and length, in batches that are each in order."""
        parts, docs = [], 0
        for number, chunk in enumerate(group.chunks):
            parts.append(pairs := np.empty(chunk.docs, _PAIR))
            pairs["key"], pairs["length"] = group.keys(number), self._lengths_of(chunk)
            if (docs := docs + chunk.docs) >= _SORTED_DOCS:
                yield _in_order(parts)
                parts, docs = [], 0
        if parts:
            yield _in_order(parts)

    def _sorted(self, group: Group) -> Iterator[NDArray[np.void]]:
        """Yield every document's key and length in order, a range of keys at a time."""
        if (docs := group.firsts[-1]) < _SORTED_DOCS:
            yield from self._batches(group)
            return
        lows = np.array(even_bounds(KEYS, 1 + docs // _SORTED_DOCS)[:-1], np.uint64)
        with spill_in(self._cache.scratch) as file:
            edges, at = [], 0
            for batch in self._batches(group):
                edges.append(at + np.append(batch["key"].searchsorted(lows), len(batch)))
                file.write(batch.tobytes())
                at += len(batch)
            for n in range(len(lows)):
                yield _in_order([_read(file, _PAIR, *each[n : n + 2].tolist()) for each in edges])
