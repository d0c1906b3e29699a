"""SentencePiece BPE: normalize, cut into units that no piece spans, and merge each new unit."""

cimport cython
from libc.stdint cimport UINT32_MAX, UINT64_MAX, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memmove

from tokenshard.tokenizers.core._buffer cimport Buffer, append_ids, id_at, reserve
from tokenshard.tokenizers.core._byte_sets cimport add_byte
from tokenshard.tokenizers.core._characters cimport character_length, code_point, is_trail
from tokenshard.tokenizers.core._merges cimport JOB_SYMBOLS, Merges
from tokenshard.tokenizers.core._simd cimport lowest_bit, unlikely
from tokenshard.tokenizers.core._worker cimport Worker
from tokenshard.tokenizers.sentencepiece._blocks cimport (
    CutRule, fill_set_bits, find_cuts, kind_of, write_positions
)
from tokenshard.tokenizers.sentencepiece._normalizer cimport Normalizer, Stream
from tokenshard.tokenizers.sentencepiece._rules cimport Match, Symbols

cdef enum:
    BLOCKS = 32  # Blocks of 64 bytes that are cut at a time.
    CODE_POINTS = 1 << 21
    NEIGHBOUR_BITS = 18
    NO_ID = 0x7FFFFFFF
    SPACE = 0x20

fill_set_bits()


@cython.final
cdef class Model:
    """The tables made from a `vocabulary.BpeModel`, which threads share."""

    cdef size_t size
    cdef Normalizer normalizer
    cdef Merges merges
    cdef Symbols symbols
    cdef CutRule rule
    cdef uint32_t* characters  # Each code point's id xor NO_ID, so most pages stay untouched.
    cdef uint32_t plain_ids[256]  # The id of each ASCII piece that starts no symbol, or NO_ID.
    cdef uint32_t lone_ids[256]  # The id of each one-byte unit, if `has_lone_ids`.
    cdef uint32_t byte_ids[256]
    cdef uint32_t unknown_id
    cdef bint byte_fallback, has_lone_ids
    # A bit for the hash of any two characters that are neighbours in a piece.
    cdef uint8_t neighbours[1 << (NEIGHBOUR_BITS - 3)]

    def __cinit__(self, vocabulary):
        self.size, self.unknown_id = vocabulary.size, vocabulary.unknown_id
        self.normalizer = Normalizer(vocabulary.normalization)
        self.symbols = Symbols({text.encode(): id for text, id in vocabulary.symbols.items()})
        self.byte_fallback = bool(vocabulary.byte_ids)
        for byte, id in enumerate(vocabulary.byte_ids or [self.unknown_id] * 256):
            self.byte_ids[byte] = id
        pieces = vocabulary.pieces | vocabulary.symbols
        self.add_characters(pieces)
        self.add_merges(vocabulary.pieces, vocabulary.ranks)
        self.add_cut_rule([text.encode() for text in pieces])

    def __dealloc__(self):
        free(self.characters)

    cdef add_characters(self, dict pieces):
        self.characters = <uint32_t*>calloc(CODE_POINTS, sizeof(uint32_t))
        if self.characters == NULL:
            raise MemoryError("cannot allocate the table of characters")
        for text, id in pieces.items():
            if len(text) == 1:
                self.characters[ord(text)] = id ^ NO_ID
        for byte in range(256):
            id = pieces.get(chr(byte), NO_ID) if byte < 0x80 else NO_ID
            self.plain_ids[byte] = NO_ID if self.symbols.first_bytes[byte] else id
            self.lone_ids[byte] = self.byte_ids[byte] if id == NO_ID else id
        self.has_lone_ids = " " in pieces  # Or else a space may fall back to three bytes.

    cdef add_merges(self, dict pieces, list ranks):
        cdef Buffer spelling = Buffer(NULL, 0, 0)
        cdef uint32_t* ids
        cdef size_t i, bit
        cdef str text
        self.merges = Merges(self.size, len(pieces))
        try:
            for text in sorted(pieces, key=len):
                ids = <uint32_t*>reserve(&spelling, 4 * len(text))
                for i in range(<size_t>len(text)):
                    ids[i] = self.characters[<Py_UCS4>text[i]] ^ NO_ID
                    if i:
                        bit = neighbour_bit(ids[i - 1], ids[i])
                        self.neighbours[bit >> 3] |= 1 << (bit & 7)
                self.merges.add_token(ids, len(text), ranks[pieces[text]], pieces[text])
        finally:
            free(spelling.data)

    cdef add_cut_rule(self, list pieces):
        cdef bytes piece
        cdef Py_ssize_t i
        for byte in range(256):
            self.rule.kinds[byte] = kind_of(byte)
        for piece in pieces:
            for i in range(1, len(piece)):
                self.rule.follows[kind_of(piece[i - 1])] |= 1 << kind_of(piece[i])
        for byte in set(range(0xC0, 0x100)).difference(*pieces):
            add_byte(&self.rule.foreign, byte)


cdef inline uint32_t character_id(
    Model model, const uint8_t* text, size_t length, size_t* size
) noexcept nogil:
    """Set the first character's size, and return its id: NO_ID if it is unknown or incomplete."""
    size[0] = character_length(text[0])
    if unlikely(size[0] > length or is_trail(text[0])):
        size[0] = 1
        return NO_ID
    return model.characters[code_point(text, size[0])] ^ NO_ID


cdef inline size_t neighbour_bit(uint32_t left, uint32_t right) noexcept nogil:
    return ((<uint64_t>left << 32 | right) * 0x9E3779B97F4A7C15ULL) >> (64 - NEIGHBOUR_BITS)


cdef inline bint may_join(Model model, uint32_t left, uint32_t right) noexcept nogil:
    cdef size_t bit = neighbour_bit(left, right)
    return model.neighbours[bit >> 3] >> (bit & 7) & 1


# Neighbouring characters that may merge, on their way to the output.
cdef struct Run:
    uint32_t pending[JOB_SYMBOLS]
    size_t count
    size_t start  # Where its tokens start in the output.


@cython.final
cdef class Encoder(Worker):
    cdef Model model
    cdef Buffer normal  # Normalized text that awaits encoding.
    cdef uint32_t bounds[2 * 64 * BLOCKS]

    def __init__(self, Model model not None, bint simd=True):
        super().__init__(model.size, simd)
        self.model, self.merges = model, model.merges

    def __dealloc__(self):
        free(self.normal.data)

    cdef int encode_document(self, const uint8_t* text, size_t length) except -1 nogil:
        cdef Stream stream = Stream(text, length, 0, False, self.avx2, &self.normal)
        cdef size_t held = 0, encoded
        self.normal.size = 0
        if not self.model.normalizer.begin(&stream):
            return 0
        while stream.done < length:
            self.model.normalizer.advance(&stream)
            # Text with no cut is held back. Waiting for it to double keeps the time linear.
            if stream.done < length and self.normal.size > 2 * held:
                encoded = self.encode_normal(self.model.normalizer.settled(&self.normal), False)
                held = self.normal.size = self.normal.size - encoded
                memmove(self.normal.data, self.normal.data + encoded, held)
        self.model.normalizer.finish(&stream)
        self.encode_normal(self.normal.size, True)
        if not self.model.byte_fallback:
            self.fill_holes()
            self.join_unknowns(self.starts[self.document_count - 1] + self.width)
        return 0

    cdef Py_ssize_t encode_normal(self, size_t length, bint is_last) except -1 nogil:
        """Encode the first `length` bytes as far as their last cut, and return where that is.

        If `is_last`, the bytes after that cut are encoded too.
        """
        if length >= UINT32_MAX:
            with gil:
                raise MemoryError("4 GB of text has no place where it can be cut")
        reserve(&self.normal, 2 * 64)
        cdef const uint8_t* text = self.normal.data
        cdef uint64_t masks[BLOCKS]
        cdef uint64_t carry = length and self.model.rule.foreign.has[text[0]]
        cdef size_t at = 1, block, blocks, n = 0  # bounds[n] is where the open unit starts.
        self.bounds[0] = 0
        while at < length:
            blocks = min((length - at + 63) // 64, <size_t>BLOCKS)
            find_cuts(self.avx2, &self.model.rule, text + at, blocks, masks, &carry)
            if at + 64 * blocks > length:
                masks[blocks - 1] &= UINT64_MAX >> (at + 64 * blocks - length)
            for block in range(blocks):
                if unlikely(long_streaks(masks[block])) and self.model.has_lone_ids:
                    n = self.encode_streaks(&masks[block], at, n)
                n += write_positions(self.avx2, masks[block], at, &self.bounds[n + 1])
                at += 64
            self.encode_units(text, self.bounds, n)
            self.bounds[0], n = self.bounds[n], 0
        if is_last:
            self.bounds[1] = length
            self.encode_units(text, self.bounds, 1)
        return self.bounds[0]

    cdef Py_ssize_t encode_streaks(self, uint64_t* cuts, size_t at, size_t n) except -1 nogil:
        """Map streaks of one-byte units, as in scripts that the model lacks, straight to ids.

        The block is encoded as far as its last streak, and the later cuts are left in `cuts`.
        """
        cdef uint64_t streaks = long_streaks(cuts[0]), before, later
        cdef size_t first, stop, count, i
        cdef const uint8_t* text
        cdef uint8_t* end
        while streaks:
            first = lowest_bit(streaks)
            before = cuts[0] & (UINT64_MAX >> (63 - first))
            later = ~cuts[0] & (UINT64_MAX << first)
            stop = lowest_bit(later) if later else 64
            n += write_positions(self.avx2, before, at, &self.bounds[n + 1])
            self.encode_units(self.normal.data, self.bounds, n)
            text, count = self.normal.data + at + first, stop - 1 - first
            end = reserve(&self.out, count * self.width)
            if self.width == 2:
                for i in range(count):
                    (<uint16_t*>end)[i] = self.model.lone_ids[text[i]]
            else:
                for i in range(count):
                    (<uint32_t*>end)[i] = self.model.lone_ids[text[i]]
            self.out.size += count * self.width
            self.bounds[0], n = at + stop - 1, 0
            cuts[0] &= UINT64_MAX << 1 << (stop - 1)
            streaks &= cuts[0]
        return n

    cdef size_t spell_unit(
        self, const uint8_t* text, size_t length, uint32_t* symbols
    ) noexcept nogil:
        """Byte ids and the unknown id merge with nothing, so they can stand among the symbols."""
        cdef size_t at = 0, n = 0, size, i
        cdef uint32_t id
        while at < length:
            id, size = self.model.plain_ids[text[at]], 1
            if unlikely(id == NO_ID):
                if self.model.symbols.first_bytes[text[at]] or text[at] == SPACE:
                    return 0
                id = character_id(self.model, text + at, length - at, &size)
            if unlikely(id == NO_ID):
                for i in range(size):
                    symbols[n + i] = self.model.byte_ids[text[at + i]]
                n += size
            else:
                symbols[n], n = id, n + 1
            at += size
        return n

    cdef int encode_unit(self, const uint8_t* text, size_t length) except -1 nogil:
        """Encode any unit. It may be long, and hold symbols or unknown or partial characters."""
        cdef Run run
        cdef Match symbol
        cdef size_t at = 0, size
        cdef uint32_t id, previous = 0
        run.count, run.start = 0, self.out.size
        while at < length:
            if unlikely(self.model.symbols.first_bytes[text[at]]):
                symbol = self.model.symbols.match(text + at, length - at)
                if symbol.length:
                    self.end_run(&run)
                    append_ids(&self.out, self.width, &symbol.value, 1)
                    at, run.start = at + symbol.length, self.out.size
                    continue
            id = character_id(self.model, text + at, length - at, &size)
            if id == NO_ID:
                self.end_run(&run)
                self.fall_back(text + at, size)
                at, run.start = at + size, self.out.size
                continue
            if not may_join(self.model, previous, id):
                self.end_run(&run)
            elif run.count == JOB_SYMBOLS:
                self.merges.extend(&self.out, self.width, run.start, run.pending, JOB_SYMBOLS)
                run.count = 0
            run.pending[run.count] = previous = id
            run.count += 1
            at += size
        return self.end_run(&run)

    cdef inline int end_run(self, Run* run) except -1 nogil:
        if run.start < self.out.size:
            self.merges.extend(&self.out, self.width, run.start, run.pending, run.count)
        else:
            if run.count > 1:
                run.count = self.merges.merge(run.pending, run.count)
            append_ids(&self.out, self.width, run.pending, run.count)
        run.count, run.start = 0, self.out.size
        return 0

    cdef inline int fall_back(self, const uint8_t* text, size_t length) except -1 nogil:
        """Append an unknown character's bytes; without byte fallback, each is the unknown id."""
        cdef uint32_t ids[4]
        cdef size_t i
        if text[0] == SPACE and self.model.normalizer.escape:
            text, length = b"\xe2\x96\x81", 3
        for i in range(length):
            ids[i] = self.model.byte_ids[text[i]]
        return append_ids(&self.out, self.width, ids, length)

    cdef void join_unknowns(self, size_t start) noexcept nogil:
        """From byte `start` of the output on, shorten each run of unknown ids to one."""
        cdef size_t at = start, kept = start
        cdef bint unknown, after_unknown = False
        while at < self.out.size:
            unknown = id_at(self.out.data + at, self.width) == self.model.unknown_id
            if self.width == 2:
                memmove(self.out.data + kept, self.out.data + at, 2)
            else:
                memmove(self.out.data + kept, self.out.data + at, 4)
            kept += self.width * (1 - (unknown & after_unknown))
            at, after_unknown = at + self.width, unknown
        self.out.size = kept


cdef inline uint64_t long_streaks(uint64_t cuts) noexcept nogil:
    """Mark each cut that is the first of sixteen in a row."""
    cuts &= cuts >> 1
    cuts &= cuts >> 2
    cuts &= cuts >> 4
    return cuts & cuts >> 8
