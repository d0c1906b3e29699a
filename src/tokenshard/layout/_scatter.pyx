"""Copying documents from a sequentially read file to their positions in an output buffer."""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy


def scatter(
    const uint8_t[::1] block not None,
    int64_t at,
    const int64_t[::1] starts not None,
    const int64_t[::1] stops not None,
    const int64_t[::1] places not None,
    uint8_t[::1] out not None,
):
    """Copy bytes `starts[i]` to `stops[i]` of a file into `out`, at offset `places[i]`.

    Only the bytes that lie in `block` are copied. The block begins at byte `at` of the file.
    """
    cdef Py_ssize_t i
    cdef int64_t low, high, place
    if not starts.shape[0] == stops.shape[0] == places.shape[0]:
        raise ValueError("each document needs a start, a stop and a place")
    with nogil:
        for i in range(starts.shape[0]):
            low, high = max(starts[i], at), min(stops[i], at + block.shape[0])
            if low < high:
                place = places[i] + (low - starts[i])
                if not 0 <= place <= out.shape[0] - (high - low):
                    raise ValueError("a document's place lies outside the buffer")
                memcpy(&out[place], &block[low - at], high - low)
