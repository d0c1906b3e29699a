from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from tokenshard.tokenizers.core._buffer cimport Buffer
from tokenshard.tokenizers.core._cache cimport LARGE_KEY_BYTES, Cache, Probe
from tokenshard.tokenizers.core._merges cimport MAX_JOBS, Job, Merges

cdef enum:
    UNCACHEABLE = 1  # From `encode_unit`: ask again when this unit recurs.
    MAX_HOLES = 4 * MAX_JOBS

# A unit that the cache lacked.
cdef struct Miss:
    Probe probe  # Its bucket is NULL if the unit has no small entry.
    uint8_t text[LARGE_KEY_BYTES]
    size_t length
    const uint8_t* ids  # In the output, once they are known.

# A place in the output where a job's ids belong.
cdef struct Hole:
    size_t position
    size_t job


cdef class Worker:
    cdef Buffer out  # The batch's ids so far, but for the holes.
    cdef size_t width  # Bytes an id: 2 or 4.
    cdef bint avx2
    cdef size_t dropped_bytes  # In this batch; for subclasses to add to.
    cdef Merges merges  # For subclasses to set, if they define `spell_unit`.
    cdef readonly uint64_t units, misses

    cdef Cache cache
    cdef Job jobs[MAX_JOBS]
    cdef Miss missed[MAX_JOBS]
    cdef Hole holes[MAX_HOLES]
    cdef size_t job_count, hole_count
    cdef int64_t* starts  # Of the documents in `out`, in bytes.
    cdef size_t document_count

    # For subclasses to define.
    cdef int encode_document(self, const uint8_t* text, size_t length) except -1 nogil
    cdef int encode_unit(self, const uint8_t* text, size_t length) except -1 nogil
    cdef size_t spell_unit(
        self, const uint8_t* text, size_t length, uint32_t* symbols
    ) noexcept nogil

    # For them to call.
    cdef int encode_units(
        self, const uint8_t* text, const uint32_t* bounds, size_t n
    ) except -1 nogil
    cdef int fill_holes(self) except -1 nogil

    cdef int encode_rare(
        self, const uint8_t* text, size_t length, const Probe* probe
    ) except -1 nogil
