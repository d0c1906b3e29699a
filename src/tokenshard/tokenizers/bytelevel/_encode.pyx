"""The byte-level kernel: documents to pretokens, pretokens to units, and units to ids."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.stdlib cimport free
from libc.string cimport memcmp

from tokenshard.tokenizers.bytelevel._cuts cimport Cuts
from tokenshard.tokenizers.bytelevel._replay cimport Replay
from tokenshard.tokenizers.bytelevel._scan cimport Scanner
from tokenshard.tokenizers.core._buffer cimport Buffer, append_ids, id_at, reserve
from tokenshard.tokenizers.core._merges cimport Merges
from tokenshard.tokenizers.core._simd cimport unlikely
from tokenshard.tokenizers.core._worker cimport UNCACHEABLE, Worker

import numpy as np

cdef extern from *:
    const uint32_t NO_ID "UINT32_MAX"

cdef enum:
    PRETOKENS = 1024  # Found at a time.
    STRIDE = 1024  # Bytes of a long pretoken that are cut at a time.
    UNITS = PRETOKENS + 2 * STRIDE  # The most that wait to be encoded.
    FARTHEST = 1 << 30  # Waiting units end within this many bytes, so their bounds fit 32 bits.
    UNCUT = 16  # Pretokens up to this size are cached whole.
    SHORT = 62  # Units up to this size are merged at once, and longer ones streamed.


@cython.final
cdef class Model:
    """What the workers of one tokenizer share.

    `merges` is a Merges or a Replay. `whole` maps the pretokens that are taken whole to their
    ids; a part of a pretoken must not be, so it excludes `cuts`. So does `alone`, which gives
    each id another for when it is a pretoken by itself.
    """

    cdef Scanner scanner
    cdef Merges merges
    cdef Replay replay
    cdef Cuts cuts
    cdef const uint32_t[::1] byte_ids
    cdef const uint32_t[::1] alone
    cdef bint lacks_bytes, has_alone
    cdef size_t symbols
    cdef const uint8_t[::1] whole_text  # Sorted by length, then by bytes.
    cdef const int64_t[::1] whole_offsets
    cdef const uint32_t[::1] whole_ids

    def __init__(self, symbols, scanner, byte_ids, merges, cuts=None, whole=None, alone=None):
        self.symbols, self.scanner, self.byte_ids, self.cuts = symbols, scanner, byte_ids, cuts
        if isinstance(merges, Replay):
            self.replay = merges
        else:
            self.merges = merges
        self.lacks_bytes = NO_ID in byte_ids[:0xC0] or NO_ID in byte_ids[0xC2:0xF5]
        self.has_alone = alone is not None
        if self.has_alone:
            self.alone = alone
        tokens = sorted(sorted(whole or ()), key=len)
        self.whole_text = b"".join(tokens)
        self.whole_offsets = np.cumsum([0, *map(len, tokens)], dtype=np.int64)
        self.whole_ids = np.array([whole[token] for token in tokens], np.uint32)

    cdef uint32_t whole_id(self, const uint8_t* text, int64_t length) noexcept nogil:
        cdef Py_ssize_t low = 0, high = self.whole_ids.shape[0], middle
        cdef int64_t order
        while low < high:
            middle = (low + high) // 2
            order = length - (self.whole_offsets[middle + 1] - self.whole_offsets[middle])
            if order == 0:
                order = memcmp(text, &self.whole_text[self.whole_offsets[middle]], length)
            if order == 0:
                return self.whole_ids[middle]
            if order < 0:
                high = middle
            else:
                low = middle + 1
        return NO_ID

    cdef bint may_cut(self, const uint8_t* text, size_t length) noexcept nogil:
        """The neighbours of a dropped byte can merge, which the cuts know nothing of."""
        cdef size_t at
        if self.cuts is None or length > FARTHEST:
            return False
        if self.lacks_bytes:
            for at in range(length):
                if self.byte_ids[text[at]] == NO_ID:
                    return False
        return True


@cython.final
cdef class ByteWorker(Worker):
    cdef Model model
    cdef Buffer scratch

    def __init__(self, Model model not None):
        super().__init__(model.symbols)
        self.model = model

    def __dealloc__(self):
        free(self.scratch.data)

    cdef int encode_document(self, const uint8_t* text, size_t length) except -1 nogil:
        cdef int64_t ends[PRETOKENS]
        cdef int64_t at = 0
        cdef size_t count
        while at < <int64_t>length:
            count = self.model.scanner.scan(text, at, length, ends, PRETOKENS)
            while count > 1 and ends[count - 1] - at > FARTHEST:
                count -= 1
            if ends[0] - at > FARTHEST:
                self.encode_unit(text + at, ends[0] - at)
            else:
                self.encode_pretokens(text + at, at, ends, count)
            at = ends[count - 1]
        return 0

    cdef int encode_pretokens(
        self, const uint8_t* text, int64_t origin, const int64_t* ends, size_t count
    ) except -1 nogil:
        """`ends` count from `origin` bytes before `text`."""
        cdef uint32_t bounds[UNITS + 1]
        cdef uint32_t at = 0, end, stop
        cdef size_t i, n = 0
        bounds[0] = 0
        for i in range(count):
            end = ends[i] - origin
            if unlikely(end - at > UNCUT) and self.model.may_cut(text + at, end - at):
                while True:
                    if n > STRIDE:
                        self.encode_units(text, bounds, n)
                        bounds[0], n = bounds[n], 0
                    stop = min(end, at + STRIDE)
                    n += self.model.cuts.find(text, at, stop, &bounds[n + 1])
                    if stop == end:
                        break
                    at = stop - 1
                    while text[at] & 0xC0 == 0x80 and at > stop - 4:
                        at -= 1
            n += 1
            at = bounds[n] = end
        return self.encode_units(text, bounds, n)

    cdef int encode_unit(self, const uint8_t* text, size_t length) except -1 nogil:
        cdef uint32_t id = self.model.whole_id(text, length)
        cdef size_t start = self.out.size, dropped = self.dropped_bytes, at = 0, step, n
        cdef uint32_t* symbols
        if id != NO_ID:
            return append_ids(&self.out, self.width, &id, 1)
        if length <= SHORT or self.model.replay is not None:
            n = self.spell(text, length)
            symbols = <uint32_t*>self.scratch.data
            if self.model.replay is None:
                n = self.model.merges.merge(symbols, n)
            else:
                n = self.model.replay.merge(symbols, n)
            append_ids(&self.out, self.width, symbols, n)
        else:
            while at < length:
                step = min(length - at, <size_t>STRIDE)
                n = self.spell(text + at, step)
                symbols = <uint32_t*>self.scratch.data
                self.model.merges.extend(&self.out, self.width, start, symbols, n)
                at += step
        if self.model.has_alone and self.out.size - start == self.width:
            id = self.model.alone[id_at(self.out.data + start, self.width)]
            self.out.size = start
            append_ids(&self.out, self.width, &id, 1)
        return UNCACHEABLE if self.dropped_bytes > dropped else 0

    cdef Py_ssize_t spell(self, const uint8_t* text, size_t length) except -1 nogil:
        """Put the bytes' ids in `scratch`, and count them. Bytes that have none are dropped."""
        cdef uint32_t* symbols = <uint32_t*>reserve(&self.scratch, 4 * length)
        cdef const uint32_t* byte_ids = &self.model.byte_ids[0]
        cdef size_t at, n = 0
        for at in range(length):
            symbols[n] = byte_ids[text[at]]
            n += symbols[n] != NO_ID
        self.dropped_bytes += length - n
        return n
