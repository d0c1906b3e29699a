"""The segments of one band, laid out so that tokens can be joined and split in place.

They lie in one array of cells, with END between them. A token may cover several cells: the first
names it, and the second and last hold HOLE and the number of cells to skip.
"""

cimport cython
from libc.stdint cimport uint64_t

from tokenshard.tokenizers.core._simd cimport prefetch
from tokenshard.training._pairs cimport END, Pair, fetch_item, fetch_slot, get
from tokenshard.training.counting._table cimport Entry, first_entry, next_entry

import numpy as np

from tokenshard.training.budget import FullError

cdef size_t CACHED_PAIRS = 1 << 13  # So few need no prefetching.


@cython.final
cdef class Segments:
    """The segments of `table`, in at most `room` bytes.

    With `widths`, token t covers `widths[t]` cells, so that it can be split again.
    """

    def __init__(self, Table table, size_t room, const uint32_t[::1] widths):
        self.table, self.cell_memory = table, Reserve(room)
        self.heavy_memory = Reserve(sizeof(int64_t) * table.entries)
        self.cells = <Cell*>self.cell_memory.start
        self.heavy_weights = <int64_t*>self.heavy_memory.start
        cdef Entry* entry = first_entry(table)
        cdef const uint32_t* tokens
        cdef bint is_sequence, wide = widths is not None
        cdef uint32_t label, highest = 0
        cdef size_t at = 1, length, width, i, _  # Cell 0 is an END.
        for _ in range(table.entries):
            tokens, length = <uint32_t*>(entry + 1), entry.size // sizeof(uint32_t)
            is_sequence = tokens[length - 1] == END
            label = entry.value
            if entry.value > WEIGHT:
                self.heavy_weights[self.heavy_count] = entry.value
                label = IS_HEAVY | self.heavy_count
                self.heavy_count += 1
            for i in range(length - is_sequence):
                width = widths[tokens[i]] if wide else 1
                if sizeof(Cell) * (at + width + self.heavy_count + 1) > room:
                    raise FullError
                put(self.cells, at, at + width, tokens[i], label | IS_SEQUENCE * is_sequence)
                highest = max(highest, tokens[i])
                at += width
            at += 1
            entry = next_entry(entry)
        self.cell_count, self.highest_token = at, highest

    cdef size_t footprint(self) noexcept:
        return sizeof(Cell) * self.cell_count + sizeof(int64_t) * self.heavy_count

    cdef void count_pairs(self, Pairs pairs, size_t start, size_t stop) noexcept:
        """Count the pairs that start in these cells, and put their numbers in place of tokens."""
        cdef uint32_t found[GROUP]
        cdef uint32_t rights[GROUP]
        cdef Cell* cells = self.cells
        cdef Pair* pair
        cdef size_t count = 0, at, i
        for at in range(start, stop):
            if not cells[at].token & HOLE:
                found[count], rights[count] = at, cells[following(cells, at)].token
                count += (cells[at].token != END) & (rights[count] != END)
        if pairs.size > CACHED_PAIRS:
            for i in range(count):
                fetch_slot(pairs, cells[found[i]].token, rights[i])
            for i in range(count):
                fetch_item(pairs, cells[found[i]].token, rights[i])
        for i in range(count):
            at = found[i]
            pair = get(pairs, cells[at].token, rights[i])
            pair.count += weight_at(self, at)
            pair.listed += 1
            cells[at] = Cell(pair - pairs.items, cells[at].label | SEEN)

    cdef void list_places(self, Pairs pairs, uint32_t* places, size_t start, size_t stop) noexcept:
        """Give these cells their tokens back, and list each where its pair's `listed` says."""
        cdef uint32_t found[GROUP]
        cdef uint32_t entries[GROUP]
        cdef Cell* cells = self.cells
        cdef Pair* items = pairs.items
        cdef Pair* pair
        cdef size_t count = 0, at, i
        for at in range(start, stop):
            found[count] = at
            count += cells[at].label & SEEN != 0
        for i in range(count):
            prefetch(items + cells[found[i]].token)
        for i in range(count):
            at = found[i]
            pair = items + cells[at].token
            cells[at] = Cell(pair.left, cells[at].label ^ SEEN)
            entries[i] = pair.listed
            pair.listed += pair.listed != 0
            prefetch(places + entries[i])
        for i in range(count):
            places[entries[i]] = found[i]

    def finish(self):
        """Return the tokens of all the segments as they now are.

        Each value of the table becomes its segment's start in them, and its length times 2**32.
        """
        tokens = np.empty(self.cell_count, np.uint32)
        cdef uint32_t[::1] out = tokens
        cdef Entry* entry = first_entry(self.table)
        cdef uint64_t at = 1, end = 0, start, _
        for _ in range(self.table.entries):
            start = end
            while self.cells[at].token != END:
                out[end] = self.cells[at].token
                at, end = following(self.cells, at), end + 1
            entry.value = start | (end - start) << 32
            at, entry = at + 1, next_entry(entry)
        return tokens[:end]
