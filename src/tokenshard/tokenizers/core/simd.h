/* Intrinsics that the encoders share. AVX2 is chosen at run time, never by a build flag. */
#ifndef TOKENSHARD_TOKENIZERS_SIMD_H
#define TOKENSHARD_TOKENIZERS_SIMD_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The encoders need a little-endian machine."
#endif

/* -DTS_X86=0 builds what other processors get. */
#if !defined(TS_X86) && defined(__x86_64__)
#define TS_X86 1
#endif

#if TS_X86
#include <immintrin.h>
#define TS_AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt")))
static inline int ts_has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
}
#else
static inline int ts_has_avx2(void) { return 0; }
#endif

static inline uint64_t ts_load64(const void *from) {
    uint64_t value;
    memcpy(&value, from, sizeof value);
    return value;
}

/* Without the empty statement, GCC drops the call to a function that does nothing but prefetch. */
#define ts_prefetch(address) do { __builtin_prefetch(address); __asm__ volatile(""); } while (0)

/* `condition ? yes : no` with no branch, for conditions that cannot be predicted. */
static inline uint64_t ts_select(int condition, uint64_t yes, uint64_t no) {
    return no ^ ((yes ^ no) & -(uint64_t)(condition != 0));
}

/* Sixteen bytes at once. Every x86-64 has these instructions. */
#if TS_X86
#define TS_LOAD(address) _mm_loadu_si128((const __m128i *)(address))

/* Writes `~text & mask` to `key`, and folds it to one word. */
static inline uint64_t ts_make_key(uint64_t *key, const uint8_t *text, const uint8_t *mask) {
    __m128i both = _mm_andnot_si128(TS_LOAD(text), TS_LOAD(mask));
    _mm_storeu_si128((__m128i *)key, both);
    return _mm_cvtsi128_si64(_mm_add_epi64(both, _mm_slli_epi64(_mm_srli_si128(both, 8), 4)));
}

static inline int ts_same_key(const uint64_t *a, const uint64_t *b) {
    return _mm_movemask_epi8(_mm_cmpeq_epi8(TS_LOAD(a), TS_LOAD(b))) == 0xFFFF;
}

/* Of numbers from 2^23 to 2^31 - 2^23, which as floats are normal and in the same order. */
static inline uint32_t ts_least_of_16(const uint32_t *numbers) {
    const float *floats = (const float *)numbers;
    __m128 least = _mm_min_ps(_mm_min_ps(_mm_loadu_ps(floats), _mm_loadu_ps(floats + 4)),
                              _mm_min_ps(_mm_loadu_ps(floats + 8), _mm_loadu_ps(floats + 12)));
    least = _mm_min_ps(least, _mm_movehl_ps(least, least));
    least = _mm_min_ss(least, _mm_shuffle_ps(least, least, 1));
    return _mm_cvtsi128_si32(_mm_castps_si128(least));
}
#else
static inline uint64_t ts_make_key(uint64_t *key, const uint8_t *text, const uint8_t *mask) {
    key[0] = ~ts_load64(text) & ts_load64(mask);
    key[1] = ~ts_load64(text + 8) & ts_load64(mask + 8);
    return key[0] + (key[1] << 4);
}

static inline int ts_same_key(const uint64_t *a, const uint64_t *b) {
    return ((a[0] ^ b[0]) | (a[1] ^ b[1])) == 0;
}

static inline uint32_t ts_least_of_16(const uint32_t *numbers) {
    uint32_t least = UINT32_MAX;
    for (int i = 0; i < 16; i++) least = numbers[i] < least ? numbers[i] : least;
    return least;
}
#endif

/* Zeros for a table that is read at random: on huge pages, where they are offered and it is
 * large enough to gain. Sets `*owned` to the pointer to free; both are NULL on failure. */
static inline void *ts_allocate_table(size_t size, void **owned) {
    size_t page = size >= 1 << 18 ? 1 << 21 : 64;
    size = (size + page - 1) / page * page;
    *owned = calloc(size + page, 1);
    if (*owned == NULL) return NULL;
    void *table = (char *)*owned + (page - (uintptr_t)*owned % page);
#ifdef MADV_HUGEPAGE
    if (page > 64) madvise(table, size, MADV_HUGEPAGE);
#endif
    return table;
}

#endif
