/* Writing code points as UTF-8, sixteen at a time, for processors that have AVX2. */
#ifndef TOKENSHARD_WIDE_H
#define TOKENSHARD_WIDE_H

#include <stddef.h>
#include <stdint.h>

#if defined(__x86_64__) && (!defined(TS_X86) || TS_X86)
#include <immintrin.h>

#define WIDE_TARGET __attribute__((target("avx2")))
#define EACH(value) _mm256_set1_epi32((int)(value))

/* Four characters, one in each word, have a shape: bits i and i + 4 count the trailing bytes of
 * character i. For each shape, the shuffle that closes the gaps, and the size of the result. */
static uint8_t closing[256][16], closed_size[256];

static inline int prepare_blocks(void) {
    for (int shape = 0; shape < 256; shape++) {
        int size = 0;
        for (int i = 0; i < 4; i++)
            for (int byte = (shape >> i & 1) + (shape >> (i + 3) & 2); byte >= 0; byte--)
                closing[shape][size++] = 4 * i + byte;
        closed_size[shape] = size;
    }
    return __builtin_cpu_supports("avx2");
}

WIDE_TARGET static inline __m256i load_eight(const uint8_t *codes, size_t width) {
    if (width == 1) return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)codes));
    if (width == 2) return _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)codes));
    return _mm256_loadu_si256((const __m256i *)codes);
}

WIDE_TARGET static inline uint8_t *write_four(__m128i words, unsigned shape, uint8_t *out) {
    __m128i order = _mm_loadu_si128((const __m128i *)closing[shape]);
    _mm_storeu_si128((__m128i *)out, _mm_shuffle_epi8(words, order));
    return out + closed_size[shape];
}

/* Each word gets its character's bytes, last first. */
WIDE_TARGET static inline uint8_t *write_eight(__m256i codes, uint8_t *out) {
    __m256i two = _mm256_cmpgt_epi32(codes, EACH(0x7F));
    __m256i three = _mm256_cmpgt_epi32(codes, EACH(0x7FF));
    __m256i four = _mm256_cmpgt_epi32(codes, EACH(0xFFFF));
    __m256i sixes = (codes & EACH(0x3F)) | (_mm256_slli_epi32(codes, 2) & EACH(0x3F00)) |
                    (_mm256_slli_epi32(codes, 4) & EACH(0x3F0000)) |
                    (_mm256_slli_epi32(codes, 6) & EACH(0x7000000));
    __m256i marks = EACH(0xC080) ^ (three & EACH(0xC080 ^ 0xE08080)) ^
                    (four & EACH(0xE08080 ^ 0xF0808080));
    __m256i words = _mm256_blendv_epi8(codes, sixes | marks, two);
    unsigned low = _mm256_movemask_ps(_mm256_castsi256_ps(two ^ three ^ four));
    unsigned high = _mm256_movemask_ps(_mm256_castsi256_ps(three));
    out = write_four(_mm256_castsi256_si128(words), (low & 15) | (high & 15) << 4, out);
    return write_four(_mm256_extracti128_si256(words, 1), low >> 4 | (high & 0xF0), out);
}

/* Writes `16 * blocks` code points of `width` bytes, and returns their end. The 12 bytes after it
 * may be overwritten. */
WIDE_TARGET static uint8_t *write_blocks(const uint8_t *codes, size_t width, size_t blocks,
                                         uint8_t *out) {
    for (; blocks; blocks--, codes += 16 * width) {
        __m256i first = load_eight(codes, width), second = load_eight(codes + 8 * width, width);
        if (_mm256_testz_si256(first | second, EACH(~0x7F))) {
            __m256i halves = _mm256_permute4x64_epi64(_mm256_packus_epi32(first, second), 0xD8);
            __m128i low = _mm256_castsi256_si128(halves);
            __m128i high = _mm256_extracti128_si256(halves, 1);
            _mm_storeu_si128((__m128i *)out, _mm_packus_epi16(low, high));
            out += 16;
        } else {
            out = write_eight(second, write_eight(first, out));
        }
    }
    return out;
}

#else

static inline int prepare_blocks(void) { return 0; }
static uint8_t *write_blocks(const uint8_t *codes, size_t width, size_t blocks, uint8_t *out) {
    return out;
}

#endif
#endif
