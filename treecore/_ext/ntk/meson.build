extensions += {
  'ntk': [
    '_ntk_cholesky',
    '_ntk_kernel',
    '_ntk_margin',
    '_ntk_products',
    '_soft_trees',
  ],
}
simd_sources += files(
  '../simd/ntk32.c',
  '../simd/ntk64.c',
  '../simd/soft32.c',
  '../simd/soft64.c',
)
