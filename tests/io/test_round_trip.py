import functools
import json
import os
import pickle
import stat
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from imported import frame, library, numbers, with_unseen
from sklearn import ensemble as sk
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from treecore import CARTClassifier, CARTRegressor, RandomForestClassifier, RandomForestRegressor
from treecore._core import state
from treecore._core.estimator import Estimator
from treecore.io import _encode, _files, _pools, load, save
from treecore.tree import export_text, import_trees, parts_of


@pytest.fixture(scope="module")
def reload(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "model"

    def through_a_file(model):
        save(model, path)
        return load(path)

    return through_a_file


@pytest.fixture(scope="module")
def reload_value(reload):
    """Options are not checked until fit, so one can carry any value."""
    return lambda value: reload(CARTClassifier(class_weight=value)).class_weight


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (CARTClassifier(class_weight={"low": 2.0, "mid": 1, "high": 1}), "words"),
        (CARTClassifier(categorical_features=("size",)), "labels"),
        (CARTRegressor(ccp_alpha=0.01), "outputs"),
        (RandomForestClassifier(30, oob_score=True, random_state=0), "binary"),
        (RandomForestRegressor(3, random_state=np.random.default_rng(0)), "regression"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_fitted_estimators(reload, model, target):
    X, y = frame(target)
    X["day"] = pd.date_range("2020-01-01", periods=len(X))
    loaded, new = reload(model.fit(X, y)), with_unseen(X)
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys()
    np.testing.assert_array_equal(loaded.predict(new), model.predict(new), strict=True)
    assert (loaded.feature_importances_ == model.feature_importances_).all()
    assert export_text(loaded) == export_text(model)
    assert export_text(loaded.fit(X, y)) == export_text(model.fit(X, y))


def test_a_loaded_forest_gives_quantiles_and_grows_on(reload):
    X, y = numbers()
    model = RandomForestRegressor(3, min_samples_leaf=5, warm_start=True, random_state=0).fit(X, y)
    both = [one.set_params(n_estimators=5).fit(X, y) for one in (reload(model), model)]
    np.testing.assert_array_equal(*(one.predict_quantiles(X, [0.1, 0.9]) for one in both))


def test_an_unfitted_estimator(reload):
    model = RandomForestRegressor(7, max_features="sqrt", monotonic_cst=[1, 0])
    loaded = reload(model)
    assert loaded.get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        loaded.predict([[0, 0]])


def test_a_tree_of_depth_2999(reload):
    X = np.arange(3000.0)[:, None]
    tree = CARTClassifier().fit(X, np.arange(3000) % 2).tree_
    loaded = reload(tree)
    assert loaded.max_depth == 2999
    assert (loaded.apply(X) == tree.apply(X)).all()
    assert (loaded.value == tree.value).all()


def test_an_imported_ensemble(reload):
    X, y = frame("words")
    model = library("lightgbm").LGBMClassifier(
        n_estimators=2, zero_as_missing=True, verbose=-1, n_jobs=1
    )
    ensemble = import_trees(model.fit(X, y), X, y)
    loaded, new = reload(ensemble), with_unseen(X)
    assert (loaded.predict_proba(new) == ensemble.predict_proba(new)).all()
    assert export_text(loaded) == export_text(ensemble)
    for name in ("source_ids", "weighted_n_node_samples"):
        assert (getattr(loaded.trees[0], name) == getattr(ensemble.trees[0], name)).all()
    assert (parts_of(loaded).class_weights[-1] == parts_of(ensemble).class_weights[-1]).all()


def test_what_is_shared_is_stored_once(reload):
    loaded = reload(RandomForestRegressor(4).fit(*frame()))
    assert all(member._schema is loaded._schema for member in loaded.estimators_)


@pytest.mark.parametrize("target", ["binary", "regression"])
def test_a_forest_takes_under_a_third_of_scikit_learns_pickle(tmp_path, target):
    X = np.random.default_rng(0).normal(size=(3000, 4))
    y, kind = (X[:, 3] > 0, "Classifier") if target == "binary" else (X[:, 3], "Regressor")
    ours = {"Classifier": RandomForestClassifier, "Regressor": RandomForestRegressor}[kind]
    theirs = getattr(sk, f"RandomForest{kind}")
    save(ours(5, random_state=0).fit(X[:, :3], y), tmp_path / "forest")
    pickled = pickle.dumps(theirs(5, random_state=0).fit(X[:, :3], y))
    assert (tmp_path / "forest").stat().st_size < len(pickled) / 3


atoms = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
keys = atoms | st.tuples(atoms, atoms)


@given(
    st.recursive(
        atoms,
        lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner),
        max_leaves=12,
    )
)
def test_plain_values_keep_their_types(reload_value, value):
    assert repr(reload_value(value)) == repr(value)


plain_dtypes = arrays.scalar_dtypes() | arrays.unicode_string_dtypes() | arrays.byte_string_dtypes()
shapes = arrays.array_shapes(min_dims=0, min_side=0, max_side=3)


@given(st.lists(arrays.arrays(plain_dtypes, shapes), max_size=3), st.booleans())
def test_arrays_of_any_plain_dtype_and_byte_order(reload_value, given, transposed):
    given = [array.T if transposed else array for array in given]
    for array, loaded in zip(given, reload_value(given), strict=True):
        native = array.astype(array.dtype.newbyteorder("="))
        assert (loaded.dtype, loaded.shape) == (native.dtype, native.shape)
        assert loaded.tobytes() == native.tobytes()
        assert loaded.flags.f_contiguous == array.flags.f_contiguous
        assert loaded.flags.writeable


@pytest.mark.parametrize(
    "value",
    [
        {"ref": 0},
        {np.int64(1): np.float32(0.1), np.str_("a"): np.True_, None: np.float64(-np.inf)},
        [np.datetime64("2020-01-01"), -(2**200), "\ud800", -0.0],
        [{"a"}, frozenset({1})],
        np.array([["a\0", None], [1.5, (1, 2)]], dtype=object),
        np.array([(1.5, "ab", 3)], dtype=[("x", "f8"), ("y", "U2"), ("z", "i1")]),
        np.arange(12)[::5],
        CARTRegressor(max_depth=2),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_values(reload_value, value):
    assert repr(reload_value(value)) == repr(value)


def test_values_that_load_as_their_nearest_kind(reload_value):
    assert reload_value(range(3)) == [0, 1, 2]
    assert reload_value(pd.Index(["a", "b"])).tolist() == ["a", "b"]
    assert reload_value(np.array(["a", "bc"], dtype="T")).tolist() == ["a", "bc"]


def test_an_array_of_many_chunks(reload_value, monkeypatch):
    monkeypatch.setattr(_pools, "_CHUNK_BYTES", 100)
    assert (reload_value(np.arange(999.0)) == np.arange(999.0)).all()


@pytest.mark.parametrize("kind", [np.random.RandomState, np.random.Generator])
@pytest.mark.parametrize("bits", _encode.BIT_GENERATORS)
def test_random_streams_go_on_where_they_were(reload_value, kind, bits):
    source = kind(getattr(np.random, bits)(5))
    source.standard_normal()
    source.bytes(4)
    loaded = reload_value(source)
    assert type(loaded) is kind
    assert (loaded.standard_normal(), loaded.bytes(9)) == (
        source.standard_normal(),
        source.bytes(9),
    )


def test_a_function_for_fit_becomes_a_placeholder_that_refuses_a_refit(reload):
    def my_metric(y, predicted):
        return 0.25

    X, y = numbers()
    model = RandomForestRegressor(30, oob_score=my_metric, random_state=0).fit(X, y)
    loaded = pickle.loads(pickle.dumps(reload(reload(model))))
    assert model.oob_score is my_metric
    for unfit in (loaded, clone(loaded)):
        with pytest.raises(ValueError, match=r"oob_score was my_metric.*set_params"):
            unfit.fit(X, y)
    assert loaded.oob_score_ == 0.25
    assert (loaded.predict(X) == model.predict(X)).all()
    assert loaded.set_params(oob_score=True).fit(X, y).oob_score_ != 0.25


def test_what_a_file_cannot_hold_is_refused_by_name(reload, reload_value):
    class Mine(CARTRegressor):
        pass

    for model in (Mine(), sk.RandomForestRegressor(), np.zeros(2)):
        with pytest.raises(TypeError, match=f"got {type(model).__name__}"):
            reload(model)
    with pytest.raises(TypeError, match=r"CARTClassifier\.class_weight is len.*to predict"):
        reload_value(len)
    for value in (object(), np.ma.masked_all(2), np.zeros(2, "V3"), np.zeros(2, [("a", "f8", 2)])):
        with pytest.raises(TypeError, match=r"class_weight .*cannot hold"):
            reload_value(value)
    with pytest.raises(TypeError, match="holds a DataFrame"):
        reload_value(pd.DataFrame({"a": [1]}))
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="holds itself"):
        reload_value(endless)
    with pytest.raises(TypeError, match="path must be"):
        save(CARTRegressor(), 1)


def test_whatever_depth_is_saved_also_loads(reload_value):
    value = []
    with pytest.raises(
        ValueError, match=r"^CARTClassifier\.class_weight holds itself, or is nested"
    ):
        while reload_value(value) == value:
            value = {0: value} if len(str(value)) % 3 else [value]


def test_a_model_that_would_not_load_is_not_saved(reload):
    model = CARTRegressor().fit([[0], [1]], [0, 1])
    model.predict = None
    with pytest.raises(ValueError, match=r"^'predict' cannot be a stored attribute"):
        reload(model)
    del model.predict, model.tree_
    with pytest.raises(ValueError, match=r"^An attribute is missing.*tree_"):
        reload(model)


def test_caches_are_left_out(reload, monkeypatch):
    class Cached(Estimator):
        @functools.cached_property
        def _solver(self):
            return object()

    monkeypatch.setitem(state.CLASSES, "Cached", Cached)
    monkeypatch.setitem(state.NAMES, Cached, "Cached")
    model = Cached()
    assert reload(model)._solver is not model._solver
    assert vars(reload(model)) == {}


def test_a_file_is_plain_json_and_npy_and_always_the_same(tmp_path):
    model = CARTClassifier().fit(*frame("words"))
    save(model, tmp_path / "a")
    save(load(tmp_path / "a"), str(tmp_path / "b"))
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    with zipfile.ZipFile(tmp_path / "a") as archive:
        manifest, *pools = archive.namelist()
        assert (
            json.loads(archive.read(manifest), parse_constant=pytest.fail)["format"] == "treecore"
        )
        assert {np.load(archive.open(name), allow_pickle=False).ndim for name in pools} == {1}


def test_an_interrupted_save_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(_files.os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save(CARTRegressor(), tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_replacing_a_file_keeps_its_mode_and_links_to_it(tmp_path):
    target, link = tmp_path / "model", tmp_path / "latest"
    target.touch(0o600)
    link.symlink_to(target)
    save(CARTRegressor(max_depth=2), link)
    assert link.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert load(target).max_depth == 2


def test_bad_paths(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.*model"):
        save(CARTRegressor(), tmp_path / "absent" / "model")
    with pytest.raises(ValueError, match="regular file"):
        save(CARTRegressor(), tmp_path)
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "absent")
