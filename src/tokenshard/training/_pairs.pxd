cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from tokenshard.tokenizers.core._simd cimport prefetch, unlikely
from tokenshard.training._memory cimport Reserve

cdef enum:
    END = 0  # Closes a sequence. Tokens are numbered from 1.
    SLOTS_A_PAIR = 4  # At least. In a fuller table, collisions cost many a mispredicted branch.

cdef struct Pair:
    uint32_t left
    uint32_t right
    int64_t count
    uint32_t places  # The owner's to use.
    uint32_t listed  # Likewise.


@cython.final
cdef class Pairs:
    cdef Reserve item_memory, slot_memory
    cdef Pair* items
    # Under `mask`, a slot has one more than an index, or zero; above it, spare bits of the hash.
    cdef uint32_t* slots
    cdef size_t size, most_size, mask

    cdef void resize(self, size_t slots) noexcept nogil
    cdef void clear(self) noexcept nogil
    cdef size_t footprint(self, size_t more) noexcept nogil


cdef inline size_t pair_hash(uint64_t both, int bits) noexcept nogil:
    """`both` is the pair as it lies in memory, with the right token in the high half."""
    return (both * 0x9E3779B97F4A7C15ULL) >> (64 - bits)


cdef inline uint32_t slot_hash(uint32_t left, uint32_t right) noexcept nogil:
    return ((left * 0xD6E8FEB86659FD93ULL + right) * 0x9E3779B97F4A7C15ULL) >> 32


cdef inline uint32_t* probe(Pairs pairs, uint32_t left, uint32_t right) noexcept nogil:
    """Return the pair's slot, or the vacant one where it belongs."""
    cdef size_t hash = slot_hash(left, right), mask = pairs.mask, at = hash & mask
    cdef const Pair* pair
    while pairs.slots[at]:
        if pairs.slots[at] ^ hash <= mask:
            pair = pairs.items + (pairs.slots[at] & mask) - 1
            if pair.left == left and pair.right == right:
                break
        at = (at + 1) & mask
    return pairs.slots + at


cdef inline Pair* find(Pairs pairs, uint32_t left, uint32_t right) noexcept nogil:
    cdef uint32_t slot = probe(pairs, left, right)[0]
    return pairs.items + (slot & pairs.mask) - 1 if slot else NULL


cdef inline Pair* get(Pairs pairs, uint32_t left, uint32_t right) noexcept nogil:
    """Find the pair, or add it with a count of zero."""
    cdef uint32_t* slot = probe(pairs, left, right)
    if slot[0]:
        return pairs.items + (slot[0] & pairs.mask) - 1
    pairs.items[pairs.size] = Pair(left, right, 0, 0, 0)
    pairs.size += 1
    slot[0] = slot_hash(left, right) & ~pairs.mask | pairs.size
    if unlikely(SLOTS_A_PAIR * pairs.size > pairs.mask):
        pairs.resize(2 * (pairs.mask + 1))
    return pairs.items + pairs.size - 1


cdef inline void fetch_slot(Pairs pairs, uint32_t left, uint32_t right) noexcept nogil:
    prefetch(pairs.slots + (slot_hash(left, right) & pairs.mask))


cdef inline void fetch_item(Pairs pairs, uint32_t left, uint32_t right) noexcept nogil:
    """Start loading the pair, some time after `fetch_slot`."""
    cdef size_t hash = slot_hash(left, right), mask = pairs.mask, at = hash & mask
    at = (at + (pairs.slots[at] ^ hash > mask)) & mask
    prefetch(<char*>(pairs.items + (pairs.slots[at] & mask)) - sizeof(Pair) // 2)
