"""The library as a whole: import time, reading frames, and model files."""

import tempfile
from pathlib import Path

import numpy as np

import treecore

from .cart import two_classes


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
