"""The pretokens that have an id as a whole, whatever merging would make of them."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp

from tokenshard.tokenizers.bytelevel._spelling cimport NO_ID

import numpy as np


cdef inline size_t home(const uint8_t* text, size_t length, int shift) noexcept nogil:
    cdef uint64_t hash = 0
    cdef size_t at
    for at in range(min(length, <size_t>64)):
        hash = (hash << 7 | hash >> 57) ^ text[at]
    return (hash + length) * 0x9E3779B97F4A7C15ULL >> shift


@cython.final
cdef class Whole:
    """A table from bytes to ids. A slot holds an index into `ids` and `offsets`, or NO_ID."""

    def __init__(self, ids):
        cdef int bits = (8 * len(ids) + 1).bit_length()  # Nearly every search is in vain.
        cdef size_t slot
        self.text = b"".join(ids)
        self.offsets = np.cumsum([0, *map(len, ids)], dtype=np.int64)
        self.ids = np.array(list(ids.values()), np.uint32)
        self.slots, self.shift = np.full(1 << bits, NO_ID, np.uint32), 64 - bits
        for index, token in enumerate(ids):
            slot = home(<bytes?>token, len(token), self.shift)
            while self.slots[slot] != NO_ID:
                slot = (slot + 1) & (self.slots.shape[0] - 1)
            self.slots[slot] = index

    cdef uint32_t find(self, const uint8_t* text, size_t length) noexcept nogil:
        """The id, or NO_ID."""
        cdef size_t slot = home(text, length, self.shift)
        cdef const int64_t* span
        while self.slots[slot] != NO_ID:
            span = &self.offsets[self.slots[slot]]
            if <size_t>(span[1] - span[0]) == length:
                if memcmp(text, &self.text[span[0]], length) == 0:
                    return self.ids[self.slots[slot]]
            slot = (slot + 1) & (self.slots.shape[0] - 1)
        return NO_ID
