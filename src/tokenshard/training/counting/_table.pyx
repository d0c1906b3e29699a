"""Counts of byte strings, in a fixed amount of memory."""

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcmp, memcpy, memset

from tokenshard.tokenizers.core._simd cimport load64, prefetch, unlikely
from tokenshard.training._pairs cimport END

import numpy as np

cdef extern from *:
    ctypedef unsigned long long uint128_t "unsigned __int128"

cdef uint8_t MASKS[2 * CHUNK]  # From byte CHUNK - n on, a mask for n bytes.
memset(MASKS, 0xFF, CHUNK)

cdef size_t FIRST_SLOTS = 64
cdef size_t MOST_ROOM = 1ULL << 34  # Slots hold 32-bit positions.


@cython.final
cdef class Table:
    """A hash table that never takes more than `room` bytes. One thread may write at a time.

    Methods that add stop when it is full, and say how far they came.
    """

    def __cinit__(self, size_t room):
        self.room = min(max(room, 4 * FIRST_SLOTS * sizeof(Slot)), MOST_ROOM)
        self.arena_memory = Reserve(self.room + 2 * CHUNK)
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
        """Return an announced key's slot, or the vacant one where it belongs."""
        cdef size_t at = key.slot
        while self.slots[at].entry:
            if self.slots[at].hash == key.hash:
                if holds(<Entry*>(self.arena + self.slots[at].entry), key):
                    break
            at = (at + 1) & self.mask
        return &self.slots[at]

    cdef void announce(self, Key* keys, size_t count) noexcept nogil:
        """Start loading what looking up these keys will read."""
        cdef size_t at, i, _
        for i in range(count):
            prefetch(&self.slots[keys[i].hash & self.mask])
        for i in range(count):
            at = keys[i].hash & self.mask
            for _ in range(2):  # Most probes end within these steps, which have no branch.
                at = (at + is_other(self.slots[at], keys[i].hash)) & self.mask
            while unlikely(is_other(self.slots[at], keys[i].hash)):
                at = (at + 1) & self.mask
            keys[i].slot = at
            prefetch(self.arena + self.slots[at].entry)
            prefetch(<char*>(self.arena + self.slots[at].entry) + sizeof(Entry) + CHUNK - 1)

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
        if key.size <= CHUNK:
            memcpy(entry + 1, key.start, CHUNK)
        else:
            memcpy(entry + 1, key.start, key.size)
        slot[0] = Slot(key.hash, self.arena_end)
        self.arena_end, self.arena_reach = end, reach
        self.entries += 1
        if crowded:
            self.double_slots()
        return True

    cdef size_t add_group(self, Key* keys, const uint64_t* amounts, size_t count) noexcept nogil:
        """Add keys, and return how many had room. Without `amounts`, each counts once."""
        cdef size_t mask = 0, i
        for i in range(count):
            if unlikely(mask != self.mask):
                self.announce(keys + i, count - i)
                mask = self.mask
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

        No word may be empty, and 32 readable bytes must follow the last.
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
        """Return the value of each word, or zero for one that is absent."""
        cdef Key keys[GROUP]
        cdef size_t done = 0, count, i
        cdef Entry* entry
        values = np.empty(starts.shape[0], np.uint64)
        cdef uint64_t[::1] out = values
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
                    keys[i] = Key(<uint8_t*>(entry + 1), entry.size, entry.hash, 0)
                    amounts[i] = entry.value
                    entry = next_entry(entry)
                added = self.add_group(keys, amounts, count)
                first += added
                if added < count:
                    break
        return first

    def export(self, size_t part_tokens):
        """Yield the keys and values, in parts. Byte b becomes token b + 1, and END closes a key."""
        cdef Entry* entry = first_entry(self)
        cdef size_t left = self.entries, count, size, i
        cdef uint32_t[::1] tokens
        cdef uint64_t[::1] values
        while left:
            most, count, size = max(part_tokens, entry.size + 1), 0, 0
            part = np.empty(most + CHUNK, np.uint32), np.empty(most // 2, np.uint64)
            tokens, values = part
            with nogil:
                while count < left and size + entry.size + CHUNK < <size_t>tokens.shape[0]:
                    for i in range((entry.size + CHUNK - 1) // CHUNK):
                        widen(&tokens[size + CHUNK * i], <uint8_t*>(entry + 1) + CHUNK * i)
                    size += entry.size + 1
                    tokens[size - 1], values[count] = END, entry.value
                    entry, count = next_entry(entry), count + 1
            left -= count
            yield part[0][:size], part[1][:count]


cdef inline bint is_other(Slot slot, uint32_t hash) noexcept nogil:
    return (slot.hash != hash) & (slot.entry != 0)


cdef inline void widen(uint32_t* tokens, const uint8_t* text) noexcept nogil:
    cdef uint8_t chunk[CHUNK]
    cdef size_t i
    memcpy(chunk, text, CHUNK)
    for i in range(CHUNK):
        tokens[i] = chunk[i] + 1


cdef inline uint64_t folded(uint64_t one, uint64_t other) noexcept nogil:
    cdef uint128_t product = one ^ 0xD6E8FEB86659FD93ULL
    product *= other ^ 0x9E3779B97F4A7C15ULL
    return <uint64_t>product ^ <uint64_t>(product >> 64)


cdef inline uint64_t word_of(const uint8_t* start, size_t size, size_t at) noexcept nogil:
    """Return 8 bytes from `at`, with zeros for those beyond `size`, which is at most CHUNK."""
    return load64(start + at) & load64(&MASKS[CHUNK - size + at])


cdef inline uint64_t mixed(uint64_t hash, const uint8_t* start, size_t size) noexcept nogil:
    return folded(
        folded(word_of(start, size, 0), word_of(start, size, 8) ^ hash),
        folded(word_of(start, size, 16), word_of(start, size, 24)),
    )


cdef inline void make_keys(Key* keys, size_t count, const uint8_t* text, const int64_t* starts,
                           const int64_t* stops) noexcept nogil:
    cdef const uint8_t* at
    cdef uint64_t hash
    cdef size_t left, i
    for i in range(count):
        at, left = text + starts[i], stops[i] - starts[i]
        keys[i].start, keys[i].size, hash = at, left, left << 48
        while unlikely(left > CHUNK):
            hash, at, left = mixed(hash, at, CHUNK), at + CHUNK, left - CHUNK
        keys[i].hash = mixed(hash, at, left)


cdef inline bint holds(const Entry* entry, Key key) noexcept nogil:
    cdef const uint8_t* stored = <const uint8_t*>(entry + 1)
    cdef uint64_t differences = entry.size ^ key.size
    cdef size_t at
    if unlikely(key.size > CHUNK):
        return not differences and memcmp(stored, key.start, key.size) == 0
    for at in range(0, 32, 8):
        differences |= word_of(stored, key.size, at) ^ word_of(key.start, key.size, at)
    return not differences
