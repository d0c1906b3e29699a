/* Which of 64 bytes are of each ASCII class, and the positions of a mask's bits.
 *
 * Only for processors for which prepare_windows() returns true: the scanners need neither. */
#ifndef TOKENSHARD_ASCII_H
#define TOKENSHARD_ASCII_H

#include <stdint.h>

typedef struct {
    uint64_t letter, upper, digit, white, space, newline, apostrophe, slash, control;
    uint64_t wide, trail; /* The bytes outside ASCII, and those that continue a character. */
} Window;

#if defined(__x86_64__) && (!defined(TS_X86) || TS_X86)
#include <immintrin.h>
#include <string.h>

#define WINDOW_TARGET __attribute__((target("avx2,bmi,bmi2,lzcnt,popcnt")))

static uint8_t bit_places[256][8]; /* Of each byte's set bits. */

static inline int prepare_windows(void) {
    for (int byte = 0; byte < 256; byte++)
        for (int bit = 0, count = 0; bit < 8; bit++)
            if (byte >> bit & 1) bit_places[byte][count++] = bit;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
}

WINDOW_TARGET static inline __m256i window_is(__m256i bytes, char value) {
    return _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(value));
}

/* Moves `first` to the lowest signed value, so that one comparison tests both ends. */
WINDOW_TARGET static inline __m256i window_within(__m256i bytes, int first, int last) {
    __m256i moved = _mm256_add_epi8(bytes, _mm256_set1_epi8((char)(128 - first)));
    return _mm256_cmpgt_epi8(_mm256_set1_epi8((char)(last - first - 127)), moved);
}

WINDOW_TARGET static inline uint64_t window_bits(__m256i low, __m256i high) {
    return (uint32_t)_mm256_movemask_epi8(low) | (uint64_t)_mm256_movemask_epi8(high) << 32;
}

WINDOW_TARGET static inline void classify_window(const uint8_t *text, Window *window) {
    __m256i low = _mm256_loadu_si256((const __m256i *)text);
    __m256i high = _mm256_loadu_si256((const __m256i *)(text + 32));
#define IS(value) window_bits(window_is(low, value), window_is(high, value))
#define WITHIN(a, z) window_bits(window_within(low, a, z), window_within(high, a, z))
    window->upper = WITHIN('A', 'Z');
    window->letter = window->upper | WITHIN('a', 'z');
    window->digit = WITHIN('0', '9');
    window->space = IS(' ');
    window->white = window->space | WITHIN('\t', '\r');
    window->newline = IS('\n') | IS('\r');
    window->apostrophe = IS('\'');
    window->slash = IS('/');
    window->control = (WITHIN(0, 0x1F) | IS(0x7F)) & ~window->white;
    window->trail = WITHIN(0x80, 0xBF);
    window->wide = window_bits(low, high);
#undef IS
#undef WITHIN
}

WINDOW_TARGET static inline void list_four(const uint8_t *places, __m256i bases, int64_t *out) {
    int32_t four;
    memcpy(&four, places, sizeof four);
    bases = _mm256_add_epi64(bases, _mm256_cvtepu8_epi64(_mm_cvtsi32_si128(four)));
    _mm256_storeu_si256((__m256i *)out, bases);
}

/* Writes eight positions for each byte of the mask, whatever its count, so as not to branch. */
WINDOW_TARGET static inline int list_bits(uint64_t bits, int64_t base, int64_t *positions) {
    int count = (int)_mm_popcnt_u64(bits);
    __m256i bases = _mm256_set1_epi64x(base);
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++, bits >>= 8) {
        list_four(bit_places[bits & 255], bases, positions);
        list_four(bit_places[bits & 255] + 4, bases, positions + 4);
        positions += _mm_popcnt_u64(bits & 255);
        bases = _mm256_add_epi64(bases, _mm256_set1_epi64x(8));
    }
    return count;
}

#else

#define WINDOW_TARGET
static inline int prepare_windows(void) { return 0; }
static inline void classify_window(const uint8_t *text, Window *window) { *window = (Window){0}; }
static inline int list_bits(uint64_t bits, int64_t base, int64_t *positions) { return 0; }

#endif
#endif
