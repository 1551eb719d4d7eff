/* MinGW's maths functions compute on the x87 unit, whose precision belongs to the thread: 53 bits
 * in Windows' threads, and 64 in those that OpenMP starts. A result would depend on the thread that
 * happened to compute it, so these calls set 64 bits for themselves.
 *
 * log and atan2 need nothing: their instructions ignore that setting.
 */
#ifndef TC_MINGW_H
#define TC_MINGW_H

#include <math.h>

/* Arguments and result are volatile, so that the call stays between the changes of precision. */
#define TC_AT_FULL_PRECISION(name, parameters, arguments)          \
    static inline double tc_mingw_##name parameters                \
    {                                                              \
        unsigned short saved, full;                                \
        __asm__ volatile("fnstcw %0" : "=m"(saved));               \
        full = saved | 0x300;                                      \
        __asm__ volatile("fldcw %0" : : "m"(full) : "memory");     \
        volatile double result = name arguments;                   \
        __asm__ volatile("fldcw %0" : : "m"(saved) : "memory");    \
        return result;                                             \
    }

TC_AT_FULL_PRECISION(exp, (volatile double x), (x))
TC_AT_FULL_PRECISION(expm1, (volatile double x), (x))
TC_AT_FULL_PRECISION(log1p, (volatile double x), (x))
TC_AT_FULL_PRECISION(pow, (volatile double x, volatile double y), (x, y))

#define exp(x) tc_mingw_exp(x)
#define expm1(x) tc_mingw_expm1(x)
#define log1p(x) tc_mingw_log1p(x)
#define pow(x, y) tc_mingw_pow(x, y)

#endif
