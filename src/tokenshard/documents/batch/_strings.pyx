"""Writing Python's strings as UTF-8, straight into a batch's text.

A string holds its code points in 1, 2 or 4 bytes each. The loops over them have no branches, so
that the compiler turns them into vector instructions.
"""

from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GetLength, PyUnicode_KIND
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy, memset

import numpy as np

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)

cdef enum:
    BLOCK = 16  # Code points that are written at a time.
    STRIDE = 4096  # Those that are measured at a time, so that the sum fits 16 bits.

ctypedef fused Code:
    uint8_t
    uint16_t
    uint32_t


def pack(list texts not None, size_t padding):
    """Return the UTF-8 of `texts` with `padding` zeros after it, and the offset of each text.

    In the list, a text with surrogates is replaced: a pair by its character, a lone one by U+FFFD.
    """
    offsets = np.zeros(len(texts) + 1, np.int64)
    cdef int64_t[::1] starts = offsets
    cdef Py_ssize_t i, size, count = len(texts)
    for i in range(count):
        size = size_of(texts[i])
        if size < 0:
            texts[i] = str.encode(texts[i], "utf-16", "surrogatepass").decode("utf-16", "replace")
            size = size_of(texts[i])
        starts[i + 1] = starts[i] + size
    cdef size_t spare = max(padding, <size_t>4)
    packed = np.empty(starts[count] + spare, np.uint8)
    cdef uint8_t[::1] out = packed
    for i in range(count):
        write(texts[i], &out[starts[i]])
    memset(&out[starts[count]], 0, spare)
    return packed, offsets


cdef Py_ssize_t size_of(object text) except -2:
    """Return the size of a string's UTF-8, or -1 if it has a surrogate."""
    if not isinstance(text, str):
        raise TypeError(f"expected str, not {type(text).__name__}")
    cdef size_t length = PyUnicode_GetLength(text)
    if PyUnicode_IS_ASCII(text):
        return length
    if PyUnicode_KIND(text) == 1:
        return measure(<const uint8_t*>PyUnicode_DATA(text), length)
    if PyUnicode_KIND(text) == 2:
        return measure(<const uint16_t*>PyUnicode_DATA(text), length)
    return measure(<const uint32_t*>PyUnicode_DATA(text), length)


cdef void write(object text, uint8_t* out) noexcept:
    """Write a string's UTF-8. The three bytes after it may be overwritten."""
    cdef size_t length = PyUnicode_GetLength(text)
    if PyUnicode_IS_ASCII(text):
        memcpy(out, PyUnicode_DATA(text), length)
    elif PyUnicode_KIND(text) == 1:
        transcode(<const uint8_t*>PyUnicode_DATA(text), length, out)
    elif PyUnicode_KIND(text) == 2:
        transcode(<const uint16_t*>PyUnicode_DATA(text), length, out)
    else:
        transcode(<const uint32_t*>PyUnicode_DATA(text), length, out)


cdef inline uint8_t trails(Code code) noexcept nogil:
    """Return how many bytes follow the first."""
    return (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)


cdef Py_ssize_t measure(const Code* codes, size_t length) noexcept nogil:
    cdef size_t size = length, step, i
    cdef uint16_t extra, surrogates = 0
    while length:
        step, extra = min(length, <size_t>STRIDE), 0
        for i in range(step):
            extra += trails(codes[i])
            surrogates |= codes[i] >> 11 == 0xD800 >> 11
        codes, length, size = codes + step, length - step, size + extra
    return -1 if surrogates else <Py_ssize_t>size


cdef void transcode(const Code* codes, size_t length, uint8_t* out) noexcept nogil:
    cdef uint8_t narrow[BLOCK]
    cdef Code seen
    cdef size_t i
    while length >= BLOCK:
        seen = 0
        for i in range(BLOCK):
            seen |= codes[i]
            narrow[i] = <uint8_t>codes[i]
        if seen < 0x80:
            memcpy(out, narrow, BLOCK)
            out += BLOCK
        else:
            out = write_block(codes, BLOCK, out)
        codes, length = codes + BLOCK, length - BLOCK
    write_block(codes, length, out)


cdef inline uint8_t* write_block(const Code* codes, size_t count, uint8_t* out) noexcept nogil:
    """Write up to BLOCK characters, each as a word that the next overlaps, and return their end."""
    cdef uint32_t words[BLOCK]
    cdef uint32_t sizes[BLOCK]
    cdef uint32_t spread
    cdef int code
    cdef size_t i
    for i in range(count):
        code = codes[i]
        spread = code >> 18 | (code >> 4 & 0x3F00) | (code & 0xFC0) << 10 | (code & 0x3F) << 24
        words[i] = spread | 0x808080F0U
        words[i] = spread >> 8 | 0x8080E0 if code < 0x10000 else words[i]
        words[i] = spread >> 16 | 0x80C0 if code < 0x800 else words[i]
        words[i] = <uint32_t>code if code < 0x80 else words[i]
        sizes[i] = 1 + trails(codes[i])
    for i in range(count):
        memcpy(out, &words[i], 4)
        out += sizes[i]
    return out
