"""Consecutive shards, read as one array of tokens."""

import operator
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, SupportsIndex, overload

import numpy as np

from tokenshard.errors import InputError
from tokenshard.formats.base import Shard, Tokens
from tokenshard.formats.origins import Origin

_MOST_MAPS = 128
"""The most shards mapped at once. Each holds a file open, and the usual limit is 1,024 files."""


class TokenSequence:
    """The tokens of one or more shards, which are mapped into memory as they are needed.

    A slice is a read-only array. It is a copy only where it runs from one shard into the next.
    A pickle holds the shards' paths, and none of their tokens.
    """

    def __init__(self, shards: Sequence[Shard], within: range | None = None) -> None:
        """`within` narrows the sequence to some of the shards' tokens."""
        self._shards = shards
        self._edges = [0, *accumulate(shard.tokens for shard in shards)]
        self._within = range(self._edges[-1]) if within is None else within
        self._map: Callable[[int], Tokens] = lru_cache(_MOST_MAPS)(lambda at: _mapped(shards[at]))
        self.dtype = shards[0].dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._shards, self._within)

    def __repr__(self) -> str:
        return f"<{len(self):,} tokens of {self.dtype.name} in {self._shards[0].path.parent}>"

    def __len__(self) -> int:
        return len(self._within)

    def __iter__(self) -> Iterator[int]:
        for start in range(0, len(self), 2**16):
            yield from self[start : start + 2**16].tolist()

    @overload
    def __getitem__(self, key: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, key: slice) -> Tokens: ...
    def __getitem__(self, key: SupportsIndex | slice) -> int | Tokens:
        if not isinstance(key, slice):
            at, offset = self._locate(key)
            return int(self._map(at)[offset])
        if (wanted := self._within[key]).step < 0:
            return self._read(wanted[::-1])[::-1]
        return self._read(wanted)

    def origin(self, position: SupportsIndex) -> Origin:
        """Return the source, file and line of the document to which this token belongs."""
        at, offset = self._locate(position)
        found, first = self._shards[at].origin(offset), self._within.start
        start, stop = self._edges[at] + found.start, self._edges[at] + found.stop
        for shard, edge in zip(self._shards[at + 1 :], self._edges[at + 1 :], strict=False):
            if stop < edge or shard.format.whole_documents or (rest := shard.origin(0)).start == 0:
                break
            stop = edge + rest.stop
        return found._replace(start=max(start - first, 0), stop=min(stop - first, len(self)))

    def _locate(self, position: SupportsIndex) -> tuple[int, int]:
        """Return the number of the shard that holds a token, and its offset there."""
        if not -len(self) <= (index := operator.index(position)) < len(self):
            raise IndexError(f"there is no token {index:,} among {len(self):,}")
        at = bisect_right(self._edges, self._within[index]) - 1
        return at, self._within[index] - self._edges[at]

    def _read(self, wanted: range) -> Tokens:
        parts = []
        while wanted:
            at = bisect_right(self._edges, wanted.start) - 1
            edge = self._edges[at]
            parts.append(self._map(at)[wanted.start - edge : wanted.stop - edge : wanted.step])
            wanted = wanted[len(parts[-1]) :]
        if len(parts) == 1:
            return parts[0]
        joined = np.concatenate([np.zeros(0, self.dtype), *parts])
        joined.flags.writeable = False
        return joined


def _mapped(shard: Shard) -> Tokens:
    if shard.path.stat().st_size != shard.header_bytes + shard.tokens * shard.dtype.itemsize:
        raise InputError(f"{shard.path}: it has changed since it was opened.\nOpen the data again.")
    return np.asarray(shard.ids())
