"""Converting text to the initial symbols that merging starts from."""

from libc.stdint cimport int64_t, uint8_t, uint32_t

from tokenshard.tokenizers.core._characters cimport Decoded, decode


cdef extern from *:
    const uint32_t NO_ID "UINT32_MAX"


cdef inline size_t spell_bytes(
    const uint32_t* byte_ids, const uint8_t* text, size_t length, uint32_t* symbols
) noexcept nogil:
    """Write the id of each byte, and return how many were written. Bytes with no id are dropped."""
    cdef size_t at, n = 0
    for at in range(length):
        symbols[n] = byte_ids[text[at]]
        n += symbols[n] != NO_ID
    return n


cdef inline size_t spell_characters(
    const uint32_t* byte_ids, const uint32_t* characters,
    const uint8_t* text, int64_t length, uint32_t* symbols,
) noexcept nogil:
    """Like `spell_bytes`, but a non-ASCII character that has its own id becomes one symbol.

    `characters` holds that id plus one, or 0, for each code point.
    """
    cdef int64_t at = 0
    cdef size_t n = 0
    cdef Decoded character
    while at < length:
        if text[at] >= 0xC0:
            character = decode(text, at)
            if characters[character.code]:
                symbols[n] = characters[character.code] - 1
                at, n = character.end, n + 1
                continue
        symbols[n] = byte_ids[text[at]]
        n += symbols[n] != NO_ID
        at += 1
    return n
