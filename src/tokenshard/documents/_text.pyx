"""Finding where documents end in plain text and where rows end in CSV, and copying them."""

import numpy as np

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memchr, memcpy

from tokenshard.documents._utf8 cimport first_bad_utf8, has_avx2, mark_avx2


cdef enum:
    SLACK = 64  # Zero bytes that must follow text that is checked for UTF-8.
    UNCLOSED = -1
    STRAY = -2

UNCLOSED_QUOTE = UNCLOSED
STRAY_QUOTE = STRAY

cdef struct Match:
    size_t start
    size_t stop  # Zero if there is no match.


cdef inline size_t find_byte(
    const uint8_t* data, size_t at, size_t size, uint8_t byte
) noexcept nogil:
    """Return where `byte` next is in `data[at:size]`, or `size`."""
    cdef const uint8_t* found = <const uint8_t*>memchr(data + at, byte, size - at)
    return <size_t>(found - data) if found else size


cdef inline size_t count_newlines(const uint8_t* data, size_t at, size_t stop) noexcept nogil:
    cdef size_t count = 0, i
    for i in range(at, stop):
        count += data[i] == c"\n"
    return count


cdef inline size_t line_break(const uint8_t* data, size_t at, size_t size) noexcept nogil:
    """Return the length of the LF or CRLF at `at`, or 0."""
    if at < size and data[at] == c"\n":
        return 1
    return 2 if at + 1 < size and data[at] == c"\r" and data[at + 1] == c"\n" else 0


cdef inline size_t blank_line(const uint8_t* data, size_t at, size_t size) noexcept nogil:
    """Return the length of the spaces, tabs and line break at `at`, or 0 if no break ends them."""
    cdef size_t stop = at
    while stop < size and data[stop] in b" \t":
        stop += 1
    cdef size_t ending = line_break(data, stop, size)
    return stop - at + ending if ending else 0


cdef Match find(
    const uint8_t* data, size_t at, size_t size, const uint8_t* separator, size_t length
) noexcept nogil:
    """Find the next separator, which must contain no CR.

    Each LF in it also matches CRLF, and an empty line in it also matches one of spaces and tabs.
    """
    cdef size_t start = find_byte(data, at, size, separator[0]), stop, step, i
    while start < size:
        stop = start + 1
        for i in range(1, length):
            if separator[i] == c"\n" and separator[i - 1] == c"\n":
                step = blank_line(data, stop, size)
            elif separator[i] == c"\n":
                step = line_break(data, stop, size)
            else:
                step = stop < size and data[stop] == separator[i]
            if not step:
                break
            stop += step
        else:
            if separator[0] == c"\n" and start > at and data[start - 1] == c"\r":
                start -= 1
            return Match(start, stop)
        start = find_byte(data, start + 1, size, separator[0])
    return Match(size, 0)


cdef const uint8_t* checked(const uint8_t[::1] data, size_t size) except NULL:
    if not 0 < size <= <size_t>data.shape[0]:
        raise ValueError("the size is outside the buffer")
    return &data[0]


def separator_ends(const uint8_t[::1] buffer not None, size_t size, bytes separator not None):
    """Return where the first and the last separator in `buffer[:size]` end, or zeros."""
    cdef const uint8_t* data = checked(buffer, size)
    cdef const uint8_t* wanted = separator
    cdef size_t length = len(separator), first, last = 0, stop
    with nogil:
        first = stop = find(data, 0, size, wanted, length).stop
        while stop:
            last, stop = stop, find(data, stop, size, wanted, length).stop
    return first, last


def is_utf8(const uint8_t[::1] buffer not None, size_t size, bint simd=True):
    """Say whether `buffer[:size]` is valid UTF-8. `SLACK` zero bytes must follow it."""
    cdef const uint8_t* data = checked(buffer, size + SLACK)
    cdef size_t marked = size // 32 * 32 + 32
    cdef uint8_t[::1] marks = np.empty(marked // 8, np.uint8)
    cdef bint valid
    with nogil:
        if simd and has_avx2():
            valid = mark_avx2(data, marked, &marks[0])
        else:
            valid = first_bad_utf8(data, 0, size) == size
    return valid


cdef inline bint is_blank(const uint8_t* data, size_t at, size_t stop) noexcept nogil:
    while at < stop and data[at] in b" \t\r\n":
        at += 1
    return at == stop


cdef size_t copy_with_lf(const uint8_t* data, size_t at, size_t stop, uint8_t* out) noexcept nogil:
    """Copy `data[at:stop]` without the CR of any CRLF, and return the size of the copy."""
    cdef size_t size = 0, run
    while at < stop:
        run = find_byte(data, at + 1, stop, c"\r")
        at += line_break(data, at, stop) == 2
        memcpy(out + size, data + at, run - at)
        size, at = size + run - at, run
    return size


def split(const uint8_t[::1] buffer not None, size_t size, bytes separator not None):
    """Split `buffer[:size]` into documents. `SLACK` zero bytes must follow it.

    Returns the text, its offsets, each document's line, the numbers of newlines and of separators,
    and a list of faults. A document with invalid UTF-8 is left out, and the line of its first
    invalid byte is added to that list.
    """
    cdef bint valid = is_utf8(buffer, size)
    cdef const uint8_t* data = &buffer[0]
    cdef const uint8_t* wanted = separator
    cdef size_t length = len(separator), at = 0, counted = 0, line = 0, docs = 0, start, stop, bad
    cdef size_t separators = 0
    cdef bint by_blanks = separator.endswith(b"\n\n")
    cdef Match match
    text_array = np.empty(size + SLACK, np.uint8)
    offsets_array, numbers_array = np.empty((2, size // (length + 1) + 2), np.int64)
    cdef uint8_t[::1] text = text_array
    cdef int64_t[::1] offsets = offsets_array, numbers = numbers_array
    faults = []
    with nogil:
        offsets[0] = 0
        while at < size:
            match = find(data, at, size, wanted, length)
            stop = match.start
            start = at + (blank_line(data, at, stop) if by_blanks else line_break(data, at, stop))
            at = match.stop or size
            separators += match.stop != 0
            if is_blank(data, start, stop):
                continue
            if data[stop - 1] == c"\n":
                stop -= 1 + (data[stop - 2] == c"\r")
            line += count_newlines(data, counted, start)
            counted = start
            bad = stop if valid else first_bad_utf8(data, start, stop)
            if bad < stop:
                with gil:
                    faults.append(line + count_newlines(data, start, bad))
                continue
            numbers[docs] = line
            offsets[docs + 1] = offsets[docs] + copy_with_lf(
                data, start, stop, &text[offsets[docs]]
            )
            docs += 1
        line += count_newlines(data, counted, size)
    offsets_array, numbers_array = offsets_array[: docs + 1].copy(), numbers_array[:docs].copy()
    return text_array, offsets_array, numbers_array, line, separators, faults


def csv_rows(
    const uint8_t[::1] buffer not None, size_t size, uint8_t delimiter, bint quoted, bint padded
):
    """Find the rows of `buffer[:size]`, following RFC 4180. A lone CR also ends a row.

    Unless `quoted`, a quote is ordinary text. If `padded`, spaces may come before a cell's quote.

    Returns three arrays: where each row ends, how many lines have ended by then, and its number of
    cells. That number is 0 if every cell is blank and unquoted, and is `UNCLOSED_QUOTE` or
    `STRAY_QUOTE` if the row is malformed.
    """
    cdef const uint8_t* data = checked(buffer, size)
    cdef size_t most = 1, i
    with nogil:
        for i in range(size):
            most += (data[i] == c"\n") | (data[i] == c"\r")
    found_array = np.empty((3, most), np.int64)
    cdef int64_t[:, ::1] found = found_array
    cdef size_t at = 0, rows = 0, lines = 0, start, opening, cells
    cdef int64_t problem
    with nogil:
        while at < size:
            start, cells, problem = at, 0, 0
            while True:
                cells += 1
                while padded and at < size and data[at] == c" ":
                    at += 1
                opening = at
                # A doubled quote closes and opens again.
                while quoted and at < size and data[at] == c'"':
                    at = find_byte(data, at + 1, size, c'"') + 1
                if at > size:
                    at, problem = size, UNCLOSED
                elif opening < at < size and data[at] != delimiter and data[at] not in b"\r\n":
                    problem = STRAY
                lines += count_newlines(data, opening, at)
                while at < size and data[at] != delimiter and data[at] not in b"\r\n":
                    at += 1
                if at == size or data[at] != delimiter:
                    break
                at += 1
            while start < at and (data[start] == delimiter or data[start] in b" \t"):
                start += 1
            found[2, rows] = problem or (<int64_t>cells if start < at else 0)
            if at < size:
                at += line_break(data, at, size) or 1
                lines += 1
            found[0, rows], found[1, rows] = at, lines
            rows += 1
    return found_array[:, :rows].copy()


def gather(
    const uint8_t[::1] source not None,
    const int64_t[:] starts not None,
    const int64_t[::1] offsets not None,
    uint8_t[::1] out not None,
):
    """Fill `out[offsets[i] : offsets[i + 1]]` from `source[starts[i] :]`, for every i."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(starts.shape[0]):
            memcpy(&out[offsets[i]], &source[starts[i]], offsets[i + 1] - offsets[i])
