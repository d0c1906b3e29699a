"""A table of token pairs, for the merge kernel. Its look-ups are inline, in the .pxd."""

cimport cython
from libc.string cimport memset

cdef enum:
    FEWEST_SLOTS = 16
    AHEAD = 16  # Slots prefetched.


@cython.final
cdef class Pairs:
    """A pair never moves within `items`. The owner must keep `footprint` within `room`."""

    def __cinit__(self, size_t room):
        self.mask = FEWEST_SLOTS - 1
        self.item_memory = Reserve(room)
        self.slot_memory = Reserve(room + sizeof(uint32_t) * FEWEST_SLOTS)
        self.items = <Pair*>self.item_memory.start
        self.slots = <uint32_t*>self.slot_memory.start

    cdef void resize(self, size_t slots) noexcept nogil:
        cdef const Pair* pair
        cdef size_t i
        memset(self.slots, 0, sizeof(uint32_t) * (self.mask + 1))
        self.mask = slots - 1
        for i in range(self.size):
            pair = self.items + min(i + AHEAD, self.size - 1)
            fetch_slot(self, pair.left, pair.right)
            pair = self.items + i
            probe(self, pair.left, pair.right)[0] = (
                slot_hash(pair.left, pair.right) & ~self.mask | (i + 1)
            )

    cdef void clear(self) noexcept nogil:
        """Empty the table. Its slots shrink towards what it just held, to stay in the cache."""
        cdef size_t slots = self.mask + 1
        if slots > 64 * self.size + FEWEST_SLOTS:
            slots //= 2
        self.most_size = max(self.most_size, self.size)
        self.size = 0
        self.resize(slots)

    cdef size_t footprint(self, size_t more) noexcept nogil:
        """Return the most bytes that it holds if `more` pairs are added."""
        cdef size_t size = max(self.most_size, self.size + more), slots = self.mask + 1
        while SLOTS_A_PAIR * size >= slots:
            slots *= 2
        return sizeof(Pair) * size + sizeof(uint32_t) * slots
