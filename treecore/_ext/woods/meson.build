extensions += {'woods': ['_boltzmann', '_reconstruction']}
