"""A shard of documents that come from groups, in the order of their keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from tokenshard.engine.tasks import Reservation
from tokenshard.formats import Piece
from tokenshard.formats.origins import Origins
from tokenshard.ids import id_dtype
from tokenshard.layout.folders import ShardPlan
from tokenshard.layout.gathering import DOCUMENT_BYTES, Store, Table
from tokenshard.layout.mixing import Mixture
from tokenshard.layout.sorted_runs import Inputs, SortedRuns

PIECE_TOKENS = 2**18
"""The size of a piece, which is small enough to stay in a core's cache until it is written."""
SEGMENT_BYTES = 256 * 2**20
"""A larger shard is gathered in parts of about this size."""


@dataclass(frozen=True)
class ShuffledShard(ShardPlan):
    mixture: Mixture
    sources: list[str]
    """The name of the source of each of the mixture's `ranges`."""
    runs: SortedRuns
    inputs: list[Inputs]
    """Where to read each of the mixture's `ranges` from."""
    own: list[int]
    """The indexes of the ranges whose chunks no other shard reads."""

    def resources(self) -> Reservation:
        usual = super().resources()
        docs = sum(docs.end - docs.begin for docs in self.mixture.ranges)
        return usual._replace(memory=usual.memory + docs * DOCUMENT_BYTES)

    def _documents(self) -> tuple[list[Store], list[int], Table]:
        """Return the stores, the range of each, and the documents in the shard's order."""
        mixture, stores, owners, tables = self.mixture, list[Store](), [], []
        for number, (docs, inputs) in enumerate(zip(mixture.ranges, self.inputs, strict=True)):
            opened = self.runs.open(inputs)
            table = Table.of(opened, docs.low, docs.high, len(stores))
            tables.append(table.take(np.arange(docs.begin, docs.end)))
            stores += opened
            owners += [number] * len(opened)
        carried = int(mixture.carried is not None)
        firsts = [0, *accumulate(len(each.rows) for each in tables)]
        edges = [firsts[edge] for edge in accumulate(map(len, mixture.sources), initial=carried)]
        table = Table.join(tables)
        tables.clear()
        if len(mixture.sources) > 1:
            lengths = np.ascontiguousarray(table.rows["length"])
            ranks = mixture.ranks([lengths[first:stop] for first, stop in pairwise(edges)])
            order = np.arange(len(lengths))
            order[carried + ranks] = np.arange(carried, len(lengths))
            table = table.take(order)
        return stores, owners, table

    def _offsets(self, table: Table) -> NDArray[np.int64]:
        """Return where each document begins in the shard, and then where the last would end."""
        offsets, mixture = table.offsets(), self.mixture
        return offsets - (offsets[1] - mixture.carried_tokens if mixture.carried else 0)

    def origins(self) -> Iterator[Origins]:
        stores, owners, table = self._documents()
        # An empty document has no position in the shard.
        table = table.take(np.flatnonzero(table.rows["length"]))
        files = {
            (owner, number): name
            for owner, store in zip(owners, stores, strict=True)
            for number, name in store.names().items()
        }
        codes = np.array(owners, np.int64)[table.stores] << 32 | table.rows["file"]
        distinct, inverse = np.unique(codes, return_inverse=True)
        pairs = [divmod(code, 2**32) for code in distinct.tolist()]
        names = [(self.sources[owner], files[owner, number]) for owner, number in pairs]
        starts = self._offsets(table)[:-1]
        yield Origins(starts, names, inverse.astype(np.int32), table.rows["line"])

    def pieces(self, threads: int) -> Iterator[Piece]:
        stores, _, table = self._documents()
        offsets, dtype = self._offsets(table), id_dtype(self.spool.vocab_size)
        step = SEGMENT_BYTES // dtype.itemsize
        cuts = offsets.searchsorted(np.arange(step, self.tokens, step)).tolist()
        for first, stop in pairwise(sorted({0, *cuts, len(table.rows)})):
            ids, base = table.part(first, stop).gather(stores, dtype), int(offsets[first])
            end = min(int(offsets[stop]), self.tokens)
            for low in range(max(base, 0), end, PIECE_TOKENS):
                high = min(low + PIECE_TOKENS, end)
                starts = offsets[slice(*offsets.searchsorted([low, high]))] - low
                # Copy the piece, since a view would keep the whole segment in memory.
                yield Piece(ids[low - base : high - base].copy(), starts)
            del ids
        for number in self.own:
            self.runs.done_with(self.inputs[number])
