/* Run-time choice of SIMD level.
 *
 * Every .c file under simd/ is compiled once for each level. It keeps its functions static and
 * exports one table of pointers to them:
 *
 *     header:  typedef struct { ... } tc_sums;   TC_DECLARE(tc_sums)
 *     source:  TC_DEFINE(tc_sums) = { ... };
 *     Cython:  tc_sums_for(simd_level()).add(...)
 *
 * Unlike target_clones, this needs no help from the loader, lets a level use its own intrinsics,
 * and lets one process run and compare all levels.
 */
#ifndef TC_DISPATCH_H
#define TC_DISPATCH_H

#include <stddef.h>
#include <stdint.h>

enum { TC_BASELINE, TC_AVX2, TC_AVX512 };

#define TC_JOIN_(table, level) table##_##level
#define TC_JOIN(table, level) TC_JOIN_(table, level)
/* The table of the level that is being compiled. */
#define TC_OWN(table) TC_JOIN(table, TC_LEVEL)
#define TC_DEFINE(table) const table TC_OWN(table)

#ifdef TC_X86_LEVELS
#define TC_DECLARE(table)                                                 \
    extern const table table##_baseline, table##_avx2, table##_avx512;    \
    static inline const table *table##_for(int level)                     \
    {                                                                     \
        if (level == TC_AVX512) return &table##_avx512;                   \
        return level == TC_AVX2 ? &table##_avx2 : &table##_baseline;      \
    }
#else
#define TC_DECLARE(table)                             \
    extern const table table##_baseline;              \
    static inline const table *table##_for(int level) \
    {                                                 \
        (void)level;                                  \
        return &table##_baseline;                     \
    }
#endif

#define TC_INLINE static inline __attribute__((always_inline))
#define tc_prefetch(address) __builtin_prefetch(address)

static inline int tc_best_level(void)
{
#ifdef TC_X86_LEVELS
    __builtin_cpu_init();
    if (!(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
          __builtin_cpu_supports("bmi2")))
        return TC_BASELINE;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
        return TC_AVX512;
    return TC_AVX2;
#else
    return TC_BASELINE;
#endif
}

#endif
