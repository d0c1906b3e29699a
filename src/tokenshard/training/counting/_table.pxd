cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t

from tokenshard.training._memory cimport Reserve

cdef enum:
    GROUP = 64  # Keys looked up together, so that their cache misses overlap.
    CHUNK = 32  # Bytes of a key taken at once, so that few keys need a branch on their size.

cdef struct Entry:
    # The key follows, padded to a multiple of 8 bytes.
    uint64_t value
    uint32_t size
    uint32_t hash

cdef struct Slot:
    uint32_t hash
    uint32_t entry  # In units of 8 bytes from the arena's start; zero means vacant.

cdef struct Key:
    # Up to CHUNK bytes past its end are read, and ignored.
    const uint8_t* start
    uint32_t size
    uint32_t hash
    size_t slot  # Where `announce` left off probing.


@cython.final
cdef class Table:
    cdef Reserve arena_memory, slot_memory
    cdef uint64_t* arena
    cdef Slot* slots
    cdef size_t room, arena_end, arena_reach, mask
    cdef readonly size_t entries

    cdef void announce(self, Key* keys, size_t count) noexcept nogil
    cdef Entry* find(self, Key key) noexcept nogil
    cdef bint add(self, Key key, uint64_t amount) noexcept nogil
    cdef size_t add_group(self, Key* keys, const uint64_t* amounts, size_t count) noexcept nogil
    cdef Slot* probe(self, Key key) noexcept nogil
    cdef void double_slots(self) noexcept nogil
    cpdef void fill_slots(self) noexcept nogil


cdef inline size_t entry_words(size_t size) noexcept nogil:
    return (sizeof(Entry) + size + 7) // 8


cdef inline Entry* first_entry(Table table) noexcept nogil:
    """Entries lie in the order in which they were added."""
    return <Entry*>(table.arena + 1)


cdef inline Entry* next_entry(const Entry* entry) noexcept nogil:
    return <Entry*>(<uint64_t*>entry + entry_words(entry.size))
