"""The kernels that choose the source of each next document, and copy the chosen documents."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy


cdef extern from * nogil:
    ctypedef long long int128 "__int128"
    void prefetch "__builtin_prefetch" (const void* address)


cdef struct Lane:
    int128 weight
    # `owed` is weight * total - (sum of weights) * taken. It stays within a few documents of zero.
    int128 owed
    const int64_t* lengths
    int64_t size
    int64_t at


cdef int128 widen(number):
    return <int128><int64_t>(number >> 64) * (<int128>1 << 64) + <uint64_t>(number % (1 << 64))


cdef class Mixer:
    """Interleaves the documents of several lanes, one for each source, in proportion to weights.

    Each document is taken from the lane that is owed the most tokens, or from the first such lane
    on a tie. Weights are positive whole numbers with a sum below 2**80, so all arithmetic is exact.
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
        """Give a lane the lengths of its next documents. There must be at least one."""
        self.held[lane] = lengths
        self.lanes[lane].lengths = &lengths[0]
        self.lanes[lane].size = lengths.shape[0]
        self.lanes[lane].at = 0

    def take(self, int64_t tokens, Py_ssize_t most_docs):
        """Take up to `most_docs` documents, until they hold `tokens` or the next lane is empty.

        Return the lane of each document, their total tokens, and the empty lane, or -1 if none.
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


cdef struct Queue:
    const uintptr_t* addresses
    const int64_t* lengths
    int64_t size
    int64_t at


cdef class Copier:
    """Copies documents from many lanes, each in its own order."""

    cdef Queue* queues
    cdef Py_ssize_t width
    cdef list held  # Keeps each lane's arrays and memory alive.

    def __cinit__(self, Py_ssize_t lanes, Py_ssize_t width):
        """`width` is the size of a token in bytes."""
        self.width = width
        self.held = [None] * lanes
        self.queues = <Queue*>calloc(lanes, sizeof(Queue))
        if self.queues == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.queues)

    def supply(
        self,
        Py_ssize_t lane,
        buffers,
        owners,
        const int64_t[::1] starts not None,
        const int64_t[::1] lengths not None,
    ):
        """The lane's i-th document is `lengths[i]` tokens, at `starts[i]` in buffer `owners[i]`."""
        arrays = [np.frombuffer(buffer, np.uint8) for buffer in buffers]
        bases, sizes = np.array([(array.ctypes.data, len(array)) for array in arrays], np.int64).T
        offsets, counts = np.asarray(starts) * self.width, np.asarray(lengths) * self.width
        if ((offsets < 0) | (counts < 0) | (offsets + counts > sizes[owners])).any():
            raise ValueError("a document lies outside its buffer")
        cdef const uintptr_t[::1] addresses = (bases[owners] + offsets).astype(np.uintp)
        self.held[lane] = arrays, addresses, lengths
        self.queues[lane] = Queue(&addresses[0], &lengths[0], lengths.shape[0], 0)

    def copy(self, const int32_t[::1] picks not None, uint8_t[::1] out not None):
        """Copy into `out` the next document of each lane in `picks`, and return their offsets.

        The offsets are in tokens.
        """
        starts_array = np.empty(picks.shape[0], np.int64)
        cdef int64_t[::1] starts = starts_array
        cdef Py_ssize_t i, lanes = len(self.held), tokens = 0, room = out.shape[0] // self.width
        cdef Queue* queue
        with nogil:
            for i in range(picks.shape[0]):
                if not 0 <= picks[i] < lanes:
                    raise ValueError("there is no such lane")
                queue = &self.queues[picks[i]]
                if queue.at == queue.size or tokens + queue.lengths[queue.at] > room:
                    raise ValueError("the picks do not fit the lanes and the buffer")
                memcpy(
                    &out[0] + tokens * self.width,
                    <const uint8_t*>queue.addresses[queue.at],
                    queue.lengths[queue.at] * self.width,
                )
                starts[i] = tokens
                tokens += queue.lengths[queue.at]
                queue.at += 1
                # The lane's next document is far away in memory, and will be needed soon.
                if queue.at < queue.size:
                    prefetch(<const uint8_t*>queue.addresses[queue.at])
        return starts_array
