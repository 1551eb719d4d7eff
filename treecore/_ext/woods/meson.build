extensions += {
  'woods': [
    '_boltzmann',
    '_boltzmann_partition',
    '_boltzmann_training',
  ],
}
simd_sources += files(
  '../simd/boltzmann32.c',
  '../simd/boltzmann64.c',
  '../simd/partition.c',
)
