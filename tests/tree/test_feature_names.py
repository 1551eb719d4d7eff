"""Names that `import_trees` gives to the columns of a model that was fitted without any."""

import pickle

import numpy as np
import pandas as pd
import pytest
from imported import assert_close, library, numbers
from sklearn.ensemble import RandomForestRegressor

from treecore import CARTRegressor, export_onnx, export_text, import_trees, load, plot_tree, save
from treecore.explain import partial_dependence, shapley_values

NAMES = ["dose mg", "age", "visits", "income"]
X, Y = numbers(nan=False)
FRAME = pd.DataFrame(X, columns=NAMES)
MODEL = CARTRegressor(max_depth=3).fit(X, Y)


def fit(source, rows):
    if source == "xgboost":
        return library(source).XGBRegressor(n_estimators=2, max_depth=3).fit(rows, Y)
    if source == "lightgbm":
        return library(source).LGBMRegressor(n_estimators=2, verbose=-1).fit(rows, Y)
    if source == "catboost":
        options = {"iterations": 2, "verbose": 0, "allow_writing_files": False}
        return library(source).CatBoostRegressor(**options).fit(rows, Y)
    return RandomForestRegressor(2, max_depth=3, random_state=0).fit(rows, Y)


@pytest.mark.parametrize("source", ["sklearn", "xgboost", "lightgbm", "catboost"])
@pytest.mark.parametrize("rows", [X, pd.DataFrame(X)], ids=["array", "numbered"])
def test_a_named_model_reads_as_one_fitted_on_a_frame(source, rows, tmp_path):
    named = import_trees(fit(source, rows), feature_names=np.array(NAMES))
    # These names restore the space that LightGBM drops.
    twin = import_trees(fit(source, FRAME), feature_names=FRAME.columns)
    save(named, tmp_path / "model")
    for same in (named, load(tmp_path / "model"), pickle.loads(pickle.dumps(named))):
        assert (same.feature_names_in_.tolist(), same.n_features_in_) == (NAMES, 4)
        assert export_text(same) == export_text(twin) and "'dose mg'" in export_text(same)
        assert plot_tree(same).to_svg() == plot_tree(twin).to_svg()
        for table in (rows, X, FRAME):
            assert_close(same.predict(table), twin.predict(FRAME))
        with pytest.raises(ValueError, match="same order"):
            same.predict(FRAME[NAMES[::-1]])
        with pytest.raises(ValueError, match="X has 3 features"):
            same.predict(X[:, :3])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        twin.predict(X)


@pytest.mark.parametrize("rows", [X, FRAME], ids=["array", "frame"])
def test_explanations_take_the_names(rows):
    named = import_trees(MODEL, rows, Y, feature_names=NAMES)
    result = shapley_values(named, rows[:5], background=X[:20])
    assert list(result.feature_names) == NAMES
    assert_close(result.values, shapley_values(MODEL, X[:5], background=X[:20]).values)
    assert_close(
        partial_dependence(named, rows, "age").values, partial_dependence(MODEL, X, 1).values
    )


def test_onnx_has_an_input_for_each_name():
    runtime = library("onnxruntime")
    exported = export_onnx(import_trees(MODEL, feature_names=NAMES))
    session = runtime.InferenceSession(exported.SerializeToString())
    (values,) = session.run(None, {name: FRAME[[name]].to_numpy() for name in NAMES})
    assert_close(values.ravel(), MODEL.predict(X))


def test_a_tree_or_an_ensemble_is_named_in_a_copy():
    bare = import_trees(MODEL)
    for model in (bare, MODEL.tree_):
        assert import_trees(model, feature_names=iter(NAMES)).feature_names_in_.tolist() == NAMES
    assert not hasattr(bare, "feature_names_in_") and "age" not in export_text(MODEL)


def test_frames_whose_labels_say_something_else_get_a_warning():
    with pytest.warns(UserWarning, match="look reordered"):
        import_trees(MODEL, feature_names=NAMES).predict(pd.DataFrame(X)[[1, 0, 2, 3]])
    labelled = pd.DataFrame(X, columns=[10, 20, 30, 40])
    named = import_trees(CARTRegressor().fit(labelled, Y), feature_names=NAMES)
    with pytest.warns(UserWarning, match="matched by position"):
        named.predict(labelled[[20, 10, 30, 40]])


@pytest.mark.parametrize(
    ("names", "error", "message"),
    [
        ("abcd", TypeError, "must be a list of text"),
        (set(NAMES), TypeError, "must be a list of text"),
        (4, TypeError, "must be a list of text"),
        (["a", "b", "c", 3], TypeError, "only text, got 3"),
        ([], ValueError, "0 name"),
        (NAMES[:3], ValueError, "3 name.* 4 column"),
        (["a", "b", "a", "c"], ValueError, "repeats 'a'"),
        (["a", "", "b", "c"], ValueError, "empty name for column 1"),
    ],
)
def test_bad_names_are_refused(names, error, message):
    with pytest.raises(error, match=f"feature_names .*{message}"):
        import_trees(MODEL, feature_names=names)


@pytest.mark.parametrize("names", [NAMES[::-1], list("abcd")])
def test_names_may_not_contradict_the_models_or_those_of_the_rows(names):
    for model in (fit("sklearn", FRAME), import_trees(MODEL, feature_names=NAMES)):
        with pytest.raises(ValueError, match=r"column 0 .*, and the model calls it 'dose mg'"):
            import_trees(model, feature_names=names)
    with pytest.raises(ValueError, match=r"column 0 .*, and X calls it 'dose mg'"):
        import_trees(MODEL, FRAME, feature_names=names)
