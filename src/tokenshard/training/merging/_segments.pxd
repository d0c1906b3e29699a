cimport cython
from libc.stdint cimport int64_t, uint32_t

from tokenshard.training._memory cimport Reserve
from tokenshard.training._pairs cimport Pairs
from tokenshard.training.counting._table cimport Entry, Table

cdef extern from *:
    const uint32_t HOLE "0x80000000u"  # In Cell.token.
    const uint32_t SEEN "0x80000000u"  # In Cell.label, a mark that is soon removed.

cdef enum:  # Parts of Cell.label.
    IS_SEQUENCE = 1 << 30
    IS_HEAVY = 1 << 29  # The weight is too large for a label, which says where it is kept.
    WEIGHT = IS_HEAVY - 1

cdef struct Cell:
    uint32_t token
    uint32_t label  # Its segment's weight and flags, which spares a merge a look-up.


@cython.final
cdef class Segments:
    cdef Table table
    cdef Reserve cell_memory, heavy_memory
    cdef Cell* cells
    cdef int64_t* heavy_weights
    cdef size_t cell_count, heavy_count
    cdef list parts

    cdef size_t footprint(self) noexcept


@cython.final
cdef class Part:
    cdef Entry* entry
    cdef size_t entries, start, stop
    cdef Pairs pairs
    cdef uint32_t highest_token


cdef inline int64_t weight_at(Segments segments, size_t at) noexcept nogil:
    cdef uint32_t label = segments.cells[at].label
    return segments.heavy_weights[label & WEIGHT] if label & IS_HEAVY else label & WEIGHT


cdef inline void put(Cell* cells, size_t at, size_t stop, uint32_t token,
                     uint32_t label) noexcept nogil:
    cells[at] = Cell(token, label)
    if stop > at + 1:
        cells[at + 1].token = cells[stop - 1].token = HOLE | (stop - at - 1)


cdef inline size_t following(const Cell* cells, size_t at) noexcept nogil:
    cdef uint32_t token = cells[at + 1].token
    return at + 1 + ((token ^ HOLE) & -(token >> 31))


cdef inline size_t preceding(const Cell* cells, size_t at) noexcept nogil:
    cdef uint32_t token = cells[at - 1].token
    return at - 1 - ((token ^ HOLE) & -(token >> 31))


cdef inline bint holds(const Cell* cells, size_t at, uint32_t left, uint32_t right) noexcept:
    return cells[at].token == left and cells[following(cells, at)].token == right
