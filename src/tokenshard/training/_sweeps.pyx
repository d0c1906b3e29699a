"""Passes over a block of tokens, in which END closes every sequence."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from tokenshard.tokenizers.core._simd cimport load64, lowest_bit, prefetch
from tokenshard.training._pairs cimport END, pair_hash

import numpy as np

cdef enum:
    AHEAD = 16  # Items prefetched.
    BATCH = 64  # Pairs whose heat fills one word.
    WIDTH = 4  # Bytes a token.
    RUN = 16  # Tokens copied at once.


def pack(const uint32_t[::1] tokens):
    """Return the bit-packed tokens, the bits in each, and the base subtracted from them."""
    cdef Py_ssize_t size = tokens.shape[0], i
    cdef uint32_t base = <uint32_t>-1, highest = 0, token
    with nogil:
        for i in range(size):
            token = tokens[i] - 1  # END wraps around, and so is never the least.
            base, highest = min(base, token), max(highest, tokens[i])
    base = min(base, highest)
    cdef size_t bits = max(int(highest - base).bit_length(), 1), held = 0
    packed = np.empty(size * bits // 8 + 9, np.uint8)
    cdef uint8_t[::1] view = packed
    cdef uint8_t* out = &view[0]
    cdef uint64_t waiting = 0
    with nogil:
        for i in range(size):
            token = tokens[i]
            waiting |= <uint64_t>(token - base * (token != END)) << held
            held += bits
            memcpy(out, &waiting, 8)  # Little-endian.
            out += held >> 3
            waiting >>= held & ~7
            held &= 7
    return packed[: (size * bits + 7) // 8], bits, base


def unpack(const uint8_t[::1] packed, size_t bits, uint32_t base, uint32_t[::1] tokens):
    """Undo `pack`, into `tokens`. 8 readable bytes must follow the packed ones."""
    cdef const uint8_t* start = &packed[0]
    cdef uint64_t mask = (1ULL << bits) - 1
    cdef uint32_t token
    cdef size_t i, size = tokens.shape[0]
    with nogil:
        for i in range(size):
            tokens[i] = (load64(start + (i * bits >> 3)) >> (i * bits & 7)) & mask
        for i in range(size if base else 0):
            token = tokens[i]
            tokens[i] = token + base * (token != END)


def tally_pairs(const uint32_t[::1] tokens, const uint64_t[::1] weights, uint64_t[::1] counts):
    """Add each pair's weight, or 1, at its hash. The length of `counts` is a power of two."""
    cdef int bits = len(counts).bit_length() - 1
    cdef bint weighted = weights is not None
    cdef Py_ssize_t size = tokens.shape[0], sequence = 0, i
    cdef uint64_t weight
    with nogil:
        for i in range(size - 1):
            if i + BATCH + 1 < size:
                prefetch(&counts[pair_hash(tokens[i + BATCH], tokens[i + BATCH + 1], bits)])
            weight = weights[sequence] if weighted else 1
            weight *= (tokens[i] != END) & (tokens[i + 1] != END)
            counts[pair_hash(tokens[i], tokens[i + 1], bits)] += weight
            sequence += tokens[i] == END


def tally_tokens(const uint32_t[::1] tokens, const uint64_t[::1] weights, uint64_t[::1] counts):
    """Add each token's weight, or 1, at its number."""
    cdef bint weighted = weights is not None
    cdef Py_ssize_t sequence = 0, i
    with nogil:
        for i in range(tokens.shape[0]):
            counts[tokens[i]] += weights[sequence] if weighted else 1
            sequence += tokens[i] == END


def heat_pairs(const uint32_t[::1] tokens, const uint64_t[::1] counts, const int64_t[::1] floors,
               int token_bits, uint8_t[::1] hot):
    """Flag, at its hash without its language, each pair whose count reaches its language's floor.

    A token's language is in the bits above `token_bits`. `hot` is as long as `counts`.
    """
    cdef int bits = len(counts).bit_length() - 1
    cdef uint32_t plain = (1U << token_bits) - 1, left, right
    cdef Py_ssize_t size = tokens.shape[0], i
    with nogil:
        for i in range(size - 1):
            if i + AHEAD + 1 < size:
                prefetch(&counts[pair_hash(tokens[i + AHEAD], tokens[i + AHEAD + 1], bits)])
            left, right = tokens[i], tokens[i + 1]
            if counts[pair_hash(left, right, bits)] >= <uint64_t>floors[left >> token_bits]:
                if left != END and right != END:
                    hot[pair_hash(left & plain, right & plain, bits)] = True


def cut(const uint32_t[::1] tokens, const uint8_t[::1] hot, int token_bits):
    """Return the starts and stops, in bytes, of the segments: the longest runs of hot pairs.

    `hot` has a bit for each hash of a pair, of which only the low `token_bits` count. A segment
    that is a whole sequence keeps its END, which tells it from the same tokens within a longer one.
    """
    cdef int bits = (8 * len(hot)).bit_length() - 1
    cdef Py_ssize_t size = tokens.shape[0], found = 0, first, last, i
    cdef uint32_t[::1] edges = np.empty(size + 1, np.uint32)
    cdef uint32_t hashes[2][BATCH]
    cdef uint32_t at, plain = (1U << token_bits) - 1
    cdef uint64_t heat, changes, was_hot = 0
    cdef const uint32_t* pairs
    cdef Py_ssize_t batch, count
    with nogil:  # The bits of one batch of pairs are fetched while those of the last are read.
        for batch in range((size + BATCH - 2) // BATCH + 1):
            pairs = &tokens[0] + batch * BATCH
            for i in range(min(<Py_ssize_t>BATCH, size - 1 - batch * BATCH)):
                hashes[batch & 1][i] = at = pair_hash(pairs[i] & plain, pairs[i + 1] & plain, bits)
                prefetch(&hot[at >> 3])
            if not batch:
                continue
            first, pairs, heat = (batch - 1) * BATCH, pairs - BATCH, 0
            count = min(<Py_ssize_t>BATCH, size - 1 - first)
            for i in range(count):  # Without a branch, since heat is unpredictable.
                at = hashes[~batch & 1][i]
                heat |= <uint64_t>(
                    (hot[at >> 3] >> (at & 7)) & (pairs[i] != END) & (pairs[i + 1] != END)
                ) << i
            changes, was_hot = heat ^ (heat << 1 | was_hot), heat >> (BATCH - 1)
            while changes:
                edges[found] = first + lowest_bit(changes)
                found += 1
                changes &= changes - 1
    spans = np.empty((2, found // 2), np.int64)
    cdef int64_t[:, ::1] out = spans
    with nogil:
        for i in range(found // 2):
            first, last = edges[2 * i], edges[2 * i + 1]
            last += (tokens[last + 1] == END) & (first == 0 or tokens[first - 1] == END)
            out[0, i], out[1, i] = WIDTH * first, WIDTH * (last + 1)
    return spans[0], spans[1]


def weights_at(const uint32_t[::1] tokens, const uint64_t[::1] weights, const int64_t[::1] starts):
    """Return the weight of the sequence that holds each byte offset in `starts`."""
    result = np.empty(starts.shape[0], np.uint64)
    cdef uint64_t[::1] out = result
    cdef uint32_t[::1] sequences = np.empty(tokens.shape[0], np.uint32)
    cdef uint32_t sequence = 0
    cdef Py_ssize_t i
    with nogil:
        for i in range(tokens.shape[0]):
            sequences[i] = sequence
            sequence += tokens[i] == END
        for i in range(starts.shape[0]):
            out[i] = weights[sequences[starts[i] // WIDTH]]
    return result


cdef inline uint32_t* copy(uint32_t* to, const uint32_t* tokens, size_t count,
                           size_t readable) noexcept nogil:
    """Copy a run. To avoid a branch on its length, this may write RUN tokens past its end."""
    if (count <= RUN) & (readable >= RUN):
        memcpy(to, tokens, WIDTH * RUN)
    else:
        memcpy(to, tokens, WIDTH * count)
    return to + count


def substitute(const uint32_t[::1] tokens, const int64_t[::1] starts, const int64_t[::1] stops,
               const uint32_t[::1] numbers, const uint32_t[::1] places,
               const uint32_t[::1] merged, size_t most):
    """Replace segment i by sequence `numbers[i]` of `merged`, whose bounds are `places`.

    At most `most` tokens result.
    """
    result = np.empty(most + RUN, np.uint32)
    cdef uint32_t[::1] out = result
    cdef uint32_t* end = &out[0]
    cdef const uint32_t* text = &tokens[0]
    cdef size_t segments = starts.shape[0], size = tokens.shape[0], read = 0, at, length, i
    with nogil:
        for i in range(segments):
            prefetch(&places[numbers[min(i + 2 * AHEAD, segments - 1)]])
            prefetch(&merged[places[numbers[min(i + AHEAD, segments - 1)]]])
            end = copy(end, text + read, starts[i] // WIDTH - read, size - read)
            at = places[numbers[i]]
            length = places[numbers[i] + 1] - at - 1
            end = copy(end, &merged[at], length, merged.shape[0] - at)
            read = stops[i] // WIDTH
            read -= tokens[read - 1] == END
        end = copy(end, text + read, size - read, 0)
    return result[: end - &out[0]]


def byte_sequences(const uint8_t[::1] text, const int64_t[::1] sizes):
    """Return words of these sizes as sequences, with byte b as token b + 1."""
    result = np.empty(text.shape[0] + sizes.shape[0], np.uint32)
    cdef uint32_t[::1] out = result
    cdef Py_ssize_t start = 0, word, i
    with nogil:
        for word in range(sizes.shape[0]):
            for i in range(start, start + sizes[word]):
                out[i + word] = text[i] + 1
            start += sizes[word]
            out[start + word] = END
    return result


def renumber(uint32_t[::1] tokens, const uint32_t[::1] numbers):
    """Replace, in place, each token t by `numbers[t]`."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(tokens.shape[0]):
            tokens[i] = numbers[tokens[i]]


def prune(uint32_t[::1] tokens, uint64_t[::1] weights, Py_ssize_t shortest):
    """Drop sequences under `shortest` in place, and count the tokens and sequences left."""
    cdef bint weighted = weights is not None, ends, kept
    cdef Py_ssize_t end = 0, start = 0, sequence = 0, sequences = 0, i
    cdef uint32_t token
    with nogil:
        for i in range(tokens.shape[0]):
            token = tokens[end] = tokens[i]
            ends, kept = token == END, end - start >= shortest
            if weighted:
                weights[sequences] = weights[sequence]
            sequence += ends
            sequences += ends & kept
            end = start if ends & (not kept) else end + 1
            start = end if ends else start
    return end, sequences
