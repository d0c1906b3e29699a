cimport cython
from libc.stdint cimport uint32_t, uint64_t

from tokenshard.tokenizers.core._buffer cimport Buffer

cdef enum:
    RANK_LIMIT = 0xFFFFFF  # Ranks, and ids, are below this.
    JOB_SYMBOLS = 62  # With an edge at each end, they fit the bits of a word.
    MAX_JOBS = 64

cdef struct Pair:
    uint64_t symbols  # Left id in the high half.
    uint32_t priority  # Made from the rank; the least merges first.
    uint32_t id  # And the CROWDED flag.

cdef struct LowPair:
    uint32_t priority  # Exclusive-ored with NO_MERGE, so that zeros stand for no merge.
    uint32_t id

# A short run to merge. The caller sets `count` and `ids[1 : count + 1]`, and finds the tokens
# in their place. Meanwhile symbols stay where they began, and `alive` marks those that are left.
cdef struct Job:
    uint64_t alive
    uint32_t count
    uint32_t best  # The least of the candidates.
    uint32_t before, at, after  # The latest merge and its neighbours.
    uint32_t ids[JOB_SYMBOLS + 2]
    uint32_t candidates[JOB_SYMBOLS + 2]  # Priority and position, of a symbol with the next.
    uint32_t merged[JOB_SYMBOLS + 2]  # What they would make.


@cython.final
cdef class Merges:
    cdef Pair* pairs
    cdef LowPair* low_pairs  # A copy of those of two low ids, in a square: merging starts there.
    cdef void* memory  # That holds them.
    cdef uint64_t* parts  # For each id, a pair of symbols that makes it, or VACANT.
    cdef size_t vocab_size, count, capacity, mask
    cdef int shift

    cpdef int add_pair(self, uint32_t left, uint32_t right, uint32_t rank, uint32_t id) except -1
    cdef int add_token(self, uint32_t* symbols, size_t n, uint32_t rank, uint32_t id) except -1
    cdef Py_ssize_t merge(self, uint32_t* symbols, size_t n) except -1 nogil
    cdef void merge_together(self, Job* jobs, size_t n) noexcept nogil
    cdef int extend(
        self, Buffer* out, size_t width, size_t run_start, const uint32_t* symbols, size_t n
    ) except -1 nogil
