cimport cython
from libc.stdint cimport uint8_t

from tokenshard.tokenizers.core._buffer cimport Buffer
from tokenshard.tokenizers.core._byte_sets cimport ByteSet
from tokenshard.tokenizers.sentencepiece._rules cimport PLANE, CharsMap, Symbols

# One document on its way through the normalizer.
cdef struct Stream:
    const uint8_t* text
    size_t length
    size_t done  # Bytes of `text` that have been normalized.
    bint after_space
    bint avx2
    Buffer* out


@cython.final
cdef class Normalizer:
    cdef CharsMap table
    cdef Symbols symbols
    cdef bint collapse, escape, prefix, suffix
    cdef ByteSet blanks  # ASCII that becomes a space.
    cdef ByteSet suspects  # First bytes of the characters that have a role.
    cdef uint8_t roles[PLANE + 1]  # The last is for all higher characters.

    cdef int begin(self, Stream* stream) except -1 nogil
    cdef int advance(self, Stream* stream) except -1 nogil
    cdef size_t settled(self, const Buffer* out) noexcept nogil
    cdef int finish(self, Stream* stream) except -1 nogil
