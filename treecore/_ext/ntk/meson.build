extensions += {
  'ntk': [
    '_ntk_cholesky',
    '_ntk_kernel',
  ],
}
simd_sources += files(
  '../simd/ntk32.c',
  '../simd/ntk64.c',
)
