"""A forest or a booster of monotonic trees."""

from typing import Any, Self

import numpy as np

from treecore._core.estimator import expect_array
from treecore._core.state import Stored, stored_as
from treecore._draw import count
from treecore.hyperbolic._fidelity import Fidelity, outvoted
from treecore.hyperbolic._monotonic import MonotonicModel, MonotonicTree, check_keys
from treecore.tree import Tree, TreeEnsemble, arrays_of, parts_of, with_values


@stored_as("treecore.hyperbolic.MonotonicEnsemble")
class MonotonicEnsemble(MonotonicModel, Stored):
    """A forest or a booster in which each tree is replaced by its monotonic tree.

    A forest averages its monotonic trees. A booster keeps its coefficients and its link, and each
    tree adds the step of the node that answers. Get one from `monotonic_tree`.

    Attributes
    ----------
    trees : tuple of MonotonicTree
    leverage : ndarray of shape (trees,)
        The α of LogisticBoost; 1 / trees in a forest; 1 where values include the learning rate.
    """

    trees: tuple[MonotonicTree, ...]
    leverage: np.ndarray
    _adds: bool
    _reach: np.ndarray | None
    # Of the whole ensemble, on the rows that `monotonic_tree` was given.
    _fidelity: Fidelity | None

    def rules(self) -> list[str]:
        """The rules of each tree, after a line "# tree j"."""
        return [
            line
            for index, tree in enumerate(self.trees)
            for line in (f"# tree {index}", *tree.rules())
        ]

    def __repr__(self) -> str:
        n_nodes = sum(tree.node_count for tree in self.trees)
        return f"<MonotonicEnsemble of {count(len(self.trees), 'tree')}, {count(n_nodes, 'node')}>"

    @property
    def _lost(self) -> np.ndarray:
        """Without rows, a forest is judged by its trees, and a booster cannot be."""
        if self._fidelity is not None:
            return self._fidelity.lost
        if self._adds or not self._parts.link.classes:
            return np.zeros(0, dtype=np.intp)
        return outvoted([tree._fidelity for tree in self.trees], len(self.classes_))

    @property
    def _averaged(self) -> tuple[MonotonicTree, ...]:
        return () if self._adds else self.trees

    def _predicting_trees(self) -> list[Tree]:
        if not self._adds:
            return [tree._predicting_trees()[0] for tree in self.trees]
        return [
            with_values(source, arrays_of(source).node_values()[tree._nodes[tree._anchor]])
            for source, tree in zip(self._source.trees, self.trees, strict=True)
        ]

    def _to_state(self) -> dict[str, Any]:
        return {
            "source": self._source,
            "trees": self.trees,
            "adds": self._adds,
            "leverage": self.leverage,
            "reach": self._reach,
            "fidelity": self._fidelity and dict(vars(self._fidelity)),
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        state = {"fidelity": None} | state
        check_keys(state, {"source", "trees", "adds", "leverage", "reach", "fidelity"})
        if state["fidelity"] is not None:
            state["fidelity"] = Fidelity(**state["fidelity"])
            state["fidelity"].check(sum(map(len, parts_of(state["source"]).link.classes)))
        return cls._gather(**state)

    @classmethod
    def _gather(
        cls,
        source: TreeEnsemble,
        trees: Any,
        adds: Any,
        leverage: Any,
        reach: Any,
        fidelity: Fidelity | None = None,
    ) -> Self:
        trees = tuple(trees)
        if len(trees) != len(source.trees) or not all(
            isinstance(tree, MonotonicTree) and tree._tree.node_count == theirs.node_count
            for tree, theirs in zip(trees, source.trees, strict=True)
        ):
            raise ValueError("A monotonic ensemble needs a MonotonicTree for each source tree.")
        leverage = expect_array("An ensemble's leverage", leverage, np.float64, (len(trees),))
        leverage.flags.writeable = False
        if reach is not None:
            reach = expect_array("An ensemble's reach", reach, np.float64, (len(trees),))
        model = cls.__new__(cls)
        vars(model).update(trees=trees, leverage=leverage, _source=source, _adds=bool(adds))
        vars(model).update(_reach=reach, _fidelity=fidelity)
        return model
