extensions += {
  'ntk': [
    '_ntk_cholesky',
    '_ntk_kernel',
    '_ntk_margin',
    '_ntk_products',
    '_soft_trees',
  ],
}
