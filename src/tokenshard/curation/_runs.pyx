"""Indexes the runs of words in items, and looks for them in documents. See `reference.py`.

The index is a hash table from a run to the first item that contains it. A Bloom filter of each
run's last `SHORTEST` words is checked first, so most words of a document cost only one lookup in
the filter.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from tokenshard.curation._words cimport ROOM, Words, advance, begin, hash_run


cdef extern from * nogil:
    void prefetch "__builtin_prefetch" (const void* address)


cdef enum:
    SHORTEST = 8
    LONGEST = 13


cdef struct Index:
    uint64_t* bloom
    size_t bloom_words
    uint64_t* runs
    uint32_t* items  # Item numbers, from 1. 0 marks a vacant slot, and at least one must stay so.
    size_t slots


cdef inline uint64_t* bloom_word(const Index* index, uint64_t ending) noexcept nogil:
    return index.bloom + ((ending >> 32) * index.bloom_words >> 32)


cdef inline uint64_t bloom_bits(uint64_t ending) noexcept nogil:
    return (
        1ULL << (ending & 63)
        | 1ULL << (ending >> 6 & 63)
        | 1ULL << (ending >> 12 & 63)
        | 1ULL << (ending >> 18 & 63)
    )


cdef inline size_t slot_of(const Index* index, uint64_t run) noexcept nogil:
    """Return the slot that holds the run, or else the vacant slot where it belongs."""
    cdef size_t at = (run >> 32) * index.slots >> 32
    while index.items[at] and index.runs[at] != run:
        at = at + 1 if at + 1 < index.slots else 0
    return at


cdef inline void enter(
    Index* index, const uint64_t* stop, Py_ssize_t length, uint32_t item
) noexcept nogil:
    cdef uint64_t ending = hash_run(stop - SHORTEST, SHORTEST)
    cdef uint64_t run = hash_run(stop - length, length)
    cdef size_t at = slot_of(index, run)
    bloom_word(index, ending)[0] |= bloom_bits(ending)
    if not index.items[at]:
        index.runs[at], index.items[at] = run, item


cdef uint32_t first_item(const Index* index, Words* words) noexcept nogil:
    """Return the item of the match that ends first in the document, or 0. Longer runs win ties."""
    cdef uint64_t[ROOM] endings
    cdef Py_ssize_t i, first, length
    cdef uint64_t bits, run
    cdef uint32_t item
    while advance(words):
        first = max(words.first, <Py_ssize_t>SHORTEST - 1)
        for i in range(first, words.stop):
            endings[i] = hash_run(&words.hashes[i + 1 - SHORTEST], SHORTEST)
            prefetch(bloom_word(index, endings[i]))
        for i in range(first, words.stop):
            bits = bloom_bits(endings[i])
            if bloom_word(index, endings[i])[0] & bits != bits:
                continue
            for length in range(min(i + 1, <Py_ssize_t>LONGEST), SHORTEST - 1, -1):
                run = hash_run(&words.hashes[i + 1 - length], length)
                item = index.items[slot_of(index, run)]
                if item:
                    return item
    return 0


cdef Index view(const uint64_t[::1] bloom, const uint64_t[::1] runs, const uint32_t[::1] items):
    return Index(
        <uint64_t*>&bloom[0], len(bloom), <uint64_t*>&runs[0], <uint32_t*>&items[0], len(items)
    )


def count_words(
    const uint8_t[::1] text not None,
    const int64_t[::1] offsets not None,
    const uint32_t[::1] letters not None,
    int64_t[::1] out not None,
):
    """Add each document's number of words to `out`."""
    cdef Words words
    cdef Py_ssize_t i
    words.letters = &letters[0]
    with nogil:
        for i in range(offsets.shape[0] - 1):
            begin(&words, &text[offsets[i]], offsets[i + 1] - offsets[i])
            while advance(&words):
                out[i] += words.stop - words.first


def add_items(
    const uint8_t[::1] text not None,
    const int64_t[::1] offsets not None,
    const uint32_t[::1] letters not None,
    tuple arrays not None,
    uint32_t before,
):
    """Index these items, numbered from `before + 1`. The table must have more slots than runs."""
    cdef Index index = view(arrays[0], arrays[1], arrays[2])
    cdef Words words
    cdef Py_ssize_t i, last
    words.letters = &letters[0]
    with nogil:
        for i in range(offsets.shape[0] - 1):
            begin(&words, &text[offsets[i]], offsets[i + 1] - offsets[i])
            while advance(&words):
                for last in range(max(words.first, <Py_ssize_t>LONGEST - 1), words.stop):
                    enter(&index, &words.hashes[last + 1], LONGEST, before + i + 1)
            if SHORTEST <= words.stop < LONGEST:
                enter(&index, &words.hashes[words.stop], words.stop, before + i + 1)


def find_items(
    const uint8_t[::1] text not None,
    const int64_t[::1] offsets not None,
    const uint32_t[::1] letters not None,
    tuple arrays not None,
    int64_t[::1] out not None,
):
    """Write to `out` the number, from 0, of each document's first matching item, or -1 if none."""
    cdef Index index = view(arrays[0], arrays[1], arrays[2])
    cdef Words words
    cdef Py_ssize_t i
    words.letters = &letters[0]
    with nogil:
        for i in range(offsets.shape[0] - 1):
            begin(&words, &text[offsets[i]], offsets[i + 1] - offsets[i])
            out[i] = <int64_t>first_item(&index, &words) - 1
