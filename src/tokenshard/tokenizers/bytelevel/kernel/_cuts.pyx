"""Places inside a pretoken that no token can span, so that its parts can be cached one by one.

A token that spans a place was made by a merge at that very place. So it is safe to cut between
two characters unless some merge's left token ends with the one and its right token starts with
the other. Where a token holds only part of the character, the two bytes that meet decide.
"""

cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from tokenshard.tokenizers.bytelevel.kernel._pairs cimport PairFilter, add, may_hold, new_filter
from tokenshard.tokenizers.core._characters cimport character_length, is_trail
from tokenshard.tokenizers.core._simd cimport load64

import numpy as np

cdef struct Ends:
    uint32_t first, last  # The bytes of a token's first and last characters.
    uint8_t last_byte
    uint8_t lacks_trail, lacks_lead  # Whether it holds only part of the first, or of the last.


cdef inline uint32_t packed(const uint8_t* character, Py_ssize_t size) noexcept nogil:
    cdef uint32_t word = 0
    memcpy(&word, character, min(size, 4))
    return word


cdef Ends ends_of(const uint8_t* token, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t last = length - 1, size = character_length(token[0])
    while last and is_trail(token[last]):
        last -= 1
    return Ends(
        packed(token, min(size, length)),
        packed(token + last, length - last),
        token[length - 1],
        size > length,
        is_trail(token[last]),
    )


@cython.final
cdef class Cuts:
    def __init__(self, tokens, const uint32_t[:, ::1] rows):
        cdef uint8_t[::1] memory = np.empty((len(tokens) + 1) * sizeof(Ends), np.uint8)
        cdef Ends* ends = <Ends*>&memory[0]
        cdef const Ends* left
        cdef const Ends* right
        cdef Py_ssize_t i = 0, count = 0
        cdef uint64_t[::1] wide = np.empty(rows.shape[0], np.uint64)
        cdef bytes token
        for token in tokens:
            if token:
                ends[i] = ends_of(token, len(token))
            i += 1
        for i in range(rows.shape[0]):
            left, right = ends + rows[i, 0], ends + rows[i, 1]
            if is_trail(<uint8_t>right.first):
                continue
            if (left.last | right.first) & 0x80 == 0 or left.lacks_lead or right.lacks_trail:
                self.joined_bytes[left.last_byte][<uint8_t>right.first] = True
            else:
                wide[count] = <uint64_t>left.last << 32 | right.first
                count += 1
        ordered = np.sort(wide[:count])
        self.memory = new_filter(&self.joined_characters, np.count_nonzero(np.diff(ordered)) + 1)
        for i in range(count):
            add(&self.joined_characters, wide[i] >> 32, <uint32_t>wide[i])

    cdef size_t find(
        self, const uint8_t* text, size_t at, size_t stop, uint32_t* cuts
    ) noexcept nogil:
        """List the cuts between the character at `at` and those that start before `stop`.

        Returns their count. Any of the `stop - at` places of `cuts` may be written.
        """
        cdef PairFilter characters = self.joined_characters
        cdef size_t count = 0, size = character_length(text[at])
        cdef uint32_t before, after = <uint32_t>load64(text + at) & 0xFFFFFFFFU >> (32 - 8 * size)
        at += size
        while at < stop:
            before, after = after, <uint32_t>load64(text + at)
            cuts[count] = at
            if (before | after) & 0x80 == 0:
                after &= 0xFF
                count += 1 - self.joined_bytes[before][after]
                at += 1
                continue
            # Branches, not arithmetic: within one script they are predicted.
            if after & 0xF0 == 0xE0:
                after, size = after & 0xFFFFFF, 3
            elif after & 0xE0 == 0xC0:
                after, size = after & 0xFFFF, 2
            elif after & 0x80:
                size = 4
            else:
                after, size = after & 0xFF, 1
            count += 1 - (
                self.joined_bytes[text[at - 1]][text[at]] | may_hold(&characters, before, after)
            )
            at += size
        return count
