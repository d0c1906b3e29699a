"""One thread's encoder: the loop over documents, and the cache from units of text to ids."""

from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from tokenshard.tokenizers.core._buffer cimport Buffer, append_ids, reserve
from tokenshard.tokenizers.core._simd cimport (
    advise_huge_pages,
    has_avx2,
    load64,
    prefetch,
    unlikely,
)

import numpy as np

from tokenshard.documents.batch import PADDING

cdef enum:
    BUCKET_BITS = 17  # A bucket is two entries, one cache line: 8 MB in all.
    LARGE_BITS = 15  # 4 MB.
    HUGE_PAGE = 2 * 1024 * 1024
    KEY_BYTES = 16
    LARGE_KEY_WORDS = 6
    LARGE_KEY_BYTES = 8 * LARGE_KEY_WORDS
    SPILLED = 0xFF  # The ids did not fit, and are in the large table.
    GROUP = 128  # Units whose buckets are prefetched together.

cdef struct Probe:
    uint64_t key[2]

# KEY_MASKS[n] keeps n bytes. Longer units get the empty key, whose bucket is marked SPILLED.
cdef uint8_t KEY_MASKS[KEY_BYTES + 2][KEY_BYTES]
cdef uint8_t LARGE_KEY_MASK[2 * LARGE_KEY_BYTES]
for length in range(KEY_BYTES + 1):
    memset(KEY_MASKS[length], 0xFF, length)
memset(LARGE_KEY_MASK, 0xFF, LARGE_KEY_BYTES)


cdef class Worker:
    """A subclass cuts each document into units, and encodes the units that the cache lacks.

    A unit's ids must depend on its bytes alone. `simd=False` forces the portable path.
    """

    def __init__(self, size_t vocab_size, bint simd=True):
        cdef size_t small = 2 * sizeof(Entry) << BUCKET_BITS
        cdef size_t large = sizeof(LargeEntry) << LARGE_BITS
        self.width = 2 if vocab_size <= 1 << 16 else 4
        self.avx2 = simd and has_avx2()
        self.memory = calloc(small + large + HUGE_PAGE, 1)
        if self.memory == NULL:
            raise MemoryError("cannot allocate an encoder's cache")
        self.entries = <Entry*>((<uintptr_t>self.memory | (HUGE_PAGE - 1)) + 1)
        self.large_entries = <LargeEntry*>(<uint8_t*>self.entries + small)
        advise_huge_pages(self.entries, small + large)
        self.entries[0].size = SPILLED  # The empty key's bucket.

    def __dealloc__(self):
        free(self.memory)
        free(self.out.data)

    def encode(self, const uint8_t[::1] text, const int64_t[::1] offsets, uint32_t delimiter):
        """A batch's ids, their offsets, and the count of dropped bytes."""
        cdef Py_ssize_t i, count = offsets.shape[0] - 1
        if count < 0 or offsets[0] < 0 or offsets[count] + PADDING > text.shape[0]:
            raise ValueError("the batch's documents and padding must lie inside its text")
        for i in range(count):
            if offsets[i] > offsets[i + 1]:
                raise ValueError("the batch's offsets must not decrease")
        id_offsets = np.empty(count + 1, np.int64)
        cdef int64_t[::1] starts = id_offsets
        self.out.size = self.dropped_bytes = 0
        with nogil:
            reserve(&self.out, 2 * (offsets[count] - offsets[0]) + self.width * count)
            for i in range(count):
                starts[i] = self.out.size // self.width
                append_ids(&self.out, self.width, &delimiter, 1)
                self.encode_document(&text[offsets[i]], offsets[i + 1] - offsets[i])
            starts[count] = self.out.size // self.width
        cdef Finished finished = Finished()
        finished.ids, self.out = self.out, Buffer(NULL, 0, 0)
        ids = np.frombuffer(finished, "<u2" if self.width == 2 else "<u4")
        return ids, id_offsets, self.dropped_bytes

    cdef int encode_document(self, const uint8_t* text, size_t length) except -1 nogil:
        with gil:
            raise NotImplementedError

    cdef int encode_unit(self, const uint8_t* text, size_t length) except -1 nogil:
        with gil:
            raise NotImplementedError

    cdef int encode_units(
        self, const uint8_t* text, const uint32_t* bounds, size_t n
    ) except -1 nogil:
        """Append the ids of n units. Unit i is `text[bounds[i] : bounds[i + 1]]`."""
        cdef size_t done = 0
        self.units += n
        while done < n:
            encode_group(self, text, bounds + done, min(n - done, <size_t>GROUP))
            done += GROUP
        return 0


cdef class Finished:
    """Owns a batch's ids, so that NumPy can have them without a copy."""

    cdef Buffer ids

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.ids.data, self.ids.size, False, flags)

    def __dealloc__(self):
        free(self.ids.data)


cdef inline uint64_t mix(uint64_t low, uint64_t high) noexcept nogil:
    return low * 0x9E3779B97F4A7C15ULL + high * 0xD6E8FEB86659FD93ULL


cdef inline bint holds(const Entry* entry, const Probe* probe) noexcept nogil:
    return (entry.key[0] ^ probe.key[0]) | (entry.key[1] ^ probe.key[1]) == 0


cdef int encode_group(
    Worker worker, const uint8_t* text, const uint32_t* bounds, size_t n
) except -1 nogil:
    """First find and prefetch every unit's bucket, then copy the ids out."""
    cdef Probe probes[GROUP]
    cdef Entry* buckets[GROUP]
    cdef Entry* entries = worker.entries
    cdef Entry* entry
    cdef const uint8_t* mask
    cdef uint64_t low, high
    cdef size_t i
    for i in range(n):
        mask = KEY_MASKS[min(bounds[i + 1] - bounds[i], <uint32_t>KEY_BYTES + 1)]
        probes[i].key[0] = low = ~load64(text + bounds[i]) & load64(mask)
        probes[i].key[1] = high = ~load64(text + bounds[i] + 8) & load64(mask + 8)
        buckets[i] = entry = entries + 2 * (mix(low, high) >> (64 - BUCKET_BITS))
        prefetch(entry)

    cdef uint8_t* end = reserve(&worker.out, 16 * n)
    for i in range(n):
        entry = buckets[i]
        if unlikely(not holds(entry, &probes[i]) or entry.size == SPILLED):
            worker.out.size = end - worker.out.data
            encode_rare(worker, text + bounds[i], bounds[i + 1] - bounds[i], entry, &probes[i])
            end = reserve(&worker.out, 16 * (n - i))
            continue
        memcpy(end, <uint8_t*>entry + KEY_BYTES, 16)
        end += entry.size
    worker.out.size = end - worker.out.data
    return 0


cdef int encode_rare(
    Worker worker, const uint8_t* text, size_t length, Entry* bucket, const Probe* probe
) except -1 nogil:
    """A unit that is not simply first in its bucket.

    Newcomers take the second place and move up when they recur, so a stream of words seen
    only once cannot evict a common one.
    """
    cdef size_t start = worker.out.size, size
    if length == 0:
        return 0
    if length > KEY_BYTES or bucket == worker.entries:
        return encode_large(worker, text, length)
    if holds(bucket + 1, probe):
        bucket[0], bucket[1] = bucket[1], bucket[0]
    if holds(bucket, probe):
        if bucket.size == SPILLED:
            return encode_large(worker, text, length)
        memcpy(reserve(&worker.out, 16), <uint8_t*>bucket + KEY_BYTES, 16)
        worker.out.size += bucket.size
        return 0

    worker.misses += 1
    if worker.encode_unit(text, length) == UNCACHEABLE:
        return 0
    if bucket.key[0]:
        bucket += 1
    size = worker.out.size - start
    reserve(&worker.out, 16)
    memcpy(bucket.key, probe.key, KEY_BYTES)
    memcpy(<uint8_t*>bucket + KEY_BYTES, worker.out.data + start, 16)
    bucket.size = size if size <= sizeof(bucket.ids) else SPILLED
    return 0


cdef int encode_large(Worker worker, const uint8_t* text, size_t length) except -1 nogil:
    """A unit that is too long for an entry, or has too many ids."""
    cdef uint64_t key[LARGE_KEY_WORDS]
    cdef uint64_t hash = 0, difference = 0
    cdef size_t i, size, start = worker.out.size
    if length > LARGE_KEY_BYTES:
        worker.misses += 1
        return worker.encode_unit(text, length)
    cdef const uint8_t* mask = &LARGE_KEY_MASK[LARGE_KEY_BYTES - length]
    for i in range(LARGE_KEY_WORDS):
        key[i] = ~load64(text + 8 * i) & load64(mask + 8 * i)
        hash = mix(hash ^ hash >> 32, key[i])
    cdef LargeEntry* entry = worker.large_entries + (hash >> (64 - LARGE_BITS))
    for i in range(LARGE_KEY_WORDS):
        difference |= key[i] ^ entry.key[i]
    if not difference:
        memcpy(reserve(&worker.out, sizeof(entry.ids)), entry.ids, sizeof(entry.ids))
        worker.out.size += entry.size
        return 0

    worker.misses += 1
    if worker.encode_unit(text, length) == UNCACHEABLE:
        return 0
    size = worker.out.size - start
    if size <= sizeof(entry.ids):
        memcpy(entry.key, key, LARGE_KEY_BYTES)
        memcpy(entry.ids, worker.out.data + start, size)
        entry.size = size
    return 0
