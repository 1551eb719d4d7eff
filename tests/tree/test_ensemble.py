import pickle

import numpy as np
import pytest
from imported import assert_close, frame, numbers, with_unseen
from sklearn.ensemble import GradientBoostingClassifier
from support import run_python

from treecore import CARTClassifier, CARTRegressor, RandomForestClassifier, RandomForestRegressor
from treecore.tree import Link, TreeEnsemble, import_trees, parts_of


@pytest.fixture(scope="module")
def boosted():
    X, y = numbers("words", nan=False)
    return import_trees(GradientBoostingClassifier(n_estimators=3).fit(X, y), X, y)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (CARTClassifier(), "words"),
        (CARTRegressor(), "outputs"),
        (RandomForestClassifier(7, random_state=0), "binary"),
        (RandomForestClassifier(7, random_state=0), "labels"),
        (RandomForestRegressor(7, random_state=0), "regression"),
    ],
    ids=str,
)
def test_our_own_models_give_the_same_bytes(model, target):
    X, y = frame(target)
    ensemble, new = import_trees(model.fit(X, y)), with_unseen(X)
    assert (ensemble.apply(new) == model.apply(new).reshape(len(new), -1)).all()
    np.testing.assert_array_equal(ensemble.predict(new), model.predict(new), strict=True)
    if hasattr(model, "classes_"):
        np.testing.assert_array_equal(ensemble.classes_, model.classes_)
        np.testing.assert_array_equal(ensemble.predict_proba(new), model.predict_proba(new))
    else:
        assert not hasattr(ensemble, "classes_")
        assert not hasattr(ensemble, "predict_proba")


def test_rows_and_classes_are_counted_at_every_node(boosted):
    X, y = numbers("words", nan=False)
    X, y = X[y != "high"], y[y != "high"]
    counted = import_trees(boosted, X, y)
    for tree, weights in zip(counted.trees, parts_of(counted).class_weights, strict=True):
        paths = tree.decision_path(X).toarray()
        assert (tree.n_node_samples == paths.sum(axis=0)).all()
        assert (tree.weighted_n_node_samples == paths.sum(axis=0)).all()
        assert (weights == paths.T @ (y[:, None] == counted.classes_)).all()
    assert parts_of(import_trees(boosted, X)).class_weights is None


def test_counting_other_rows_changes_no_value():
    X, y = numbers("classes")
    forest = RandomForestClassifier(2, random_state=0).fit(X, y)
    for tree, member in zip(import_trees(forest, X[:9]).trees, forest.estimators_, strict=True):
        assert tree.n_node_samples[0] == 9
        assert (tree.value == member.tree_.value).all()


def test_bad_rows_to_count(boosted):
    X, y = numbers("words", nan=False)
    with pytest.raises(ValueError, match="without X"):
        import_trees(boosted, y=y)
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        import_trees(boosted, X, y[1:])
    with pytest.raises(ValueError, match="y holds 'odd', but the model's classes are 'high'"):
        import_trees(boosted, X[:1], ["odd"])
    with pytest.raises(ValueError, match="X has 3 features"):
        import_trees(boosted, X[:, 1:])


def test_an_ensemble_is_immutable_and_leaves_its_source_alone():
    model = CARTClassifier().fit([[0], [1]], [3, 4])
    ensemble = import_trees(model)
    with pytest.raises(AttributeError, match="immutable"):
        ensemble.trees = ()
    with pytest.raises(ValueError, match="read-only"):
        ensemble.classes_[0] = 0
    model.classes_[0] = 0
    assert ensemble.predict([[0]]) == [3]
    with pytest.raises(TypeError, match="import_trees"):
        TreeEnsemble()


def test_pickle_and_threads_give_the_same_bytes(boosted):
    X = np.tile(numbers()[0], (50, 1))
    copy = pickle.loads(pickle.dumps(boosted))
    assert copy.predict_proba(X, n_jobs=2).tobytes() == boosted.predict_proba(X, n_jobs=1).tobytes()


def test_saturated_probabilities_do_not_decide_the_class():
    link = Link("logistic", classes=(np.arange(3),))
    raw = np.array([[50.0, 60.0, 0.0]])
    assert_close(link.predict_proba(raw), [[1, 1, 0.5]])
    assert link.predict(raw) == [1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"trees": ()}, "at least one tree"),
        ({"trees": (None,) * 9}, "Tree 0 must be a Tree"),
        ({"schema": None}, "must be a Schema"),
        ({"base": np.full(3, np.nan)}, "finite"),
        ({"base": np.zeros(4)}, "4 raw scores cannot stand for"),
        ({"offsets": np.full(9, 3, dtype=np.int32)}, "do not fit"),
        ({"offsets": np.full(9, -1, dtype=np.int32)}, "do not fit"),
        ({"offsets": np.zeros(8, dtype=np.int32)}, "offsets must be"),
        ({"divisor": 0}, "divisor"),
        ({"link": {"name": "cube"}}, "link must be"),
        ({"link": {"classes": ("abc",)}}, "array of labels"),
        ({"missing": {"columns": (4,)}}, "mark for missing"),
        ({"missing": {"low": "0"}}, "missing cells"),
        ({"class_weights": (np.zeros((1, 3)),) * 9}, "class_weights"),
        ({"more": 1}, "in excess"),
    ],
)
def test_a_damaged_state_is_refused(boosted, change, message):
    with pytest.raises(ValueError, match=message):
        TreeEnsemble._from_state(boosted._to_state() | change)


@pytest.mark.slow
def test_no_source_library_is_imported():
    loaded = run_python("import sys, treecore.io; print(*sys.modules)").split()
    assert not {"xgboost", "lightgbm", "catboost", "sklearn.ensemble"} & set(loaded)
