"""Choosing each next document, and copying the chosen ones."""

import os

import numpy as np

from libc.errno cimport EINTR, EIO, errno
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport calloc, free
from posix.unistd cimport pread


cdef extern from *:
    ctypedef long long int128 "__int128"


cdef struct Lane:
    int128 weight
    int128 owed  # weight * total - (sum of weights) * taken: within a few documents of zero.
    const int64_t* lengths
    int64_t size
    int64_t at


cdef int128 widen(number):
    return <int128><int64_t>(number >> 64) * (<int128>1 << 64) + <uint64_t>(number % (1 << 64))


cdef class Mixer:
    """Takes each document from the lane that is owed the most tokens; on a tie, from the first.

    Weights are positive whole numbers with a sum below 2**80, so all arithmetic is exact.
    """

    cdef Lane* lanes
    cdef Py_ssize_t count
    cdef int128 whole
    cdef list held  # Keeps each lane's lengths alive.

    def __cinit__(self, weights, taken):
        self.count = len(weights)
        self.held = [None] * self.count
        self.lanes = <Lane*>calloc(self.count, sizeof(Lane))
        if self.lanes == NULL:
            raise MemoryError
        whole, total = sum(weights), sum(taken)
        self.whole = widen(whole)
        for i in range(self.count):
            self.lanes[i].weight = widen(weights[i])
            self.lanes[i].owed = widen(weights[i] * total - whole * taken[i])

    def __dealloc__(self):
        free(self.lanes)

    def supply(self, Py_ssize_t lane, const int64_t[::1] lengths not None):
        """Give a lane the lengths of its next documents, at least one."""
        self.held[lane] = lengths
        self.lanes[lane].lengths = &lengths[0]
        self.lanes[lane].size = lengths.shape[0]
        self.lanes[lane].at = 0

    def take(self, int64_t tokens, Py_ssize_t most_docs):
        """Take documents until they hold `tokens` or more, or the lane that is next runs dry.

        Returns each document's lane, their tokens, and the dry lane or else -1.
        """
        picks_array = np.empty(most_docs, np.int32)
        cdef int32_t[::1] picks = picks_array
        cdef Lane* lanes = self.lanes
        cdef Py_ssize_t docs = 0, dry = -1, best, i
        cdef int64_t total = 0, length = 0
        cdef int128 most
        with nogil:
            while True:
                best, most = 0, lanes[0].owed + lanes[0].weight * length
                for i in range(self.count):
                    lanes[i].owed += lanes[i].weight * length
                    if lanes[i].owed > most:
                        best, most = i, lanes[i].owed
                if total >= tokens or docs == most_docs:
                    break
                if lanes[best].at == lanes[best].size:
                    dry = best
                    break
                length = lanes[best].lengths[lanes[best].at]
                lanes[best].at += 1
                lanes[best].owed -= self.whole * length
                picks[docs] = best
                docs += 1
                total += length
        return picks_array[:docs], total, dry


def gather(
    int descriptor,
    const int64_t[::1] sources not None,
    const int64_t[::1] sizes not None,
    const int64_t[::1] targets not None,
    uint8_t[::1] out not None,
):
    """Read `sizes[i]` bytes at `sources[i]` in a file to `out[targets[i]:]`, for each i."""
    cdef Py_ssize_t i, count = 1
    cdef int64_t done
    cdef int failure = 0
    if not sources.shape[0] == sizes.shape[0] == targets.shape[0]:
        raise ValueError("the arrays differ in length")
    with nogil:
        for i in range(sources.shape[0]):
            if targets[i] < 0 or targets[i] + sizes[i] > out.shape[0]:
                raise ValueError("a document lies outside the buffer")
            done = 0
            while done < sizes[i] and not failure:
                count = pread(
                    descriptor, &out[targets[i] + done], sizes[i] - done, sources[i] + done
                )
                if count > 0:
                    done += count
                elif count == 0 or errno != EINTR:
                    failure = errno if count else EIO
    if failure:
        raise OSError(failure, os.strerror(failure))
