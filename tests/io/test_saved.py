"""Files and pickles written by earlier releases must load, and predict what they did."""

import json
import pickle
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from public import ESTIMATORS
from sklearn.base import clone
from support import run_python

from treecore._core.state import CLASSES, FORMAT_VERSION, MIGRATIONS, Stored
from treecore.io import load, save
from treecore.ntk import TreeNTK

FOLDER = Path(__file__).parent / "saved"
FILES = sorted([*FOLDER.glob("v*/*.treecore"), *FOLDER.glob("v*/*.pickle")])
script = runpy.run_path(str(FOLDER / "write.py"))
PUBLIC = {kind.__name__ for kind in ESTIMATORS}
PUBLIC |= {"MonotonicEnsemble", "MonotonicTree", "Tree", "TreeEnsemble"}


def read(path):
    return pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else load(path)


def assert_outputs_are_as_recorded(path):
    recorded = json.loads(path.with_suffix(".json").read_text())
    assert recorded["outputs"]
    got = script["outputs"](read(path), pd.DataFrame(**recorded["X"]), recorded["outputs"])
    for method, expected in recorded["outputs"].items():
        if np.asarray(expected).dtype.kind == "f":
            # Another processor may round a kernel or a link differently.
            np.testing.assert_allclose(got[method], expected, rtol=1e-9, atol=1e-12)
        else:
            assert got[method] == expected


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_saved_file_gives_its_recorded_outputs(path):
    assert_outputs_are_as_recorded(path)


def test_every_public_class_has_a_file_in_the_current_format():
    assert {path.stem for path in FILES if path.parent.name == f"v{FORMAT_VERSION}"} >= PUBLIC


def test_every_public_estimator_is_in_the_class_table():
    assert set(ESTIMATORS) <= set(CLASSES.values())


def test_every_stored_part_is_in_the_class_table():
    ours = {cls for cls in Stored.__subclasses__() if cls.__module__.startswith("treecore.")}
    assert ours <= set(CLASSES.values())


def test_every_migration_leads_a_known_class_to_a_known_format():
    assert all(name in CLASSES and 1 < to <= FORMAT_VERSION for name, to in MIGRATIONS)


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_saved_model_has_todays_options_and_saves_again(path, tmp_path):
    model = read(path)
    if hasattr(model, "get_params"):
        assert model.get_params(deep=False).keys() == type(model)().get_params(deep=False).keys()
        assert repr(clone(model)) == repr(model)
    shutil.copy(path.with_suffix(".json"), tmp_path / "again.json")
    save(model, tmp_path / "again.treecore")
    assert_outputs_are_as_recorded(tmp_path / "again.treecore")


def test_unfitted_models_kernels_and_placeholders_of_format_1_unpickle():
    old = read(FOLDER / "unfitted-547ebd3.pickle")
    assert [repr(one) for one in old["unfitted"]] == [repr(type(one)()) for one in old["unfitted"]]
    assert old["kernel"] == old["descent"].kernel == TreeNTK(depth=2)
    with pytest.raises(ValueError, match="oob_score was <lambda>"):
        old["placeholder"].fit(np.eye(20), np.arange(20))


@pytest.mark.slow
def test_an_old_pickle_opens_before_treecore_is_imported():
    path = FOLDER / "v1-547ebd3" / "TreeNTKClassifier.pickle"
    printed = run_python(f"import pickle; print(pickle.load(open({str(path)!r}, 'rb')))")
    assert printed.startswith("TreeNTKClassifier(")


def test_the_script_writes_good_files_and_never_overwrites(tmp_path):
    kept = tmp_path / "Tree.treecore"
    kept.write_text("released")
    script["write_missing"](tmp_path)
    assert kept.read_text() == "released"
    assert {path.stem for path in tmp_path.glob("*.treecore")} == {
        *PUBLIC,
        *script["VARIANTS"],
        script["TYPED"],
        script["SPARSE"],
        script["NAMED"],
    }
    for path in {*tmp_path.glob("*.treecore"), *tmp_path.glob("*.pickle")} - {kept}:
        assert_outputs_are_as_recorded(path)
