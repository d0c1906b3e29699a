"""The second pass of a superword tokenizer: merges among the tokens of words, with no cache."""

cimport cython
from libc.stdint cimport int64_t, uint16_t, uint32_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from tokenshard.tokenizers.bytelevel._pairs cimport PairFilter, add, may_hold, new_filter
from tokenshard.tokenizers.bytelevel._replay cimport Replay
from tokenshard.tokenizers.core._buffer cimport Buffer, reserve
from tokenshard.tokenizers.core._merges cimport JOB_SYMBOLS, Merges

import numpy as np

ctypedef fused Id:
    uint16_t
    uint32_t


@cython.final
cdef class Superwords:
    """Applies `merges`: a Replay, or a Merges with its `rows`, parts before wholes.

    Only words that meet at the middle of some merge can join, so the rest part the text into
    short runs. Afterwards each symbol becomes `final[symbol]`, if that is given.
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
        """Merge within each document, after its delimiter. Both arrays are overwritten."""
        cdef Buffer scratch = Buffer(NULL, 0, 0)
        cdef uint32_t* symbols
        cdef Py_ssize_t document, start = 0, written = 0, n, i
        try:
            with nogil:
                for document in range(1, offsets.shape[0]):
                    n = offsets[document] - start - 1
                    symbols = <uint32_t*>reserve(&scratch, 4 * n)
                    for i in range(n):
                        symbols[i] = ids[start + 1 + i]
                    n = self.merge(symbols, n)
                    if self.renames:
                        for i in range(n):
                            symbols[i] = self.final[symbols[i]]
                    ids[written] = ids[start]
                    for i in range(n):
                        ids[written + 1 + i] = symbols[i]
                    written += 1 + n
                    start, offsets[document] = offsets[document], written
        finally:
            free(scratch.data)

    cdef Py_ssize_t merge(self, uint32_t* symbols, size_t n) except -1 nogil:
        cdef PairFilter joined = self.joined
        cdef size_t at = 0, written = 0, start
        if self.replay is not None:
            return self.replay.merge(symbols, n)
        while at < n:
            start = written
            symbols[written] = symbols[at]
            at, written = at + 1, written + 1
            while at < n and may_hold(&joined, symbols[written - 1], symbols[at]):
                symbols[written] = symbols[at]
                at, written = at + 1, written + 1
            if written - start > 1:
                written = start + self.merge_run(symbols + start, written - start)
        return written

    cdef Py_ssize_t merge_run(self, uint32_t* symbols, size_t n) except -1 nogil:
        cdef Buffer out = Buffer(NULL, 0, 0)
        if n <= JOB_SYMBOLS:
            return self.merges.merge(symbols, n)
        try:
            self.merges.extend(&out, 4, 0, symbols, n)
            memcpy(symbols, out.data, out.size)
        finally:
            free(out.data)
        return out.size // 4


def regroup(const Id[::1] ids, const int64_t[::1] offsets, const int64_t[::1] firsts, Id delimiter):
    """Join pieces that were encoded as documents. Document i is pieces `firsts[i]` up to the next.

    Returns the ids and their offsets.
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
