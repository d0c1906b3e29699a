"""The pairs that may be merged next, best first."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from libc.stdint cimport uint8_t
from libc.string cimport memcmp


@cython.final
cdef class Queue:
    """A binary heap. Its owner must keep `footprint` within `room`.

    Ties go to the smaller left token, then right: by `spellings` if given, else by number.
    With `order`, which gives each byte's rank, they go to the greater spelling by those ranks.
    """

    def __cinit__(self, size_t room, list spellings, bytes order):
        self.memory = Reserve(room)
        self.heap = <Candidate*>self.memory.start
        self.spellings, self.order = spellings, order

    cdef bint precedes(self, Candidate one, Candidate other) noexcept:
        if one.count != other.count:
            return one.count > other.count
        cdef uint32_t mine = one.left, theirs = other.left
        if mine == theirs:
            mine, theirs = one.right, other.right
        if self.spellings is None:
            return mine < theirs
        if self.order is not None:
            return ranks_before(self.spellings[theirs], self.spellings[mine], self.order)
        return sorts_before(self.spellings[mine], self.spellings[theirs])

    cdef void push(self, Candidate candidate) noexcept:
        cdef size_t at = self.size
        while at and self.precedes(candidate, self.heap[(at - 1) // 2]):
            self.heap[at] = self.heap[(at - 1) // 2]
            at = (at - 1) // 2
        self.heap[at] = candidate
        self.size += 1
        self.most_size = max(self.most_size, self.size)

    cdef Candidate pop(self) noexcept:
        """The queue must not be empty."""
        self.size -= 1
        cdef Candidate best = self.heap[0], last = self.heap[self.size]
        cdef size_t at = 0, child = 1
        while child < self.size:
            if child + 1 < self.size and self.precedes(self.heap[child + 1], self.heap[child]):
                child += 1
            if not self.precedes(self.heap[child], last):
                break
            self.heap[at] = self.heap[child]
            at, child = child, 2 * child + 1
        self.heap[at] = last
        return best

    cdef size_t footprint(self) noexcept:
        return sizeof(Candidate) * self.most_size


cdef inline bint sorts_before(object one, object other) noexcept:
    cdef Py_ssize_t size = PyBytes_GET_SIZE(one), other_size = PyBytes_GET_SIZE(other)
    cdef int order = memcmp(PyBytes_AS_STRING(one), PyBytes_AS_STRING(other), min(size, other_size))
    return order < 0 if order else size < other_size


cdef inline bint ranks_before(object one, object other, bytes order) noexcept:
    cdef Py_ssize_t size = PyBytes_GET_SIZE(one), other_size = PyBytes_GET_SIZE(other), i
    cdef const uint8_t* mine = <uint8_t*>PyBytes_AS_STRING(one)
    cdef const uint8_t* theirs = <uint8_t*>PyBytes_AS_STRING(other)
    cdef const uint8_t* ranks = <uint8_t*>PyBytes_AS_STRING(order)
    for i in range(min(size, other_size)):
        if mine[i] != theirs[i]:
            return ranks[mine[i]] < ranks[theirs[i]]
    return size < other_size
