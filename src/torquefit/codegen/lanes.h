/* Vectors as wide as the processor's, with one independent run in each lane. GCC and clang. */
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#define LANES (VECTOR_BYTES / REAL_BYTES)

typedef real reals __attribute__((vector_size(VECTOR_BYTES)));
typedef whole wholes __attribute__((vector_size(VECTOR_BYTES)));

/* The vector of an expression in the lane number `l`. */
#define AT(n, ...) ({ enum { l = n }; __VA_ARGS__; })
#define AT2(n, ...) AT(n, __VA_ARGS__), AT(n + 1, __VA_ARGS__)
#define AT4(n, ...) AT2(n, __VA_ARGS__), AT2(n + 2, __VA_ARGS__)
#define AT8(n, ...) AT4(n, __VA_ARGS__), AT4(n + 4, __VA_ARGS__)
#if LANES == 2
#define EACH(type, ...) ((type){AT2(0, __VA_ARGS__)})
#elif LANES == 4
#define EACH(type, ...) ((type){AT4(0, __VA_ARGS__)})
#elif LANES == 8
#define EACH(type, ...) ((type){AT8(0, __VA_ARGS__)})
#else
#define EACH(type, ...) ((type){AT8(0, __VA_ARGS__), AT8(8, __VA_ARGS__)})
#endif

#define INLINE static inline __attribute__((always_inline))

/* A mask has all bits set in the lanes where it holds. */
#define BLEND(type, mask, yes, no) ((type)(((mask) & (wholes)(yes)) | (~(mask) & (wholes)(no))))

INLINE whole any(wholes mask)
{
    whole found = 0;
#pragma GCC unroll 16
    for (int l = 0; l < LANES; l++)
        found |= mask[l];
    return found;
}

INLINE reals magnitudes(reals x) { return (reals)((wholes)x & ~(wholes)(-(reals){0})); }

INLINE reals roots(reals x)
{
#if VECTOR_BYTES == 32 && !defined(__clang__) && REAL_BYTES == 8
    return __builtin_ia32_sqrtpd256(x);
#elif VECTOR_BYTES == 32 && !defined(__clang__)
    return __builtin_ia32_sqrtps256(x);
#elif defined(__clang__) && __clang_major__ >= 18
    return __builtin_elementwise_sqrt(x);
#else
    return EACH(reals, REAL_BYTES == 8 ? sqrt(x[l]) : sqrtf(x[l]));
#endif
}

/* Copies between `size` vectors and the first `used` of the runs, which lie `step` apart.
   Spare lanes repeat the last run, so they take no branch of their own. */
#define UNROLLED _Pragma("GCC unroll 16")
#define COPIES(type)                                                                               \
    typedef type loose_##type __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));   \
    INLINE type##s all_##type(type x) { return EACH(type##s, x); }                                 \
    INLINE void gather_##type(type##s *to, const type *from, long long step, int used, int size)   \
    {                                                                                              \
        const type *run[LANES];                                                                    \
        UNROLLED for (int l = 0; l < LANES; l++)                                                   \
            run[l] = from + (l < used ? l : used - 1) * step;                                      \
        _Pragma("GCC unroll 8") for (int k = 0; k < size; k++)                                     \
            to[k] = EACH(type##s, run[l][k]);                                                      \
    }                                                                                              \
    INLINE void scatter_##type(const type##s *from, type *to, long long step, int used, int size)  \
    {                                                                                              \
        const type *lane = (const type *)from;                                                     \
        for (int run = 0; run < used; run++, lane++, to += step) {                                 \
            int k = 0;                                                                             \
            _Pragma("GCC unroll 2") for (; k + LANES <= size; k += LANES)                          \
                *(loose_##type *)(to + k) = EACH(type##s, lane[(k + l) * LANES]);                  \
            UNROLLED for (k = size - size % LANES; k < size; k++)                                  \
                to[k] = lane[k * LANES];                                                           \
        }                                                                                          \
    }
COPIES(real)
COPIES(whole)
