extensions += {
  'hyperbolic': [
    '_disk_layouts',
    '_monotonic_nodes',
  ],
}
