"""Pools: the documents that `shuffle: file` or `full` permutes together.

Each document's key is a hash of its number in the pool, and no two are equal. The order is that of
the keys, so it is the same however the work is divided.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tokenshard.config.shuffle import ShuffleSettings
from tokenshard.files import fingerprint
from tokenshard.layout.gathering import Member
from tokenshard.layout.mixing import EncodedSources
from tokenshard.sources.order import Hold, Window

KEYS = 2**64
"""Every key is below this."""
_WINDOW_DOCS, _WINDOW_TEXT_BYTES = 2**14, 2**26
_SORTED_DOCS = 2**22
"""The approximate number of documents that are sorted in memory at once."""
_UNSPILLED_BYTES = 2**26
_PAIR = np.dtype([("key", "<u8"), ("length", "<i8")])


def even_bounds(high: int, parts: int) -> list[int]:
    """Return the bounds that divide the keys below `high` into `parts` equal ranges."""
    return [high * number // parts for number in range(parts + 1)]


@dataclass
class Pool:
    files: Sequence[Hold]
    seed: int
    epoch: int
    tokens: list[int] = field(default_factory=list)
    """The token count of each member. It is filled in when the pool is added to `PooledSources`."""

    @cached_property
    def salt(self) -> int:
        names = [scanned.file.listed.name for scanned, _ in self.files]
        return int(fingerprint(self.seed, self.epoch, names), 16)

    @cached_property
    def content(self) -> str:
        """A hash of the pool's documents, their order and their origins. Chunking has no effect."""
        files = [(s.content, s.file.options.interpretation, held) for s, held in self.files]
        return fingerprint(self.salt, files)

    @cached_property
    def key(self) -> str:
        return fingerprint(self.content, [scanned.file.key for scanned, _ in self.files])

    @property
    def docs(self) -> int:
        return sum(scanned.scan.docs - held for scanned, held in self.files)

    @cached_property
    def members(self) -> list[Member]:
        members, before = [], 0
        for number, (scanned, held) in enumerate(self.files):
            for excerpt in scanned.excerpts(held):
                members.append(Member(excerpt, self.salt, before, number, scanned.file.listed.name))
                before += excerpt.stop - excerpt.first
        return members


def pools_of(holds: Iterable[Hold], settings: ShuffleSettings, epoch: int) -> Iterator[Pool]:
    """Yield the pools of one epoch, given its files in order.

    Under `shuffle: file`, a file is taken from `holds` only when its pool is asked for.
    """
    for files in [list(holds)] if settings.shuffle == "full" else ([hold] for hold in holds):
        yield Pool(files, settings.seed, epoch)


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


@dataclass(frozen=True, kw_only=True)
class PooledSources(EncodedSources):
    """Gives the lengths of documents for windows of pools, as well as for windows of files."""

    scratch: Path
    spill: IO[bytes]
    """The lengths of every pool's documents, in order."""
    pools: dict[str, Pool] = field(default_factory=dict)
    _places: dict[tuple[str, int], int] = field(default_factory=dict)
    """Where each window begins in `spill`, by its pool and its lowest key."""

    def add(self, pool: Pool) -> list[Window]:
        """Encode any of the pool's chunks that are missing, and return its windows in order."""
        if not (docs := pool.docs):
            return []
        text_bytes = sum(scanned.scan.text_bytes for scanned, _ in pool.files)
        bounds = even_bounds(KEYS, 1 + max(docs // _WINDOW_DOCS, text_bytes // _WINDOW_TEXT_BYTES))
        lows = np.array(bounds[:-1], np.uint64)
        ranks, at = np.zeros(len(lows), np.int64), self.spill.seek(0, 2) // 8
        for pairs in self._sorted(pool):
            ranks += pairs["key"].searchsorted(lows)
            self.spill.write(pairs["length"].tobytes())
        self.pools[pool.key], windows = pool, []
        edges = zip(pairwise(bounds), pairwise([*ranks.tolist(), docs]), strict=True)
        for (low, high), (first, stop) in edges:
            if first < stop:
                self._places[pool.key, low] = at + first
                windows.append(Window(pool.key, low, high, pool.salt, 0, stop - first))
        return windows

    def lengths(self, window: Window) -> NDArray[np.int64]:
        if window.file not in self.pools:
            return super().lengths(window)
        at = self._places[window.file, window.first]
        return _read(self.spill, _PAIR["length"], at + window.begin, at + window.end)

    def _batches(self, pool: Pool) -> Iterator[NDArray[np.void]]:
        """Yield every document's key and length, in batches that are each in order."""
        parts, docs = [], 0
        for member in pool.members:
            (chunk, first, stop), keys = member.excerpt, member.keys()
            offsets = self.index(chunk).offsets[first : stop + 1]
            pool.tokens.append(int(offsets[-1] - offsets[0]))
            parts.append(pairs := np.empty(len(keys), _PAIR))
            pairs["key"], pairs["length"] = keys, np.diff(offsets)
            if (docs := docs + len(keys)) >= _SORTED_DOCS:
                yield _in_order(parts)
                parts, docs = [], 0
        if parts:
            yield _in_order(parts)

    def _sorted(self, pool: Pool) -> Iterator[NDArray[np.void]]:
        """Yield every document's key and length in order, a range of keys at a time."""
        if pool.docs < _SORTED_DOCS:
            yield from self._batches(pool)
            return
        lows = np.array(even_bounds(KEYS, 1 + pool.docs // _SORTED_DOCS)[:-1], np.uint64)
        with spill_in(self.scratch) as file:
            edges, at = [], 0
            for batch in self._batches(pool):
                edges.append(at + np.append(batch["key"].searchsorted(lows), len(batch)))
                file.write(batch.tobytes())
                at += len(batch)
            for n in range(len(lows)):
                yield _in_order([_read(file, _PAIR, *each[n : n + 2].tolist()) for each in edges])
