"""Explanations of shallow and of deep forests."""

from treecore import explain

from .prediction import FORESTS


class Explanations:
    params = (["small trees", "small trees, categories", "deep trees"],)
    param_names = ("workload",)

    def setup(self, workload: str) -> None:
        self.model, make = FORESTS[workload]
        X, y = make(10_000)
        self.model.fit(X, y)
        self.X = X[: 512 if workload == "deep trees" else 4096]

    def time_shapley_values(self, workload: str) -> None:
        explain.shapley_values(self.model, self.X)

    def time_one_row(self, workload: str) -> None:
        explain.shapley_values(self.model, self.X[:1])

    def time_against_a_background(self, workload: str) -> None:
        explain.shapley_values(self.model, self.X, background=self.X[::4])

    def peakmem_against_a_background(self, workload: str) -> None:
        explain.shapley_values(self.model, self.X, background=self.X[::4])

    def time_shapley_interactions(self, workload: str) -> None:
        explain.shapley_interactions(self.model, self.X[:256])

    def time_partial_dependence(self, workload: str) -> None:
        explain.partial_dependence(self.model, self.X, [0, 1])

    def time_interactions(self, workload: str) -> None:
        explain.interactions(self.model, self.X)

    def time_influences(self, workload: str) -> None:
        explain.influences(self.model, self.X)
