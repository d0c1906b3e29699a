"""A cache of bounded size, from units of text to their ids. One thread uses it.

A key is the unit's bytes, inverted, then zeros. UTF-8 has no 0xFF, so it gives the length too,
and a vacant entry has the key of the empty unit.
"""

from libc.stdint cimport uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from tokenshard.tokenizers.core._simd cimport allocate_table, load64, make_key, same_key

cdef enum:
    # A bucket is two entries, one cache line. They take 8 MB at first, and 32 MB at most.
    FIRST_BUCKET_BITS = 17
    MOST_BUCKET_BITS = 19
    LARGE_BITS = 15  # 4 MB.
    KEY_BYTES = 16
    LARGE_KEY_WORDS = 6
    LARGE_KEY_BYTES = 8 * LARGE_KEY_WORDS
    LARGE_IDS_BYTES = 79
    # An entry's `size` may be one of these instead:
    PENDING = 0xFE  # The ids are being merged, and `ids[0]` says by which job.
    SPILLED = 0xFF  # They did not fit; try the large entries.

cdef struct Entry:
    uint64_t key[2]
    uint8_t ids[15]
    uint8_t size  # Of the ids, in bytes.

# For a unit that is too long for an entry, or has too many ids.
cdef struct LargeEntry:
    uint64_t key[LARGE_KEY_WORDS]
    uint8_t ids[LARGE_IDS_BYTES]
    uint8_t size

cdef struct Cache:
    uint8_t masks[KEY_BYTES + 2][KEY_BYTES]  # For each length. Longer units get the empty key.
    uint8_t large_mask[2 * LARGE_KEY_BYTES]
    Entry* entries
    LargeEntry* large_entries
    int shift  # Turns a hash into the number of a bucket.
    void* memory  # For the owner to free.

# Where to look for a unit.
cdef struct Probe:
    uint64_t key[2]
    Entry* bucket

cdef struct LargeProbe:
    uint64_t key[LARGE_KEY_WORDS]
    LargeEntry* entry


cdef inline int allocate(Cache* cache, int bits) except -1:
    """Give `cache` 2**bits vacant buckets. Its masks must be all zeros, or already filled."""
    cdef size_t small = 2 * sizeof(Entry) << bits, large = sizeof(LargeEntry) << LARGE_BITS
    cdef size_t length
    cache.entries = <Entry*>allocate_table(small + large, &cache.memory)
    if cache.entries == NULL:
        raise MemoryError("cannot allocate an encoder's cache")
    cache.large_entries, cache.shift = <LargeEntry*>(<uint8_t*>cache.entries + small), 64 - bits
    cache.entries[0].size = SPILLED  # The empty key's bucket, which is never used.
    for length in range(KEY_BYTES + 1):
        memset(cache.masks[length], 0xFF, length)
    memset(cache.large_mask, 0xFF, LARGE_KEY_BYTES)
    return 0


cdef inline int grow(Cache* cache, uint64_t misses) except -1:
    """Double the buckets once there have been more misses than entries. None may be PENDING.

    A large cache pays only on much text, since it costs time to clear, and is slower to read.
    """
    cdef Cache larger = cache[0]
    cdef size_t at, count = <size_t>2 << (64 - cache.shift)
    cdef uint64_t folded
    cdef Probe probe
    if misses <= count or 64 - cache.shift == MOST_BUCKET_BITS:
        return 0
    allocate(&larger, 65 - cache.shift)
    for at in range(count):
        probe.key = cache.entries[at].key
        if probe.key[0]:
            folded = probe.key[0] + (probe.key[1] << 4)
            probe.bucket = bucket_of(larger.entries, larger.shift, folded)
            admit(&probe)[0] = cache.entries[at]
    memcpy(larger.large_entries, cache.large_entries, sizeof(LargeEntry) << LARGE_BITS)
    free(cache.memory)
    cache[0] = larger
    return 0


cdef inline Entry* bucket_of(Entry* entries, int shift, uint64_t folded) noexcept nogil:
    return entries + 2 * (folded * 0x9E3779B97F4A7C15ULL >> shift)


cdef inline void aim(
    const Cache* cache, Entry* entries, int shift, Probe* probe, const uint8_t* text, size_t length
) noexcept nogil:
    """Find the unit's key and bucket. `entries` and `shift` are the cache's, kept in registers."""
    cdef uint64_t folded = make_key(probe.key, text, cache.masks[min(length, KEY_BYTES + 1)])
    probe.bucket = bucket_of(entries, shift, folded)


cdef inline Entry* look_up(const Probe* probe) noexcept nogil:
    """Return the unit's entry, which is moved to the front of its bucket, or NULL."""
    cdef Entry* bucket = probe.bucket
    if same_key(bucket[1].key, probe.key):
        bucket[0], bucket[1] = bucket[1], bucket[0]
    return bucket if same_key(bucket.key, probe.key) else NULL


cdef inline Entry* admit(const Probe* probe) noexcept nogil:
    """Give a new unit the bucket's second entry, so that it cannot evict a common word."""
    cdef Entry* entry = probe.bucket + (probe.bucket.key[0] != 0)
    memcpy(entry.key, probe.key, KEY_BYTES)
    return entry


cdef inline Entry* admitted(const Probe* probe) noexcept nogil:
    """Return the entry that `admit` gave, wherever it has moved, or NULL if it was evicted."""
    cdef Entry* entry = probe.bucket + same_key(probe.bucket[1].key, probe.key)
    return entry if same_key(entry.key, probe.key) else NULL


cdef inline void store(Entry* entry, const uint8_t* ids, size_t size) noexcept nogil:
    """Store ids, or else SPILLED. A 16th byte fits if it is zero, as the last of a wide id is."""
    memcpy(<uint8_t*>entry + KEY_BYTES, ids, 16)
    entry.size = size if size < 16 or (size == 16 and not ids[15]) else SPILLED


cdef inline void load(const Entry* entry, uint8_t* ids) noexcept nogil:
    """Write 16 bytes that start with the entry's ids."""
    memcpy(ids, <const uint8_t*>entry + KEY_BYTES, 16)
    ids[15] = 0


cdef inline void aim_large(
    const Cache* cache, LargeProbe* probe, const uint8_t* text, size_t length
) noexcept nogil:
    cdef const uint8_t* mask = &cache.large_mask[LARGE_KEY_BYTES - length]
    cdef uint64_t hash = 0
    cdef size_t i
    for i in range(LARGE_KEY_WORDS):
        probe.key[i] = ~load64(text + 8 * i) & load64(mask + 8 * i)
        hash += probe.key[i] * (0x9E3779B97F4A7C15ULL + 0xD6E8FEB86659FD92ULL * i)
    probe.entry = cache.large_entries + (hash >> (64 - LARGE_BITS))


cdef inline bint has_large(const LargeProbe* probe) noexcept nogil:
    cdef uint64_t difference = 0
    cdef size_t i
    for i in range(LARGE_KEY_WORDS):
        difference |= probe.key[i] ^ probe.entry.key[i]
    return not difference


cdef inline void store_large(
    const LargeProbe* probe, const uint8_t* ids, size_t size
) noexcept nogil:
    if size <= sizeof(probe.entry.ids):
        memcpy(probe.entry.key, probe.key, LARGE_KEY_BYTES)
        memcpy(probe.entry.ids, ids, size)
        probe.entry.size = size
