"""A table of token pairs, for the merge kernel."""

cimport cython
from libc.string cimport memset

from tokenshard.tokenizers.core._simd cimport prefetch


@cython.final
cdef class Pairs:
    """A pair never moves within `items`. The owner must keep `footprint` within `room`."""

    def __cinit__(self, size_t room):
        self.bits = 4
        self.item_memory = Reserve(room)
        self.slot_memory = Reserve(room + (sizeof(uint32_t) << self.bits))
        self.items = <Pair*>self.item_memory.start
        self.slots = <uint32_t*>self.slot_memory.start  # One more than an index; zero is vacant.

    cdef size_t probe(self, uint32_t left, uint32_t right) noexcept:
        cdef size_t at = pair_hash(left, right, self.bits), mask = (<size_t>1 << self.bits) - 1
        cdef Pair* pair
        while self.slots[at]:
            pair = &self.items[self.slots[at] - 1]
            if pair.left == left and pair.right == right:
                break
            at = (at + 1) & mask
        return at

    cdef Pair* find(self, uint32_t left, uint32_t right) noexcept:
        cdef uint32_t slot = self.slots[self.probe(left, right)]
        return &self.items[slot - 1] if slot else NULL

    cdef Pair* get(self, uint32_t left, uint32_t right) noexcept:
        """Find the pair, or add it with a count of zero."""
        cdef size_t at = self.probe(left, right), i
        if self.slots[at]:
            return &self.items[self.slots[at] - 1]
        self.items[self.size] = Pair(left, right, 0, 0, at)
        self.size += 1
        self.slots[at] = self.size
        if 2 * self.size > <size_t>1 << self.bits:
            memset(self.slots, 0, sizeof(uint32_t) << self.bits)
            self.bits += 1
            for i in range(self.size):
                self.items[i].slot = self.probe(self.items[i].left, self.items[i].right)
                self.slots[self.items[i].slot] = i + 1
        return &self.items[self.size - 1]

    cdef void announce(self, Pairs wanted) noexcept:
        """Start loading what looking up each of `wanted` will read."""
        cdef const Pair* pair
        cdef size_t i, slot
        for i in range(wanted.size):
            pair = wanted.items + i
            prefetch(self.slots + pair_hash(pair.left, pair.right, self.bits))
        for i in range(wanted.size):
            pair = wanted.items + i
            slot = self.slots[pair_hash(pair.left, pair.right, self.bits)]
            prefetch(self.items + slot - (slot != 0))

    cdef void clear(self) noexcept:
        cdef size_t i
        for i in range(self.size):
            self.slots[self.items[i].slot] = 0
        self.most_size = max(self.most_size, self.size)
        self.size = 0

    cdef size_t footprint(self, size_t more) noexcept:
        """Return the most bytes that it holds if `more` pairs are added."""
        cdef size_t size = max(self.most_size, self.size + more), slots = <size_t>1 << self.bits
        while 2 * size > slots:
            slots *= 2
        return sizeof(Pair) * size + sizeof(uint32_t) * slots
