cimport cython
from libc.stdint cimport uint8_t, uint32_t

cdef enum:
    PLANE = 0x10000  # Roles are recorded only for code points below this.
    STARTS = 1  # A rule may match starting at this character, whatever follows it.
    CONTINUES = 2  # A rule may match starting at the character before this one.

cdef struct Match:
    size_t length  # Zero if nothing matched.
    uint32_t value

cdef struct Symbol:
    const uint8_t* text
    size_t length
    uint32_t id


@cython.final
cdef class Symbols:
    cdef list texts
    cdef Symbol* sorted
    cdef size_t count
    cdef uint8_t first_bytes[256]

    cdef Match match(self, const uint8_t* text, size_t length) noexcept nogil


@cython.final
cdef class CharsMap:
    cdef bytes blob
    cdef const uint8_t* nodes
    cdef const uint8_t* replacements  # Each ends with a NUL.
    cdef size_t node_count, replacements_size

    cdef Match match(self, const uint8_t* text, size_t length) noexcept nogil
    cdef int mark_roles(self, uint8_t* roles) except -1
