"""The byte-level kernel: documents to pretokens, pretokens to units, and units to ids."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free

from tokenshard.tokenizers.bytelevel.kernel._cuts cimport Cuts
from tokenshard.tokenizers.bytelevel.kernel._replay cimport Replay
from tokenshard.tokenizers.bytelevel.pretokenizing._scan cimport Scanner
from tokenshard.tokenizers.bytelevel.kernel._spelling cimport NO_ID, spell_bytes, spell_characters
from tokenshard.tokenizers.bytelevel.kernel._whole cimport Whole
from tokenshard.tokenizers.core._buffer cimport Buffer, append_ids, reserve
from tokenshard.tokenizers.core._merges cimport JOB_SYMBOLS
from tokenshard.tokenizers.core._simd cimport load64, unlikely
from tokenshard.tokenizers.core._worker cimport UNCACHEABLE, Worker

cdef enum:
    PRETOKENS = 1024  # How many are found at a time.
    STRIDE = 1024  # Bytes of a long pretoken that are cut, or merged, at a time.
    UNITS = PRETOKENS + 2 * STRIDE  # The most that wait to be encoded.
    FARTHEST = 1 << 30  # Waiting units end within this many bytes, so their bounds fit 32 bits.
    UNCUT = 16  # Pretokens up to this size are cached as they are.
    UNCUT_WIDE = 8  # Likewise if they end outside ASCII: this halves the misses on Japanese.
    GROUP = 8  # Pretokens that are checked for length at once.


cdef inline bint needs_no_cut(const uint8_t* text, const int64_t* bounds) noexcept nogil:
    """Return whether the GROUP pretokens at `text` are short, and their first 64 bytes ASCII.

    This need not be exact, since a cut that is missed costs only time.
    """
    cdef uint64_t lengths = 0, characters = 0
    cdef size_t i
    for i in range(GROUP):
        lengths |= bounds[i + 1] - bounds[i] - 1
    for i in range(8):
        characters |= load64(text + 8 * i)
    return lengths < UNCUT and not characters & 0x8080808080808080ULL


@cython.final
cdef class ByteWorker(Worker):
    """All the arguments can be shared among workers. `merges` is a Merges or a Replay.

    With `characters`, from `_tables.character_ids`, merging starts from those and not from bytes.
    """

    cdef Scanner scanner
    cdef Replay replay
    cdef Cuts cuts
    cdef Whole whole
    cdef uint32_t byte_ids[256]
    cdef const uint32_t[::1] characters
    cdef bint lacks_bytes, by_characters
    cdef Buffer scratch

    def __init__(self, symbols, scanner, byte_ids, merges, cuts, whole=None, characters=None):
        super().__init__(symbols)
        self.scanner, self.byte_ids, self.cuts, self.whole = scanner, byte_ids, cuts, whole
        self.lacks_bytes = NO_ID in byte_ids[:0xC0] or NO_ID in byte_ids[0xC2:0xF5]
        self.characters, self.by_characters = characters, characters is not None
        if isinstance(merges, Replay):
            self.replay = merges
        else:
            self.merges = merges

    def __dealloc__(self):
        free(self.scratch.data)

    cdef int encode_document(self, const uint8_t* text, size_t length) except -1 nogil:
        cdef int64_t ends[PRETOKENS]
        cdef int64_t at = 0
        cdef size_t count
        while at < <int64_t>length:
            count = self.scanner.scan(text, 0, at, length, ends, PRETOKENS)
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
        """Encode `count` pretokens, whose `ends` are counted from `origin` bytes before `text`."""
        cdef uint32_t bounds[UNITS + 1]
        cdef uint32_t at = 0, end, uncut
        cdef size_t first = 0, i, n = 0
        bounds[0] = 0
        while first < count:
            if first and first + GROUP <= count and needs_no_cut(text + at, ends + first - 1):
                for i in range(GROUP):
                    bounds[n + 1 + i] = ends[first + i] - origin
                n += GROUP
                at = ends[first + GROUP - 1] - origin
                first += GROUP
                continue
            for i in range(first, min(first + GROUP, count)):
                end = ends[i] - origin
                uncut = UNCUT if text[end - 1] < 0x80 else UNCUT_WIDE
                if unlikely(end - at > uncut) and self.may_cut(text + at, end - at):
                    n = self.cut(text, bounds, n, end)
                n += 1
                at = bounds[n] = end
            first += GROUP
        return self.encode_units(text, bounds, n)

    cdef bint may_cut(self, const uint8_t* text, size_t length) noexcept nogil:
        cdef size_t at
        if self.whole is not None and (length > STRIDE or self.whole.find(text, length) != NO_ID):
            return False
        if self.lacks_bytes:  # A dropped byte's neighbours can merge, which no cut foresees.
            for at in range(length):
                if self.byte_ids[text[at]] == NO_ID:
                    return False
        return True

    cdef Py_ssize_t cut(
        self, const uint8_t* text, uint32_t* bounds, size_t n, uint32_t end
    ) except -1 nogil:
        """Add the cuts between `bounds[n]` and `end`, and return the new n.

        When `bounds` is nearly full, the waiting units are encoded to make room.
        """
        cdef uint32_t at = bounds[n], stop
        cdef size_t first, i
        while True:
            if n > STRIDE:
                self.encode_units(text, bounds, n)
                bounds[0], n = bounds[n], 0
            first, stop = n, min(end, at + STRIDE)
            n += self.cuts.find(text, at, stop, bounds + n + 1)
            if stop == end:
                break
            at = stop - 1
            while text[at] & 0xC0 == 0x80 and at > stop - 4:
                at -= 1
        if self.whole is not None:  # The cache would take such a part for the whole pretoken.
            bounds[n + 1] = end
            for i in range(first, n + 1):
                if self.whole.find(text + bounds[i], bounds[i + 1] - bounds[i]) != NO_ID:
                    return first
        return n

    cdef size_t spell_unit(
        self, const uint8_t* text, size_t length, uint32_t* symbols
    ) noexcept nogil:
        if self.replay is not None:
            return 0
        if self.whole is not None and self.whole.find(text, length) != NO_ID:
            return 0
        cdef size_t n = self.spell(text, length, symbols)
        return n if n == length or self.by_characters else 0

    cdef int encode_unit(self, const uint8_t* text, size_t length) except -1 nogil:
        cdef uint32_t id = NO_ID if self.whole is None else self.whole.find(text, length)
        cdef size_t step = length if self.replay is not None else min(length, <size_t>STRIDE)
        cdef uint32_t* symbols = <uint32_t*>reserve(&self.scratch, 4 * step)
        cdef size_t start = self.out.size, at = 0, dropped = 0, size, n
        if id != NO_ID:
            return append_ids(&self.out, self.width, &id, 1)
        while at < length:
            size = min(step, length - at)
            while at + size < length and text[at + size] & 0xC0 == 0x80 and size > step - 3:
                size -= 1
            n = self.spell(text + at, size, symbols)
            at += size
            dropped += 0 if self.by_characters else size - n
            if self.replay is not None:
                append_ids(&self.out, self.width, symbols, self.replay.merge(symbols, n))
            elif length <= JOB_SYMBOLS:
                append_ids(&self.out, self.width, symbols, self.merges.merge(symbols, n))
            else:
                self.merges.extend(&self.out, self.width, start, symbols, n)
        self.dropped_bytes += dropped
        return UNCACHEABLE if dropped else 0

    cdef inline size_t spell(
        self, const uint8_t* text, size_t length, uint32_t* symbols
    ) noexcept nogil:
        if self.by_characters:
            return spell_characters(self.byte_ids, &self.characters[0], text, length, symbols)
        return spell_bytes(self.byte_ids, text, length, symbols)
