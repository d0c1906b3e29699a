"""Looking up pretokens that map straight to one id, whatever merging would make of them."""

cimport cython
from libc.stdint cimport UINT64_MAX, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp

from tokenshard.tokenizers.bytelevel.kernel._spelling cimport NO_ID
from tokenshard.tokenizers.core._simd cimport load64

import numpy as np


cdef inline size_t home(const uint8_t* text, size_t length, int shift) noexcept nogil:
    """Hash the first and last eight bytes. Eight must be readable, even if `length` is less."""
    cdef size_t size = min(length, <size_t>8)
    cdef uint64_t mask = UINT64_MAX >> (64 - 8 * size & 63)
    cdef uint64_t hash = (load64(text) & mask) * 0xD6E8FEB86659FD93ULL + length
    hash ^= hash >> 32 ^ load64(text + length - size) & mask
    return hash * 0x9E3779B97F4A7C15ULL >> shift


@cython.final
cdef class Whole:
    """A table from bytes to ids. A slot holds an index into `ids` and `offsets`, or NO_ID."""

    def __init__(self, ids):
        # Keep the table sparse, since nearly every lookup is a miss.
        cdef int bits = (8 * len(ids) + 1).bit_length()
        cdef size_t slot, index
        self.text = b"".join([*ids, bytes(8)])
        self.offsets = np.cumsum([0, *map(len, ids)], dtype=np.int64)
        self.ids = np.array(list(ids.values()), np.uint32)
        self.slots, self.shift = np.full(1 << bits, NO_ID, np.uint32), 64 - bits
        for index, token in enumerate(ids):
            slot = home(&self.text[self.offsets[index]], len(token), self.shift)
            while self.slots[slot] != NO_ID:
                slot = (slot + 1) & (self.slots.shape[0] - 1)
            self.slots[slot] = index

    cdef uint32_t find(self, const uint8_t* text, size_t length) noexcept nogil:
        """Return the id of the text, or NO_ID."""
        cdef size_t slot = home(text, length, self.shift)
        cdef const int64_t* span
        while self.slots[slot] != NO_ID:
            span = &self.offsets[self.slots[slot]]
            if <size_t>(span[1] - span[0]) == length:
                if memcmp(text, &self.text[span[0]], length) == 0:
                    return self.ids[self.slots[slot]]
            slot = (slot + 1) & (self.slots.shape[0] - 1)
        return NO_ID
