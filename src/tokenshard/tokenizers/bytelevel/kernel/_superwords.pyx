"""The second pass of a superword tokenizer: merges among the tokens of words, with no cache."""

cimport cython
from libc.stdint cimport UINT64_MAX, int64_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from tokenshard.tokenizers.bytelevel.kernel._pairs cimport PairFilter, add, may_hold, new_filter
from tokenshard.tokenizers.bytelevel.kernel._replay cimport Replay
from tokenshard.tokenizers.core._buffer cimport Buffer
from tokenshard.tokenizers.core._merges cimport JOB_SYMBOLS, MAX_JOBS, Job, Merges
from tokenshard.tokenizers.core._simd cimport leading_zeros, lowest_bit, select

import numpy as np

ctypedef fused Id:
    uint16_t
    uint32_t

cdef extern from *:
    const uint32_t GAP "UINT32_MAX"

cdef enum:
    FEW = 8  # Runs up to this length, which are nearly all, are copied as one block.

cdef struct Run:
    uint32_t* symbols
    size_t length

cdef struct Waiting:  # Short runs, to be merged together.
    Job jobs[MAX_JOBS]
    Run runs[MAX_JOBS]
    size_t count


@cython.final
cdef class Superwords:
    """Applies `merges`, which is a Replay, or a Merges whose `rows` list parts before wholes.

    Two adjacent words can join only if they meet at the middle of some merge. All other pairs split
    the text into short runs, which are merged separately. Afterwards each symbol is replaced by
    `final[symbol]`, if `final` is given.
    """

    cdef Merges merges
    cdef Replay replay
    cdef PairFilter joined
    cdef object memory
    cdef const uint32_t[::1] final
    cdef bint renames

    def __init__(self, merges, rows, final=None):
        self.renames = final is not None
        if self.renames:
            self.final = final
        if isinstance(merges, Replay):
            self.replay = merges
            return
        self.merges = merges
        self.memory = new_filter(&self.joined, len(rows))
        first, last = {}, {}  # The words at each superword's ends.
        for left, right, _, id in rows.tolist():
            first[id], last[id] = first.get(left, left), last.get(right, right)
            add(&self.joined, last.get(left, left), first.get(right, right))

    def apply(self, Id[::1] ids, int64_t[::1] offsets):
        """Merge within each document, after its delimiter. Both arrays are overwritten.

        Each run's merged tokens are written at its start, and the rest of it is filled with GAP. A
        final pass removes the gaps.
        """
        cdef uint32_t[::1] symbols = np.empty(ids.shape[0] + FEW, np.uint32)
        cdef Py_ssize_t document, start = 0, written = 0, at
        cdef Waiting waiting
        cdef const uint32_t* final = &self.final[0] if self.renames else NULL
        cdef uint32_t symbol
        waiting.count = 0
        with nogil:
            for at in range(ids.shape[0]):
                symbols[at] = ids[at]
            for document in range(offsets.shape[0] - 1):
                at = offsets[document] + 1
                self.merge_document(&waiting, &symbols[at], offsets[document + 1] - at)
            self.finish(&waiting)
            for document in range(1, offsets.shape[0]):
                for at in range(start, offsets[document]):
                    symbol = select(symbols[at] == GAP, 0, symbols[at])
                    ids[written] = final[symbol] if final else symbol
                    written += symbols[at] != GAP
                start, offsets[document] = offsets[document], written

    cdef int merge_document(self, Waiting* waiting, uint32_t* symbols, size_t n) except -1 nogil:
        cdef PairFilter joined = self.joined
        cdef size_t start = 0, block = 0, at, stop
        cdef uint64_t links, unlinked, edges, carry = 0
        if self.replay is not None:
            return leave_gaps(symbols, self.replay.merge(symbols, n), n)
        while block < n:
            links = 0  # Bit i is set if symbol i of this block may join the next.
            for at in range(block, min(block + 64, n - 1)):
                links |= <uint64_t>may_hold(&joined, symbols[at], symbols[at + 1]) << (at - block)
            edges = ~links & (links << 1 | carry)  # The last symbols of runs.
            while edges:
                stop = lowest_bit(edges)
                edges &= edges - 1
                unlinked = ~links & ~(UINT64_MAX << stop)
                if unlinked:
                    start = block + 64 - leading_zeros(unlinked)
                self.merge_run(waiting, symbols + start, block + stop + 1 - start)
            carry = links >> 63
            if ~links:
                start = block + 64 - leading_zeros(~links)
            block += 64
        return 0

    cdef int merge_run(self, Waiting* waiting, uint32_t* symbols, size_t n) except -1 nogil:
        cdef Buffer out = Buffer(NULL, 0, 0)
        cdef Job* job = &waiting.jobs[waiting.count]
        if n <= JOB_SYMBOLS:
            memcpy(&job.ids[1], symbols, 4 * FEW)
            if n > FEW:
                memcpy(&job.ids[1], symbols, 4 * n)
            job.count, waiting.runs[waiting.count] = n, Run(symbols, n)
            waiting.count += 1
            return self.finish(waiting) if waiting.count == MAX_JOBS else 0
        try:
            self.merges.extend(&out, 4, 0, symbols, n)
            memcpy(symbols, out.data, out.size)
        finally:
            free(out.data)
        return leave_gaps(symbols, out.size // 4, n)

    cdef int finish(self, Waiting* waiting) noexcept nogil:
        cdef size_t i, at
        cdef Job* job
        if waiting.count:
            self.merges.merge_together(waiting.jobs, waiting.count)
        for i in range(waiting.count):
            job = &waiting.jobs[i]
            for at in range(waiting.runs[i].length):
                waiting.runs[i].symbols[at] = select(at < job.count, job.ids[1 + at], GAP)
        waiting.count = 0
        return 0


cdef int leave_gaps(uint32_t* symbols, Py_ssize_t kept, size_t n) noexcept nogil:
    memset(symbols + kept, 0xFF, 4 * (n - kept))
    return 0


def regroup(const Id[::1] ids, const int64_t[::1] offsets, const int64_t[::1] firsts, Id delimiter):
    """Join pieces that were encoded as separate documents, and return the ids and offsets.

    Document i consists of pieces `firsts[i]` up to `firsts[i + 1]`.
    """
    cdef Py_ssize_t documents = firsts.shape[0] - 1, document, piece, n, written = 0
    joined = np.empty(ids.shape[0] - firsts[documents] + documents, f"<u{sizeof(Id)}")
    joined_offsets = np.zeros(documents + 1, np.int64)
    cdef Id[::1] out = joined
    cdef int64_t[::1] ends = joined_offsets[1:]
    with nogil:
        for document in range(documents):
            out[written] = delimiter
            written += 1
            for piece in range(firsts[document], firsts[document + 1]):
                n = offsets[piece + 1] - offsets[piece] - 1
                if n:
                    memcpy(&out[written], &ids[offsets[piece] + 1], n * sizeof(Id))
                written += n
            ends[document] = written
    return joined, joined_offsets
