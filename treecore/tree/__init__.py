"""The tree structure that every model shares, its rules as text, and importers.

Only ``__all__`` is public. The other names are the interface for treecore's own packages:

- One tree. `make_tree` takes a builder's nodes, packed by ``_ext/_nodes.pxd``. `with_values`,
  `with_counts` and `collapse` derive another tree. `arrays_of` gives its `TreeArrays`: depths,
  parents, weights, values, paths, importances, and ``checked`` for compiled loops.
  The public attributes stay in memory once read, so read them on a `fresh_view`.
- Walking. `find_leaves` and `sum_values` send a matrix through a list of trees.
- An ensemble. `make_ensemble` and `with_trees` make one. `parts_of` gives its `EnsembleParts`:
  schema, link, base, offsets and divisor, and how it reads rows.
- Estimators extend `TreeClassifier` or `TreeRegressor`, and `SingleTree`; `read_limits` reads
  their options of size.
- Rules. `branch` is the `Cut` or `Subset` that leads to a child, and `describe` puts it in words.
"""

from treecore.tree._ensemble import EnsembleParts as EnsembleParts
from treecore.tree._ensemble import Link as Link
from treecore.tree._ensemble import TreeEnsemble
from treecore.tree._ensemble import make_ensemble as make_ensemble
from treecore.tree._ensemble import parts_of as parts_of
from treecore.tree._ensemble import with_trees as with_trees
from treecore.tree._export import export_text
from treecore.tree._model import UNLIMITED as UNLIMITED
from treecore.tree._model import Limits as Limits
from treecore.tree._model import SingleTree as SingleTree
from treecore.tree._model import TreeClassifier as TreeClassifier
from treecore.tree._model import TreeModel as TreeModel
from treecore.tree._model import TreeRegressor as TreeRegressor
from treecore.tree._model import check_limit as check_limit
from treecore.tree._model import read_limits as read_limits
from treecore.tree._packed import COUNT_TYPES as COUNT_TYPES
from treecore.tree._packed import TreeArrays as TreeArrays
from treecore.tree._packed import narrow as narrow
from treecore.tree._rules import Cut as Cut
from treecore.tree._rules import Subset as Subset
from treecore.tree._rules import branch as branch
from treecore.tree._rules import column_text as column_text
from treecore.tree._rules import describe as describe
from treecore.tree._rules import label_text as label_text
from treecore.tree._tree import Tree
from treecore.tree._tree import arrays_of as arrays_of
from treecore.tree._tree import collapse as collapse
from treecore.tree._tree import find_leaves as find_leaves
from treecore.tree._tree import fresh_view as fresh_view
from treecore.tree._tree import make_tree as make_tree
from treecore.tree._tree import sum_values as sum_values
from treecore.tree._tree import with_counts as with_counts
from treecore.tree._tree import with_values as with_values
from treecore.tree.importers import import_trees

__all__ = ["Tree", "TreeEnsemble", "export_text", "import_trees"]
