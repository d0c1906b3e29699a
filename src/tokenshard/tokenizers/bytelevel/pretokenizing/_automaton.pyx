"""Finding pretoken boundaries for any pattern, with the tables that `automaton.py` builds.

`match` defines the boundaries. Most matches end at the character that puts the automaton in its
dead state, and the next match starts there. `flow` is a fast path for such matches, with no branch
per match. It leaves all other cases to `match`.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t

from tokenshard.tokenizers.bytelevel.pretokenizing._match cimport Character, Text, read
from tokenshard.tokenizers.bytelevel.pretokenizing._scan cimport SCAN_SLACK, Scanner
from tokenshard.tokenizers.core._simd cimport unlikely

import numpy as np

cdef enum:  # As in automaton.py.
    MATCHED = 1
    ASKS = 2
    FLAG_BITS = 2

cdef struct Question:
    uint32_t start, behind
    uint32_t answers[2]

cdef struct Tables:
    const uint32_t* entries
    const Question* questions
    uint32_t start
    uint32_t end_column
    const uint32_t* flow_rows  # For each entry, the row at which `flow` continues, or 0 to stop.
    const uint8_t* flow_cuts  # For each entry, whether a pretoken ends before the character.


cdef int64_t match(
    const Tables* tables, const Text* text, int64_t start, int64_t at, uint32_t row
) noexcept nogil:
    """Return the end of the match at `at`, or -1. The document begins at `start`."""
    cdef int64_t end = -1
    cdef Character character
    cdef uint32_t entry
    cdef const Question* question
    while row:
        character = read(text, at)
        entry = tables.entries[row + (character.classes if at < text.stop else tables.end_column)]
        while unlikely(entry & ASKS):
            question = tables.questions + (entry >> FLAG_BITS)
            entry = question.answers[holds(tables, text, start, at, question)]
        if entry & MATCHED:
            end = at
        row, at = entry >> FLAG_BITS, character.end
    return min(end, text.stop)


cdef bint holds(
    const Tables* tables, const Text* text, int64_t start, int64_t at, const Question* question
) noexcept nogil:
    for _ in range(question.behind):
        if at <= start:
            return False
        at -= 1
        while at > start and text.data[at] & 0xC0 == 0x80:
            at -= 1
    return match(tables, text, start, at, question.start) >= 0


cdef inline Py_ssize_t flow(
    const Tables* tables, Text text, int64_t at, int64_t* ends
) noexcept nogil:
    """Write the ends of the consecutive fast-path matches from `at`, and return their count."""
    cdef const uint32_t* rows = tables.flow_rows
    cdef const uint8_t* cuts = tables.flow_cuts
    cdef size_t row = tables.start, entry
    cdef Py_ssize_t count = 0
    cdef Character character
    while row and at < text.stop:
        character = read(&text, at)
        entry = row + character.classes
        ends[count] = at
        count += cuts[entry]
        row, at = rows[entry], character.end
    return count


cdef inline int64_t skip_gap(const Tables* tables, Text text, int64_t at) noexcept nogil:
    """Skip positions whose next two characters rule out a match. Stop at the last character."""
    cdef const uint32_t* entries = tables.entries
    cdef const uint32_t* first_row = entries + tables.start
    cdef Character first = read(&text, at), second
    cdef uint32_t entry
    while first.end < text.stop:
        second = read(&text, first.end)
        entry = first_row[first.classes]
        if entry & (MATCHED | ASKS) or entries[(entry >> FLAG_BITS) + second.classes]:
            break
        at, first = first.end, second
    return at


@cython.final
cdef class TableScanner(Scanner):
    """Cuts text at both ends of each match. It has no state, so threads may share it."""

    cdef Tables tables
    cdef const uint32_t[::1] entries, flow_rows
    cdef const uint32_t[:, ::1] questions
    cdef const uint8_t[::1] flow_cuts

    def __init__(self, automaton):
        table = automaton.entries.reshape(-1, automaton.width)
        first = automaton.start // automaton.width
        rows = np.where(table & ASKS, 0, table >> FLAG_BITS)
        cuts = table == MATCHED
        cuts[first] = False
        self.classes, self.entries = automaton.classes, automaton.entries
        self.questions = automaton.questions
        self.flow_rows = np.where(cuts, rows[first], rows).ravel()
        self.flow_cuts = cuts.view(np.uint8).ravel()
        self.tables = Tables(
            &self.entries[0],
            <const Question*>&self.questions[0, 0],
            automaton.start,
            automaton.width - 1,
            &self.flow_rows[0],
            &self.flow_cuts[0],
        )

    cdef Py_ssize_t scan(
        self, const uint8_t* data, int64_t start, int64_t at, int64_t stop,
        int64_t* ends, Py_ssize_t room,
    ) noexcept nogil:
        cdef Text text = Text(data, stop, &self.classes[0]), some = text
        cdef Py_ssize_t count = 0
        cdef int64_t gap, end
        while at < stop and count + SCAN_SLACK <= room:
            some.stop = min(stop, at + room - count - 2)  # Each byte may end a pretoken.
            count += flow(&self.tables, some, at, ends + count)
            gap = at = ends[count - 1] if count else at
            end = match(&self.tables, &text, start, at, self.tables.start)
            # An empty match also makes a cut, but never a second cut at the same position.
            while end <= gap and at < stop:
                at = min(skip_gap(&self.tables, text, read(&text, at).end), stop)
                end = match(&self.tables, &text, start, at, self.tables.start)
            if at > gap:
                ends[count] = at
                count += 1
            if end > at:
                at = ends[count] = end
                count += 1
        return count
