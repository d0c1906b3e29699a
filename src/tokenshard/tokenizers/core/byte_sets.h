/* Sets of bytes, and searching text for their members. */
#ifndef TOKENSHARD_TOKENIZERS_BYTE_SETS_H
#define TOKENSHARD_TOKENIZERS_BYTE_SETS_H

#include "tokenshard/tokenizers/core/simd.h"

typedef struct {
    uint8_t has[256];
    uint8_t rows[2][16]; /* The same: [top bit][low nibble], a bit for each high nibble. */
} ByteSet;

static inline void add_byte(ByteSet *set, uint8_t byte) {
    set->has[byte] = 1;
    set->rows[byte >> 7][byte & 15] |= 1 << (byte >> 4 & 7);
}

/* Writes a mask of the set's members for each of `n` blocks of 64 bytes. */
static inline void find_portable(const ByteSet *set, const uint8_t *text, size_t n, uint64_t *masks) {
    for (size_t block = 0; block < n; block++, text += 64) {
        uint64_t mask = 0;
        for (int i = 63; i >= 0; i--) mask = 2 * mask + set->has[text[i]];
        masks[block] = mask;
    }
}

/* The first place from `at` where a byte of `first` is followed by one of `second`, or else `stop`.
 * 32 bytes after `stop` must be readable, and the first of them may count as the second byte. */
static inline int64_t pair_portable(const ByteSet *first, const ByteSet *second,
                                    const uint8_t *text, int64_t at, int64_t stop) {
    while (at < stop && !(first->has[text[at]] & second->has[text[at + 1]])) at++;
    return at;
}

#if TS_X86
#define LOAD(address) _mm256_loadu_si256((const __m256i *)(address))
#define TABLE(address) _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(address)))
#define EACH(byte) _mm256_set1_epi8((char)(byte))
#define BITS _mm256_set1_epi64x((long long)0x8040201008040201)
#define MASK(vector) (uint64_t)(uint32_t) _mm256_movemask_epi8(vector)

TS_AVX2 static inline __m256i members(__m256i low_rows, __m256i high_rows, __m256i bytes) {
    __m256i bit = _mm256_shuffle_epi8(BITS, _mm256_srli_epi16(bytes, 4) & EACH(7));
    __m256i row = _mm256_shuffle_epi8(low_rows, bytes) |
                  _mm256_shuffle_epi8(high_rows, bytes ^ EACH(0x80));
    return _mm256_cmpeq_epi8(row & bit, bit);
}

TS_AVX2 static inline void find_avx2(const ByteSet *set, const uint8_t *text, size_t n, uint64_t *masks) {
    __m256i low = TABLE(set->rows[0]), high = TABLE(set->rows[1]);
    for (size_t block = 0; block < n; block++, text += 64)
        masks[block] = MASK(members(low, high, LOAD(text))) |
                       MASK(members(low, high, LOAD(text + 32))) << 32;
}

TS_AVX2 static inline int64_t pair_avx2(const ByteSet *first, const ByteSet *second,
                                        const uint8_t *text, int64_t at, int64_t stop) {
    __m256i first_low = TABLE(first->rows[0]), first_high = TABLE(first->rows[1]);
    __m256i second_low = TABLE(second->rows[0]), second_high = TABLE(second->rows[1]);
    for (; at < stop; at += 32) {
        uint64_t found = MASK(members(first_low, first_high, LOAD(text + at)) &
                              members(second_low, second_high, LOAD(text + at + 1)));
        if (found) {
            at += __builtin_ctzll(found);
            break;
        }
    }
    return at < stop ? at : stop;
}

#define DISPATCH(name, avx2, ...) ((avx2) ? name##_avx2(__VA_ARGS__) : name##_portable(__VA_ARGS__))
#else
#define DISPATCH(name, avx2, ...) name##_portable(__VA_ARGS__)
#endif

#define find_bytes(...) DISPATCH(find, __VA_ARGS__)
#define find_pair(...) DISPATCH(pair, __VA_ARGS__)

#endif
