"""Building the kernel's merge tables from a vocabulary.

A merge is a row of four: left id, right id, rank, and the id it makes.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memcmp, memcpy

from tokenshard.tokenizers.bytelevel.kernel._spelling cimport spell_bytes, spell_characters
from tokenshard.tokenizers.core._characters cimport Decoded, decode
from tokenshard.tokenizers.core._merges cimport JOB_SYMBOLS, MAX_JOBS, Job, Merges
from tokenshard.tokenizers.core._simd cimport prefetch

from collections import namedtuple

import numpy as np

from tokenshard.tokenizers.bytelevel.vocabulary import Pairs

NO_ID = 0xFFFFFFFF

Live = namedtuple("Live", ["rows", "table"])


def byte_ids(tokens, fallback=None):
    """Return the id of each byte, or NO_ID. `fallback` has ids for bytes that are not tokens."""
    ids = np.full(256, NO_ID, np.uint32)
    cdef Py_ssize_t id = 0
    cdef bytes token
    if fallback:
        ids[list(fallback)] = list(fallback.values())
    for token in tokens:
        if len(token) == 1:
            ids[token[0]] = id
        id += 1
    return ids


def character_ids(tokens):
    """Return, for each non-ASCII code point, its token's id plus one, or 0. Tokens are UTF-8."""
    ids = np.zeros(0x110000, np.uint32)
    cdef uint32_t[::1] view = ids
    cdef uint32_t id = 0
    cdef Decoded character
    cdef bytes token
    for token in tokens:
        id += 1
        if 2 <= len(token) <= 4:
            character = decode(token, 0)
            if character.end == len(token):
                view[character.code] = id
    return ids


def live_merges(tokens, listed, of_bytes=None, const uint32_t[::1] characters=None):
    """Return the merges that can ever apply, shortest token first, and their table.

    In any context, a token is built by the same merges as when its text stands alone. So at most
    one pair ever makes each token, even if several pairs spell it. `listed` is `Vocabulary.merges`.
    The last two arguments are the results of `byte_ids` and `character_ids`, for a model that
    starts from characters.
    """
    lengths = np.fromiter(map(len, tokens), np.int64, len(tokens))
    narrow = lengths.astype(np.min_scalar_type(lengths.max(initial=0)))  # These sort by radix.
    cdef Py_ssize_t[::1] order = np.argsort(narrow, kind="stable")[np.count_nonzero(lengths < 2):]
    cdef Finder finder = Finder(tokens, listed, order.shape[0])
    cdef uint32_t[::1] symbols = np.empty(lengths.max(initial=0) + 1, np.uint32)
    cdef const uint32_t[::1] of_byte = byte_ids(tokens) if of_bytes is None else of_bytes
    cdef size_t n, length = 0
    cdef Py_ssize_t i
    # Joined in one buffer, the tokens can be read in any order without waiting for memory.
    cdef const uint8_t[::1] text = b"".join(tokens)
    cdef const int64_t[::1] starts = (np.cumsum(lengths) - lengths)[order], sizes = lengths[order]
    cdef const uint8_t* token
    for i in range(order.shape[0]):
        token = &text[starts[i]]
        if <size_t>sizes[i] > length:
            finder.finish()
            length = sizes[i]
        if characters is not None:
            n = spell_characters(&of_byte[0], &characters[0], token, length, &symbols[0])
        else:
            n = spell_bytes(&of_byte[0], token, length, &symbols[0])
        if n == length or (characters is not None and n > 1):
            finder.add(order[i], &symbols[0], n)
    finder.finish()
    return Live(np.asarray(finder.rows)[:finder.count], finder.table)


@cython.final
cdef class Finder:
    """Finds the pair that makes each token. Tokens of one length can be merged together."""

    cdef Merges table
    cdef uint32_t[:, ::1] rows
    cdef size_t count, waiting
    cdef Job jobs[MAX_JOBS]
    cdef uint32_t ids[MAX_JOBS]
    cdef bint is_listed
    cdef const uint32_t[:, ::1] listed  # Left, right and result.
    # For each id, the ranks of the merges that make it, as a linked list that starts at the last
    # rank and ends with -1.
    cdef int[::1] last_rank, earlier_rank

    def __init__(self, tokens, listed, size_t capacity):
        cdef Py_ssize_t rank
        self.table, self.rows = Merges(len(tokens), capacity), np.empty((capacity, 4), np.uint32)
        self.is_listed = listed is not None
        if not self.is_listed:
            return
        self.listed = Pairs.of(listed, tokens).rows
        self.last_rank = np.full(len(tokens), -1, np.intc)
        self.earlier_rank = np.empty(len(listed), np.intc)
        for rank in range(self.listed.shape[0]):
            self.earlier_rank[rank] = self.last_rank[self.listed[rank, 2]]
            self.last_rank[self.listed[rank, 2]] = rank

    cdef int add(self, uint32_t id, uint32_t* symbols, size_t n) except -1:
        if n > JOB_SYMBOLS:
            return self.note(id, symbols, self.table.merge(symbols, n))
        self.ids[self.waiting], self.jobs[self.waiting].count = id, n
        memcpy(&self.jobs[self.waiting].ids[1], symbols, 4 * n)
        self.waiting += 1
        return self.finish() if self.waiting == MAX_JOBS else 0

    cdef int finish(self) except -1:
        cdef size_t i
        if self.is_listed:
            for i in range(self.waiting):
                prefetch(&self.last_rank[self.ids[i]])
            for i in range(self.waiting):
                if self.last_rank[self.ids[i]] >= 0:
                    prefetch(&self.listed[self.last_rank[self.ids[i]], 0])
        self.table.merge_together(self.jobs, self.waiting)
        for i in range(self.waiting):
            self.note(self.ids[i], &self.jobs[i].ids[1], self.jobs[i].count)
        self.waiting = 0
        return 0

    cdef int note(self, uint32_t id, const uint32_t* parts, size_t n) except -1:
        """Record the merge that makes a token, if `parts` is a pair that the model may merge.

        `parts` is what the token's text merges into when the token itself is not available.
        """
        cdef int rank = self.last_rank[id] if self.is_listed else id
        if n != 2:
            return 0
        while self.is_listed and rank >= 0 and memcmp(&self.listed[rank, 0], parts, 8):
            rank = self.earlier_rank[rank]
        if rank >= 0:
            self.table.add_pair(parts[0], parts[1], rank, id)
            self.rows[self.count, 0], self.rows[self.count, 1] = parts[0], parts[1]
            self.rows[self.count, 2], self.rows[self.count, 3] = rank, id
            self.count += 1
        return 0


def table_of(const uint32_t[:, ::1] rows, size_t symbols):
    cdef Merges table = Merges(symbols, rows.shape[0])
    cdef Py_ssize_t i
    for i in range(rows.shape[0]):
        table.add_pair(rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3])
    return table


def late_rows(tokens, const uint32_t[:, ::1] rows):
    """Return a mask of the live merges that can be postponed until all the others are done.

    These are the first merge that joins one word to the next, every merge of higher rank, and every
    merge that builds on those. Any rank would give exact results as the threshold. This one keeps
    the tokens of the other merges within words.
    """
    cdef uint32_t first = NO_ID
    cdef uint8_t[::1] is_late = np.zeros(len(tokens) + 1, np.uint8)
    cdef Py_ssize_t i
    cdef bytes right
    for i in range(rows.shape[0]):
        right = tokens[rows[i, 1]]
        if rows[i, 2] < first and right[0] == c" ":
            if tokens[rows[i, 0]].decode(errors="ignore").strip():
                first = rows[i, 2]
    for i in range(rows.shape[0]):
        is_late[rows[i, 3]] = rows[i, 2] >= first or is_late[rows[i, 0]] or is_late[rows[i, 1]]
    return np.asarray(is_late).view(np.bool_)[np.asarray(rows)[:, 3]]
