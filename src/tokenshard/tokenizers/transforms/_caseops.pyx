"""The CaseOps transform: find the capitals a block at a time, and copy the text between them."""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from tokenshard.tokenizers.core._byte_sets cimport ByteSet, add_byte, find_bytes
from tokenshard.tokenizers.core._simd cimport count_bits, has_avx2, lowest_bit, unlikely

import numpy as np

from tokenshard.documents.batch import PADDING

cdef enum:
    # In UTF-8, a marker is LEAD, then MIDDLE, then one of TITLE, ALLCAPS, CAPNEXT and ESCAPE.
    LEAD = 0xEE
    MIDDLE = 0x80
    TITLE = 0x81
    ALLCAPS = 0x82
    CAPNEXT = 0x83
    ESCAPE = 0x84
    MARKER_BYTES = 3
    LOWER = 0x20
    BLOCK = 64

cdef ByteSet suspects  # The bytes that may need a marker before them.
for byte in [*range(ord("A"), ord("Z") + 1), LEAD]:
    add_byte(&suspects, byte)


def apply(const uint8_t[::1] text, const int64_t[::1] offsets, bint simd=True):
    """Return the text and offsets of the transformed batch. `simd=False` is the portable path."""
    cdef Py_ssize_t i, count = offsets.shape[0] - 1
    if count < 0 or offsets[0] < 0 or offsets[count] + PADDING > text.shape[0]:
        raise ValueError("the batch's documents and padding must lie inside its text")
    for i in range(count):
        if offsets[i] > offsets[i + 1]:
            raise ValueError("the batch's offsets must not decrease")
    cdef size_t first = offsets[0], length = offsets[count] - first, most = length, block
    cdef const uint8_t* source = &text[first]
    cdef uint64_t[::1] masks = np.empty(length // BLOCK + 1, np.uint64)
    cdef bint avx2 = simd and has_avx2()
    with nogil:
        find_bytes(avx2, &suspects, source, masks.shape[0], &masks[0])
        for block in range(<size_t>masks.shape[0]):
            most += MARKER_BYTES * count_bits(masks[block])
    new_text, new_offsets = np.empty(most + PADDING, np.uint8), np.zeros(count + 1, np.int64)
    cdef uint8_t[::1] out = new_text
    cdef int64_t[::1] ends = new_offsets
    with nogil:
        for i in range(count):
            ends[i + 1] = write_document(
                source, &masks[0], offsets[i] - first, offsets[i + 1] - first, &out[ends[i]]
            ) - &out[0]
    return new_text, new_offsets


cdef uint8_t* write_document(
    const uint8_t* text, const uint64_t* masks, size_t start, size_t stop, uint8_t* out
) noexcept nogil:
    """Transform `text[start:stop]`, and return the new end of `out`.

    Each stretch between suspects is copied as a whole block, so both texts need padding.
    """
    cdef size_t at = start, step, end
    cdef uint64_t ahead
    while at < stop:
        ahead = masks[at // BLOCK] >> (at % BLOCK)
        step = min(<size_t>lowest_bit(ahead) if ahead else BLOCK - at % BLOCK, stop - at)
        memcpy(out, text + at, BLOCK)
        at, out = at + step, out + step
        if not ahead or at == stop:
            continue
        end = at + 1
        if unlikely(text[at] == LEAD):
            if at + 2 < stop and text[at + 1] == MIDDLE and TITLE <= text[at + 2] <= ESCAPE:
                out = write_marker(out, ESCAPE)
        elif at > start and is_letter(text[at - 1]):
            out = write_marker(out, CAPNEXT)
        else:
            end = end_of_capitals(text, at, stop)
            out = write_marker(out, ALLCAPS if end > at + 1 else TITLE)
        while at < end:
            out[0] = text[at] | LOWER  # LEAD has this bit already.
            at, out = at + 1, out + 1
    return out


cdef inline size_t end_of_capitals(const uint8_t* text, size_t word, size_t stop) noexcept nogil:
    """Return the end of the word if it is all capitals, and else the end of its first letter."""
    cdef size_t end = word + 1
    while end < stop and is_letter(text[end]):
        if text[end] & LOWER:
            return word + 1
        end += 1
    return end


cdef inline bint is_letter(uint8_t byte) noexcept nogil:
    return <uint8_t>((byte | LOWER) - ord("a")) < 26


cdef inline uint8_t* write_marker(uint8_t* out, uint8_t marker) noexcept nogil:
    out[0], out[1], out[2] = LEAD, MIDDLE, marker
    return out + MARKER_BYTES
