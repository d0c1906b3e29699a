"""The segments of one band, laid out so that tokens can be joined and split in place.

They lie in one array of cells, with END between them. A token may cover several cells: the first
names it, and the second and last hold HOLE and the number of cells to skip. Work on all the
cells is shared among threads, each of which takes a part.
"""

cimport cython
from libc.stdint cimport uint64_t

from tokenshard.tokenizers.core._simd cimport prefetch
from tokenshard.training._pairs cimport END, Pair, fetch_item, fetch_slot, get
from tokenshard.training.counting._table cimport first_entry, next_entry

import numpy as np

from tokenshard.parallel import ordered_map
from tokenshard.training.budget import FullError

cdef enum:
    GROUP = 256  # Cells whose pairs are looked up together.
    CACHED_PAIRS = 1 << 13  # So few need no prefetching.


@cython.final
cdef class Part:
    """A run of `entries` segments, which take the cells from `start` to `stop`, and their pairs."""


@cython.final
cdef class Segments:
    """The segments of `table`, and the pairs in each of their `parts`, in at most `room` bytes.

    With `widths`, token t covers `widths[t]` cells, so that it can be split again.
    """

    def __init__(self, Table table, size_t room, const uint32_t[::1] widths, size_t parts):
        self.table, self.cell_memory, self.parts = table, Reserve(room), []
        self.heavy_memory = Reserve(sizeof(int64_t) * table.entries)
        self.cells = <Cell*>self.cell_memory.start
        self.heavy_weights = <int64_t*>self.heavy_memory.start
        cdef Entry* entry = first_entry(table)
        cdef const uint32_t* tokens
        cdef size_t at = 1, done = 0, length, i, _  # Cell 0 is an END.
        cdef bint is_sequence, wide = widths is not None
        cdef Part part
        for number in range(1, parts + 1):
            self.parts.append(part := Part())
            part.entry, part.start, part.pairs = entry, at, Pairs(room)
            part.entries = table.entries * number // parts - done
            for _ in range(part.entries):  # Each value becomes its segment's label.
                tokens, length = <uint32_t*>(entry + 1), entry.size // sizeof(uint32_t)
                is_sequence = tokens[length - 1] == END
                at += length - is_sequence + 1
                for i in range(length - is_sequence if wide else 0):
                    at += widths[tokens[i]] - 1
                if entry.value > WEIGHT:
                    self.heavy_weights[self.heavy_count] = entry.value
                    entry.value = IS_HEAVY | self.heavy_count
                    self.heavy_count += 1
                entry.value |= IS_SEQUENCE * is_sequence
                entry = next_entry(entry)
            part.stop, done = at, done + part.entries
        self.cell_count = at
        if self.footprint() > room:
            raise FullError
        if not all(self.each_part(lay_out, widths, (room - self.footprint()) // parts)):
            raise FullError

    cdef size_t footprint(self) noexcept:
        return sizeof(Cell) * self.cell_count + sizeof(int64_t) * self.heavy_count

    def each_part(self, work, *arguments):
        parts = self.parts
        return list(ordered_map(lambda part: work(self, part, *arguments), parts, len(parts)))

    def list_places(self, Reserve places):
        """List each pair's places, downwards from its `listed` unless that is zero.

        The cells hold no tokens until this is done.
        """
        self.each_part(list_part, places)
        for part in self.parts:
            (<Part>part).pairs = None

    def finish(self):
        """Return the tokens of all the segments as they now are.

        Each value of the table becomes its segment's start in them, and its length times 2**32.
        """
        self.each_part(read_out, tokens := np.empty(self.cell_count, np.uint32))
        return tokens


def lay_out(Segments segments, Part part, const uint32_t[::1] widths, size_t room):
    """Fill a part's cells and count its pairs. Return whether those fit in `room`."""
    cdef const Entry* entry = part.entry
    cdef const uint32_t* tokens
    cdef Pairs pairs = part.pairs
    cdef bint wide = widths is not None
    cdef size_t at = part.start, width, i, _
    cdef uint32_t highest = 0
    with nogil:
        for _ in range(part.entries):
            tokens = <uint32_t*>(entry + 1)
            for i in range(entry.size // sizeof(uint32_t) - (entry.value & IS_SEQUENCE != 0)):
                width = widths[tokens[i]] if wide else 1
                put(segments.cells, at, at + width, tokens[i], entry.value)
                at, highest = at + width, max(highest, tokens[i])
            at, entry = at + 1, next_entry(entry)
        at, part.highest_token = part.start, highest
        while at + 1 < part.stop and pairs.footprint(min(<size_t>GROUP, part.stop - at)) <= room:
            count_pairs(segments, pairs, at, min(at + GROUP, part.stop - 1))
            at += GROUP
    return at + 1 >= part.stop


cdef void count_pairs(Segments segments, Pairs pairs, size_t start, size_t stop) noexcept nogil:
    """Count the pairs that start in these cells, and put their numbers in place of the tokens."""
    cdef uint32_t found[GROUP]
    cdef uint32_t rights[GROUP]
    cdef Cell* cells = segments.cells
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
        pair.count += weight_at(segments, at)
        pair.listed += 1
        cells[at] = Cell(pair - pairs.items, cells[at].label | SEEN)


def list_part(Segments segments, Part part, Reserve memory):
    cdef uint32_t found[GROUP]
    cdef uint32_t entries[GROUP]
    cdef uint32_t* places = <uint32_t*>memory.start
    cdef Cell* cells = segments.cells
    cdef Pair* items = part.pairs.items
    cdef Pair* pair
    cdef size_t start = part.start, count, at, i
    with nogil:
        while start < part.stop:
            count = 0
            for at in range(start, min(start + GROUP, part.stop)):
                found[count] = at
                count += cells[at].label & SEEN != 0
            for i in range(count):
                prefetch(items + cells[found[i]].token)
            for i in range(count):
                at = found[i]
                pair = items + cells[at].token
                cells[at] = Cell(pair.left, cells[at].label ^ SEEN)
                pair.listed -= pair.listed != 0
                entries[i] = pair.listed
                prefetch(places + entries[i])
            for i in range(count):
                if entries[i]:
                    places[entries[i]] = found[i]
            start += GROUP


def read_out(Segments segments, Part part, uint32_t[::1] tokens):
    cdef const Cell* cells = segments.cells
    cdef Entry* entry = part.entry
    cdef uint64_t at = part.start, end = part.start, start, _
    with nogil:
        for _ in range(part.entries):
            start = end
            while cells[at].token != END:
                tokens[end] = cells[at].token
                at, end = following(cells, at), end + 1
            entry.value = start | (end - start) << 32
            at, entry = at + 1, next_entry(entry)
