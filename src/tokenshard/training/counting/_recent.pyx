"""Counts of the short words that were seen lately, which spare a `Table` most of its work."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from tokenshard.tokenizers.core._simd cimport make_key, prefetch, same_key, unlikely
from tokenshard.training._memory cimport Reserve

import numpy as np

cdef enum:
    SLOT_BITS = 17
    KEY_BYTES = 16
    GROUP = 64  # Words whose slots are prefetched together.
    AT_ONCE = 1 << 14  # Words between two yields.

cdef struct Slot:
    uint64_t key[2]  # The word's bytes, inverted, and then zeros.
    uint64_t count
    uint64_t size  # Zero means vacant.

FOOTPRINT = (sizeof(Slot) << SLOT_BITS) + AT_ONCE * (KEY_BYTES + 4 * sizeof(int64_t))


@cython.final
cdef class RecentWords:
    """Each word has one slot, and evicts the word that was there. One thread uses it.

    Evicted words are given as the arguments of `Table.add_words`. The next yield overwrites them.
    """

    cdef Reserve memory
    cdef object text, starts, stops, counts, long_words
    cdef Slot* slots
    cdef uint8_t[::1] text_view
    cdef int64_t[::1] stop_view, long_view
    cdef uint64_t[::1] count_view
    cdef size_t evicted
    cdef uint8_t masks[KEY_BYTES + 1][KEY_BYTES]

    def __cinit__(self):
        self.memory = Reserve(sizeof(Slot) << SLOT_BITS)
        self.slots = <Slot*>self.memory.start
        self.text_view = self.text = np.empty((AT_ONCE + 2) * KEY_BYTES, np.uint8)
        self.starts = np.arange(0, AT_ONCE * KEY_BYTES, KEY_BYTES, np.int64)
        self.stop_view = self.stops = np.empty(AT_ONCE, np.int64)
        self.count_view = self.counts = np.empty(AT_ONCE, np.uint64)
        self.long_view = self.long_words = np.empty(AT_ONCE, np.int64)
        for size in range(KEY_BYTES + 1):
            memset(self.masks[size], 0xFF, size)

    def add(self, const uint8_t[::1] text, const int64_t[::1] bounds):
        """Count each `text[bounds[i] : bounds[i + 1]]`, none of which may be empty.

        Yield the numbers of the words that are too long to be counted here, with the evicted words.
        16 bytes must be readable from each word's start.
        """
        cdef size_t first = 0, total = max(bounds.shape[0], 1) - 1, stop, too_long
        while first < total:
            stop = min(first + AT_ONCE, total)
            with nogil:
                too_long = self.count(&text[0], &bounds[0], first, stop)
            yield self.long_words[:too_long], self.evictions()
            first = stop

    def drain(self):
        """Evict every word, and yield them."""
        cdef size_t i
        for i in range(1 << SLOT_BITS):
            self.evict(self.slots + i)
            if (i + 1) % AT_ONCE == 0:
                yield self.evictions()

    cdef size_t count(self, const uint8_t* text, const int64_t* bounds,
                      size_t first, size_t stop) noexcept nogil:
        """Return how many of these words are too long."""
        cdef Slot words[GROUP]
        cdef Slot* slots[GROUP]
        cdef Slot* table = self.slots
        cdef Slot* slot
        cdef size_t too_long = 0, n, size, i
        cdef uint64_t folded
        while first < stop:
            n = min(<size_t>GROUP, stop - first)
            for i in range(n):
                words[i].size = size = bounds[first + i + 1] - bounds[first + i]
                size = min(size, <size_t>KEY_BYTES)
                folded = make_key(words[i].key, text + bounds[first + i], self.masks[size])
                slots[i] = slot = table + (folded * 0x9E3779B97F4A7C15ULL >> (64 - SLOT_BITS))
                prefetch(slot)
            for i in range(n):
                slot = slots[i]
                if unlikely(not same_key(slot.key, words[i].key) or slot.size != words[i].size):
                    if words[i].size > KEY_BYTES:
                        self.long_view[too_long] = first + i
                        too_long += 1
                        continue
                    self.evict(slot)
                    memcpy(slot.key, words[i].key, KEY_BYTES)
                    slot.count, slot.size = 0, words[i].size
                slot.count += 1
            first += n
        return too_long

    cdef inline void evict(self, Slot* slot) noexcept nogil:
        cdef uint64_t word[2]
        if slot.size:
            word[0], word[1] = ~slot.key[0], ~slot.key[1]
            memcpy(&self.text_view[KEY_BYTES * self.evicted], word, KEY_BYTES)
            self.stop_view[self.evicted] = KEY_BYTES * self.evicted + slot.size
            self.count_view[self.evicted] = slot.count
            self.evicted += 1
            slot.size = 0

    cdef tuple evictions(self):
        some, self.evicted = slice(self.evicted), 0
        return self.text, self.starts[some], self.stops[some], self.counts[some]
