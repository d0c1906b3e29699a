"""SentencePiece's normalizer, a chunk at a time. Where it would write "▁", we write a space."""

cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, strlen

from tokenshard.tokenizers.core._buffer cimport Buffer, reserve
from tokenshard.tokenizers.core._byte_sets cimport add_byte, find_bytes
from tokenshard.tokenizers.core._characters cimport character_length, code_point, is_trail
from tokenshard.tokenizers.core._simd cimport lowest_bit, unlikely
from tokenshard.tokenizers.sentencepiece._blocks cimport fill_set_bits, squeeze
from tokenshard.tokenizers.sentencepiece._rules cimport (
    CONTINUES,
    PLANE,
    STARTS,
    CharsMap,
    Match,
    Symbols,
)

cdef enum:
    BLOCKS = 64  # Blocks in a chunk, which stays in the first-level cache through every stage.
    SPACE = 0x20
    META_SPACE = 0x2581

cdef struct Replacement:
    size_t consumed
    const uint8_t* text
    size_t length

fill_set_bits()


@cython.final
cdef class Normalizer:
    """`options` is a `vocabulary.Normalization`. Once it is made, threads may share it."""

    def __cinit__(self, options):
        self.table = CharsMap(options.table)
        self.symbols = Symbols({symbol.encode(): 0 for symbol in options.kept})
        self.collapse, self.escape = options.collapse, options.escape
        self.prefix, self.suffix = options.prefix, options.suffix

        cdef uint8_t byte
        cdef uint32_t character
        cdef Replacement replacement
        self.table.mark_roles(self.roles)
        for byte in range(0x80):
            replacement = replace(self, &byte, 1)
            if is_space(replacement):
                add_byte(&self.blanks, byte)
                self.roles[byte] &= ~STARTS
        for symbol in options.kept:
            # A lone character that no rule touches is copied anyway, as CaseOps' markers are.
            if len(symbol) > 1 or symbol == " ":
                self.roles[min(ord(symbol[0]), PLANE)] |= STARTS
        if self.escape:
            self.roles[META_SPACE] |= STARTS
        self.roles[PLANE] = STARTS | CONTINUES
        for character in range(PLANE):
            if self.roles[character]:
                add_byte(&self.suspects, chr(character).encode("utf-8", "surrogatepass")[0])
        for byte in range(0xF0, 0xF8):
            add_byte(&self.suspects, byte)

    cdef int begin(self, Stream* stream) except -1 nogil:
        """Skip leading spaces and add the prefix. Return whether any text is left."""
        cdef Replacement replacement
        while self.collapse and stream.done < stream.length:
            replacement = replace(self, stream.text + stream.done, stream.length - stream.done)
            if not is_space(replacement):
                break
            stream.done += replacement.consumed
        if stream.done == stream.length:
            return False
        stream.after_space = self.collapse
        if self.prefix:
            append_space(stream.out)
        apply_rules(self, stream, stream.done)
        return True

    cdef int advance(self, Stream* stream) except -1 nogil:
        """Normalize the next chunk. Only characters that have a role are looked up."""
        cdef uint64_t masks[BLOCKS]
        cdef uint64_t mask
        cdef const uint8_t* text = stream.text
        cdef size_t start = stream.done, stop = min(start + 64 * BLOCKS, stream.length)
        cdef size_t block, blocks = (stop - start + 63) // 64, at, plain_end
        cdef uint8_t role
        find_bytes(stream.avx2, &self.suspects, text + start, blocks, masks)
        for block in range(blocks):
            mask = masks[block]
            while mask:
                at = start + 64 * block + lowest_bit(mask)
                mask &= mask - 1
                if at >= stop:
                    break
                role = self.roles[min(code_point(text + at, character_length(text[at])), PLANE)]
                if unlikely(role) and at >= stream.done:
                    plain_end = character_before(stream, at) if role & CONTINUES else at
                    copy_plain(self, stream, plain_end)
                    apply_rules(self, stream, at)
        if stop == stream.length:
            return copy_plain(self, stream, stop)
        # The next chunk may continue a rule that starts with this one's last character.
        copy_plain(self, stream, character_before(stream, stop))
        return apply_rules(self, stream, stop - 1)

    cdef size_t settled(self, const Buffer* out) noexcept nogil:
        """Return how many bytes of `out` are final. Trailing spaces may yet be removed."""
        cdef size_t size = out.size
        while self.collapse and size and out.data[size - 1] == SPACE:
            size -= 1
        return size

    cdef int finish(self, Stream* stream) except -1 nogil:
        stream.out.size = self.settled(stream.out)
        if self.suffix:
            append_space(stream.out)
        return 0


cdef inline bint is_space(Replacement replacement) noexcept nogil:
    return replacement.length == 1 and replacement.text[0] == SPACE


cdef inline bint starts_with_meta_space(const uint8_t* text, size_t length) noexcept nogil:
    return length >= 3 and not memcmp(text, b"\xe2\x96\x81", 3)


cdef inline int append_space(Buffer* out) except -1 nogil:
    reserve(out, 1)[0] = SPACE
    out.size += 1
    return 0


cdef inline size_t character_before(const Stream* stream, size_t at) noexcept nogil:
    """Return the start of the character that holds byte `at - 1`, or `stream.done` if later."""
    while at > stream.done:
        at -= 1
        if not is_trail(stream.text[at]):
            break
    return at


cdef inline int copy_plain(Normalizer self, Stream* stream, size_t stop) except -1 nogil:
    """Normalize up to `stop`, given that no rule but a blank's matches there."""
    if stop <= stream.done:
        return 0
    cdef size_t length = stop - stream.done
    cdef uint8_t* end = reserve(stream.out, length + 32)
    stream.out.size += squeeze(
        stream.avx2, &self.blanks, stream.text + stream.done, length,
        end, self.collapse, stream.after_space,
    )
    stream.after_space = self.collapse and self.blanks.has[stream.text[stop - 1]]
    stream.done = stop
    return 0


cdef int apply_rules(Normalizer self, Stream* stream, size_t last) except -1 nogil:
    """Normalize as the library does, through byte `last` and to the end of a character."""
    cdef Replacement piece
    cdef uint8_t* end
    cdef size_t i
    while stream.done < stream.length and (
        stream.done <= last or is_trail(stream.text[stream.done])
    ):
        piece = replace(self, stream.text + stream.done, stream.length - stream.done)
        stream.done += piece.consumed
        end, i = reserve(stream.out, piece.length), 0
        while stream.after_space and i < piece.length and piece.text[i] == SPACE:
            i += 1
        if i < piece.length:
            stream.after_space = self.collapse and piece.text[piece.length - 1] == SPACE
        while i < piece.length:
            if self.escape and starts_with_meta_space(piece.text + i, piece.length - i):
                end[0], i = SPACE, i + 3
            else:
                end[0], i = piece.text[i], i + 1
            end += 1
        stream.out.size = end - stream.out.data
    return 0


cdef inline Replacement replace(Normalizer self, const uint8_t* text, size_t length) noexcept nogil:
    """Return what the normalizer makes of the start of `text`."""
    cdef Match match
    cdef const uint8_t* replacement
    if self.symbols.first_bytes[text[0]]:
        match = self.symbols.match(text, length)
        if match.length:
            return Replacement(match.length, text, match.length)
    match = self.table.match(text, length)
    if match.length:
        replacement = self.table.replacements + match.value
        return Replacement(match.length, replacement, strlen(<const char*>replacement))
    if is_trail(text[0]):  # A rule ended inside a character.
        return Replacement(1, b"\xef\xbf\xbd", 3)
    length = min(character_length(text[0]), length)
    return Replacement(length, text, length)
