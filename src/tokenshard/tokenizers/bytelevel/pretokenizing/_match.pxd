"""Character-by-character matchers for the built-in patterns.

Each returns the end of the match that starts at `at`. They define the results that the scanners
must give. The text must be valid UTF-8, and `at < stop`.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t

from tokenshard.tokenizers.core._characters cimport Decoded, decode

cdef enum Family:  # See patterns.Family.
    WHOLE
    LINES
    NUMBERS
    DIGITS
    GPT2
    CL100K
    O200K
    SUPERWORD
    KIMI
    THOUSANDS
    DEEPSEEK

cdef enum:  # A character's classes. Every character has at least one.
    UPPER = 1  # [\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]
    LOWER = 2  # [\p{Ll}\p{Lm}\p{Lo}\p{M}]
    LETTER = 4  # \p{L}, and \p{M} too if the grammar counts marks as letters.
    NUMBER = 8  # \p{N}
    WHITE = 16  # \s
    NEWLINE = 32  # [\r\n]
    OTHER = 64  # [^\s\p{L}\p{N}]
    # Characters that the Digits pre-tokenizer splits off. For Kimi it marks Han characters, which
    # have no case, for THOUSANDS it marks \d, and for DeepSeek Han and kana.
    APART = 128
    # DeepSeek has no cases, and its OTHER is only [\p{P}\p{S}]. This marks what is left.
    CONTROL = UPPER

cdef struct Grammar:  # See patterns.Grammar.
    Family family
    int64_t max_digits
    bint contractions
    bint whole_last_space
    const uint8_t* classes  # By code point.
    uint32_t hard_classes  # A window stops at a non-ASCII character of these classes.
    uint32_t cases  # UPPER | LOWER if a window must also stop at a character that has both, or 0.

cdef struct Text:
    const uint8_t* data
    int64_t stop
    const uint8_t* classes

cdef struct Character:
    uint32_t classes  # This is 0 at the end of the text.
    int64_t end

cdef inline Character read(const Text* text, int64_t at) noexcept nogil:
    cdef Decoded character
    if at >= text.stop:
        return Character(0, at)
    character = decode(text.data, at)
    return Character(text.classes[character.code], character.end)


cdef inline int64_t skip(const Text* text, int64_t at, uint32_t classes) noexcept nogil:
    """[classes]*"""
    cdef Character character = read(text, at)
    while character.classes & classes:
        at = character.end
        character = read(text, at)
    return at


cdef inline int64_t skip_some(
    const Text* text, int64_t at, uint32_t classes, int64_t most
) noexcept nogil:
    """[classes]{0,most}"""
    cdef Character character = read(text, at)
    while most and character.classes & classes:
        at = character.end
        character = read(text, at)
        most -= 1
    return at


cdef inline int64_t skip_alike(const Text* text, Character first) noexcept nogil:
    """Skip the characters after `first` that have exactly its classes."""
    cdef Character character = read(text, first.end)
    while character.classes == first.classes:
        first.end = character.end
        character = read(text, first.end)
    return first.end


cdef inline int64_t skip_line_ends(const Text* text, int64_t at, bint slashes) noexcept nogil:
    r"""[\r\n]*, or [\r\n/]*"""
    while at < text.stop and (text.data[at] in b"\r\n" or slashes and text.data[at] == c"/"):
        at += 1
    return at


cdef inline int64_t contraction(const Text* text, int64_t at, bint any_case) noexcept nogil:
    """('s|'t|'re|'ve|'m|'ll|'d)?"""
    cdef uint8_t first, second, fold = 0x20 if any_case else 0
    if at + 1 >= text.stop or text.data[at] != c"'":
        return at
    first = text.data[at + 1] | fold
    if first in b"stmd":
        return at + 2
    if at + 2 >= text.stop:
        return at
    second = text.data[at + 2] | fold
    if first in b"rv" and second == c"e" or first == second == c"l":
        return at + 3
    if any_case and text.data[at + 1] == 0xC5 and text.data[at + 2] == 0xBF:
        return at + 3  # The long s folds to s.
    return at


cdef inline int64_t white_space(const Text* text, int64_t at, const Grammar* g) noexcept nogil:
    r"""\s*[\r\n]+|\s+(?!\S)|\s+, of which GPT-2 lacks the first branch."""
    cdef int64_t start = at, last = at, after_newline = at
    cdef Character character = read(text, at)
    while character.classes & WHITE:
        last, at = at, character.end
        if character.classes & NEWLINE and g.family != GPT2:
            after_newline = at
        character = read(text, at)
    if at >= text.stop and g.whole_last_space:
        return at
    if after_newline > start:
        return after_newline
    if g.family == DEEPSEEK and character.classes & (NUMBER | APART):
        return at  # Its earlier splits end the text here.
    return at if at >= text.stop or last == start else last


cdef inline int64_t match_gpt2(const Text* text, int64_t at, const Grammar* g) noexcept nogil:
    cdef int64_t end = contraction(text, at, False)
    cdef Character first = read(text, at + (text.data[at] == c" "))
    cdef uint32_t kind = first.classes & (LETTER | NUMBER | OTHER)
    if end > at:
        return end
    return skip(text, first.end, kind) if kind else white_space(text, at, g)


cdef inline int64_t match_no_word(const Text* text, int64_t at, const Grammar* g) noexcept nogil:
    """The branches for digits, punctuation and white space that cl100k and o200k share."""
    cdef Character first = read(text, at)
    if first.classes & NUMBER:
        return skip_some(text, at, NUMBER, g.max_digits)
    if text.data[at] == c" ":
        first = read(text, at + 1)
    if first.classes & OTHER:
        return skip_line_ends(text, skip(text, first.end, OTHER), g.family == O200K)
    return white_space(text, at, g)


cdef inline int64_t match_cl100k(const Text* text, int64_t at, const Grammar* g) noexcept nogil:
    cdef int64_t end = contraction(text, at, True)
    cdef Character first = read(text, at)
    if end > at:
        return end
    if not first.classes & (NUMBER | NEWLINE):
        end = skip(text, first.end, LETTER)
        if end > first.end or first.classes & LETTER:
            return end
    return match_no_word(text, at, g)


cdef inline int64_t cased_word(const Text* text, int64_t at) noexcept nogil:
    """Match UPPER*LOWER+|UPPER+LOWER*, and return its end, or `at` if there is no match."""
    cdef int64_t after_caseless = 0
    cdef Character character = read(text, at)
    while character.classes & UPPER:
        at = character.end
        if character.classes & LOWER:
            after_caseless = at
        character = read(text, at)
    if character.classes & LOWER:
        return skip(text, character.end, LOWER)
    return after_caseless if after_caseless else at


cdef inline int64_t match_o200k(const Text* text, int64_t at, const Grammar* g) noexcept nogil:
    cdef Character first = read(text, at)
    cdef int64_t word, end
    if not first.classes & (NUMBER | NEWLINE):
        # A mark may be the prefix or part of the word: the match ends in the same place.
        word = at if first.classes & (UPPER | LOWER) else first.end
        end = cased_word(text, word)
        if end > word:
            return contraction(text, end, True) if g.contractions else end
    return match_no_word(text, at, g)


cdef inline int64_t match_kimi(const Text* text, int64_t at, const Grammar* g) noexcept nogil:
    cdef int64_t end = skip(text, at, APART)
    return end if end > at else match_o200k(text, at, g)


cdef inline int64_t match_deepseek(const Text* text, int64_t at, const Grammar* g) noexcept nogil:
    """A run of control characters, which the pattern leaves as a gap, counts as a match."""
    cdef Character first = read(text, at), second = read(text, first.end)
    cdef uint32_t letter = LETTER | first.classes & APART
    cdef int64_t end = first.end
    if first.classes & NUMBER:
        return skip_some(text, at, NUMBER, g.max_digits)
    if first.classes & LETTER:
        return skip_alike(text, first)
    if first.classes == OTHER:
        while text.data[at] < 0x80 and end < text.stop and c"a" <= text.data[end] | 0x20 <= c"z":
            end += 1
        return end if end > first.end else skip_line_ends(text, skip_alike(text, first), False)
    if first.classes & OTHER:
        return skip_alike(text, first)
    if second.classes == letter and not first.classes & NEWLINE:
        return skip_alike(text, second)
    if second.classes == OTHER and text.data[at] == c" ":
        return skip_line_ends(text, skip_alike(text, second), False)
    if first.classes & WHITE:
        return white_space(text, at, g)
    while second.classes == first.classes and read(text, second.end).classes != letter:
        end = second.end
        second = read(text, end)
    return end


cdef inline int64_t match_superword(const Text* text, int64_t at, const Grammar* g) noexcept nogil:
    """Return the end of the superword pattern's match, or `at` if there is no match."""
    cdef Character first = read(text, at)
    cdef int64_t end = at
    if first.classes & NUMBER:
        return skip_some(text, at, NUMBER, g.max_digits)
    if text.data[at] == c" ":
        first = read(text, at + 1)
    if first.classes & OTHER and read(text, first.end).classes & OTHER:
        return skip_line_ends(text, skip(text, first.end, OTHER), True)
    while end < text.stop and text.data[end] == c" ":
        end += 1
    if end > at and end < text.stop and not read(text, end).classes & WHITE:
        return end - 1
    return end


cdef inline int64_t match_thousands(const Text* text, int64_t start, int64_t at) noexcept nogil:
    r"""\d{1,3}(?=(?:\d{3})*(?!\d))|\p{N}+, in the document that begins at `start`.

    Only a run's first group has to count its digits. Every later one has three.
    """
    cdef Character character = read(text, at)
    cdef int64_t before = at - 1, digits = 0
    if not character.classes & APART:
        return skip(text, at, NUMBER)
    while before > start and text.data[before] & 0xC0 == 0x80:
        before -= 1
    if before >= start and read(text, before).classes & APART:
        return skip_some(text, at, APART, 3)
    while character.classes & APART:
        digits += 1
        character = read(text, character.end)
    return skip_some(text, at, APART, (digits + 2) % 3 + 1)
