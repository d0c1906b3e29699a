"""From a vocabulary to the kernel's tables of merges.

A merge is a row of four: left id, right id, rank, and the id it makes.
"""

from libc.stdint cimport uint8_t, uint32_t, uint64_t

from tokenshard.tokenizers.bytelevel._match cimport Decoded, decode
from tokenshard.tokenizers.bytelevel._spelling cimport spell_bytes, spell_characters
from tokenshard.tokenizers.core._merges cimport Merges

from collections import namedtuple

import numpy as np

NO_ID = 0xFFFFFFFF

Live = namedtuple("Live", ["rows", "table"])


def byte_ids(tokens, fallback=None):
    """The id of each byte, or NO_ID. `fallback` has ids for those that are not tokens."""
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
    """For each code point beyond ASCII, the id of its token plus one, or 0. Tokens are UTF-8."""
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
    """The merges that can ever apply, shortest token first, and their table.

    Whatever surrounds it, a token is built as it is when alone. So at most one pair makes each
    token, however many spell it. `listed` is `Vocabulary.merges`; the last two arguments are the
    results of `byte_ids` and `character_ids`, for a model that starts from characters.
    """
    lengths = np.fromiter(map(len, tokens), np.int64, len(tokens))
    narrow = lengths.astype(np.min_scalar_type(lengths.max(initial=0)))  # These sort by radix.
    cdef Py_ssize_t[::1] order = np.argsort(narrow, kind="stable")[np.count_nonzero(lengths < 2):]
    cdef Ranks ranks = None if listed is None else Ranks(listed)
    found = np.empty((order.shape[0], 4), np.uint32)
    cdef Merges table = Merges(len(tokens), order.shape[0])
    cdef uint32_t[:, ::1] rows = found
    cdef uint32_t[::1] symbols = np.empty(lengths.max(initial=0) + 1, np.uint32)
    cdef const uint32_t[::1] of_byte = byte_ids(tokens) if of_bytes is None else of_bytes
    cdef uint32_t id, rank, missing = NO_ID
    cdef size_t count = 0, n
    cdef Py_ssize_t i
    cdef bytes token
    for i in range(order.shape[0]):
        id = order[i]
        token = tokens[id]
        if characters is not None:
            n = spell_characters(&of_byte[0], &characters[0], token, len(token), &symbols[0])
        else:
            n = spell_bytes(&of_byte[0], token, len(token), &symbols[0])
            if n < <size_t>len(token):
                continue
        if table.merge(&symbols[0], n) != 2:
            continue
        rank = id if ranks is None else ranks.slot(symbols[0], symbols[1])[0]
        if rank != missing:
            table.add_pair(symbols[0], symbols[1], rank, id)
            rows[count, 0], rows[count, 1] = symbols[0], symbols[1]
            rows[count, 2], rows[count, 3] = rank, id
            count += 1
    return Live(found[:count], table)


cdef class Ranks:
    """A hash table from each listed pair to the last place where it is listed."""

    cdef const uint32_t[:, :] pairs
    cdef uint32_t[::1] slots
    cdef int shift

    def __init__(self, listed):
        cdef int bits = (2 * len(listed) + 1).bit_length()
        cdef Py_ssize_t rank
        self.pairs = np.asarray(getattr(listed, "rows", listed), np.uint32).reshape(-1, 2)
        self.slots, self.shift = np.full(1 << bits, NO_ID, np.uint32), 64 - bits
        for rank in range(self.pairs.shape[0]):
            self.slot(self.pairs[rank, 0], self.pairs[rank, 1])[0] = rank

    cdef uint32_t* slot(self, uint32_t left, uint32_t right) noexcept:
        """Return the slot that holds the pair's rank, or else a vacant one, which holds NO_ID."""
        cdef uint64_t hash = (<uint64_t>left << 32 | right) * 0x9E3779B97F4A7C15ULL
        cdef uint32_t* slot = &self.slots[hash >> self.shift]
        while slot[0] < self.pairs.shape[0]:
            if self.pairs[slot[0], 0] == left and self.pairs[slot[0], 1] == right:
                break
            hash += 1ULL << self.shift
            slot = &self.slots[hash >> self.shift]
        return slot


def table_of(const uint32_t[:, ::1] rows, size_t symbols):
    cdef Merges table = Merges(symbols, rows.shape[0])
    cdef Py_ssize_t i
    for i in range(rows.shape[0]):
        table.add_pair(rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3])
    return table


def late_rows(tokens, const uint32_t[:, ::1] rows):
    """Which of the live merges can wait until all the others are done.

    These are the first that joins a word to the next, all of higher rank, and all that build
    on those. Any first would be exact; this one leaves the others' tokens within words.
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
