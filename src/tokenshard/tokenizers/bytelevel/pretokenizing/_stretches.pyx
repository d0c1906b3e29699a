"""Cutting documents into the stretches between added tokens, and marking the stretches' spaces.

Each function returns the very batch that it was given if there is nothing to change.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free

from tokenshard.tokenizers.bytelevel.pretokenizing._rewrite cimport (
    Rewrite, begin, finish, moved, replace
)
from tokenshard.tokenizers.core._buffer cimport Buffer, reserve
from tokenshard.tokenizers.core._byte_sets cimport ByteSet, add_byte, find_pair
from tokenshard.tokenizers.core._simd cimport has_avx2

import numpy as np

cdef enum:  # Values that take the place of an id.
    NO_TOKEN = -1
    PASSED_OVER = -2

# An edge of the trie, which is stored as a hash table. Node 0 is the root, and the edge in slot n
# leads to node n + 1.
cdef struct Edge:
    uint64_t key  # The parent node and the byte, packed, plus one. 0 marks a vacant slot.
    int64_t id  # The id of the string that ends here.

cdef struct Stretch:
    int64_t start
    int64_t lead


@cython.final
cdef class AddedTokens:
    """Finds leftmost-longest matches of added tokens. A token whose id is None stays as text."""

    cdef Edge* edges
    cdef object memory
    cdef int shift
    cdef ByteSet first_bytes, second_bytes
    cdef bint avx2

    def __init__(self, ids, bint simd=True):
        cdef int bits = (2 * sum(map(len, ids)) + 1).bit_length()
        cdef uint8_t[::1] memory = np.zeros(sizeof(Edge) << bits, np.uint8)
        cdef Edge* edge
        cdef size_t node
        cdef bytes text
        cdef uint8_t byte
        self.memory, self.edges, self.shift = memory, <Edge*>&memory[0], 64 - bits
        self.avx2 = simd and has_avx2()
        for text, id in ids.items():
            node = 0
            for byte in text:
                edge = self.find_edge(node, byte)
                if not edge.key:
                    edge[0] = Edge((node << 8 | byte) + 1, NO_TOKEN)
                node = edge - self.edges + 1
            add_byte(&self.first_bytes, text[0])
            for byte in text[1:2] or bytes(range(256)):
                add_byte(&self.second_bytes, byte)
            self.edges[node - 1].id = PASSED_OVER if id is None else id

    cdef inline Edge* find_edge(self, size_t node, uint8_t byte) noexcept nogil:
        """Return the edge, or the vacant slot where it belongs."""
        cdef uint64_t key = (node << 8 | byte) + 1, slot = key * 0x9E3779B97F4A7C15ULL
        while self.edges[slot >> self.shift].key not in (0, key):
            slot += 1ULL << self.shift
        return self.edges + (slot >> self.shift)

    def split(self, batch, const uint32_t[::1] leads):
        """Cut each document at its added tokens, and leave those out of the text.

        `leads` has the id that goes before each document. Return the stretches, the id before each
        of them, and the index of each document's first stretch.
        """
        cdef const uint8_t[::1] text = batch.text
        cdef const int64_t[::1] offsets = batch.offsets
        first_stretches = np.zeros(offsets.shape[0], np.int64)
        cdef int64_t[::1] firsts = first_stretches
        cdef Rewrite rewrite = begin(&text[0], offsets[0])
        cdef Buffer found = Buffer(NULL, 0, 0)
        cdef Py_ssize_t i, count = offsets.shape[0] - 1
        try:
            with nogil:
                for i in range(count):
                    add_stretch(&found, moved(&rewrite, offsets[i]), leads[i])
                    self.split_document(&rewrite, offsets[i], offsets[i + 1], &found)
                    firsts[i + 1] = found.size // sizeof(Stretch)
                add_stretch(&found, moved(&rewrite, offsets[count]), 0)
            rows = np.frombuffer(found.data[:found.size], np.int64).reshape(-1, 2)
            stretches = finish(&rewrite, batch, rows[:, 0].copy())
            return stretches, rows[:len(stretches), 1].astype(np.uint32), first_stretches
        finally:
            free(rewrite.out.data)
            free(found.data)

    cdef int split_document(
        self, Rewrite* rewrite, int64_t at, int64_t stop, Buffer* found
    ) except -1 nogil:
        cdef const uint8_t* text = rewrite.text
        cdef int64_t start, end, id
        cdef size_t node
        cdef const Edge* edge
        while True:
            start = find_pair(self.avx2, &self.first_bytes, &self.second_bytes, text, at, stop)
            if start == stop:
                return 0
            at, id, node = start + 1, NO_TOKEN, 0
            for end in range(start, stop):
                edge = self.find_edge(node, text[end])
                if not edge.key:
                    break
                if edge.id != NO_TOKEN:
                    at, id = end + 1, edge.id
                node = edge - self.edges + 1
            if id >= 0:
                replace(rewrite, start, at, text, 0)
                add_stretch(found, moved(rewrite, at), id)


cdef inline int add_stretch(Buffer* found, int64_t start, int64_t lead) except -1 nogil:
    cdef Stretch* end = <Stretch*>reserve(found, sizeof(Stretch))
    end[0] = Stretch(start, lead)
    found.size += sizeof(Stretch)
    return 0


def replace_metaspace(batch):
    """Write each "▁" as a space."""
    cdef const uint8_t[::1] text = batch.text
    cdef const int64_t[::1] old = batch.offsets
    offsets = np.zeros(old.shape[0], np.int64)
    cdef int64_t[::1] new = offsets
    cdef Rewrite rewrite = begin(&text[0], old[0])
    cdef int64_t at = old[0], stop = old[old.shape[0] - 1]
    cdef Py_ssize_t i = 1
    cdef bint avx2 = has_avx2()
    try:
        with nogil:
            while i < old.shape[0]:
                at = find_pair(avx2, &metaspace[0], &metaspace[1], &text[0], at, stop)
                while i < old.shape[0] and old[i] <= at:
                    new[i] = moved(&rewrite, old[i])
                    i += 1
                if at + 3 <= stop and text[at + 2] == 0x81:
                    replace(&rewrite, at, at + 3, b" ", 1)
                at += 1
        return finish(&rewrite, batch, offsets)
    finally:
        free(rewrite.out.data)


def prefix_space(batch, chosen):
    """Put a space before the chosen documents."""
    cdef const uint8_t[::1] text = batch.text, wanted = chosen.view(np.uint8)
    cdef const int64_t[::1] old = batch.offsets
    offsets = np.zeros(old.shape[0], np.int64)
    cdef int64_t[::1] new = offsets
    cdef Rewrite rewrite = begin(&text[0], old[0])
    cdef Py_ssize_t i
    try:
        with nogil:
            for i in range(old.shape[0] - 1):
                if wanted[i]:
                    replace(&rewrite, old[i], old[i], b" ", 1)
                new[i + 1] = moved(&rewrite, old[i + 1])
        return finish(&rewrite, batch, offsets)
    finally:
        free(rewrite.out.data)


cdef ByteSet metaspace[2]  # The first two UTF-8 bytes of "▁".
add_byte(&metaspace[0], 0xE2)
add_byte(&metaspace[1], 0x96)
