"""Unicode's NFC, by the tables of `nfc.py`.

Nearly all text passes the standard's quick check. Where it does not, one segment is decomposed,
ordered and composed again. A segment runs from a stable character up to the next one.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, qsort
from libc.string cimport memcmp

from tokenshard.tokenizers.bytelevel.pretokenizing._rewrite cimport (
    Rewrite, begin, finish, moved, replace
)
from tokenshard.tokenizers.core._buffer cimport Buffer, reserve
from tokenshard.tokenizers.core._byte_sets cimport ByteSet, add_byte, find_pair
from tokenshard.tokenizers.core._characters cimport Decoded, decode
from tokenshard.tokenizers.core._simd cimport has_avx2

import numpy as np

cdef enum:
    # The bits of a code point's properties. If no UNSTABLE bit is set, earlier characters cannot
    # affect it.
    COMBINING_CLASS = 0xFF
    MAY_CHANGE = 0x100  # It is excluded from NFC, or can compose with an earlier character.
    UNSTABLE = COMBINING_CLASS | MAY_CHANGE
    DECOMPOSITION_SHIFT = 9  # The bits from here up hold the index of its decomposition, or 0.

    # While a segment is normalized, one word packs each character's class, index and code point.
    CODE_BITS = 21
    CODE = (1 << CODE_BITS) - 1
    CLASS_SHIFT = 56

    # Hangul composes by arithmetic, so it never needs to be decomposed.
    FIRST_LEAD = 0x1100
    LEADS = 19
    FIRST_VOWEL = 0x1161
    VOWELS = 21
    NO_TAIL = 0x11A7
    TAILS = 28
    FIRST_SYLLABLE = 0xAC00


@cython.final
cdef class Composer:
    """Normalizes batches to NFC. Threads may share one instance."""

    cdef uint32_t[::1] properties
    cdef const uint32_t[::1] decompositions  # Each ends with 0.
    # Each entry packs two code points and their composition. The entries are sorted.
    cdef const uint64_t[::1] compositions
    # The first and second UTF-8 bytes of the unstable characters.
    cdef ByteSet first_bytes, second_bytes
    cdef bint avx2

    def __init__(self, combining_classes, decompositions, compositions, excluded, bint simd=True):
        cdef uint32_t code
        self.avx2 = simd and has_avx2()
        self.properties = np.zeros(0x110000, np.uint32)
        jamo = [*range(FIRST_VOWEL, FIRST_VOWEL + VOWELS), *range(NO_TAIL + 1, NO_TAIL + TAILS)]
        changing = {*excluded, *(second for _, second in compositions), *jamo}
        for code in changing.union(combining_classes):
            self.properties[code] = combining_classes.get(code, 0) | MAY_CHANGE * (code in changing)
            add_byte(&self.first_bytes, chr(code).encode()[0])
            add_byte(&self.second_bytes, chr(code).encode()[1])
        codes = [0]
        for code, parts in decompositions.items():
            self.properties[code] |= len(codes) << DECOMPOSITION_SHIFT
            codes += [*map(ord, parts), 0]
        self.decompositions = np.array(codes, np.uint32)
        keys = ((a << CODE_BITS | b) << CODE_BITS | made for (a, b), made in compositions.items())
        self.compositions = np.array(sorted(keys), np.uint64)

    def normalize(self, batch):
        """Return the batch in NFC. If it is already in NFC, the same object is returned."""
        cdef const uint8_t[::1] text = batch.text
        cdef const int64_t[::1] old = batch.offsets
        offsets = np.zeros(old.shape[0], np.int64)
        cdef int64_t[::1] new = offsets
        cdef Rewrite rewrite = begin(&text[0], old[0])
        cdef Buffer scratch = Buffer(NULL, 0, 0)
        cdef Py_ssize_t i
        try:
            with nogil:
                for i in range(1, old.shape[0]):
                    self.normalize_document(&rewrite, old[i - 1], old[i], &scratch)
                    new[i] = moved(&rewrite, old[i])
            return finish(&rewrite, batch, offsets)
        finally:
            free(rewrite.out.data)
            free(scratch.data)

    cdef int normalize_document(
        self, Rewrite* rewrite, int64_t at, int64_t stop, Buffer* scratch
    ) except -1 nogil:
        cdef const uint8_t* text = rewrite.text
        cdef int64_t segment = at, found
        cdef uint32_t flags, last_class = 0
        cdef Decoded character
        while at < stop:
            if text[at] < 0x80:
                found = find_pair(self.avx2, &self.first_bytes, &self.second_bytes, text, at, stop)
                segment, last_class = found - 1, 0
                while segment > at and text[segment] & 0xC0 == 0x80:
                    segment -= 1
                at = found
                continue
            character = decode(text, at)
            flags = self.properties[character.code] & UNSTABLE
            if not flags:
                segment = at
            elif flags & MAY_CHANGE or flags < last_class:
                character.end = self.redo_segment(rewrite, segment, stop, scratch)
            at, last_class = character.end, flags
        return 0

    cdef int64_t redo_segment(
        self, Rewrite* rewrite, int64_t start, int64_t stop, Buffer* scratch
    ) except -1 nogil:
        """Normalize the segment that begins at `start`, and return its end."""
        cdef int64_t at = start
        cdef Decoded character
        cdef const uint32_t* part
        cdef size_t count, size
        scratch.size = 0
        while at < stop:
            character = decode(rewrite.text, at)
            if at > start and not self.properties[character.code] & UNSTABLE:
                break
            part = &self.decompositions[self.properties[character.code] >> DECOMPOSITION_SHIFT]
            if not part[0]:
                self.append(scratch, character.code)
            while part[0]:
                self.append(scratch, part[0])
                part += 1
            at = min(character.end, stop)
        order_marks(<uint64_t*>scratch.data, scratch.size // 8)
        count = self.compose(<uint64_t*>scratch.data, scratch.size // 8)
        size = to_utf8(scratch.data, count)
        if size != <size_t>(at - start) or memcmp(scratch.data, rewrite.text + start, size):
            replace(rewrite, start, at, scratch.data, size)
        return at

    cdef inline int append(self, Buffer* segment, uint32_t code) except -1 nogil:
        cdef uint64_t combining = self.properties[code] & COMBINING_CLASS
        cdef uint64_t* end = <uint64_t*>reserve(segment, 8)
        end[0] = combining << CLASS_SHIFT | segment.size // 8 << CODE_BITS | code
        segment.size += 8
        return 0

    cdef size_t compose(self, uint64_t* characters, size_t count) noexcept nogil:
        """Join each character to the last starter if nothing blocks it. Return the new count."""
        cdef uint64_t* starter = NULL
        cdef uint64_t combining, last_class = 0
        cdef uint32_t made
        cdef size_t i, kept = 0
        for i in range(count):
            combining = characters[i] >> CLASS_SHIFT
            if starter != NULL and (last_class == 0 or last_class < combining):
                made = self.composed(starter[0] & CODE, characters[i] & CODE)
                if made:
                    starter[0] = made
                    continue
            if combining == 0:
                starter = characters + kept
            characters[kept], last_class = characters[i], combining
            kept += 1
        return kept

    cdef uint32_t composed(self, uint32_t first, uint32_t second) noexcept nogil:
        """Return the composition of two code points, or 0 if they have none."""
        cdef uint32_t lead = first - FIRST_LEAD, syllable = first - FIRST_SYLLABLE
        cdef uint32_t vowel = second - FIRST_VOWEL, tail = second - NO_TAIL
        cdef uint64_t pair = <uint64_t>first << CODE_BITS | second
        cdef size_t low = 0, count = self.compositions.shape[0]
        if lead < LEADS and vowel < VOWELS:
            return FIRST_SYLLABLE + (lead * VOWELS + vowel) * TAILS
        if syllable < LEADS * VOWELS * TAILS and syllable % TAILS == 0 and 0 < tail < TAILS:
            return first + tail
        while count > 1:
            low += count // 2 * (self.compositions[low + count // 2] >> CODE_BITS <= pair)
            count -= count // 2
        return self.compositions[low] & CODE if self.compositions[low] >> CODE_BITS == pair else 0


cdef void order_marks(uint64_t* characters, size_t count) noexcept nogil:
    """Sort each run of marks by combining class. Their indexes keep equal ones in order."""
    cdef size_t i, first = 0
    for i in range(count + 1):
        if i == count or characters[i] >> CLASS_SHIFT == 0:
            if i > first + 1:
                qsort(characters + first, i - first, 8, compare)
            first = i + 1


cdef int compare(const void* a, const void* b) noexcept nogil:
    return 1 if (<const uint64_t*>a)[0] > (<const uint64_t*>b)[0] else -1


cdef size_t to_utf8(uint8_t* characters, size_t count) noexcept nogil:
    """Overwrite the packed characters with their UTF-8 text, and return its size."""
    cdef size_t i, size = 0
    cdef uint32_t code
    cdef int trails
    for i in range(count):
        code = (<const uint64_t*>characters)[i] & CODE
        trails = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
        characters[size] = 0xFF80 >> trails | code >> 6 * trails if trails else code
        size += 1
        while trails:
            trails -= 1
            characters[size] = 0x80 | code >> 6 * trails & 0x3F
            size += 1
    return size
