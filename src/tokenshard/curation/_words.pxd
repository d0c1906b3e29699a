"""Reads a document as the hashes of its words, a stretch at a time, in constant memory."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memmove

cdef enum:
    STRETCH = 2048  # The bytes read at a time. At most `STRETCH + 2` words end in one stretch.
    REMEMBERED = 13  # Words kept from one stretch for the next.
    ROOM = REMEMBERED + STRETCH + 3
    CODE = 0x1FFFFF  # The mask of the code point in an entry of `words.letters()`.
    SIGN_BIT = 29
    MARK_BIT = 30
    ALONE_BIT = 31


cdef struct Words:
    const uint32_t* letters
    const uint8_t* at
    const uint8_t* end
    uint64_t unfinished  # The hash of the word that `at` is in; 0 between words.
    Py_ssize_t first  # The newest stretch's words are `hashes[first:stop]`.
    Py_ssize_t stop
    uint64_t[ROOM] hashes


cdef inline uint64_t mix(uint64_t value) noexcept nogil:
    """Apply MurmurHash3's finalizer, a bijection whose every output bit depends on all inputs."""
    value = (value ^ value >> 33) * 0xFF51AFD7ED558CCDULL
    value = (value ^ value >> 33) * 0xC4CEB9FE1A85EC53ULL
    return value ^ value >> 33


cdef inline uint64_t append(uint64_t state, uint64_t value) noexcept nogil:
    """One step of the polynomial that hashes letters to a word, and words to a run."""
    return (state + value) * 0x9E3779B97F4A7C15ULL


cdef inline uint64_t hash_run(const uint64_t* hashes, Py_ssize_t count) noexcept nogil:
    cdef uint64_t state = 0
    cdef Py_ssize_t i
    for i in range(count):
        state = append(state, hashes[i])
    return mix(state)


cdef inline uint32_t take_wide(
    const uint32_t* letters, const uint8_t** at, const uint8_t* end
) noexcept nogil:
    """Consume one non-ASCII character, and return its entry in `letters`."""
    cdef const uint8_t* lead = at[0]
    cdef int i, size = 2 + (lead[0] >= 0xE0) + (lead[0] >= 0xF0)
    cdef uint32_t code = lead[0] & (0x7F >> size)
    if size > end - lead:
        at[0] = end
        return 0
    for i in range(1, size):
        code = code << 6 | lead[i] & 0x3F
    at[0] = lead + size
    return letters[code] if code < 0x110000 else 0


cdef inline bint is_operator(
    const uint32_t* letters, const uint8_t* after, const uint8_t* end, bint in_word
) noexcept nogil:
    """Return whether the sign before `after` is an operator, as in `a != b`, `-1` or `!(a)`."""
    if after == end or after[0] >= 0x80:
        return False
    return after[0] == c"=" or not in_word and (after[0] == c"(" or 0 < letters[after[0]] < 0x80)


cdef inline void begin(Words* words, const uint8_t* text, Py_ssize_t size) noexcept nogil:
    words.at, words.end = text, text + size
    words.unfinished = words.first = words.stop = 0


cdef inline bint advance(Words* words) noexcept nogil:
    """Read the next stretch, or return False if the document has ended.

    Up to `REMEMBERED` of the preceding words are kept in `hashes[:first]`.
    """
    cdef const uint32_t* letters = words.letters
    cdef const uint8_t* at = words.at
    cdef const uint8_t* end = words.end
    cdef const uint8_t* pause = at + min(end - at, <Py_ssize_t>STRETCH)
    cdef const uint8_t* ahead
    cdef uint64_t* hashes = words.hashes
    cdef uint64_t state = words.unfinished
    cdef Py_ssize_t i, count = min(words.stop, <Py_ssize_t>REMEMBERED)
    cdef uint32_t entry
    if at == end:
        return False
    memmove(hashes, hashes + words.stop - count, 8 * count)
    words.first = count
    while at < pause:
        if at[0] < 0x80:
            entry = letters[at[0]]
            at += 1
        else:
            entry = take_wide(letters, &at, end)
        if entry >> ALONE_BIT:
            if not entry >> SIGN_BIT & 1 or is_operator(letters, at, end, state != 0):
                hashes[count] = state
                count += state != 0
                state = append(0, entry & CODE)
                while at < end and at[0] >= 0x80:
                    ahead = at
                    entry = take_wide(letters, &ahead, end)
                    if not entry >> MARK_BIT & 1:
                        break
                    state, at = append(state, entry & CODE), ahead
            entry = 0
        entry &= CODE
        # No branch here: where a word ends cannot be predicted.
        hashes[count] = state
        count += (entry == 0) & (state != 0)
        state = append(state, entry) & -<uint64_t>(entry != 0)
    if at == end:
        hashes[count] = state
        count += state != 0
    for i in range(words.first, count):
        hashes[i] = mix(hashes[i])
    words.at, words.unfinished, words.stop = at, state, count
    return True
