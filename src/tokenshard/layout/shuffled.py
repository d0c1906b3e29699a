"""A shard of documents that come from pools, in the order of their keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from tokenshard.engine.tasks import Reservation
from tokenshard.formats import Piece
from tokenshard.formats.origins import Origins
from tokenshard.ids import id_dtype
from tokenshard.layout.decks import Decks, Inputs
from tokenshard.layout.folders import ShardPlan
from tokenshard.layout.gathering import DOCUMENT_BYTES, Store, Table
from tokenshard.layout.mixing import PIECE_TOKENS, Mixture

SEGMENT_BYTES = 256 * 2**20
"""A larger shard is gathered in parts of about this size."""


@dataclass(frozen=True)
class ShuffledShard(ShardPlan):
    """A shard whose windows are each a range of one pool's keys. `names` has their sources."""

    mixture: Mixture
    decks: Decks
    inputs: list[Inputs]
    """Where to read each of the mixture's `windows` from."""
    own: list[int]
    """The indexes of the windows whose chunks no other shard reads."""

    def resources(self) -> Reservation:
        usual = super().resources()
        docs = sum(window.end - window.begin for window in self.mixture.windows)
        return usual._replace(memory=usual.memory + docs * DOCUMENT_BYTES)

    def _documents(self) -> tuple[list[Store], list[int], Table]:
        """Return the stores, the window of each, and the documents in the shard's order."""
        mixture, stores, windows, tables = self.mixture, list[Store](), [], []
        for number, (window, inputs) in enumerate(zip(mixture.windows, self.inputs, strict=True)):
            opened = self.decks.open(inputs)
            table = Table.of(opened, window.first, window.stop, len(stores))
            tables.append(table.take(np.arange(window.begin, window.end)))
            stores += opened
            windows += [number] * len(opened)
        carried = int(mixture.carried is not None)
        firsts = [0, *accumulate(len(each.rows) for each in tables)]
        lanes = [firsts[edge] for edge in accumulate(map(len, mixture.runs), initial=carried)]
        table = Table.join(tables)
        tables.clear()
        if len(mixture.runs) > 1:
            lengths = np.ascontiguousarray(table.rows["length"])
            ranks = mixture.ranks([lengths[first:stop] for first, stop in pairwise(lanes)])
            order = np.arange(len(lengths))
            order[carried + ranks] = np.arange(carried, len(lengths))
            table = table.take(order)
        return stores, windows, table

    def _offsets(self, table: Table) -> NDArray[np.int64]:
        """Return where each document begins in the shard, and then where the last would end."""
        offsets, mixture = table.offsets(), self.mixture
        return offsets - (offsets[1] - mixture.carried_tokens if mixture.carried else 0)

    def origins(self) -> Iterator[Origins]:
        stores, windows, table = self._documents()
        # An empty document has no position in the shard.
        table = table.take(np.flatnonzero(table.rows["length"]))
        files = {
            (window, number): name
            for window, store in zip(windows, stores, strict=True)
            for number, name in store.names().items()
        }
        codes = np.array(windows, np.int64)[table.stores] << 32 | table.rows["file"]
        distinct, inverse = np.unique(codes, return_inverse=True)
        pairs = [divmod(code, 2**32) for code in distinct.tolist()]
        names = [(self.names[window][0], files[window, number]) for window, number in pairs]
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
        for window in self.own:
            self.decks.done_with(self.inputs[window])
