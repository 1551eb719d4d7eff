"""The only classes that a model file can name, and how older files are brought up to date."""

from collections.abc import Callable
from typing import Any

import numpy as np

from treecore._core.schema import Schema
from treecore._core.state import FORMAT_VERSION
from treecore.cart import _saved as cart
from treecore.hyperbolic import _saved as hyperbolic
from treecore.influence import _saved as influence
from treecore.ntk import _saved as ntk
from treecore.tree import Tree, TreeEnsemble
from treecore.woods import _saved as woods

CLASSES: dict[str, type] = {
    "Schema": Schema,
    "Tree": Tree,
    "TreeEnsemble": TreeEnsemble,
    **cart.CLASSES,
    **hyperbolic.CLASSES,
    **influence.CLASSES,
    **ntk.CLASSES,
    **woods.CLASSES,
}

BIT_GENERATORS: dict[str, type[np.random.BitGenerator]] = {
    "MT19937": np.random.MT19937,
    "PCG64": np.random.PCG64,
    "PCG64DXSM": np.random.PCG64DXSM,
    "Philox": np.random.Philox,
    "SFC64": np.random.SFC64,
}

# Options that no fitted model reads. A user's function or estimator in one of them is saved as a
# placeholder; anywhere else it may be needed to predict, and the model is refused.
FIT_ONLY_OPTIONS = frozenset({"oob_score", "oracle"})

Record = dict[str, Any]

# MIGRATIONS[v] turns the decoded record of an estimator or a `Stored` from format v into v + 1.
# Add one whenever FORMAT_VERSION rises. A new option needs neither: it loads as its default.
MIGRATIONS: dict[int, Callable[[Record], Record]] = {}


def migrate(record: Record, version: int) -> Record:
    for older in range(version, FORMAT_VERSION):
        record = MIGRATIONS[older](record)
    return record
