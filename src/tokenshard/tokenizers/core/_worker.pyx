"""One thread's encoder: the loop over documents and units, and what happens on a cache miss."""

from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memmove

from tokenshard.tokenizers.core._buffer cimport Buffer, append_ids, reserve, write_ids
from tokenshard.tokenizers.core._cache cimport (
    FIRST_BUCKET_BITS,
    LARGE_IDS_BYTES,
    LARGE_KEY_BYTES,
    PENDING,
    SPILLED,
    Entry,
    LargeProbe,
    Probe,
    admit,
    admitted,
    aim,
    aim_large,
    allocate,
    grow,
    has_large,
    load,
    look_up,
    store,
    store_large,
)
from tokenshard.tokenizers.core._merges cimport MAX_JOBS, Job
from tokenshard.tokenizers.core._simd cimport has_avx2, prefetch, same_key, unlikely

import numpy as np

from tokenshard.documents.batch import PADDING

cdef enum:
    AHEAD = 64  # Units between a bucket's prefetch and its use.


cdef class Worker:
    """A subclass cuts each document into units, and encodes the units that the cache lacks.

    A unit's ids must depend on its bytes alone. `simd=False` forces the portable path.
    """

    def __init__(self, size_t vocab_size, bint simd=True):
        self.width = 2 if vocab_size <= 1 << 16 else 4
        self.avx2 = simd and has_avx2()
        allocate(&self.cache, FIRST_BUCKET_BITS)

    def __dealloc__(self):
        free(self.cache.memory)
        free(self.out.data)

    def encode(self, const uint8_t[::1] text, const int64_t[::1] offsets, uint32_t delimiter):
        """Return a batch's ids, their offsets, and the count of dropped bytes.

        After an error, the worker must not be used again.
        """
        cdef Py_ssize_t i, count = offsets.shape[0] - 1
        if count < 0 or offsets[0] < 0 or offsets[count] + PADDING > text.shape[0]:
            raise ValueError("the batch's documents and padding must lie inside its text")
        for i in range(count):
            if offsets[i] > offsets[i + 1]:
                raise ValueError("the batch's offsets must not decrease")
        grow(&self.cache, self.misses)
        id_offsets = np.empty(count + 1, np.int64)
        cdef int64_t[::1] starts = id_offsets
        self.out.size = self.dropped_bytes = 0
        self.starts = &starts[0]
        with nogil:
            reserve(&self.out, 2 * (offsets[count] - offsets[0]) + self.width * count)
            for i in range(count):
                starts[i], self.document_count = self.out.size, i + 1
                append_ids(&self.out, self.width, &delimiter, 1)
                self.encode_document(&text[offsets[i]], offsets[i + 1] - offsets[i])
            self.fill_holes()
            starts[count] = self.out.size
            for i in range(count + 1):
                starts[i] >>= 1 if self.width == 2 else 2
        cdef Finished finished = Finished()
        finished.ids, self.out = self.out, Buffer(NULL, 0, 0)
        ids = np.frombuffer(finished, "<u2" if self.width == 2 else "<u4")
        return ids, id_offsets, self.dropped_bytes

    cdef int encode_document(self, const uint8_t* text, size_t length) except -1 nogil:
        """Append the document's ids to `out`."""
        with gil:
            raise NotImplementedError

    cdef int encode_unit(self, const uint8_t* text, size_t length) except -1 nogil:
        """Append the unit's ids to `out`. Return 0, or UNCACHEABLE."""
        with gil:
            raise NotImplementedError

    cdef size_t spell_unit(
        self, const uint8_t* text, size_t length, uint32_t* symbols
    ) noexcept nogil:
        """Write at most `length` symbols for `merges` and return their count, or 0 to decline.

        This is faster than `encode_unit`: the unit leaves a hole in `out`, and is merged later
        together with others. Call `fill_holes` before reading `out`.
        """
        return 0

    cdef int encode_units(
        self, const uint8_t* text, const uint32_t* bounds, size_t n
    ) except -1 nogil:
        """Append n units' ids. Unit i is `text[bounds[i] : bounds[i + 1]]`.

        LARGE_KEY_BYTES bytes must be readable from the start of each.
        """
        cdef Probe probes[AHEAD]
        cdef Entry* entries = self.cache.entries
        cdef int shift = self.cache.shift
        cdef uint8_t* end = reserve(&self.out, 16 * n)
        cdef const uint32_t* last = bounds + n
        cdef size_t i, ready = min(n, <size_t>AHEAD), coming
        self.units += n
        for i in range(ready):
            look_ahead(self, entries, shift, &probes[i], text, bounds + i)
        while ready:  # Each probe that has been used is aimed at the unit AHEAD places later.
            coming = min(last - bounds - ready, <size_t>AHEAD)
            for i in range(coming):
                end = copy_ids(self, end, &probes[i], text, bounds + i, last)
                look_ahead(self, entries, shift, &probes[i], text, bounds + i + AHEAD)
            for i in range(coming, ready):
                end = copy_ids(self, end, &probes[i], text, bounds + i, last)
            bounds, ready = bounds + ready, coming
        self.out.size = end - self.out.data
        return 0

    cdef int encode_rare(
        self, const uint8_t* text, size_t length, const Probe* probe
    ) except -1 nogil:
        """Append the ids of a unit that is not simply at the front of its bucket.

        This is a method so that it is not inlined, which would cost the look-up loop its registers.
        """
        cdef Entry* entry
        cdef LargeProbe large
        cdef bint is_small = probe.bucket != self.cache.entries
        if length == 0:
            return 0
        if length > LARGE_KEY_BYTES:
            self.misses += 1
            return self.encode_unit(text, length)
        if is_small:
            entry = look_up(probe)
            if entry == NULL:
                return encode_miss(self, text, length, probe)
            if entry.size == PENDING:
                return add_hole(self, entry.ids[0])
            if entry.size != SPILLED:
                load(entry, reserve(&self.out, 16))
                self.out.size += entry.size
                return 0
        aim_large(&self.cache, &large, text, length)
        if not has_large(&large):
            return encode_miss(self, text, length, NULL)
        memcpy(reserve(&self.out, LARGE_IDS_BYTES), large.entry.ids, LARGE_IDS_BYTES)
        self.out.size += large.entry.size
        return 0

    cdef int fill_holes(self) except -1 nogil:
        """Merge the waiting units, and insert their ids at the holes, from the last one back."""
        cdef size_t i, shift = 0, stop = self.out.size, documents = self.document_count
        cdef Hole hole
        cdef Job* job
        if not self.hole_count:
            return 0
        self.merges.merge_together(self.jobs, self.job_count)
        for i in range(self.hole_count):
            shift += self.jobs[self.holes[i].job].count * self.width
        reserve(&self.out, shift + 16)
        self.out.size += shift
        for i in reversed(range(self.hole_count)):
            hole = self.holes[i]
            job = &self.jobs[hole.job]
            while documents and <size_t>self.starts[documents - 1] >= hole.position:
                documents -= 1
                self.starts[documents] += shift
            memmove(
                self.out.data + hole.position + shift,
                self.out.data + hole.position,
                stop - hole.position,
            )
            stop, shift = hole.position, shift - job.count * self.width
            write_ids(self.out.data + stop + shift, self.width, &job.ids[1], job.count)
            self.missed[hole.job].ids = self.out.data + stop + shift
        for i in range(self.job_count):
            remember(self, &self.missed[i], self.jobs[i].count * self.width)
        self.job_count = self.hole_count = 0
        return 0


cdef class Finished:
    """Owns a batch's ids, so that NumPy can have them without a copy."""

    cdef Buffer ids

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.ids.data, self.ids.size, False, flags)

    def __dealloc__(self):
        free(self.ids.data)


cdef inline void look_ahead(
    Worker worker, Entry* entries, int shift, Probe* probe,
    const uint8_t* text, const uint32_t* bounds,
) noexcept nogil:
    aim(&worker.cache, entries, shift, probe, text + bounds[0], bounds[1] - bounds[0])
    prefetch(probe.bucket)


cdef inline uint8_t* copy_ids(
    Worker worker, uint8_t* end, const Probe* probe,
    const uint8_t* text, const uint32_t* bounds, const uint32_t* last,
) except NULL nogil:
    """Write one unit's ids at `end`, and return the output's new end."""
    cdef size_t size = probe.bucket.size
    if unlikely(not same_key(probe.bucket.key, probe.key) or size >= PENDING):
        worker.out.size = end - worker.out.data
        worker.encode_rare(text + bounds[0], bounds[1] - bounds[0], probe)
        return reserve(&worker.out, 16 * (last - bounds))
    load(probe.bucket, end)
    return end + size


cdef int encode_miss(
    Worker worker, const uint8_t* text, size_t length, const Probe* probe
) except -1 nogil:
    """Encode a unit that the cache lacks. `probe` is NULL if it belongs in a large entry."""
    cdef size_t index = worker.job_count, start = worker.out.size
    cdef Job* job = &worker.jobs[index]
    cdef Miss* miss = &worker.missed[index]
    cdef Entry* entry
    worker.misses += 1
    memcpy(miss.text, text, LARGE_KEY_BYTES)
    miss.length, miss.probe.bucket = length, NULL
    job.count = worker.spell_unit(text, length, &job.ids[1])
    if not job.count and worker.encode_unit(text, length) == UNCACHEABLE:
        return 0
    if probe != NULL:
        miss.probe, entry = probe[0], admit(probe)
        entry.size, entry.ids[0] = PENDING, index
    if job.count:
        worker.job_count += 1
        return add_hole(worker, index)
    reserve(&worker.out, 16)
    miss.ids = worker.out.data + start
    remember(worker, miss, worker.out.size - start)
    return 0


cdef inline int add_hole(Worker worker, size_t job) except -1 nogil:
    worker.holes[worker.hole_count] = Hole(worker.out.size, job)
    worker.hole_count += 1
    if worker.job_count == MAX_JOBS or worker.hole_count == MAX_HOLES:
        worker.fill_holes()
    return 0


cdef inline void remember(Worker worker, const Miss* miss, size_t size) noexcept nogil:
    """Cache the `size` bytes at `miss.ids`. At least 16 bytes must be readable there."""
    cdef Entry* entry
    cdef LargeProbe large
    if miss.probe.bucket != NULL:
        entry = admitted(&miss.probe)
        if entry == NULL:
            return
        store(entry, miss.ids, size)
        if entry.size != SPILLED:
            return
    aim_large(&worker.cache, &large, miss.text, miss.length)
    store_large(&large, miss.ids, size)
