"""Passes over a block of tokens, in which END closes every sequence."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memmove

from tokenshard.tokenizers.core._simd cimport count_bits, load64, lowest_bit, prefetch
from tokenshard.training._pairs cimport END, pair_hash

import numpy as np

cdef enum:
    AHEAD = 16  # Items prefetched.
    BATCH = 64  # Pairs whose heat fills one word.
    WIDTH = 4  # Bytes a token.
    ROWS = 32  # Of a packed block.
    RUN = 8  # Tokens copied at once.


def pack(const uint32_t[::1] tokens):
    """Return the bit-packed tokens, the bits in each, and the base subtracted from them.

    The tokens are taken as ROWS rows, and each column is packed by itself. So a whole row has the
    same shift, and compilers vectorize the loops.
    """
    cdef size_t size = tokens.shape[0], columns = (size + ROWS - 1) // ROWS, row, shift, i
    cdef uint32_t base = <uint32_t>-1, highest = 0, token
    with nogil:
        for i in range(size):
            token = tokens[i] - 1  # END wraps around, and so is never the least.
            base, highest = min(base, token), max(highest, tokens[i])
    base = min(base, highest)
    cdef size_t bits = max(int(highest - base).bit_length(), 1)
    packed = np.zeros((bits + 1) * columns, np.uint32)
    cdef uint32_t[::1] view = packed
    cdef uint32_t* out
    cdef const uint32_t* given
    with nogil:
        for row in range((size + columns - 1) // columns):
            given, out = &tokens[row * columns], &view[row * bits // 32 * columns]
            shift = row * bits % 32
            for i in range(min(columns, size - row * columns)):
                token = given[i] - (base if given[i] != END else 0)
                out[i] |= token << <int>shift
                out[columns + i] = token >> 1 >> <int>(31 - shift)
    return packed[: bits * columns], bits, base


def unpack(const uint32_t[::1] packed, size_t bits, uint32_t base, uint32_t[::1] tokens):
    """Undo `pack`, into `tokens`."""
    cdef size_t size = tokens.shape[0], columns = (size + ROWS - 1) // ROWS, row, i
    cdef uint32_t mask = (1ULL << bits) - 1, token
    cdef const uint32_t* low
    cdef const uint32_t* high
    cdef uint32_t* out
    cdef int shift
    with nogil:
        for row in range((size + columns - 1) // columns):
            out, shift = &tokens[row * columns], row * bits % 32
            low = &packed[row * bits // 32 * columns]
            high = &packed[(row * bits + bits - 1) // 32 * columns]
            for i in range(min(columns, size - row * columns)):
                token = (low[i] >> shift | high[i] << 1 << (31 - shift)) & mask
                out[i] = token + (base if token != END else 0)


cdef inline uint64_t ends_among(const uint32_t* tokens, size_t count) noexcept nogil:
    """Return a bit for each of the first BATCH places: whether it has END or is beyond `count`."""
    cdef uint8_t flags[BATCH]
    cdef uint64_t ends = 0
    cdef size_t i
    if count >= BATCH:
        for i in range(BATCH):
            flags[i] = tokens[i] == END
    else:
        for i in range(BATCH):
            flags[i] = i >= count or tokens[i] == END
    for i in range(BATCH // 8):  # The product gathers the low bit of each byte.
        ends |= load64(&flags[8 * i]) * 0x0102040810204080ULL >> 56 << 8 * i
    return ends


def tally_pairs(const uint32_t[::1] tokens, const uint64_t[::1] weights, uint64_t[::1] counts):
    """Add each pair's weight, or 1, at its hash. The length of `counts` is a power of two."""
    cdef int bits = len(counts).bit_length() - 1
    cdef Py_ssize_t size = tokens.shape[0], step = weights is not None, i
    cdef uint64_t one = 1
    cdef const uint64_t* weight = &weights[0] if step else &one
    cdef const uint32_t* text = &tokens[0]
    cdef uint64_t* table = &counts[0]
    with nogil:
        for i in range(size - 1):
            prefetch(table + pair_hash(load64(text + min(i + BATCH, size - 2)), bits))
            table[pair_hash(load64(text + i), bits)] += weight[0] & -<uint64_t>(
                (text[i] != END) & (text[i + 1] != END)
            )
            weight += step & (text[i] == END)


def tally_tokens(const uint32_t[::1] tokens, const uint64_t[::1] weights, uint64_t[::1] counts):
    """Add each token's weight, or 1, at its number."""
    cdef bint weighted = weights is not None
    cdef Py_ssize_t sequence = 0, i
    with nogil:
        for i in range(tokens.shape[0]):
            counts[tokens[i]] += weights[sequence] if weighted else 1
            sequence += tokens[i] == END


cdef inline uint64_t plain_pair(int token_bits) noexcept nogil:
    """Return the mask that takes the languages off a pair."""
    return ((1ULL << token_bits) - 1) * 0x100000001ULL


def heat_pairs(const uint32_t[::1] tokens, const uint64_t[::1] counts, const int64_t[::1] floors,
               int token_bits, uint8_t[::1] hot):
    """Flag, at its hash without its language, each pair whose count reaches its language's floor.

    A token's language is in the bits above `token_bits`. `hot` is as long as `counts`.
    """
    cdef int bits = len(counts).bit_length() - 1
    cdef uint64_t plain = plain_pair(token_bits), pair
    cdef uint32_t left, right
    cdef Py_ssize_t size = tokens.shape[0], i
    with nogil:
        for i in range(size - 1):
            if i + AHEAD + 1 < size:
                prefetch(&counts[pair_hash(load64(&tokens[i + AHEAD]), bits)])
            left, right, pair = tokens[i], tokens[i + 1], load64(&tokens[i])
            if counts[pair_hash(pair, bits)] >= <uint64_t>floors[left >> token_bits]:
                if left != END and right != END:
                    hot[pair_hash(pair & plain, bits)] = True


def cut(const uint32_t[::1] tokens, const uint8_t[::1] hot, int token_bits):
    """Return the starts and stops, in bytes, of the segments: the longest runs of hot pairs.

    `hot` has a bit for each hash of a pair, of which only the low `token_bits` count. A segment
    that is a whole sequence keeps its END, which tells it from the same tokens within a longer one.
    """
    cdef int bits = (8 * len(hot)).bit_length() - 1
    cdef Py_ssize_t size = tokens.shape[0], found = 0, first, last, i
    cdef uint32_t[::1] edges = np.empty(size + 1, np.uint32)
    cdef uint32_t hashes[2][BATCH]
    cdef uint64_t plain = plain_pair(token_bits), heat, changes, was_hot = 0
    cdef const uint64_t* words = <const uint64_t*>&hot[0]
    cdef const uint32_t* text = &tokens[0]
    cdef Py_ssize_t batch
    cdef size_t at
    with nogil:  # The bits of one batch of pairs are fetched while those of the last are read.
        for batch in range((size + BATCH - 2) // BATCH + 1):
            first = batch * BATCH
            for i in range(min(<Py_ssize_t>BATCH, size - 1 - first)):
                hashes[batch & 1][i] = at = pair_hash(load64(text + first + i) & plain, bits)
                prefetch(words + (at >> 6))
            if not batch:
                continue
            first, heat = first - BATCH, 0
            for i in reversed(range(min(<Py_ssize_t>BATCH, size - 1 - first))):
                at = hashes[~batch & 1][i]
                heat = 2 * heat + (words[at >> 6] >> (at & 63) & 1)
            changes = ends_among(text + first + 1, size - first - 1)
            heat &= ~(changes | changes << 1 | (text[first] == END))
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
            last += (tokens[last + 1] == END) & (tokens[first - 1 if first else size - 1] == END)
            out[0, i], out[1, i] = WIDTH * first, WIDTH * (last + 1)
    return spans[0], spans[1]


def weights_at(const uint32_t[::1] tokens, const uint64_t[::1] weights, const int64_t[::1] starts):
    """Return the weight of the sequence that holds each byte offset in `starts`, which rise."""
    result = np.empty(starts.shape[0], np.uint64)
    cdef uint64_t[::1] out = result
    cdef size_t batch = 0, sequences = 0, at, i
    cdef uint64_t ends = ends_among(&tokens[0], tokens.shape[0])
    with nogil:
        for i in range(<size_t>starts.shape[0]):
            at = starts[i] // WIDTH
            while batch < at // BATCH:
                sequences, batch = sequences + count_bits(ends), batch + 1
                ends = ends_among(&tokens[batch * BATCH], tokens.shape[0] - batch * BATCH)
            out[i] = weights[sequences + count_bits(ends & ((1ULL << at % BATCH) - 1))]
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
               const uint64_t[::1] places, const uint32_t[::1] merged, size_t most):
    """Replace each segment by a part of `merged`. `places` are as `Segments.finish` gives them.

    At most `most` tokens result.
    """
    result = np.empty(most + RUN, np.uint32)
    cdef uint32_t[::1] out = result
    cdef uint32_t* end = &out[0]
    cdef const uint32_t* text = &tokens[0]
    cdef size_t segments = starts.shape[0], size = tokens.shape[0], read = 0, at, length, i
    with nogil:
        for i in range(segments):
            at = <uint32_t>places[min(i + AHEAD, segments - 1)]
            prefetch(&merged[at])
            prefetch(&merged[at] + RUN - 1)
            end = copy(end, text + read, starts[i] // WIDTH - read, size - read)
            at, length = <uint32_t>places[i], places[i] >> 32
            end = copy(end, &merged[at], length, merged.shape[0] - at)
            read = stops[i] // WIDTH
            read -= tokens[read - 1] == END
        end = copy(end, text + read, size - read, 0)
    return result[: end - &out[0]]


def renumber(uint32_t[::1] tokens, const uint32_t[::1] numbers):
    """Replace, in place, each token t by `numbers[t]`."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(tokens.shape[0]):
            tokens[i] = numbers[tokens[i]]


def prune(uint32_t[::1] tokens, uint64_t[::1] weights, Py_ssize_t shortest):
    """Drop sequences under `shortest`, 1 or 2, in place. Count the tokens and weights left."""
    cdef bint weighted = weights is not None
    cdef size_t size = tokens.shape[0], batch, first, at, sequence
    cdef size_t read = 0, written = 0, weights_read = 0, weights_written = 0, sequences = 0
    cdef uint64_t ends, empty, drops, earlier = 1ULL << 63
    with nogil:
        for batch in range((size + BATCH - 1) // BATCH):
            first = batch * BATCH
            ends = ends_among(&tokens[first], size - first)
            ends &= <uint64_t>-1 >> (BATCH - min(size - first, <size_t>BATCH))
            drops = empty = ends & (ends << 1 | earlier >> 63)
            if shortest > 1:
                drops |= ends & (ends << 2 | earlier >> 62)
            while drops:
                at = lowest_bit(drops)
                written += close_up(&tokens[0], WIDTH, written, read,
                                    first + at - (~empty >> at & 1))
                read = first + at + 1
                if weighted:
                    sequence = sequences + count_bits(ends & ((1ULL << at) - 1))
                    weights_written += close_up(&weights[0], 8, weights_written, weights_read,
                                                sequence)
                    weights_read = sequence + 1
                drops &= drops - 1
            earlier, sequences = ends, sequences + count_bits(ends)
        written += close_up(&tokens[0], WIDTH, written, read, size)
        if weighted:
            weights_written += close_up(&weights[0], 8, weights_written, weights_read, sequences)
    return written, weights_written


cdef inline size_t close_up(void* items, size_t width, size_t to, size_t start,
                            size_t stop) noexcept nogil:
    """Move a run of items to an earlier place, and return its length."""
    if to != start:
        memmove(<char*>items + width * to, <char*>items + width * start, width * (stop - start))
    return stop - start
