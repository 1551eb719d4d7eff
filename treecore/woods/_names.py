"""The fitted record of an estimator's input columns."""

from typing import Any

from treecore._core.estimator import expect_array
from treecore._core.options import check_int


def check_columns(model: Any) -> int:
    """Raise ValueError unless the record is whole, and return the number of columns."""
    n_features = check_int("n_features_in_", vars(model).get("n_features_in_"), 1)
    if (names := vars(model).get("feature_names_in_")) is not None:
        expect_array("feature_names_in_", names, object, (n_features,))
        if not all(isinstance(name, str) for name in names):
            raise ValueError("feature_names_in_ must hold only text.")
    return n_features
