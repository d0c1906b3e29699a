from libc.stdint cimport uint8_t, uint32_t, uint64_t


cdef extern from "tokenshard/tokenizers/core/simd.h" nogil:
    bint has_avx2 "ts_has_avx2" ()
    uint64_t load64 "ts_load64" (const void* source)
    uint64_t select "ts_select" (bint condition, uint64_t yes, uint64_t no)
    uint64_t make_key "ts_make_key" (uint64_t* key, const uint8_t* text, const uint8_t* mask)
    bint same_key "ts_same_key" (const uint64_t* a, const uint64_t* b)
    uint32_t least_of_16 "ts_least_of_16" (const uint32_t* numbers)
    void* allocate_table "ts_allocate_table" (size_t size, void** owned)

    void prefetch "ts_prefetch" (const void* address)
    int lowest_bit "__builtin_ctzll" (uint64_t nonzero)
    int leading_zeros "__builtin_clzll" (uint64_t nonzero)
    int count_bits "__builtin_popcountll" (uint64_t bits)
    bint unlikely(bint condition)  # Cython's own macro.
