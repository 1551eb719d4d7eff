"""How results print, draw and convert. Only drawing loads matplotlib, and only `to_shap` shap."""

from treecore.explain._show._curves import plot_dependence
from treecore.explain._show._pairs import plot_pairs
from treecore.explain._show._shap import to_shap
from treecore.explain._show._summary import plot_summary
from treecore.explain._show._tables import attributions_table, dependence_table, pairs_table
from treecore.explain._show._waterfall import plot_waterfall
