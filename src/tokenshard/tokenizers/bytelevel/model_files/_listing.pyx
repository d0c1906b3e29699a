"""The `vocab` and `merges` of a tokenizer.json, read straight into arrays.

They are nearly all of the file, and as Python objects they would take seconds and hundreds of
megabytes. The rest is only passed over, and left for the `json` module to read and check.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport UINT64_MAX, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memchr, memcmp, memcpy, memmove

from tokenshard.tokenizers.bytelevel.model_files._json cimport (
    QUOTE,
    SLACK,
    Cursor,
    begin,
    enter,
    expect,
    find_member,
    go_on,
    open_json,
    peek,
    read_id,
    read_string,
)
from tokenshard.tokenizers.core._buffer cimport Buffer, append_ids, reserve
from tokenshard.tokenizers.core._characters cimport Decoded, decode
from tokenshard.tokenizers.core._simd cimport load64, prefetch, select

import numpy as np

from tokenshard.tokenizers.bytelevel import alphabet

cdef enum:
    GROUP = 32  # Merges that are looked up together.

cdef struct Entry:
    uint32_t start, size  # In `strings`.
    uint32_t id
    uint32_t hash


def lift(file, uint32_t max_ids):
    """Return the file's JSON with the model's vocab and merges replaced by 0, and their Listing.

    Raise ValueError unless both are present, in that order, and well formed.
    """
    cdef Cursor cursor
    data = open_json(file, &cursor)
    cdef const uint8_t* start = cursor.at
    cdef Listing listing = Listing()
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
    """The tokens as the file spells them, with their ids and merges."""

    cdef readonly size_t size
    """One more than the greatest id."""
    cdef readonly object merges
    """One row for each merge: the left id, the right id, and the id of the merged token."""
    cdef Buffer strings, entries, scratch
    # A hash table of indexes into `entries`. Entry 0 is a dummy, so 0 marks a vacant slot.
    cdef uint32_t[::1] slots

    def __dealloc__(self):
        free(self.strings.data)
        free(self.entries.data)
        free(self.scratch.data)

    def __len__(self):
        return self.entries.size // sizeof(Entry) - 1

    def get(self, str written, default=-1):
        cdef bytes text = written.encode() + bytes(SLACK)
        cdef size_t size = len(text) - SLACK
        cdef uint32_t index = self.slot(text, size, hash_of(text, size))[0]
        return (<Entry*>self.entries.data)[index].id if index else default

    cdef inline uint32_t* slot(self, const uint8_t* text, size_t size, uint32_t hash) noexcept:
        """Return the string's slot, or the vacant one where it belongs."""
        cdef uint32_t mask = self.slots.shape[0] - 1, at = hash & mask
        cdef const Entry* entry
        while self.slots[at]:
            entry = <Entry*>self.entries.data + self.slots[at]
            if entry.hash == hash and entry.size == size:
                if same(self.strings.data + entry.start, text, size):
                    break
            at = (at + 1) & mask
        return &self.slots[at]

    cdef int add(self, Entry entry) except -1:
        memcpy(reserve(&self.entries, sizeof(Entry)), &entry, sizeof(Entry))
        self.entries.size += sizeof(Entry)
        return 0

    cdef int read_vocab(self, Cursor* cursor, uint32_t max_ids) except -1:
        cdef Entry entry
        cdef size_t size
        cdef bint more = begin(cursor, c"{")
        reserve(&self.strings, SLACK)
        self.add(Entry(0, 0, 0, 0))
        while more:
            size = read_string(cursor, &self.strings)
            entry = entry_of(&self.strings, self.strings.size - size, self.strings.size)
            # End each token with a zero, so that the UTF-8 check below cannot join two tokens.
            self.strings.data[self.strings.size] = 0
            self.strings.size += 1
            expect(cursor, c":")
            entry.id = read_id(cursor, max_ids)
            self.size = max(self.size, entry.id + 1)
            self.add(entry)
            more = go_on(cursor, c"}")
        self.strings.data[:self.strings.size].decode()
        return self.fill_slots()

    cdef int fill_slots(self) except -1:
        cdef const Entry* entries = <Entry*>self.entries.data
        cdef uint32_t* slot
        cdef size_t i, count = len(self)
        self.slots = np.zeros(1 << int(3 * count).bit_length(), np.uint32)
        for i in range(1, count + 1):
            prefetch(&self.slots[entries[min(i + GROUP, count)].hash & (self.slots.shape[0] - 1)])
            slot = self.slot(self.strings.data + entries[i].start, entries[i].size, entries[i].hash)
            if slot[0]:
                raise ValueError("a token is listed twice")
            slot[0] = i
        return 0

    cdef int read_merges(self, Cursor* cursor) except -1:
        cdef Buffer rows = Buffer(NULL, 0, 0)
        cdef Entry wanted[3 * GROUP]
        cdef size_t count, start, middle
        cdef bint more = begin(cursor, c"[")
        try:
            reserve(&rows, 0)
            while more:
                count = self.scratch.size = 0
                while more and count < 3 * GROUP:
                    start = self.scratch.size
                    middle = start + read_merge(cursor, &self.scratch)
                    wanted[count] = entry_of(&self.scratch, start, middle)
                    wanted[count + 1] = entry_of(&self.scratch, middle, self.scratch.size)
                    wanted[count + 2] = entry_of(&self.scratch, start, self.scratch.size)
                    count += 3
                    more = go_on(cursor, c"]")
                self.look_up(wanted, count, &rows)
            self.merges = np.frombuffer(rows.data[:rows.size], np.uint32).reshape(-1, 3)
        finally:
            free(rows.data)
        return 0

    cdef int look_up(self, const Entry* wanted, size_t count, Buffer* out) except -1:
        """Append to `out` the ids of the `wanted` strings, which lie in `scratch`.

        Prefetching in several passes lets the cache misses overlap.
        """
        cdef const Entry* entries = <Entry*>self.entries.data
        cdef const uint8_t* text
        cdef uint32_t index, mask = self.slots.shape[0] - 1
        cdef size_t i
        for i in range(count):
            prefetch(&self.slots[wanted[i].hash & mask])
        for i in range(count):
            prefetch(entries + self.slots[wanted[i].hash & mask])
        for i in range(count):
            prefetch(self.strings.data + entries[self.slots[wanted[i].hash & mask]].start)
        for i in range(count):
            text = self.scratch.data + wanted[i].start
            index = self.slot(text, wanted[i].size, wanted[i].hash)[0]
            if not index:
                raise ValueError(f"it lacks {text[:wanted[i].size].decode('utf-8', 'replace')!r}")
            append_ids(out, 4, &entries[index].id, 1)
        return 0

    def byte_level_tokens(self):
        """Return each id's bytes as `alphabet.unspell` gives them, or None if an id is repeated."""
        table = np.full(0x200, -1, np.int32)
        table[list(map(ord, alphabet.spell(bytes(range(256)))))] = range(256)
        return self.tokens(table)

    def metaspace_tokens(self):
        """Like `byte_level_tokens`, but keep each token's UTF-8 and replace "▁" with a space.

        A token that the file spells with a real space gets no bytes.
        """
        return self.tokens(None)

    cdef list tokens(self, const int[::1] bytes_of):
        cdef list tokens = [b""] * self.size
        cdef uint8_t[::1] seen = np.zeros(self.size, np.uint8)
        cdef const Entry* entry
        cdef uint8_t* out
        cdef size_t i, size
        for i in range(<size_t>len(self)):
            entry = <Entry*>self.entries.data + i + 1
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


cdef inline Entry entry_of(const Buffer* strings, size_t start, size_t stop) noexcept:
    return Entry(start, stop - start, 0, hash_of(strings.data + start, stop - start))


cdef inline bint same(const uint8_t* a, const uint8_t* b, size_t size) noexcept:
    if size > 15:
        return memcmp(a, b, size) == 0
    return not (
        (load64(a) ^ load64(b)) & first_bytes(size)
        | (load64(a + 8) ^ load64(b + 8)) & first_bytes(size - min(size, <size_t>8))
    )


cdef inline uint64_t first_bytes(size_t count) noexcept:
    """Return a mask of the first `count` bytes of a word, or of all eight if `count` is larger."""
    return select(count < 8, (1ULL << (8 * count & 63)) - 1, UINT64_MAX)


cdef inline uint32_t hash_of(const uint8_t* text, size_t size) noexcept:
    cdef uint64_t hash = size
    while size >= 8:
        hash = (hash ^ hash >> 32 ^ load64(text)) * 0x9E3779B97F4A7C15ULL
        text, size = text + 8, size - 8
    hash ^= hash >> 32 ^ load64(text) & first_bytes(size)
    return (hash ^ hash >> 29) * 0x9E3779B97F4A7C15ULL >> 32


cdef Py_ssize_t read_merge(Cursor* cursor, Buffer* out) except -1:
    """Append the two tokens of "a b" or ["a", "b"], and return the size of the first."""
    cdef uint8_t* text
    cdef uint8_t* space
    cdef size_t size
    if peek(cursor) != QUOTE:
        expect(cursor, c"[")
        size = read_string(cursor, out)
        expect(cursor, c",")
        read_string(cursor, out)
        expect(cursor, c"]")
        return size
    size = read_string(cursor, out)
    text = out.data + out.size - size
    space = <uint8_t*>memchr(text, c" ", size)
    if space == NULL or memchr(space + 1, c" ", text + size - space - 1):
        raise ValueError("a merge is not two tokens")
    memmove(space, space + 1, text + size - space - 1)
    out.size -= 1
    return space - text
