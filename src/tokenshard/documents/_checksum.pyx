"""A fast checksum of documents, used to notice that a file has changed. It is not cryptographic."""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

cdef enum:
    LANES = 8  # Independent multiplications, enough to hide their latency.
    STRIPE = 8 * LANES

cdef uint64_t ODD = 0x9E3779B97F4A7C15ULL


cdef inline uint64_t mix(uint64_t state, uint64_t word) noexcept nogil:
    """Mix `word` into `state`. It is one to one in each argument, so no change to one is lost."""
    state = (state ^ word) * ODD
    return state << 29 | state >> 35


cdef inline void absorb(uint64_t* lanes, const uint8_t* stripe) noexcept nogil:
    cdef uint64_t word
    cdef int lane
    for lane in range(LANES):
        memcpy(&word, stripe + 8 * lane, 8)
        lanes[lane] = mix(lanes[lane], word)


cdef uint64_t hash_document(const uint8_t* text, size_t size) noexcept nogil:
    cdef uint64_t[LANES] lanes
    cdef uint8_t[STRIPE] tail
    cdef uint64_t state = size + 1
    cdef size_t i
    memset(lanes, 0, STRIPE)
    for i in range(size // STRIPE):
        absorb(lanes, text + i * STRIPE)
    memset(tail, 0, STRIPE)
    memcpy(tail, text + size - size % STRIPE, size % STRIPE)
    absorb(lanes, tail)
    for i in range(LANES):
        state = mix(state, lanes[i])
    return state


def checksum(const uint8_t[::1] text not None, const int64_t[::1] offsets not None):
    """Return a polynomial in the documents' hashes. `extend` combines those of two batches."""
    cdef uint64_t total = 0
    cdef Py_ssize_t i
    with nogil:
        for i in range(offsets.shape[0] - 1):
            total = total * ODD + hash_document(&text[offsets[i]], offsets[i + 1] - offsets[i])
    return total


def extend(earlier, later, later_docs):
    """Return the checksum of two consecutive runs of documents, given the checksum of each."""
    return (earlier * pow(<object>ODD, later_docs, 1 << 64) + later) % (1 << 64)
