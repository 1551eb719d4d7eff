"""Monotonic trees, their layouts and pictures, and LogisticBoost: time, memory and quality."""

import numpy as np

from treecore import CARTClassifier, RandomForestClassifier, Tree
from treecore.cart import LogisticBoostClassifier
from treecore.hyperbolic import embed, monotonic_tree

from .datasets import synthetic


def random_tree(n_nodes: int, shape: str = "balanced") -> Tree:
    """A tree of about this size, whose log-odds take a random step at each split."""
    rng = np.random.default_rng(0)
    n_splits = n_nodes // 2
    nodes = np.arange(2 * n_splits + 1)
    if shape == "balanced":
        left = np.where(nodes < n_splits, 2 * nodes + 1, -1)
        log_odds = rng.normal(size=len(nodes)) / 2
        for level in range(1, len(nodes).bit_length()):
            below = nodes[2**level - 1 : 2 ** (level + 1) - 1]
            log_odds[below] += log_odds[(below - 1) // 2]
    else:
        left = np.where((nodes % 2 == 0) & (nodes < nodes[-1]), nodes + 1, -1)
        log_odds = 8 * nodes / len(nodes) * rng.choice([-1, 1], len(nodes))
    second = 1 / (1 + np.exp(-log_odds))
    return Tree(
        children_left=left,
        children_right=np.where(left < 0, -1, left + 1),
        feature=rng.integers(0, 20, len(nodes)),
        threshold=rng.random(len(nodes)),
        value=np.column_stack([1 - second, second])[:, None],
        n_node_samples=np.full(len(nodes), 1000),
    )


class Embedding:
    params = ([10_000, 100_000, 1_000_000], ["balanced", "chain"], ["cones", "sarkar"])
    param_names = ("nodes", "shape", "layout")

    def setup(self, nodes: int, shape: str, layout: str) -> None:
        self.tree = random_tree(nodes, shape)

    def time_embed(self, nodes: int, shape: str, layout: str) -> None:
        embed(self.tree, layout=layout)

    def peakmem_embed(self, nodes: int, shape: str, layout: str) -> None:
        embed(self.tree, layout=layout)


class ManyClasses:
    """A forest of 10 full trees on 5000 rows of 1000 classes."""

    params = (["even", "prior"], [False, True])
    param_names = ("center", "counted")

    def setup(self, center: str, counted: bool) -> None:
        rng = np.random.default_rng(0)
        y = rng.integers(0, 1000, 5000)
        X = rng.normal(size=(1000, 12))[y] + rng.normal(size=(5000, 12)) / 2
        self.forest = RandomForestClassifier(10, random_state=0).fit(X, y)
        self.rows = (X, y) if counted else ()

    def time_embed(self, center: str, counted: bool) -> None:
        embed(self.forest, *self.rows, center=center)

    def peakmem_embed(self, center: str, counted: bool) -> None:
        embed(self.forest, *self.rows, center=center)


class Pictures:
    """A tree of 20001 nodes."""

    def setup(self) -> None:
        X, y, self.X_test, self.y_test = synthetic()
        self.tree = CARTClassifier(max_leaf_nodes=10_001).fit(X, y)
        self.embedding = embed(self.tree)

    def time_svg(self) -> None:
        self.embedding.to_svg()

    def time_page(self) -> None:
        self.embedding.to_html()

    def time_rules(self) -> None:
        self.embedding.model.rules()

    def track_page_bytes(self) -> int:
        return len(self.embedding.to_html().encode())

    def track_monotonic_test_error(self) -> float:
        return float((monotonic_tree(self.tree).predict(self.X_test) != self.y_test).mean())

    def track_sarkar_error(self) -> float:
        return embed(self.tree, layout="sarkar").disks[0].error


class LogisticBoost:
    params = ([None, 255],)
    param_names = ("max_bins",)

    def setup(self, max_bins: int | None) -> None:
        self.X, self.y, self.X_test, self.y_test = synthetic()
        self.model = LogisticBoostClassifier(20, max_bins=max_bins)

    def time_fit(self, max_bins: int | None) -> None:
        self.model.fit(self.X, self.y)

    def peakmem_fit(self, max_bins: int | None) -> None:
        self.model.fit(self.X, self.y)

    def track_test_error(self, max_bins: int | None) -> float:
        return 1 - self.model.fit(self.X, self.y).score(self.X_test, self.y_test)
