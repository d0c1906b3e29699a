/* Intrinsics that the encoders share. AVX2 is chosen at run time, never by a build flag. */
#ifndef TOKENSHARD_TOKENIZERS_SIMD_H
#define TOKENSHARD_TOKENIZERS_SIMD_H

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The encoders need a little-endian machine."
#endif

#if defined(__x86_64__)
#include <immintrin.h>
#define TS_X86 1
#define TS_AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt")))
static inline int ts_has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
}
#else
#define TS_X86 0
static inline int ts_has_avx2(void) { return 0; }
#endif

static inline uint64_t ts_load64(const void *from) {
    uint64_t value;
    memcpy(&value, from, sizeof value);
    return value;
}

/* `condition ? yes : no` with no branch, for conditions that cannot be predicted. */
static inline uint64_t ts_select(int condition, uint64_t yes, uint64_t no) {
    return no ^ ((yes ^ no) & -(uint64_t)(condition != 0));
}

static inline void ts_advise_huge_pages(void *start, size_t size) {
#ifdef MADV_HUGEPAGE
    madvise(start, size, MADV_HUGEPAGE);
#endif
}

#endif
