extensions += {'influence': ['_context', '_grids']}
