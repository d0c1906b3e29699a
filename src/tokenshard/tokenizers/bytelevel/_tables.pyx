"""From a vocabulary to the kernel's tables of merges.

A merge is a row of four: left id, right id, rank, and the id it makes.
"""

from libc.stdint cimport uint8_t, uint32_t

from tokenshard.tokenizers.core._merges cimport Merges

from collections import namedtuple

import numpy as np

NO_ID = 0xFFFFFFFF

Live = namedtuple("Live", ["rows", "table"])


def byte_ids(tokens):
    """The id of each byte, or NO_ID."""
    ids = np.full(256, NO_ID, np.uint32)
    for id, token in enumerate(tokens):
        if len(token) == 1:
            ids[token[0]] = id
    return ids


def live_merges(tokens, listed):
    """The merges that can ever apply, shortest token first, and their table.

    Whatever surrounds it, a token is built as it is when alone. So at most one pair makes each
    token, however many spell it. `listed` is `Vocabulary.merges`.
    """
    lengths = np.fromiter(map(len, tokens), np.int64, len(tokens))
    order = np.argsort(lengths, kind="stable")[np.count_nonzero(lengths < 2):]
    ranks = None if listed is None else {pair: rank for rank, pair in enumerate(listed)}
    found = np.empty((len(order), 4), np.uint32)
    cdef Merges table = Merges(len(tokens), len(order))
    cdef uint32_t[:, ::1] rows = found
    cdef uint32_t[::1] symbols = np.empty(lengths.max(initial=0) + 1, np.uint32)
    cdef const uint32_t[::1] of_byte = byte_ids(tokens)
    cdef uint32_t id, rank, missing = NO_ID
    cdef size_t count = 0, n
    cdef uint8_t byte
    for id in order.tolist():
        n = 0
        for byte in <bytes?>tokens[id]:
            symbols[n] = of_byte[byte]
            if symbols[n] == missing:
                n = 0
                break
            n += 1
        if table.merge(&symbols[0], n) != 2:
            continue
        rank = id if ranks is None else ranks.get((symbols[0], symbols[1]), missing)
        if rank != missing:
            table.add_pair(symbols[0], symbols[1], rank, id)
            rows[count, 0], rows[count, 1] = symbols[0], symbols[1]
            rows[count, 2], rows[count, 3] = rank, id
            count += 1
    return Live(found[:count], table)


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
