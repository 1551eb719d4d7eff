extensions += {
  'hyperbolic': [
  ],
}
