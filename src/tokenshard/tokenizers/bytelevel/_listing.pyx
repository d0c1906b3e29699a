"""The `vocab` and `merges` of a tokenizer.json, read straight into arrays.

They are nearly all of the file, and as Python objects they would take seconds and hundreds of
megabytes. The rest is only passed over, and left for the `json` module to read and check.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memchr, memcmp, memcpy, memmove

from tokenshard.tokenizers.bytelevel._match cimport Decoded, decode
from tokenshard.tokenizers.core._buffer cimport Buffer, append_ids, reserve
from tokenshard.tokenizers.core._simd cimport load64

import json

import numpy as np

from tokenshard.tokenizers.bytelevel import alphabet

cdef enum:
    SLACK = 8  # Readable bytes after a string in a buffer.
    QUOTE = 0x22
    BACKSLASH = 0x5C

cdef struct Cursor:
    const uint8_t* at  # The text ends with a zero byte, which nothing passes.

cdef struct Entry:
    uint32_t start, size  # In `strings`.
    uint32_t id
    uint32_t hash


def lift(bytes data, uint32_t max_ids):
    """Return the JSON with 0 in place of the model's vocab and merges, and a Listing of those.

    Raise ValueError unless they are there, in that order, and are well formed.
    """
    cdef const uint8_t* start = data
    cdef Cursor cursor = Cursor(start)
    cdef Listing listing = Listing()
    if len(data) >> 31:
        raise ValueError("it is larger than 2 GB")
    enter(&cursor, b"model")
    enter(&cursor, b"vocab")
    parts = [data[:cursor.at - start]]
    listing.read_vocab(&cursor, max_ids)
    after_vocab = cursor.at - start
    expect(&cursor, c",")
    find_member(&cursor, b"merges")
    parts.append(data[after_vocab:cursor.at - start])
    listing.read_merges(&cursor)
    return b" 0 ".join([*parts, data[cursor.at - start:]]), listing


@cython.final
cdef class Listing:
    """Tokens as they are written, with their ids."""

    cdef readonly size_t size
    """One more than the greatest id."""
    cdef readonly object merges
    """A row for each: the left id, the right one, and that of the token they make."""
    cdef Buffer strings, entries, scratch
    cdef uint32_t[::1] slots  # An entry's index plus one, or 0.

    def __dealloc__(self):
        free(self.strings.data)
        free(self.entries.data)
        free(self.scratch.data)

    def __len__(self):
        return self.entries.size // sizeof(Entry)

    def get(self, str written, default=-1):
        cdef bytes text = written.encode() + bytes(SLACK)
        cdef uint32_t index = self.slot(text, len(text) - SLACK)[0]
        return (<Entry*>self.entries.data)[index - 1].id if index else default

    cdef uint32_t* slot(self, const uint8_t* text, size_t size) noexcept:
        """Return the string's slot, or the vacant one where it belongs."""
        cdef uint32_t hash = hash_of(text, size), mask = self.slots.shape[0] - 1
        cdef uint32_t at = hash & mask
        cdef const Entry* entry
        while self.slots[at]:
            entry = <Entry*>self.entries.data + self.slots[at] - 1
            if entry.hash == hash and entry.size == size:
                if memcmp(self.strings.data + entry.start, text, size) == 0:
                    break
            at = (at + 1) & mask
        return &self.slots[at]

    cdef int read_vocab(self, Cursor* cursor, uint32_t max_ids) except -1:
        cdef Entry entry
        cdef uint32_t* slot
        cdef size_t i, count
        cdef bint more = begin(cursor, c"{")
        reserve(&self.strings, SLACK)
        while more:
            entry.start = self.strings.size
            entry.size = read_string(cursor, &self.strings)
            entry.hash = hash_of(self.strings.data + entry.start, entry.size)
            self.strings.data[self.strings.size] = 0  # So that each is checked alone, below.
            self.strings.size += 1
            expect(cursor, c":")
            entry.id = read_id(cursor, max_ids)
            self.size = max(self.size, entry.id + 1)
            memcpy(reserve(&self.entries, sizeof(Entry)), &entry, sizeof(Entry))
            self.entries.size += sizeof(Entry)
            more = go_on(cursor, c"}")
        self.strings.data[:self.strings.size].decode()
        count = len(self)
        self.slots = np.zeros(1 << int(2 * count).bit_length(), np.uint32)
        for i in range(count):
            entry = (<Entry*>self.entries.data)[i]
            slot = self.slot(self.strings.data + entry.start, entry.size)
            if slot[0]:
                raise ValueError("a token is listed twice")
            slot[0] = i + 1
        return 0

    cdef int read_merges(self, Cursor* cursor) except -1:
        cdef Buffer rows = Buffer(NULL, 0, 0)
        cdef uint32_t row[3]
        cdef size_t left
        cdef bint more = begin(cursor, c"[")
        try:
            reserve(&rows, 0)
            while more:
                left = read_merge(cursor, &self.scratch)
                row[0] = self.id_of(self.scratch.data, left)
                row[1] = self.id_of(self.scratch.data + left, self.scratch.size - left)
                row[2] = self.id_of(self.scratch.data, self.scratch.size)
                append_ids(&rows, 4, row, 3)
                more = go_on(cursor, c"]")
            self.merges = np.frombuffer(rows.data[:rows.size], np.uint32).reshape(-1, 3)
        finally:
            free(rows.data)
        return 0

    cdef inline int id_of(self, const uint8_t* text, size_t size) except -1:
        cdef uint32_t index = self.slot(text, size)[0]
        if not index:
            raise ValueError(f"it lacks {text[:size].decode('utf-8', 'replace')!r}")
        return (<Entry*>self.entries.data)[index - 1].id

    def byte_level_tokens(self):
        """Return the bytes of each id, as `alphabet.unspell` gives them. A shared id gives None."""
        table = np.full(0x200, -1, np.int32)
        table[list(map(ord, alphabet.spell(bytes(range(256)))))] = range(256)
        return self.tokens(table)

    def metaspace_tokens(self):
        """Likewise, with a space for "▁". A token that is written with a space has no bytes."""
        return self.tokens(None)

    cdef list tokens(self, const int[::1] bytes_of):
        cdef list tokens = [b""] * self.size
        cdef uint8_t[::1] seen = np.zeros(self.size, np.uint8)
        cdef const Entry* entry
        cdef uint8_t* out
        cdef size_t i, size
        for i in range(<size_t>len(self)):
            entry = <Entry*>self.entries.data + i
            if seen[entry.id]:
                return None
            self.scratch.size, seen[entry.id] = 0, True
            out = reserve(&self.scratch, entry.size)
            if bytes_of is None:
                size = with_spaces(self.strings.data + entry.start, entry.size, out)
            else:
                size = unspell(self.strings.data + entry.start, entry.size, &bytes_of[0], out)
            tokens[entry.id] = PyBytes_FromStringAndSize(<char*>out, size)
        return tokens


cdef size_t unspell(const uint8_t* text, size_t size, const int* bytes_of, uint8_t* out) noexcept:
    cdef Decoded character = Decoded(0, 0)
    cdef size_t count = 0
    while <size_t>character.end < size:
        character = decode(text, character.end)
        if character.code >= 0x200 or bytes_of[character.code] < 0:
            return 0
        out[count] = bytes_of[character.code]
        count += 1
    return count


cdef size_t with_spaces(const uint8_t* text, size_t size, uint8_t* out) noexcept:
    cdef size_t at = 0, count = 0
    while at < size:
        if text[at] == c" ":
            return 0
        if text[at] == 0xE2 and text[at + 1] == 0x96 and text[at + 2] == 0x81:
            out[count], at = c" ", at + 3
        else:
            out[count], at = text[at], at + 1
        count += 1
    return count


cdef inline uint32_t hash_of(const uint8_t* text, size_t size) noexcept:
    cdef uint64_t hash = size
    while size >= 8:
        hash = (hash ^ hash >> 32 ^ load64(text)) * 0x9E3779B97F4A7C15ULL
        text, size = text + 8, size - 8
    hash ^= hash >> 32 ^ load64(text) & ((1ULL << 8 * size) - 1)
    return (hash ^ hash >> 29) * 0x9E3779B97F4A7C15ULL >> 32


cdef inline uint8_t peek(Cursor* cursor) noexcept:
    """Pass white space, and return the byte after it."""
    cdef const uint8_t* at = cursor.at
    while at[0] == c" " or at[0] in b"\n\r\t":
        at += 1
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


cdef int enter(Cursor* cursor, bytes key) except -1:
    expect(cursor, c"{")
    return find_member(cursor, key)


cdef int find_member(Cursor* cursor, bytes key) except -1:
    """Move on through an object's members to the value of `key`."""
    cdef const uint8_t* name
    cdef size_t depth = 0
    cdef uint8_t byte = peek(cursor)
    while byte and (depth or byte not in b"]}"):
        cursor.at += 1
        if byte == QUOTE:
            name = cursor.at
            pass_string(cursor)
            if depth == 0 and name[:cursor.at - name - 1] == key and peek(cursor) == c":":
                return expect(cursor, c":")
        depth += (byte in b"[{") - (byte in b"]}")
        byte = peek(cursor)
    raise ValueError(f"it lacks {key.decode()!r}")


cdef inline int pass_string(Cursor* cursor) except -1:
    """Move from after a string's first quote to after its last. Return whether it has escapes."""
    cdef const uint8_t* at = cursor.at
    cdef bint has_escapes = False
    while at[0] != QUOTE:
        if at[0] == BACKSLASH:
            at, has_escapes = at + 1, True
        if at[0] < 0x20:
            raise ValueError("a string does not end")
        at += 1
    cursor.at = at + 1
    return has_escapes


cdef Py_ssize_t read_string(Cursor* cursor, Buffer* out) except -1:
    """Append a string's text, with SLACK after it, and return its size."""
    expect(cursor, QUOTE)
    cdef const uint8_t* text = cursor.at
    cdef bint has_escapes = pass_string(cursor)
    cdef size_t size = cursor.at - 1 - text
    if has_escapes:
        unescaped = scan_string(text[:size + 1].decode(), 0)[0].encode()
        text, size = unescaped, len(unescaped)
    memcpy(reserve(out, size + SLACK), text, size)
    out.size += size
    return size


cdef Py_ssize_t read_merge(Cursor* cursor, Buffer* out) except -1:
    """Make `out` the two tokens of "a b" or ["a", "b"], joined. Return the size of the first."""
    cdef const uint8_t* space
    cdef size_t left
    out.size = 0
    if peek(cursor) != QUOTE:
        expect(cursor, c"[")
        left = read_string(cursor, out)
        expect(cursor, c",")
        read_string(cursor, out)
        expect(cursor, c"]")
        return left
    read_string(cursor, out)
    space = <const uint8_t*>memchr(out.data, c" ", out.size)
    if space == NULL or memchr(space + 1, c" ", out.data + out.size - space - 1):
        raise ValueError("a merge is not two tokens")
    left, out.size = space - out.data, out.size - 1
    memmove(out.data + left, space + 1, out.size - left)
    return left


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


cdef object scan_string = json.decoder.scanstring
