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
