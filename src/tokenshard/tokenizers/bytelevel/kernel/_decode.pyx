"""Decoding ids to bytes."""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

import numpy as np

from tokenshard.documents.batch import PADDING

ctypedef fused Id:
    uint16_t
    uint32_t

cdef enum:
    BLOCK = 16  # Most tokens are copied as one block of this size. It must not exceed PADDING.


def spell(
    const Id[::1] ids,
    const int64_t[::1] offsets,
    const uint8_t[::1] tokens,
    const int64_t[::1] token_offsets,
):
    """Return the documents' padded text, without their delimiters, and its offsets.

    Every id must be in range, and `tokens` must be padded.
    """
    cdef Py_ssize_t documents = offsets.shape[0] - 1, document, i
    cdef int64_t size = 0, start, length
    text_offsets = np.zeros(documents + 1, np.int64)
    cdef int64_t[::1] ends = text_offsets[1:]
    with nogil:
        for document in range(documents):
            for i in range(offsets[document] + 1, offsets[document + 1]):
                size += token_offsets[ids[i] + 1] - token_offsets[ids[i]]
            ends[document] = size
    text = np.empty(size + PADDING, np.uint8)
    cdef uint8_t[::1] view = text
    cdef uint8_t* out = &view[0]
    with nogil:
        for document in range(documents):
            for i in range(offsets[document] + 1, offsets[document + 1]):
                start = token_offsets[ids[i]]
                length = token_offsets[ids[i] + 1] - start
                if length <= BLOCK:
                    memcpy(out, &tokens[start], BLOCK)
                else:
                    memcpy(out, &tokens[start], length)
                out += length
    return text, text_offsets
