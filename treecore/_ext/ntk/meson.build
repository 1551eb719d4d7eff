extensions += {'ntk': ['_soft_trees', '_tangent_kernel']}
