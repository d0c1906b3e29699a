"""Counts of byte strings, in a fixed amount of memory."""

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from tokenshard.tokenizers.core._simd cimport prefetch

import numpy as np

cdef size_t FIRST_SLOTS = 64
cdef size_t MOST_ROOM = 1ULL << 34  # Slots hold 32-bit positions.


@cython.final
cdef class Table:
    """A hash table that never takes more than `room` bytes. One thread may write at a time.

    Methods that add stop when it is full, and say how far they came.
    """

    def __cinit__(self, size_t room):
        self.room = min(max(room, 4 * FIRST_SLOTS * sizeof(Slot)), MOST_ROOM)
        self.arena_memory = Reserve(self.room)
        self.slot_memory = Reserve(self.room)
        self.arena = <uint64_t*>self.arena_memory.start
        self.slots = <Slot*>self.slot_memory.start
        self.arena_end = 1
        self.mask = FIRST_SLOTS - 1

    @property
    def footprint(self):
        return 8 * self.arena_reach + sizeof(Slot) * (self.mask + 1)

    @property
    def entry_bytes(self):
        """The bytes that the entries take. Unlike the footprint, this grows smoothly."""
        return 8 * self.arena_end

    cdef Slot* probe(self, Key key) noexcept nogil:
        """Return the key's slot, or the vacant one where it belongs."""
        cdef size_t at = key.hash & self.mask
        while self.slots[at].entry:
            if self.slots[at].hash == key.hash:
                if holds(<Entry*>(self.arena + self.slots[at].entry), key):
                    break
            at = (at + 1) & self.mask
        return &self.slots[at]

    cdef void announce(self, const Key* keys, size_t count) noexcept nogil:
        """Start loading what looking up these keys will read."""
        cdef size_t i
        for i in range(count):
            prefetch(&self.slots[keys[i].hash & self.mask])
        for i in range(count):
            prefetch(self.arena + self.slots[keys[i].hash & self.mask].entry)

    cdef Entry* find(self, Key key) noexcept nogil:
        cdef uint32_t entry = self.probe(key).entry
        return <Entry*>(self.arena + entry) if entry else NULL

    cdef bint add(self, Key key, uint64_t amount) noexcept nogil:
        """Add to a key's value. Return False, and change nothing, if a new key has no room."""
        cdef Slot* slot = self.probe(key)
        if slot.entry:
            (<Entry*>(self.arena + slot.entry)).value += amount
            return True
        cdef size_t end = self.arena_end + entry_words(key.size)
        cdef bint crowded = 2 * self.entries > self.mask
        cdef size_t reach = max(self.arena_reach, end)  # Clearing leaves pages resident.
        if 8 * reach + sizeof(Slot) * ((self.mask + 1) << crowded) > self.room:
            return False
        cdef Entry* entry = <Entry*>(self.arena + self.arena_end)
        entry[0] = Entry(amount, key.size, key.hash)
        self.arena[end - 1] = 0
        memcpy(entry + 1, key.start, key.size)
        slot[0] = Slot(key.hash, self.arena_end)
        self.arena_end, self.arena_reach = end, reach
        self.entries += 1
        if crowded:
            self.double_slots()
        return True

    cdef size_t add_group(self, const Key* keys, const uint64_t* amounts,
                          size_t count) noexcept nogil:
        """Add keys, and return how many had room. Without `amounts`, each counts once."""
        cdef size_t i
        self.announce(keys, count)
        for i in range(count):
            if not self.add(keys[i], 1 if amounts == NULL else amounts[i]):
                return i
        return count

    cdef void double_slots(self) noexcept nogil:
        memset(self.slots, 0, sizeof(Slot) * (self.mask + 1))
        self.mask = 2 * self.mask + 1
        self.fill_slots()

    def drop_slots(self):
        """Give back the slots' memory. No key may be added or looked up until `fill_slots`."""
        self.slot_memory = Reserve(self.room)
        self.slots = <Slot*>self.slot_memory.start

    cpdef void fill_slots(self) noexcept nogil:
        """Give each entry its slot. All of the slots must be vacant."""
        cdef Entry* entry = first_entry(self)
        cdef Entry* ahead = entry
        cdef size_t at, i
        for i in range(self.entries + GROUP):
            if i < self.entries:
                prefetch(&self.slots[ahead.hash & self.mask])
                ahead = next_entry(ahead)
            if i < GROUP:
                continue
            at = entry.hash & self.mask
            while self.slots[at].entry:
                at = (at + 1) & self.mask
            self.slots[at] = Slot(entry.hash, <uint64_t*>entry - self.arena)
            entry = next_entry(entry)

    def clear(self):
        memset(self.slots, 0, sizeof(Slot) * (self.mask + 1))
        self.arena_end = 1
        self.entries = 0

    def add_words(self, const uint8_t[::1] text, const int64_t[::1] starts,
                  const int64_t[::1] stops, const uint64_t[::1] amounts=None):
        """Count each `text[starts[i] : stops[i]]`, and return how many had room.

        No word may be empty, and 8 readable bytes must follow the last.
        """
        cdef Key keys[GROUP]
        cdef size_t done = 0, count, added
        cdef bint weighted = amounts is not None
        with nogil:
            while done < <size_t>starts.shape[0]:
                count = min(<size_t>GROUP, starts.shape[0] - done)
                make_keys(keys, count, &text[0], &starts[done], &stops[done])
                added = self.add_group(keys, &amounts[done] if weighted else NULL, count)
                done += added
                if added < count:
                    break
        return done

    def look_up(self, const uint8_t[::1] text, const int64_t[::1] starts,
                const int64_t[::1] stops):
        """Return the value of each word as 32 bits, or zero for one that is absent."""
        cdef Key keys[GROUP]
        cdef size_t done = 0, count, i
        cdef Entry* entry
        values = np.empty(starts.shape[0], np.uint32)
        cdef uint32_t[::1] out = values
        with nogil:
            while done < <size_t>starts.shape[0]:
                count = min(<size_t>GROUP, starts.shape[0] - done)
                make_keys(keys, count, &text[0], &starts[done], &stops[done])
                self.announce(keys, count)
                for i in range(count):
                    entry = self.find(keys[i])
                    out[done + i] = 0 if entry == NULL else entry.value
                done += count
        return values

    def absorb(self, Table other, size_t first=0):
        """Add the entries of `other` from number `first` on, and return the first not added."""
        cdef Key keys[GROUP]
        cdef uint64_t amounts[GROUP]
        cdef Entry* entry = first_entry(other)
        cdef size_t count, added, i, _
        with nogil:
            for _ in range(first):
                entry = next_entry(entry)
            while first < other.entries:
                count = min(<size_t>GROUP, other.entries - first)
                for i in range(count):
                    keys[i] = Key(<uint8_t*>(entry + 1), entry.size, entry.hash)
                    amounts[i] = entry.value
                    entry = next_entry(entry)
                added = self.add_group(keys, amounts, count)
                first += added
                if added < count:
                    break
        return first

    def export(self, size_t part_bytes):
        """Yield every entry, in parts: the keys joined, their sizes, and their values."""
        cdef Entry* entry = first_entry(self)
        cdef Entry* ahead
        cdef size_t left = self.entries, count, size, i
        cdef uint8_t[::1] text
        cdef int64_t[::1] sizes
        cdef uint64_t[::1] values
        while left:
            ahead, count, size = entry, 0, 0
            while count < left and size < part_bytes:
                count += 1
                size += ahead.size
                ahead = next_entry(ahead)
            part = np.empty(size, np.uint8), np.empty(count, np.int64), np.empty(count, np.uint64)
            text, sizes, values = part
            size = 0
            for i in range(count):
                memcpy(&text[size], entry + 1, entry.size)
                sizes[i], values[i] = entry.size, entry.value
                size += entry.size
                entry = next_entry(entry)
            left -= count
            yield part


cdef inline void make_keys(Key* keys, size_t count, const uint8_t* text, const int64_t* starts,
                           const int64_t* stops) noexcept nogil:
    cdef size_t i
    for i in range(count):
        keys[i] = make_key(text + starts[i], stops[i] - starts[i])


cdef inline bint holds(const Entry* entry, Key key) noexcept nogil:
    if entry.size != key.size:
        return False
    cdef const uint64_t* stored = <const uint64_t*>(entry + 1)
    while key.size > 8:
        if stored[0] != load_head(key.start, 8):
            return False
        stored += 1
        key.start += 8
        key.size -= 8
    return stored[0] == load_head(key.start, key.size)
