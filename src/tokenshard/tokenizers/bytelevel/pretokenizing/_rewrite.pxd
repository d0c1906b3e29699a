"""Replacing parts of a batch's text, from left to right. Unchanged text is never copied."""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from tokenshard.tokenizers.core._buffer cimport Buffer, reserve

cdef struct Rewrite:
    const uint8_t* text
    int64_t done  # The text before this place is accounted for in `out`.
    Buffer out  # The owner must free this. It has no data until the first change.


cdef inline Rewrite begin(const uint8_t* text, int64_t start) noexcept nogil:
    return Rewrite(text, start, Buffer(NULL, 0, 0))


cdef inline int replace(
    Rewrite* rewrite, int64_t start, int64_t stop, const uint8_t* new, size_t size
) except -1 nogil:
    cdef size_t kept = start - rewrite.done
    cdef uint8_t* end = reserve(&rewrite.out, kept + size)
    memcpy(end, rewrite.text + rewrite.done, kept)
    memcpy(end + kept, new, size)
    rewrite.out.size += kept + size
    rewrite.done = stop
    return 0


cdef inline int64_t moved(const Rewrite* rewrite, int64_t at) noexcept nogil:
    """Return the offset in the new text of `at`, which must not precede the last change's end."""
    return rewrite.out.size + at - rewrite.done


cdef inline object finish(Rewrite* rewrite, batch, offsets):
    """Return the rewritten batch with these `offsets`, or `batch` itself if nothing changed."""
    import numpy as np

    from tokenshard.documents.batch import PADDING, Batch

    if rewrite.out.data == NULL:
        return batch
    cdef int64_t rest = batch.offsets[len(batch)] - rewrite.done, padding = PADDING
    text = np.empty(rewrite.out.size + rest + padding, np.uint8)
    cdef uint8_t[::1] view = text
    with nogil:
        memcpy(&view[0], rewrite.out.data, rewrite.out.size)
        memcpy(&view[rewrite.out.size], rewrite.text + rewrite.done, rest)
        memset(&view[rewrite.out.size + rest], 0, padding)
    return Batch(text, offsets)
