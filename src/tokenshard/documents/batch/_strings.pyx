"""Writing Python's strings, whose code points take 1, 2 or 4 bytes each, as a batch's UTF-8."""

from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GetLength, PyUnicode_KIND, PyUnicode_READ
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy, memset

import numpy as np


cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)

cdef extern from "_wide.h":
    bint prepare_blocks()
    uint8_t* write_blocks(const uint8_t* codes, size_t width, size_t blocks, uint8_t* out)

cdef enum:
    BLOCK = 16  # Code points.
    STRIDE = 4096  # Those that are measured at a time, so that the sum fits 16 bits.

ctypedef fused Code:
    uint8_t
    uint16_t
    uint32_t

cdef bint HAS_BLOCKS = prepare_blocks()


def pack(list texts not None, size_t padding, bint simd=True):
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
    cdef size_t spare = max(padding, <size_t>BLOCK)
    packed = np.empty(starts[count] + spare, np.uint8)
    cdef uint8_t[::1] out = packed
    for i in range(count):
        write(texts[i], &out[starts[i]], simd and HAS_BLOCKS)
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


cdef inline uint8_t count_trails(Code code) noexcept nogil:
    return (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)


cdef Py_ssize_t measure(const Code* codes, size_t length) noexcept nogil:
    """The inner loop has no branch, so that the compiler turns it into vector instructions."""
    cdef size_t size = length, step, i
    cdef uint16_t trails, surrogates = 0
    while length:
        step, trails = min(length, <size_t>STRIDE), 0
        for i in range(step):
            trails += count_trails(codes[i])
            surrogates |= codes[i] >> 11 == 0xD800 >> 11
        codes, length, size = codes + step, length - step, size + trails
    return -1 if surrogates else <Py_ssize_t>size


cdef int write(object text, uint8_t* out, bint by_blocks) except -1:
    """Write a string's UTF-8. The BLOCK bytes after it may be overwritten."""
    cdef size_t length = PyUnicode_GetLength(text), width = PyUnicode_KIND(text), i
    cdef size_t blocks = length // BLOCK if by_blocks else 0
    cdef uint8_t* codes = <uint8_t*>PyUnicode_DATA(text)
    cdef uint32_t code
    cdef int trails
    if PyUnicode_IS_ASCII(text):
        memcpy(out, codes, length)
        return 0
    if blocks:
        out = write_blocks(codes, width, blocks, out)
    for i in range(blocks * BLOCK, length):
        code = PyUnicode_READ(width, codes, i)
        trails = count_trails(code)
        out[0] = 0xFF80 >> trails | code >> 6 * trails if trails else code
        out += 1
        while trails:
            trails -= 1
            out[0] = 0x80 | code >> 6 * trails & 0x3F
            out += 1
    return 0
