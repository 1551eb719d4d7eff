extensions += {
  'influence': [
    '_context_node',
    '_context_screen',
    '_context_search',
    '_grid_bins',
    '_grid_cells',
    '_grid_grow',
    '_grid_lines',
    '_grid_search',
    '_influence_moves',
    '_influence_subsets',
    '_influence_sweep',
    '_oracle_search',
  ],
}
