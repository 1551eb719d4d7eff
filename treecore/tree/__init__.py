"""The tree structure that every model shares, its rules as text, and importers.

Only ``__all__`` is public. The other names are the interface for treecore's own packages:

- One tree. `make_tree` takes a builder's nodes, packed by ``_ext/_nodes.pxd``. `with_values`,
  `with_classes` and `collapse` derive another tree. `arrays_of` gives its `TreeArrays`: depths,
  parents, weights, values, paths, importances, and ``checked`` for compiled loops.
  The public attributes stay in memory once read, so prefer those arrays. `narrow` stores counts in
  the least of the `COUNT_TYPES`.
- Walking. `find_leaves` and `sum_values` send a matrix through a list of trees.
- An ensemble. `make_ensemble`, `with_trees` and `read_trees` make one. `parts_of` gives its
  `EnsembleParts`: schema, link, base, offsets and divisor, and how it reads rows. `weigh_gains`
  gives the importances of one whose trees have unequal say, and `count_in_leaves` counts labelled
  rows sparsely.
- Estimators extend `TreeClassifier` or `TreeRegressor`; those of one tree, `SingleTree` and
  `SingleClassifier` or `SingleRegressor`. `read_limits` reads their options of size, of which
  `SizeLimits` are the depth and the leaves, and `check_limit` one that may be `UNLIMITED`.
- Rules. `Paths` merges the tests on the way to a node, and a `Phrase` writes one in a picture,
  below which go the `reading_notes`. `output_names` and `scale_name` name the raw scores, and
  `label_text` a class.
"""

from treecore.tree._conditions import Conditions, Merged, Paths
from treecore.tree._ensemble import (
    EnsembleParts,
    Link,
    TreeEnsemble,
    make_ensemble,
    parts_of,
    with_trees,
)
from treecore.tree._export import export_text
from treecore.tree._gains import weigh_gains
from treecore.tree._model import (
    UNLIMITED,
    SizeLimits,
    TreeClassifier,
    TreeModel,
    TreeRegressor,
    check_limit,
    read_limits,
)
from treecore.tree._onnx import export_onnx
from treecore.tree._outputs import output_names, scale_name
from treecore.tree._packed import COUNT_TYPES, Leaders, TreeArrays, narrow
from treecore.tree._phrases import Phrase, reading_notes
from treecore.tree._rules import label_text
from treecore.tree._single import SingleClassifier, SingleRegressor, SingleTree
from treecore.tree._tree import (
    Tree,
    arrays_of,
    collapse,
    find_leaves,
    make_tree,
    sum_values,
    with_classes,
    with_values,
)
from treecore.tree.diagram import plot_tree
from treecore.tree.importers import import_trees, read_trees
from treecore.tree.importers._counting import count_in_leaves

__all__ = ["Tree", "TreeEnsemble", "export_onnx", "export_text", "import_trees", "plot_tree"]
