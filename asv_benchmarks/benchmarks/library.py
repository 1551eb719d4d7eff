"""The library as a whole: import time, reading frames, importing models, and model files."""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

import treecore

from .cart import two_classes
from .datasets import held_by, wide_frame


def timeraw_import() -> str:
    return "import treecore"


def timeraw_import_after_scikit_learn() -> tuple[str, str]:
    return "import treecore", "import sklearn.base, sklearn.metrics"


class Frame:
    def setup(self) -> None:
        import pandas as pd

        rng = np.random.default_rng(0)
        codes = rng.integers(200, size=200_000)
        columns = {"text": np.char.add("level ", codes.astype(str)), "number": codes / 7}
        self.X = pd.DataFrame(columns | {"date": codes.astype("datetime64[D]").astype(str)})
        self.model = treecore.CARTClassifier(max_depth=1).fit(self.X, codes % 2)

    def time_read(self) -> None:
        self.model.predict(self.X)


class TextColumns:
    params = (["pandas", "polars", "Arrow"], ["str", "object", "category"])
    param_names = ("library", "dtype")

    def setup(self, library: str, dtype: str) -> None:
        import pandas as pd

        if dtype == "object" and library != "pandas":
            raise NotImplementedError
        codes = np.random.default_rng(0).integers(30, size=(50_000, 8))
        frame = pd.DataFrame(np.char.add("level ", codes.astype(str))).add_prefix("x")
        self.X = held_by(library, frame.astype(dtype))
        self.row = self.X[:1]
        self.model = treecore.CARTClassifier(max_depth=1).fit(self.X, codes[:, 0] % 2)

    def time_read(self, *params: str) -> None:
        self.model.predict(self.X)

    def time_one_row(self, *params: str) -> None:
        self.model.predict(self.row)


class WideRow:
    params = (["pandas", "polars", "Arrow"], ["int64", "int64 bool float32", "Int64 boolean"])
    param_names = ("library", "dtypes")

    def setup(self, library: str, dtypes: str) -> None:
        frame, y = wide_frame(dtypes.split())
        X = held_by(library, frame)
        self.model, self.row = treecore.CARTClassifier().fit(X, y), X[:1]

    def time_predict(self, *params: str) -> None:
        self.model.predict(self.row)


class Import:
    params = (["scikit-learn", "XGBoost"],)
    param_names = ("library",)

    def setup(self, library: str) -> None:
        self.model = HistGradientBoostingClassifier(max_iter=300, early_stopping=False)
        if library == "XGBoost":
            from xgboost import XGBClassifier

            self.model = XGBClassifier(n_estimators=300)
        self.model.fit(*two_classes(5000))

    def time_import(self, library: str) -> None:
        treecore.import_trees(self.model)


class Quantiles:
    params = ([1, 2000],)
    param_names = ("rows",)

    def setup(self, n_rows: int) -> None:
        X, y = two_classes(30_000)
        self.model = treecore.RandomForestRegressor(min_samples_leaf=20, max_features=0.3)
        self.model.set_params(random_state=0).fit(X, y + X[:, 0])
        self.rows = X[:n_rows]

    def time_predict_quantiles(self, n_rows: int) -> None:
        self.model.predict_quantiles(self.rows, [0.05, 0.5, 0.95])


class ModelFile:
    def setup(self) -> None:
        self.model = treecore.RandomForestClassifier(50, random_state=0).fit(*two_classes(50_000))
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name) / "forest"
        treecore.save(self.model, self.path)

    def teardown(self) -> None:
        self.folder.cleanup()

    def time_save(self) -> None:
        treecore.save(self.model, self.path)

    def time_load(self) -> None:
        treecore.load(self.path)

    def track_size(self) -> int:
        return self.path.stat().st_size

    track_size.unit = "bytes"
