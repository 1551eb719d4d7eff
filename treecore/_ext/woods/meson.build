extensions += {
  'woods': [
    '_boltzmann',
    '_boltzmann_chains',
    '_boltzmann_partition',
    '_boltzmann_shapes',
    '_boltzmann_slabs',
    '_boltzmann_steps',
    '_boltzmann_training',
    '_boltzmann_tuning',
    '_reconstruction',
    '_reconstruction_cuts',
  ],
}
simd_sources += files(
  '../simd/boltzmann32.c',
  '../simd/boltzmann64.c',
  '../simd/partition.c',
  '../simd/reconstruction.c',
)
