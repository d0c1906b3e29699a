"""Stepping through a model's JSON file, to read its long lists without making Python objects.

Skipped parts are not validated. An error in a part that is read raises ValueError.
"""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, strlen

from tokenshard.tokenizers.core._buffer cimport Buffer, reserve
from tokenshard.tokenizers.core._simd cimport load64, lowest_bit

cdef enum:
    SLACK = 16  # Readable bytes after the file's text, and after a string in a buffer.
    QUOTE = 0x22
    BACKSLASH = 0x5C

cdef extern from *:
    const uint64_t EACH_BYTE "0x0101010101010101ULL"

cdef struct Cursor:
    const uint8_t* at  # The text ends with a zero byte, and the cursor never moves past it.


cdef inline object open_json(file, Cursor* cursor):
    """Read a binary file, and put the cursor at its start. The caller must keep the result."""
    import os

    import numpy as np

    cdef size_t size = file.seek(0, os.SEEK_END)
    if size >> 31:
        raise ValueError("it is larger than 2 GB")
    padded = np.zeros(size + SLACK, np.uint8)
    cdef const uint8_t[::1] view = padded
    cursor.at = &view[0]
    file.seek(0)
    return padded.data[:file.readinto(padded.data[:size])]


cdef inline uint8_t peek(Cursor* cursor) noexcept:
    """Skip white space, and return the next byte without consuming it."""
    cdef const uint8_t* at = cursor.at
    while at[0] in b" \n\r\t":
        at += 1 + lowest_bit(load64(at + 1) ^ EACH_BYTE * 0x20 | 1ULL << 63) // 8
    cursor.at = at
    return at[0]


cdef inline int expect(Cursor* cursor, uint8_t wanted) except -1:
    if peek(cursor) != wanted:
        raise ValueError("its vocab or its merges have the wrong shape")
    cursor.at += 1
    return 0


cdef inline int begin(Cursor* cursor, uint8_t opening) except -1:
    """Enter an object or an array, and return whether it has a first item."""
    expect(cursor, opening)
    if peek(cursor) != opening + 2:  # In ASCII, that is the bracket that closes it.
        return True
    cursor.at += 1
    return False


cdef inline int go_on(Cursor* cursor, uint8_t closing) except -1:
    """After an item, return whether another follows."""
    cdef bint more = peek(cursor) == c","
    expect(cursor, c"," if more else closing)
    return more


cdef inline int enter(Cursor* cursor, const char* key) except -1:
    expect(cursor, c"{")
    return find_member(cursor, key)


cdef inline int find_member(Cursor* cursor, const char* key) except -1:
    """Advance to the value of `key` in the current object, or past the object if `key` is NULL."""
    cdef const uint8_t* name
    cdef size_t depth = 0, size
    cdef uint8_t byte = peek(cursor)
    while byte and (depth or byte not in b"]}"):
        cursor.at += 1
        if byte == QUOTE:
            name = cursor.at
            pass_string(cursor)
            size = cursor.at - name - 1
            if key != NULL and not depth and size == strlen(key) and peek(cursor) == c":":
                if memcmp(name, key, size) == 0:
                    return expect(cursor, c":")
        depth += (byte in b"[{") - (byte in b"]}")
        byte = peek(cursor)
    if key != NULL:
        raise ValueError(f"it lacks {key.decode()!r}")
    return expect(cursor, c"}")


cdef inline int pass_string(Cursor* cursor) except -1:
    """Skip the rest of a string, after its opening quote. Return whether it has escapes."""
    cdef const uint8_t* at = cursor.at
    cdef bint has_escapes = False
    while True:
        at += plain_bytes(load64(at))
        if at[0] == QUOTE:
            cursor.at = at + 1
            return has_escapes
        if at[0] == BACKSLASH:
            at, has_escapes = at + 1, True
        if at[0] < 0x20:
            raise ValueError("a string does not end")
        at += 1


cdef inline size_t plain_bytes(uint64_t word) noexcept:
    """Count the bytes before a word's first quote, backslash or control character, up to seven."""
    cdef uint64_t quotes = word ^ EACH_BYTE * QUOTE, backslashes = word ^ EACH_BYTE * BACKSLASH
    cdef uint64_t borrows = quotes - EACH_BYTE | backslashes - EACH_BYTE | word - EACH_BYTE * 0x20
    return lowest_bit(borrows & ~word & EACH_BYTE * 0x80 | 1ULL << 63) // 8


cdef inline Py_ssize_t read_string(Cursor* cursor, Buffer* out) except -1:
    """Append a string's text to `out`, with SLACK bytes reserved after it, and return its size."""
    expect(cursor, QUOTE)
    cdef const uint8_t* text = cursor.at
    cdef bint has_escapes = pass_string(cursor)
    cdef size_t size = cursor.at - 1 - text
    if has_escapes:
        from json.decoder import scanstring

        unescaped = scanstring(text[:size + 1].decode(), 0)[0].encode()
        text, size = unescaped, len(unescaped)
    if has_escapes or size > SLACK:
        memcpy(reserve(out, size + SLACK), text, size)
    else:
        memcpy(reserve(out, 2 * SLACK), text, SLACK)
    out.size += size
    return size


cdef inline int read_id(Cursor* cursor, uint32_t max_ids) except -1:
    cdef uint64_t id = 0
    cdef bint valid = c"0" <= peek(cursor) <= c"9"
    while valid and c"0" <= cursor.at[0] <= c"9":
        id = 10 * id + cursor.at[0] - c"0"
        cursor.at += 1
        valid = id < max_ids and (id or not c"0" <= cursor.at[0] <= c"9")
    if not valid or cursor.at[0] in b".eE":
        raise ValueError(f"ids must be whole numbers below {max_ids:,}")
    return id
