/* The first pass over JSON text: which bytes end a run of plain string content, and whether all
   of it is UTF-8. Bit i of `marks` is set if byte i is a quote, a backslash or a control character.
   It reads whole 32-byte blocks, so `size` must be a multiple of 32. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) && (!defined(TS_X86) || TS_X86)
#include <immintrin.h>
#define AVX2 __attribute__((target("avx2")))
#define BYTES(value) _mm256_set1_epi8((char)(value))
#define LOOKUP(nibbles, ...) \
    _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_setr_epi8(__VA_ARGS__)), nibbles)

static int has_avx2(void) { return __builtin_cpu_supports("avx2"); }

/* Keiser and Lemire's method (Validating UTF-8 in less than one instruction per byte): each fault
   is a bit, and is reported if the lookups of three nibbles of two adjacent bytes all set it. */
enum {
    SHORT = 1,      /* A lead byte, then no continuation. */
    STRAY = 2,      /* ASCII, then a continuation. */
    OVERLONG3 = 4,  /* E0 80..9F */
    LARGE = 8,      /* F4..FF 90..BF */
    SURROGATE = 16, /* ED A0..BF */
    OVERLONG2 = 32, /* C0..C1 80..BF */
    FOUR_80 = 64,   /* F0 or F5..FF, then 80..8F */
    TWO_TAILS = -128, /* Two continuations: valid only inside a three- or four-byte character. */
    ANY = SHORT | STRAY | TWO_TAILS,
    HUGE_LEAD = ANY | LARGE | FOUR_80,
    TAIL = STRAY | OVERLONG2 | TWO_TAILS,
};

AVX2 static inline __m256i utf8_faults(__m256i block, __m256i previous) {
    __m256i seam = _mm256_permute2x128_si256(previous, block, 0x21);
    __m256i back1 = _mm256_alignr_epi8(block, seam, 15);
    __m256i first_high = LOOKUP(_mm256_and_si256(_mm256_srli_epi16(back1, 4), BYTES(15)),
        STRAY, STRAY, STRAY, STRAY, STRAY, STRAY, STRAY, STRAY,
        TWO_TAILS, TWO_TAILS, TWO_TAILS, TWO_TAILS,
        SHORT | OVERLONG2, SHORT, SHORT | OVERLONG3 | SURROGATE, SHORT | LARGE | FOUR_80);
    __m256i first_low = LOOKUP(_mm256_and_si256(back1, BYTES(15)),
        ANY | OVERLONG2 | OVERLONG3 | FOUR_80, ANY | OVERLONG2, ANY, ANY, ANY | LARGE,
        HUGE_LEAD, HUGE_LEAD, HUGE_LEAD, HUGE_LEAD, HUGE_LEAD, HUGE_LEAD, HUGE_LEAD, HUGE_LEAD,
        HUGE_LEAD | SURROGATE, HUGE_LEAD, HUGE_LEAD);
    __m256i second_high = LOOKUP(_mm256_and_si256(_mm256_srli_epi16(block, 4), BYTES(15)),
        SHORT, SHORT, SHORT, SHORT, SHORT, SHORT, SHORT, SHORT,
        TAIL | OVERLONG3 | FOUR_80, TAIL | OVERLONG3 | LARGE,
        TAIL | SURROGATE | LARGE, TAIL | SURROGATE | LARGE, SHORT, SHORT, SHORT, SHORT);
    __m256i third = _mm256_subs_epu8(_mm256_alignr_epi8(block, seam, 14), BYTES(0xE0 - 0x80));
    __m256i fourth = _mm256_subs_epu8(_mm256_alignr_epi8(block, seam, 13), BYTES(0xF0 - 0x80));
    return _mm256_xor_si256(
        _mm256_and_si256(_mm256_and_si256(first_high, first_low), second_high),
        _mm256_and_si256(_mm256_or_si256(third, fourth), BYTES(TWO_TAILS)));
}

/* Returns whether the bytes are UTF-8, given that the last of them is ASCII. */
AVX2 static int mark_avx2(const uint8_t *data, size_t size, uint8_t *marks) {
    __m256i previous = _mm256_setzero_si256(), faults = previous;
    for (size_t at = 0; at < size; at += 32) {
        __m256i block = _mm256_loadu_si256((const __m256i *)(data + at));
        uint32_t bits = (uint32_t)_mm256_movemask_epi8(_mm256_or_si256(
            _mm256_cmpeq_epi8(_mm256_min_epu8(block, BYTES(0x1F)), block),
            _mm256_or_si256(_mm256_cmpeq_epi8(block, BYTES('"')),
                            _mm256_cmpeq_epi8(block, BYTES('\\')))));
        memcpy(marks + at / 8, &bits, 4);
        faults = _mm256_or_si256(faults, utf8_faults(block, previous));
        previous = block;
    }
    return _mm256_testz_si256(faults, faults);
}
#else
static int has_avx2(void) { return 0; }
static int mark_avx2(const uint8_t *data, size_t size, uint8_t *marks) { return 0; }
#endif

static inline int lowest_bit(uint64_t bits) { return __builtin_ctzll(bits); }
