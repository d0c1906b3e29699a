"""Pretoken boundaries, by hand-written scanners.

`_match.pxd` defines them, a character at a time. With AVX2, text is read in windows of 64 bytes
instead. Each window starts at a pretoken's start, so it needs no state from the last one, and bit i
of a mask stands for its byte i. A place that the masks cannot decide is marked `hard`, and is left
to `_match.pxd`.
"""

from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr

from tokenshard.tokenizers.bytelevel.pretokenizing cimport _match
from tokenshard.tokenizers.bytelevel.pretokenizing._match cimport Grammar, Text
from tokenshard.tokenizers.core._characters cimport decode
from tokenshard.tokenizers.core._simd cimport leading_zeros, lowest_bit

from functools import cache

import numpy as np

from tokenshard.tokenizers.bytelevel.pretokenizing import unicode


cdef extern from *:
    """
    /* The compiler would otherwise call `_match.read` for every character. */
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    """


cdef extern from "_ascii.h" nogil:
    ctypedef struct Window:
        uint64_t letter, upper, digit, white, space, newline, apostrophe, slash, control
        uint64_t wide, trail

    bint prepare_windows()
    void classify_window(const uint8_t* text, Window* window)
    int list_bits(uint64_t bits, int64_t base, int64_t* positions)


cdef bint HAS_WINDOWS = prepare_windows()

cdef struct Starts:
    uint64_t found
    uint64_t hard


cdef inline uint64_t firsts(uint64_t runs) noexcept nogil:
    return runs & ~(runs << 1)


cdef inline uint64_t punctuation(const Window* w) noexcept nogil:
    return ~(w.letter | w.digit | w.white | w.wide)


cdef inline uint64_t after(uint64_t starts, uint64_t runs) noexcept nogil:
    """Move each of `starts` past the run that it opens, if any, by the carry of an addition."""
    return (runs + starts) & ~runs


cdef inline void classify_wide(
    Window* w, const Text* text, int64_t at, uint64_t inside, const Grammar* g
) noexcept nogil:
    """Class letters and symbols outside ASCII like those in it, up to a character that is neither.

    `w.wide` keeps the bytes from there on.
    """
    cdef uint64_t leads = w.wide & ~w.trail & inside, letters = 0, uppers = 0, lead = 0
    cdef uint32_t classes
    while leads:
        lead = leads & -leads
        classes = text.classes[decode(text.data, at + lowest_bit(leads)).code]
        if classes & g.hard_classes or (classes & g.cases) == (_match.UPPER | _match.LOWER):
            break
        letters |= lead if classes & _match.LETTER else 0
        uppers |= lead if classes & _match.UPPER else 0
        leads ^= lead
    w.letter |= letters | w.trail & ~(w.trail + (letters << 1))
    w.upper |= uppers | w.trail & ~(w.trail + (uppers << 1))
    w.wide &= -lead if leads else 0


cdef inline Starts gpt2_starts(const Window* w) noexcept nogil:
    cdef uint64_t found = firsts(w.letter) | firsts(w.digit) | firsts(punctuation(w))
    found = found & ~(w.space << 1) | firsts(w.white) | w.white & ~(w.white >> 1)
    return Starts(found, found & w.apostrophe & w.letter >> 1)


cdef inline Starts cl100k_starts(const Window* w, const Grammar* g) noexcept nogil:
    """Find where the pretokens of cl100k, o200k, Kimi or DeepSeek start.

    Adding a run's first bit to its mask carries a bit to the byte after that run.
    """
    cdef uint64_t other = punctuation(w), blank = w.white & ~w.newline
    cdef uint64_t symbols = firsts(other) & ~(w.space << 1)
    cdef uint64_t taken_newlines = w.newline & ~(w.newline + (w.newline & other << 1))
    cdef uint64_t indents = blank & w.newline << 1
    cdef uint64_t hard = (blank + indents) & w.newline  # A line of blanks alone.
    cdef uint64_t prefixed = after(symbols << 1, w.trail) & w.letter
    cdef uint64_t found = symbols | firsts(w.letter) & ~(prefixed | blank << 1)
    cdef uint64_t groups = firsts(w.digit), full = w.digit, last_blanks = blank & ~(w.white >> 1)
    if g.family == _match.DEEPSEEK:
        last_blanks &= ~(w.digit >> 1)
    found |= firsts(w.white & ~taken_newlines) | indents | last_blanks | groups
    if g.max_digits < 64:
        for _ in range(g.max_digits):
            full &= full << 1
        while groups:
            groups = groups << g.max_digits & full
            found |= groups
    if g.family == _match.DEEPSEEK:  # Only in ASCII does a symbol join the letters after it.
        hard |= after(prefixed, w.letter & ~(w.trail >> 1)) & w.letter | prefixed & w.trail << 1
        return Starts(found, hard | w.control)
    if g.family == _match.CL100K:  # A word of one letter is cut as a contraction would be.
        return Starts(found, hard | symbols & w.apostrophe & w.letter >> 1 & w.letter >> 2)
    if g.contractions:
        hard |= w.apostrophe & w.letter << 1
    found |= w.upper & (w.letter & ~w.upper) << 1
    return Starts(found, hard | w.slash & taken_newlines << 1)


cdef inline int64_t match_word(const Text* text, int64_t at, const Grammar* g) noexcept nogil:
    if g.family == _match.GPT2:
        return _match.match_gpt2(text, at, g)
    if g.family == _match.CL100K:
        return _match.match_cl100k(text, at, g)
    if g.family == _match.KIMI:
        return _match.match_kimi(text, at, g)
    if g.family == _match.DEEPSEEK:
        return _match.match_deepseek(text, at, g)
    return _match.match_o200k(text, at, g)


cdef inline bint suits_window(const uint8_t* text) noexcept nogil:
    """Guess whether the script has short words and two cases, as those before Hebrew do."""
    return max(text[0], text[1]) < 0xD6


cdef extern from * nogil:
    """
    /* A second copy of `scan_words`, compiled for AVX2 so that the window functions are inlined.
     * Cython's structs are not declared yet, so they are passed as void pointers. */
    static Py_ssize_t scan_words(const void *, int64_t, const void *, int, int64_t *, Py_ssize_t);
    WINDOW_TARGET __attribute__((flatten)) static Py_ssize_t scan_words_by_windows(
        const void *text, int64_t at, const void *grammar, int64_t *ends, Py_ssize_t room) {
        return scan_words(text, at, grammar, 1, ends, room);
    }
    """
    Py_ssize_t scan_words_by_windows(const Text*, int64_t, const Grammar*, int64_t*, Py_ssize_t)


cdef Py_ssize_t scan_words "scan_words"(
    const void* document, int64_t at, const void* grammar, bint windows,
    int64_t* ends, Py_ssize_t room,
) noexcept nogil:
    """Scan by one of the patterns that match every word."""
    cdef const Text* text = <const Text*>document
    cdef const Grammar* g = <const Grammar*>grammar
    cdef Py_ssize_t count = 0
    cdef int64_t hard_at = -1
    cdef uint64_t inside, settled, found
    cdef Window window
    cdef Starts starts
    while at < text.stop and count + SCAN_SLACK <= room:
        if windows and at > hard_at and suits_window(text.data + at):
            classify_window(text.data + at, &window)
            # The last byte is left out, since the masks of a byte may depend on the next.
            inside = ~0ULL >> (64 - min(text.stop - at, 63))
            if window.wide:
                classify_wide(&window, text, at, inside, g)
            if g.family == _match.GPT2:
                starts = gpt2_starts(&window)
            else:
                starts = cl100k_starts(&window, g)
            starts.hard |= window.wide
            hard_at = at + lowest_bit(starts.hard) if starts.hard & inside else -1
            starts.hard |= ~inside
            # A start in white space depends on how the run ends, so stop before an open run.
            settled = (starts.hard - 1) & ~starts.hard & ~window.white
            found = starts.found & ~1ULL & ~0ULL >> leading_zeros(settled | 1)
            if found:
                count += list_bits(found, at, ends + count)
                at += 63 - leading_zeros(found)
                continue
        at = min(match_word(text, at, g), text.stop)
        ends[count] = at
        count += 1
    return count


cdef inline int64_t skip_plain_words(const Text* text, int64_t at) noexcept nogil:
    """Skip ASCII at which no sparse pattern matches, but not past the last byte."""
    cdef Window w
    cdef uint64_t other, pairs, possible
    while at < text.stop:
        classify_window(text.data + at, &w)
        other = punctuation(&w) | w.wide
        pairs = other & other >> 1
        possible = w.digit | pairs | w.space & (pairs | w.white) >> 1
        if possible << 2:  # The last two bytes lack the bytes that decide them.
            at += lowest_bit(possible)
            break
        at += 62
    return min(at, text.stop - 1)


cdef inline int64_t match_sparse(
    const Text* text, int64_t start, int64_t at, const Grammar* g
) noexcept nogil:
    cdef uint32_t digits = _match.NUMBER if g.family == _match.NUMBERS else _match.APART
    if g.family == _match.SUPERWORD:
        return _match.match_superword(text, at, g)
    if g.family == _match.THOUSANDS:
        return _match.match_thousands(text, start, at)
    return _match.skip_some(text, at, digits, g.max_digits)


cdef Py_ssize_t scan_sparse(
    const Text* text, int64_t start, int64_t at, const Grammar* g, bint windows,
    int64_t* ends, Py_ssize_t room,
) noexcept nogil:
    """Scan by one of the patterns that leave gaps. Each gap is a pretoken too."""
    cdef Py_ssize_t count = 0
    cdef int64_t gap = at, end
    while at < text.stop and count + SCAN_SLACK <= room:
        if windows and text.data[at] < 0x80 and text.data[at + 1] < 0x80:
            at = skip_plain_words(text, at)
        end = match_sparse(text, start, at, g)
        if end == at:
            at = _match.read(text, at).end
            continue
        if at > gap:
            ends[count] = at
            count += 1
        gap = at = ends[count] = min(end, text.stop)
        count += 1
    if at > gap:
        ends[count] = text.stop
        count += 1
    return count


cdef Py_ssize_t scan_lines(
    const Text* text, int64_t at, int64_t* ends, Py_ssize_t room
) noexcept nogil:
    cdef Py_ssize_t count = 0
    cdef const uint8_t* newline
    while at < text.stop and count < room:
        newline = <const uint8_t*>memchr(text.data + at, c"\n", text.stop - at)
        at = ends[count] = newline + 1 - text.data if newline else text.stop
        count += 1
    return count


@cache
def _classes(marks, apart):
    letters = ("L", "M") if marks else ("L",)
    table = np.zeros(unicode.CODE_POINTS, np.uint8)
    for flag, names in (
        (_match.UPPER, ("Lu", "Lt", "Lm", "Lo", "M")),
        (_match.LOWER, ("Ll", "Lm", "Lo", "M")),
        (_match.LETTER, letters),
        (_match.NUMBER, ("N",)),
        (_match.WHITE, ("space",)),
        (_match.APART, (apart,)),
    ):
        table |= unicode.members(*names) * np.uint8(flag)
    if apart == "Han":
        table[unicode.members("Han")] &= 0xFF ^ (_match.UPPER | _match.LOWER)
    table[list(b"\r\n")] |= _match.NEWLINE
    table[table & (_match.LETTER | _match.NUMBER | _match.WHITE) == 0] |= _match.OTHER
    return table


@cache
def _deepseek_classes():
    table = np.full(unicode.CODE_POINTS, _match.CONTROL, np.uint8)
    table[unicode.members("L", "M")] = _match.LETTER
    table[unicode.members("N")] = _match.NUMBER
    table[unicode.members("P", "S")] = _match.OTHER
    table[unicode.members("space")] = _match.WHITE
    table[list(b"\r\n")] |= _match.NEWLINE
    table[0x3040:0x3100] |= _match.APART
    table[0x4E00:0x9FA6] |= _match.APART
    return table


cdef class Scanner:
    """Cuts text by a `patterns.Grammar`. It has no state, so threads may share it."""

    def __init__(self, grammar, bint simd=True):
        apart = {_match.KIMI: "Han", _match.THOUSANDS: "Nd"}.get(grammar.family, "digit")
        hard_classes = _match.NUMBER | _match.WHITE | _match.APART
        if grammar.family == _match.DEEPSEEK:
            self.classes, hard_classes = _deepseek_classes(), hard_classes | _match.CONTROL
        else:
            self.classes = _classes(grammar.marks, apart)
        self.windows = simd and HAS_WINDOWS
        self.grammar = Grammar(
            grammar.family,
            grammar.max_digits or INT64_MAX,
            grammar.contractions,
            grammar.whole_last_space,
            &self.classes[0],
            hard_classes,
            _match.UPPER | _match.LOWER if grammar.family in (_match.O200K, _match.KIMI) else 0,
        )

    cdef Py_ssize_t scan(
        self, const uint8_t* data, int64_t start, int64_t at, int64_t stop,
        int64_t* ends, Py_ssize_t room,
    ) noexcept nogil:
        """List where the next pretokens end, and return how many: at least one.

        A pretoken starts at `at`, in the document that runs from `start` to `stop`. `room` is
        SCAN_SLACK or more.
        """
        cdef Text text = Text(data, stop, self.grammar.classes)
        if self.grammar.family == _match.WHOLE:
            ends[0] = stop
            return 1
        if self.grammar.family == _match.LINES:
            return scan_lines(&text, at, ends, room)
        if self.grammar.family in (
            _match.GPT2, _match.CL100K, _match.O200K, _match.KIMI, _match.DEEPSEEK
        ):
            if self.windows:
                return scan_words_by_windows(&text, at, &self.grammar, ends, room)
            return scan_words(&text, at, &self.grammar, False, ends, room)
        return scan_sparse(&text, start, at, &self.grammar, self.windows, ends, room)

    def split(self, batch):
        """Return the offsets of a batch whose documents are the pretokens of this one's."""
        cdef const uint8_t[::1] text = batch.text
        cdef const int64_t[::1] documents = batch.offsets
        cdef Py_ssize_t document = 1, count = 1
        cdef int64_t[::1] bounds
        offsets = np.empty(batch.text_bytes // 3 + 2 * SCAN_SLACK, np.int64)
        offsets[0] = documents[0]
        while True:
            bounds = offsets
            with nogil:
                while document < documents.shape[0] and count + SCAN_SLACK <= bounds.shape[0]:
                    if bounds[count - 1] >= documents[document]:
                        document += 1
                        continue
                    count += self.scan(
                        &text[0],
                        documents[document - 1],
                        bounds[count - 1],
                        documents[document],
                        &bounds[count],
                        bounds.shape[0] - count,
                    )
            if document == documents.shape[0]:
                return offsets[:count]
            offsets = np.concatenate([offsets, np.empty_like(offsets)])
