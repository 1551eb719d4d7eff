extensions += {'hyperbolic': ['_hyperbolic']}
