/* Text a block at a time. Each operation has a portable twin, which defines its answer.
 * Bit i of a mask stands for byte i of a 64-byte block; whole blocks must be readable. */
#ifndef TOKENSHARD_SENTENCEPIECE_BLOCKS_H
#define TOKENSHARD_SENTENCEPIECE_BLOCKS_H

#include "tokenshard/tokenizers/core/byte_sets.h"

/* Kinds of byte. Each is a number below 16, to index a shuffle. */
enum { KIND_OTHER = 0, KIND_LETTER = 1, KIND_DIGIT = 2, KIND_SPACE = 3, KIND_HIGH = 4 };

typedef struct {
    uint8_t kinds[256];
    uint8_t follows[16]; /* For each kind, a bit for each kind that follows it in some piece. */
    ByteSet foreign;     /* Lead bytes of characters that are in no piece. */
} CutRule;

static uint8_t set_bits[256][8]; /* The positions of the ones in each byte. */

static inline void fill_set_bits(void) {
    for (int mask = 0; mask < 256; mask++)
        for (int bit = 0, n = 0; bit < 8; bit++)
            if (mask >> bit & 1) set_bits[mask][n++] = bit;
}

static inline uint8_t kind_of(uint8_t byte) {
    if (byte >= 0x80) return KIND_HIGH;
    if (byte == ' ') return KIND_SPACE;
    if (byte >= '0' && byte <= '9') return KIND_DIGIT;
    return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z' ? KIND_LETTER : KIND_OTHER;
}

/* Cuts before and after every byte of a foreign character. `carry`: the last byte was one. */
static inline uint64_t foreign_cuts(uint64_t leads, uint64_t trails, uint64_t *carry) {
    uint64_t foreign = leads | (trails & ~(trails + (leads << 1 | *carry)));
    uint64_t cuts = foreign | foreign << 1 | *carry;
    *carry = foreign >> 63;
    return cuts;
}

/* Copies text, writing each blank as a space. If `collapse`, a blank after a blank is dropped. */
static inline size_t squeeze_portable(const ByteSet *blanks, const uint8_t *text, size_t length,
                                      uint8_t *out, int collapse, int after_blank) {
    size_t size = 0;
    for (size_t i = 0; i < length; i++) {
        int blank = blanks->has[text[i]];
        out[size] = ts_select(blank, ' ', text[i]);
        size += !(blank & after_blank & collapse);
        after_blank = blank;
    }
    return size;
}

/* Marks each byte before which the text may be cut. Reads text[-1]. */
static inline void cuts_portable(const CutRule *rule, const uint8_t *text, size_t n,
                                 uint64_t *masks, uint64_t *carry) {
    for (size_t block = 0; block < n; block++, text += 64) {
        uint64_t joined = 0, leads = 0, trails = 0, high = 0;
        for (int i = 63; i >= 0; i--)
            joined = 2 * joined + (rule->follows[rule->kinds[text[i - 1]]] >> rule->kinds[text[i]] & 1);
        for (int i = 0; i < 64; i += 8) high |= ts_load64(text + i) & 0x8080808080808080;
        for (int i = 63; high && i >= 0; i--) {
            leads = 2 * leads + rule->foreign.has[text[i]];
            trails = 2 * trails + (text[i] >> 6 == 2);
        }
        masks[block] = ~joined | foreign_cuts(leads, trails, carry);
    }
}

/* Writes `base` plus the position of each one in `mask`, and perhaps 8 more numbers after them. */
static inline size_t positions_portable(uint64_t mask, uint32_t base, uint32_t *out) {
    size_t n = 0;
    for (; mask; mask &= mask - 1) out[n++] = base + __builtin_ctzll(mask);
    return n;
}

#if TS_X86
TS_AVX2 static inline __m256i within(__m256i bytes, int first, int count) {
    return _mm256_cmpgt_epi8(EACH(count - 128), _mm256_add_epi8(bytes, EACH(128 - first)));
}

TS_AVX2 static inline __m256i kinds(__m256i bytes) {
    return (within(bytes | EACH(0x20), 'a', 26) & EACH(KIND_LETTER)) |
           (within(bytes, '0', 10) & EACH(KIND_DIGIT)) |
           (_mm256_cmpeq_epi8(bytes, EACH(' ')) & EACH(KIND_SPACE)) |
           (_mm256_cmpgt_epi8(EACH(0), bytes) & EACH(KIND_HIGH));
}

TS_AVX2 static inline size_t squeeze_avx2(const ByteSet *blanks, const uint8_t *text, size_t length,
                                          uint8_t *out, int collapse, int after_blank) {
    __m256i rows = TABLE(blanks->rows[0]);
    uint64_t carry = after_blank, droppable = collapse ? UINT32_MAX : 0;
    uint8_t *end = out, copy[32];
    for (size_t at = 0; at < length; at += 32) {
        __m256i bytes = LOAD(text + at), blank = members(rows, EACH(0), bytes);
        uint64_t mask = MASK(blank), drop = mask & (mask << 1 | carry) & droppable;
        size_t count = length - at < 32 ? length - at : 32;
        carry = mask >> 31;
        bytes = _mm256_blendv_epi8(bytes, EACH(' '), blank);
        if (!drop) {
            _mm256_storeu_si256((__m256i *)end, bytes);
            end += count;
            continue;
        }
        uint64_t keep = _bzhi_u64(~drop, count);
        _mm256_storeu_si256((__m256i *)copy, bytes);
        for (int i = 0; i < 32; i += 8, keep >>= 8) {
            __m128i order = _mm_loadu_si64(set_bits[keep & 0xFF]);
            _mm_storeu_si64(end, _mm_shuffle_epi8(_mm_loadu_si64(copy + i), order));
            end += __builtin_popcount(keep & 0xFF);
        }
    }
    return end - out;
}

TS_AVX2 static inline void cuts_avx2(const CutRule *rule, const uint8_t *text, size_t n,
                                     uint64_t *masks, uint64_t *carry) {
    __m256i follows = TABLE(rule->follows), foreign = TABLE(rule->foreign.rows[1]);
    __m256i earlier = EACH(rule->kinds[text[-1]]);
    for (size_t block = 0; block < n; block++, text += 64) {
        uint64_t cuts = 0, leads = 0, trails = 0;
        for (int half = 0; half < 64; half += 32) {
            __m256i bytes = LOAD(text + half), kind = kinds(bytes);
            __m256i seam = _mm256_permute2x128_si256(earlier, kind, 0x21);
            __m256i joined = _mm256_shuffle_epi8(follows, _mm256_alignr_epi8(kind, seam, 15)) &
                             _mm256_shuffle_epi8(BITS, kind);
            earlier = kind;
            cuts |= MASK(_mm256_cmpeq_epi8(joined, EACH(0))) << half;
            leads |= MASK(members(EACH(0), foreign, bytes)) << half;
            trails |= MASK(_mm256_cmpgt_epi8(EACH(0xC0), bytes)) << half;
        }
        masks[block] = cuts | foreign_cuts(leads, trails, carry);
    }
}

TS_AVX2 static inline size_t positions_avx2(uint64_t mask, uint32_t base, uint32_t *out) {
    __m256i bases = _mm256_set1_epi32(base);
    size_t n = 0;
    for (int i = 0; i < 8; i++, mask >>= 8) {
        __m256i positions = _mm256_cvtepu8_epi32(_mm_loadu_si64(set_bits[mask & 0xFF]));
        _mm256_storeu_si256((__m256i *)(out + n), _mm256_add_epi32(bases, positions));
        bases = _mm256_add_epi32(bases, _mm256_set1_epi32(8));
        n += __builtin_popcount(mask & 0xFF);
    }
    return n;
}
#endif

#define squeeze(...) DISPATCH(squeeze, __VA_ARGS__)
#define find_cuts(...) DISPATCH(cuts, __VA_ARGS__)
#define write_positions(...) DISPATCH(positions, __VA_ARGS__)

#endif
