"""The kernel that chooses the source of each next document."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport calloc, free


cdef extern from * nogil:
    ctypedef long long int128 "__int128"


cdef struct Source:
    int128 weight
    # `owed` is weight * total - (sum of weights) * taken. It stays within a few documents of zero.
    int128 owed
    const int64_t* lengths
    int64_t size
    int64_t at


cdef int128 widen(number):
    return <int128><int64_t>(number >> 64) * (<int128>1 << 64) + <uint64_t>(number % (1 << 64))


cdef class Mixer:
    """Interleaves the documents of several sources, in proportion to weights.

    Each document comes from the source that is owed the most tokens, or from the first such source
    on a tie. Weights are positive whole numbers with a sum below 2**80, so all arithmetic is exact.
    """

    cdef Source* sources
    cdef Py_ssize_t count
    cdef int128 whole
    cdef list held  # Keeps each source's lengths alive.

    def __cinit__(self, weights, taken):
        self.count = len(weights)
        self.held = [None] * self.count
        self.sources = <Source*>calloc(self.count, sizeof(Source))
        if self.sources == NULL:
            raise MemoryError
        whole, total = sum(weights), sum(taken)
        self.whole = widen(whole)
        for i in range(self.count):
            self.sources[i].weight = widen(weights[i])
            self.sources[i].owed = widen(weights[i] * total - whole * taken[i])

    def __dealloc__(self):
        free(self.sources)

    def supply(self, Py_ssize_t source, const int64_t[::1] lengths not None):
        """Give a source the lengths of its next documents. There must be at least one."""
        self.held[source] = lengths
        self.sources[source].lengths = &lengths[0]
        self.sources[source].size = lengths.shape[0]
        self.sources[source].at = 0

    def take(self, int64_t tokens, Py_ssize_t most_docs):
        """Take up to `most_docs` documents, until they hold `tokens` or the next source is empty.

        Return the source of each document, their total tokens, and the empty source, or -1 if none.
        """
        picks_array = np.empty(most_docs, np.int32)
        cdef int32_t[::1] picks = picks_array
        cdef Source* sources = self.sources
        cdef Py_ssize_t docs = 0, empty = -1, best, i
        cdef int64_t total = 0, length = 0
        cdef int128 most
        with nogil:
            while True:
                best, most = 0, sources[0].owed + sources[0].weight * length
                for i in range(self.count):
                    sources[i].owed += sources[i].weight * length
                    if sources[i].owed > most:
                        best, most = i, sources[i].owed
                if total >= tokens or docs == most_docs:
                    break
                if sources[best].at == sources[best].size:
                    empty = best
                    break
                length = sources[best].lengths[sources[best].at]
                sources[best].at += 1
                sources[best].owed -= self.whole * length
                picks[docs] = best
                docs += 1
                total += length
        return picks_array[:docs], total, empty
