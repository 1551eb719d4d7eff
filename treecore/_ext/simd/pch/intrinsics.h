/* Precompiled, since reading it takes longer than compiling most files of simd/. */
#include <immintrin.h>
