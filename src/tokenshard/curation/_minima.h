/* MinHash's inner loop. AVX2 is chosen at run time. */
#include "tokenshard/tokenizers/core/simd.h"

#define TS_PERMUTATIONS 112

/* Even permutations take a shingle's low half and odd ones its high half, so that every band
 * depends on all 64 bits. With 32, unrelated short documents would often match. */
static void ts_lower_plainly(
    uint32_t *restrict minima, const uint32_t *factors, const uint64_t *shingles, size_t count) {
    for (size_t i = 0; i < count; i++)
        for (int k = 0; k < TS_PERMUTATIONS; k += 2) {
            uint32_t even = (uint32_t)shingles[i] * factors[k];
            uint32_t odd = (uint32_t)(shingles[i] >> 32) * factors[k + 1];
            minima[k] = even < minima[k] ? even : minima[k];
            minima[k + 1] = odd < minima[k + 1] ? odd : minima[k + 1];
        }
}

#if TS_X86
TS_AVX2 static void ts_lower_with_avx2(
    uint32_t *minima, const uint32_t *factors, const uint64_t *shingles, size_t count) {
    __m256i least[TS_PERMUTATIONS / 8];
    memcpy(least, minima, sizeof least);
    for (size_t i = 0; i < count; i++) {
        __m256i halves = _mm256_set1_epi64x((long long)shingles[i]);
        for (int band = 0; band < TS_PERMUTATIONS / 8; band++) {
            __m256i factor = _mm256_loadu_si256((const __m256i *)factors + band);
            least[band] = _mm256_min_epu32(least[band], _mm256_mullo_epi32(halves, factor));
        }
    }
    memcpy(minima, least, sizeof least);
}
#endif

static inline void ts_lower(
    uint32_t *minima, const uint32_t *factors, const uint64_t *shingles, size_t count, int simd) {
#if TS_X86
    if (simd && ts_has_avx2()) {
        ts_lower_with_avx2(minima, factors, shingles, count);
        return;
    }
#endif
    ts_lower_plainly(minima, factors, shingles, count);
}
