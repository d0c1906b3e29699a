"""A fast reader of base64 tokens, for files in the usual layout that list them in rank order.

`rank_file.py` and `tekken.py` read any other layout, and report the errors.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint32_t
from libc.stdlib cimport free
from libc.string cimport memchr

from tokenshard.tokenizers.bytelevel.model_files._json cimport (
    Cursor,
    begin,
    enter,
    expect,
    find_member,
    go_on,
    open_json,
    read_id,
    read_string,
)
from tokenshard.tokenizers.core._buffer cimport Buffer

cdef bytes BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
cdef signed char DIGITS[256]
DIGITS[:] = [BASE64.find(byte) for byte in range(256)]


def plain_lines(bytes data):
    """Return a rank file's tokens, or None unless each line is "<token> <next rank>"."""
    cdef const uint8_t* at = data
    cdef const uint8_t* end = at + len(data)
    cdef const uint8_t* space
    cdef Py_ssize_t rank
    cdef list tokens = []
    while at < end:
        space = <const uint8_t*>memchr(at, c" ", end - at)
        if space == NULL or not c"0" <= space[1] <= c"9":
            return None
        token = from_base64(at, space - at)
        at, rank = space + 1, 0
        while c"0" <= at[0] <= c"9" and rank <= len(tokens):
            at, rank = at + 1, 10 * rank + at[0] - c"0"
        if token is None or rank != len(tokens) or at[0] != c"\n":
            return None
        tokens.append(token)
        at += 1
    return tokens


def lift_tekken(file, uint32_t max_ids):
    """Return a tekken.json's text with its vocab replaced by 0, and the vocab's tokens.

    Raise ValueError if the file does not have the usual layout.
    """
    cdef Cursor cursor
    data = open_json(file, &cursor)
    cdef const uint8_t* start = cursor.at
    cdef Buffer written = Buffer(NULL, 0, 0)
    cdef list tokens = []
    enter(&cursor, b"vocab")
    before = data[:cursor.at - start]
    try:
        more = begin(&cursor, c"[")
        while more:
            enter(&cursor, b"rank")
            rank, written.size = read_id(&cursor, max_ids), 0
            expect(&cursor, c",")
            find_member(&cursor, b"token_bytes")
            read_string(&cursor, &written)
            token = from_base64(written.data, written.size)
            if token is None or rank != len(tokens):
                raise ValueError("it is not laid out as usual")
            tokens.append(token)
            find_member(&cursor, NULL)
            more = go_on(&cursor, c"]")
    finally:
        free(written.data)
    return b" 0 ".join([before, data[cursor.at - start:]]), tokens


cdef bytes from_base64(const uint8_t* text, size_t length):
    """Decode base64, or return None unless the text is one or more whole groups of it."""
    cdef size_t i, size = 0
    cdef uint32_t bits = 0
    if length == 0 or length % 4:
        return None
    if text[length - 1] == c"=":
        length -= 1 + (text[length - 2] == c"=")
    cdef bytes token = PyBytes_FromStringAndSize(NULL, 3 * length // 4)
    cdef uint8_t* out = token
    for i in range(length):
        if DIGITS[text[i]] < 0:
            return None
        bits = bits << 6 | DIGITS[text[i]]
        if i % 4:
            out[size] = bits >> (6 - 2 * (i % 4))
            size += 1
    return token
