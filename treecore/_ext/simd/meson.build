# Row functions, compiled once for every SIMD level: see dispatch.h.
simd_sources = files(
  'boltzmann32.c',
  'boltzmann64.c',
  'checks.c',
  'context.c',
  'gains.c',
  'grid.c',
  'ntk32.c',
  'ntk64.c',
  'partition.c',
  'reconstruction.c',
  'rows.c',
  'soft32.c',
  'soft64.c',
  'walk.c',
)
