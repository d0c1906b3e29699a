"""Extracts the text from JSON lines. It accepts what Python's `json` does, up to DEEPEST levels.

A first pass marks quotes, backslashes and control characters in a bitmap. The second walks the
grammar, and copies each string from mark to mark. Every line ends in a newline, which no JSON token
may contain, so no loop needs to check for the end of the data.
"""

from array import array

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy, memset

from tokenshard.documents._utf8 cimport first_bad_utf8, has_avx2, load_word, lowest_bit, mark_avx2


cdef enum:
    DEEPEST = 200
    SLACK = 128  # Bytes that loads and stores may run past the end.
    STRIDE = 56  # Marks that one unaligned load of the bitmap is sure to hold.
    SHORTEST_LINE = 8  # {"":""} and its newline.

MAX_DEPTH = DEEPEST
SPARE_BYTES = SLACK

cpdef enum Problem:
    NONE
    BAD_UTF8
    BAD_JSON
    BAD_ESCAPE
    CONTROL
    UNFINISHED
    EXTRA
    TOO_DEEP
    NOT_OBJECT
    NO_FIELD
    NOT_STRING

cdef struct Scanner:
    const uint8_t* data
    const uint8_t* marks
    const uint8_t* field
    size_t field_size
    bint dotted
    const uint8_t* names  # The names of the other wanted fields, concatenated.
    const int64_t* bounds
    size_t name_count
    size_t at  # The offset of the next byte to read or, after an error, of the error.
    # The end of the last decoded string. It never overtakes `at`, since decoding only shrinks.
    uint8_t* out
    size_t surrogates  # The number of lone surrogates in the last decoded string.

cdef uint8_t[256] UNESCAPED  # The byte that each two-character escape stands for, or 0.
cdef int32_t[256] HEX  # The value of each hexadecimal digit, or -1 for other bytes.
for _byte in range(256):
    UNESCAPED[_byte] = dict(zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t')).get(_byte, 0)
    HEX[_byte] = int(chr(_byte), 16) if _byte in b"0123456789abcdefABCDEF" else -1


cdef void mark_portably(const uint8_t* data, size_t size, uint8_t* marks) noexcept nogil:
    """Fill `marks` as `mark_avx2` does, eight bytes at a time, but without validating UTF-8."""
    cdef uint64_t ones = 0x0101010101010101ULL, word, low, plain
    cdef size_t i
    for i in range(size // 8):
        word = load_word(data + 8 * i)
        low = word & (ones * 0x7F)  # So that no sum carries into the next byte.
        plain = word | (
            (low + ones * (0x80 - 0x20))
            & ((low ^ (ones * 0x22)) + ones * 0x7F)
            & ((low ^ (ones * 0x5C)) + ones * 0x7F)
        )
        marks[i] = (((~plain >> 7) & ones) * 0x0102040810204080ULL) >> 56  # Gathers eight bits.


cdef inline bint is_unicode_escape(const uint8_t* source) noexcept nogil:
    return memcmp(source, b"\\u", 2) == 0


cdef inline int32_t escaped_unit(const uint8_t* escape) noexcept nogil:
    """The value of a \\uXXXX escape; negative if a digit is not hexadecimal."""
    return (
        HEX[escape[2]] * 4096 | HEX[escape[3]] * 256 | HEX[escape[4]] * 16 | HEX[escape[5]]
    )


cdef inline uint8_t* put_utf8(uint8_t* out, int32_t code) noexcept nogil:
    """Encode `code` as UTF-8 and return its end. Four bytes are always written to `out`."""
    cdef uint32_t word
    cdef size_t width
    if code < 0x80:
        word, width = code, 1
    elif code < 0x800:
        word, width = 0x80C0 | code >> 6 | (code & 0x3F) << 8, 2
    elif code < 0x10000:
        word, width = 0x8080E0 | code >> 12 | (code & 0xFC0) << 2 | (code & 0x3F) << 16, 3
    else:
        word = 0x808080F0U | code >> 18 | (code & 0x3F000) >> 4 | (code & 0xFC0) << 10
        word, width = word | (code & 0x3F) << 24, 4
    memcpy(out, &word, 4)
    return out + width


cdef Problem read_string(Scanner* scanner, uint8_t* out) noexcept nogil:
    """Decode the string whose opening quote is next, into `out`."""
    cdef const uint8_t* data = scanner.data
    cdef const uint8_t* marks = scanner.marks
    cdef size_t at = scanner.at + 1, run
    cdef uint64_t ahead
    cdef int32_t code, low
    scanner.surrogates = 0
    while True:
        ahead = load_word(marks + at // 8) >> (at % 8)
        memcpy(out, data + at, 64)
        if ahead == 0:
            at += STRIDE
            out += STRIDE
            continue
        run = lowest_bit(ahead)
        at += run
        out += run
        if data[at] != b"\\":
            break
        if UNESCAPED[data[at + 1]]:
            out[0] = UNESCAPED[data[at + 1]]
            out += 1
            at += 2
            continue
        if data[at + 1] != b"u":
            scanner.at = at
            return BAD_ESCAPE
        while True:  # Unicode escapes tend to come in runs, which are decoded without the bitmap.
            code = escaped_unit(data + at)
            if code < 0:
                scanner.at = at
                return BAD_ESCAPE
            at += 6
            if 0xD800 <= code < 0xE000:
                low = escaped_unit(data + at) if is_unicode_escape(data + at) else 0
                if code < 0xDC00 <= low < 0xE000:
                    code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00)
                    at += 6
                else:
                    code = 0xFFFD
                    scanner.surrogates += 1
            out = put_utf8(out, code)
            run = data[at] == b" "  # Copy a space without a branch, which would mispredict.
            out[0] = c" "
            at += run
            out += run
            if not is_unicode_escape(data + at):
                break
    scanner.at = at
    if data[at] != b'"':
        return CONTROL
    scanner.at += 1
    scanner.out = out
    return NONE


cdef inline uint8_t peek(Scanner* scanner) noexcept nogil:
    """Skip white space, and return the next byte without consuming it."""
    while scanner.data[scanner.at] in b" \t\r":
        scanner.at += 1
    return scanner.data[scanner.at]


cdef inline bint take(Scanner* scanner, const char* word, size_t size) noexcept nogil:
    if memcmp(scanner.data + scanner.at, word, size) != 0:
        return False
    scanner.at += size
    return True


cdef inline bint take_digits(Scanner* scanner) noexcept nogil:
    cdef size_t start = scanner.at
    while c"0" <= scanner.data[scanner.at] <= c"9":
        scanner.at += 1
    return scanner.at > start


cdef bint take_scalar(Scanner* scanner) noexcept nogil:
    """Pass over a number or a named constant."""
    if take(scanner, "true", 4) or take(scanner, "false", 5):
        return True
    if take(scanner, "null", 4) or take(scanner, "NaN", 3):
        return True
    take(scanner, "-", 1)
    if take(scanner, "Infinity", 8):
        return True
    if not (take(scanner, "0", 1) or take_digits(scanner)):
        return False
    if take(scanner, ".", 1) and not take_digits(scanner):
        return False
    if take(scanner, "e", 1) or take(scanner, "E", 1):
        if not take(scanner, "+", 1):
            take(scanner, "-", 1)
        return take_digits(scanner)
    return True


cdef struct Document:
    uint8_t* start
    uint8_t* stop  # The end of the text. Other strings are decoded after it, as scratch.
    size_t surrogates
    Problem lack  # Why no text has been found so far, or NONE once it has.
    bint named_outright  # Whether a top-level key equals the field's full name, dots included.
    int64_t* values  # For each of the scanner's names, where its value starts and stops.


cdef inline bint key_is(
    Scanner* scanner, Document* document, const uint8_t* name, size_t size
) noexcept nogil:
    return (
        scanner.out == document.stop + size
        and not scanner.surrogates
        and memcmp(document.stop, name, size) == 0
    )


cdef Problem read_member(
    Scanner* scanner, Document* document, int depth, const uint8_t* path
) noexcept nogil:
    """Read `"key": value`, and keep the value if it is the text. The last such value wins.

    `path` is the rest of a dotted field name, or NULL if the field cannot be inside this object.
    """
    cdef const uint8_t* field_end = scanner.field + scanner.field_size
    cdef const uint8_t* onward = NULL
    cdef const uint8_t* dot
    cdef int64_t* value = NULL
    cdef bint is_text = False
    cdef size_t i
    if peek(scanner) != b'"':
        return BAD_JSON
    cdef Problem problem = read_string(scanner, document.stop)
    if problem:
        return problem
    if peek(scanner) != b":":
        return BAD_JSON
    scanner.at += 1
    if depth == 1:
        for i in range(scanner.name_count):
            if key_is(
                scanner, document, scanner.names + scanner.bounds[i],
                scanner.bounds[i + 1] - scanner.bounds[i],
            ):
                value = document.values + 2 * i
        is_text = key_is(scanner, document, scanner.field, scanner.field_size)
        document.named_outright |= is_text
    if path and not document.named_outright:
        dot = <const uint8_t*>memchr(path, c".", field_end - path)
        if key_is(scanner, document, path, (dot if dot else field_end) - path):
            document.lack = NO_FIELD
            is_text, onward = dot == NULL, dot + 1 if dot else NULL

    cdef bint is_string = peek(scanner) == b'"'
    if value:
        value[0] = scanner.at
    if is_text and is_string:
        problem = read_string(scanner, document.start)
        document.stop = scanner.out
        document.surrogates = scanner.surrogates
        document.lack = NONE
    else:
        if is_text:
            document.lack = NOT_STRING
        problem = read_value(scanner, document, depth, onward)
    if value:
        value[1] = scanner.at
    return problem


cdef Problem read_value(
    Scanner* scanner, Document* document, int depth, const uint8_t* path
) noexcept nogil:
    """Read any value, inside `depth` objects and arrays."""
    cdef uint8_t first = peek(scanner), closer
    cdef Problem problem
    if first == b'"':
        return read_string(scanner, document.stop)
    if first not in b"{[":
        return NONE if take_scalar(scanner) else BAD_JSON
    if depth == DEEPEST:
        return TOO_DEEP
    closer = c"}" if first == b"{" else c"]"
    scanner.at += 1
    if peek(scanner) != closer:
        while True:
            if first == b"{":
                problem = read_member(scanner, document, depth + 1, path)
            else:
                problem = read_value(scanner, document, depth + 1, NULL)
            if problem:
                return problem
            if peek(scanner) != b",":
                break
            scanner.at += 1
        if peek(scanner) != closer:
            return BAD_JSON
    scanner.at += 1
    return NONE


cdef Problem read_line(Scanner* scanner, Document* document) noexcept nogil:
    """Read a line that is not blank, up to its newline."""
    document.lack = NO_FIELD if peek(scanner) == b"{" else NOT_OBJECT
    document.named_outright = False
    cdef const uint8_t* path = scanner.field if scanner.dotted else NULL
    cdef Problem problem = read_value(scanner, document, 0, path)
    if not problem:
        if not scanner.field_size and document.lack != NOT_OBJECT:
            document.lack = NONE
        return document.lack if peek(scanner) == b"\n" else EXTRA
    if problem in (BAD_JSON, CONTROL) and peek(scanner) == b"\n":
        return UNFINISHED
    return problem


cdef inline size_t line_end(const uint8_t* data, size_t at, size_t size) noexcept nogil:
    return <const uint8_t*>memchr(data + at, c"\n", size - at) - data


def scan(
    uint8_t[::1] buffer not None, size_t size, bytes field not None, bint simd=True, names=()
):
    """Read the lines in `buffer[:size]`, overwriting the `SPARE_BYTES` that must follow them.

    Returns a tuple of: the text; its offsets; the number of lines; the number of lone surrogates; a
    row for each bad line, with its index, its problem, and the offsets of its start, its error and
    its end; each document's line; and, for each document, the start and stop in the buffer of its
    value for each of `names`. If `field` is empty, every object counts as a document.
    """
    if size + SLACK > <size_t>buffer.shape[0]:
        raise ValueError("the buffer has no spare bytes")
    cdef uint8_t* data = &buffer[0]
    memset(data + size, c"\n", SLACK)
    if size and data[size - 1] != b"\n":
        size += 1

    cdef size_t marked = (size + 31) // 32 * 32
    text_array = np.empty(size + SLACK, np.uint8)
    cdef size_t most = size // SHORTEST_LINE + 1
    offsets_array, numbers_array = np.empty(most, np.int64), np.empty(most, np.int64)
    places_array = np.empty((most if names else 1, len(names) or 1, 2), np.int64)
    cdef int64_t[:, :, ::1] places = places_array
    cdef int64_t[::1] numbers = numbers_array
    cdef int64_t[::1] bounds = np.cumsum([0, *map(len, names)], dtype=np.int64)
    cdef bytes joined = b"".join(names)
    cdef uint8_t[::1] text = text_array
    cdef int64_t[::1] offsets = offsets_array
    cdef uint8_t[::1] marks = np.zeros(marked // 8 + 8, np.uint8)
    cdef Scanner scanner = Scanner(
        data, &marks[0], field, len(field), b"." in field, joined, &bounds[0], len(names),
        0, &text[0], 0,
    )
    cdef Document document
    cdef Problem problem
    cdef size_t docs = 0, lines = 0, surrogates = 0, start, stop, bad
    cdef bint all_utf8 = False
    faults = array("q")

    with nogil:
        if simd and has_avx2():
            all_utf8 = mark_avx2(data, marked, &marks[0])
        else:
            mark_portably(data, marked, &marks[0])
        offsets[0] = 0
        while scanner.at < size:
            start = scanner.at
            problem = NONE
            if not all_utf8:
                stop = line_end(data, start, size)
                bad = first_bad_utf8(data, start, stop)
                if bad < stop:
                    problem, scanner.at = BAD_UTF8, bad
            if not problem:
                # Skip a byte-order mark on any line, since files are often concatenated.
                take(&scanner, b"\xef\xbb\xbf", 3)
                if peek(&scanner) != b"\n":
                    document.start = document.stop = scanner.out = &text[offsets[docs]]
                    if scanner.name_count:
                        document.values = &places[docs, 0, 0]
                        memset(document.values, 0, 2 * scanner.name_count * sizeof(int64_t))
                    problem = read_line(&scanner, &document)
                    if not problem:
                        numbers[docs] = lines
                        docs += 1
                        offsets[docs] = document.stop - &text[0]
                        surrogates += document.surrogates
            if problem:
                stop = line_end(data, scanner.at, size)
                with gil:
                    faults.extend((lines, <int>problem, start, scanner.at, stop))
                scanner.at = stop
            scanner.at += 1
            lines += 1
    return (
        text_array, offsets_array[: docs + 1].copy(), lines, surrogates,
        np.frombuffer(faults, np.int64).reshape(-1, 5),
        numbers_array[:docs].copy(),
        places_array[:docs],
    )
