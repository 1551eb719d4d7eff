"""Minimal cost-complexity pruning."""

import numpy as np
from sklearn.utils import Bunch

from treecore._ext.cart._cart import collapse_prices
from treecore.tree._tree import Tree


def prune(tree: Tree, ccp_alpha: float) -> Tree:
    prices, _, _ = collapse_prices(tree.children_right.astype(np.int64), _risk(tree))
    return tree._collapsed(prices <= ccp_alpha)


def pruning_path(tree: Tree) -> Bunch:
    risk = _risk(tree)
    prices, added, is_step = collapse_prices(tree.children_right.astype(np.int64), risk)
    order = np.argsort(prices[is_step], kind="stable")
    unpruned = risk[tree.children_right < 0].sum()
    return Bunch(
        ccp_alphas=np.append(0.0, prices[is_step][order]),
        impurities=np.append(unpruned, added[is_step][order]).cumsum(),
    )


def _risk(tree: Tree) -> np.ndarray:
    weights = tree.weighted_n_node_samples
    if not np.isfinite(tree.impurity).all():
        raise ValueError("The impurities overflow, so the tree cannot be pruned. Scale y down.")
    return weights / weights[0] * tree.impurity
