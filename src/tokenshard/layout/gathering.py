"""Gathering documents in the order of their sort keys, while reading each file sequentially."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tokenshard.ids import Ids
from tokenshard.layout._scatter import scatter
from tokenshard.layout.spool import Spool
from tokenshard.sources.chunks import Chunk
from tokenshard.sources.sort_keys import sort_keys

ROW = np.dtype([("key", "<u8"), ("length", "<i8"), ("line", "<i8"), ("file", "<i4")])
"""The metadata of one document. Files are numbered within their group."""
DOCUMENT_BYTES = 160
"""The memory needed to sort one document, not counting its tokens."""
Rows = NDArray[np.void]


class Store(Protocol):
    """A file of tokens, whose documents have keys."""

    def find(self, low: int, high: int) -> tuple[Rows, NDArray[np.int64]]:
        """Return the documents with `low <= key < high`, and the token at which each starts."""

    def read(self, start: int, stop: int) -> Iterator[Ids]:
        """Yield tokens `start` to `stop`, verified against their checksums."""

    def names(self) -> dict[int, str]:
        """Return the name of each file from which its documents come, by number."""


def within(keys: NDArray[np.uint64], low: int, high: int) -> NDArray[np.intp]:
    """Return the positions of the keys with `low <= key < high`. `high` may be 2**64."""
    return np.flatnonzero((keys >= np.uint64(low)) & (keys <= np.uint64(high - 1)))


class Member(NamedTuple):
    """One chunk of a group."""

    chunk: Chunk
    salt: int | None
    before: int
    """How many documents of the group come before these."""
    file: int


@dataclass(frozen=True)
class Spooled:
    """Reads a member of a group from the spool, through the `Store` protocol."""

    spool: Spool
    member: Member

    def find(self, low: int, high: int) -> tuple[Rows, NDArray[np.int64]]:
        chunk, salt, before, file = self.member
        keys = sort_keys(salt, before, before + chunk.docs)
        offsets = self.spool.index(chunk).offsets
        rows = np.empty(len(docs := within(keys, low, high)), ROW)
        rows["key"], rows["length"] = keys[docs], np.diff(offsets)[docs]
        rows["line"], rows["file"] = chunk.facts()["line"][docs], file
        return rows, offsets[docs]

    def read(self, start: int, stop: int) -> Iterator[Ids]:
        return (piece.ids for piece in self.spool.read(self.member.chunk, start, stop))

    def names(self) -> dict[int, str]:
        return {self.member.file: self.member.chunk.file.name}


class Table(NamedTuple):
    """Documents in some order, and where their tokens are."""

    rows: Rows
    stores: NDArray[np.int32]
    starts: NDArray[np.int64]

    @classmethod
    def of(cls, stores: Sequence[Store], low: int, high: int, first: int = 0) -> "Table":
        """List the documents in a range of keys, in order. Stores are numbered from `first`."""
        found = (store.find(low, high) for store in stores)
        table = cls.join(
            [
                cls(rows, np.full(len(rows), number, np.int32), starts)
                for number, (rows, starts) in enumerate(found, first)
            ]
        )
        return table.take(np.argsort(table.rows["key"]))

    @classmethod
    def join(cls, tables: Sequence["Table"]) -> "Table":
        return cls(*map(np.concatenate, zip(*tables, strict=True)))

    def take(self, order: NDArray[np.intp]) -> "Table":
        return Table(self.rows.take(order), self.stores[order], self.starts[order])

    def part(self, first: int, stop: int) -> "Table":
        return Table(self.rows[first:stop], self.stores[first:stop], self.starts[first:stop])

    def offsets(self) -> NDArray[np.int64]:
        """Return each document's offset if they were concatenated, followed by the token count."""
        return np.append(0, np.cumsum(self.rows["length"]))

    def gather(self, stores: Sequence[Store], dtype: np.dtype[Any]) -> Ids:
        """Concatenate the documents' tokens, reading the needed part of each store once."""
        offsets, width = self.offsets(), dtype.itemsize
        out = np.empty(offsets[-1], dtype)
        order = np.lexsort((self.starts, self.stores))
        order = order[self.rows["length"][order] > 0]
        groups = np.split(order, np.flatnonzero(np.diff(self.stores[order])) + 1)
        for own in filter(len, groups):
            starts, places = self.starts[own] * width, offsets[own] * width
            stops = starts + self.rows["length"][own] * width
            at = int(starts[0])
            for ids in stores[self.stores[own[0]]].read(at // width, int(stops[-1]) // width):
                here = slice(stops.searchsorted(at, "right"), starts.searchsorted(at + ids.nbytes))
                block = ids.view(np.uint8)
                scatter(block, at, starts[here], stops[here], places[here], out.view(np.uint8))
                at += ids.nbytes
        return out
