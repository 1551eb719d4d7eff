"""`embed` takes every kind of tree model."""

import numpy as np
import pytest
from hyperbolic.examples import mixed_table
from imported import library
from sklearn import ensemble, tree
from sklearn.datasets import make_classification
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

import treecore
from treecore.cart import LogisticBoostClassifier
from treecore.hyperbolic import embed, monotonic_tree

X, CLASSES = make_classification(300, 5, n_informative=3, n_classes=3, random_state=0)
TARGETS = {"two": (CLASSES == 0).astype(int), "three": CLASSES, "number": X[:, 0] ** 2 + 1000}
CATBOOST = {"iterations": 3, "verbose": 0, "allow_writing_files": False, "thread_count": 1}


def unfitted(name, kind):
    def pick(module, prefix, **options):
        return getattr(module, prefix + kind)(**options)

    return {
        "cart": lambda: pick(treecore, "CART"),
        "grid": lambda: pick(treecore, "GridCART", n_bins=3, weighting="product"),
        "forest": lambda: pick(treecore, "RandomForest", n_estimators=3, random_state=0),
        "sklearn tree": lambda: pick(tree, "DecisionTree", random_state=0),
        "sklearn forest": lambda: pick(ensemble, "ExtraTrees", n_estimators=3, random_state=0),
        "logistic boost": lambda: LogisticBoostClassifier(3),
        "sklearn boosting": lambda: pick(ensemble, "GradientBoosting", n_estimators=3),
        "histogram boosting": lambda: pick(ensemble, "HistGradientBoosting", max_iter=3),
        "xgboost": lambda: pick(library("xgboost"), "XGB", n_estimators=3, n_jobs=1),
        "lightgbm": lambda: pick(library("lightgbm"), "LGBM", n_estimators=3, verbose=-1, n_jobs=1),
        "catboost": lambda: pick(library("catboost"), "CatBoost", **CATBOOST),
    }[name]()


WITH_CLASSES = ["cart", "grid", "forest", "sklearn tree", "sklearn forest", "logistic boost"]
BOOSTERS = ["sklearn boosting", "histogram boosting", "xgboost", "lightgbm", "catboost"]
CASES = [(name, target) for name in WITH_CLASSES + BOOSTERS for target in TARGETS]
CASES.remove(("logistic boost", "number"))


@pytest.mark.parametrize(("name", "target"), CASES)
def test_every_model_with_and_without_labelled_rows(name, target):
    y, regresses = TARGETS[target], target == "number"
    model = unfitted(name, "Regressor" if regresses else "Classifier").fit(X, y)
    source = treecore.import_trees(model)
    alone, labelled = embed(model), embed(model, X, y, smoothing=0)

    measure = "increment" if name in BOOSTERS else "mean" if regresses else "posterior"
    assert alone.disks[0].tree.measure == measure
    assert ("need labelled rows" in repr(alone)) == (name in BOOSTERS and not regresses)
    assert ("not a probability" in alone.to_svg()) == (name in BOOSTERS)
    for embedding in (alone, labelled):
        assert len(embedding.disks) == len(source.trees)
        assert all(abs(disk.points).max() <= 1 + 1e-15 for disk in embedding.disks)
        assert embedding.disks[0].tree.node_count > 1
        assert embedding.model.predict(X).shape == y.shape
        assert embedding.model.agreement(X) > 0.5
        assert embedding.to_svg(trees=-1, row=X[:1]).count("<path") > 0
        assert "row-choice" in embedding.to_html(rows=X[:2])

    last, disk = source.trees[-1], labelled.disks[-1]
    places = np.argsort(last.source_ids)[np.searchsorted(np.sort(last.source_ids), disk.node_ids)]
    reaches = last.decision_path(X).toarray()[:, places].T
    assert (disk.tree.weight == reaches.sum(axis=1)).all()
    if target == "two":
        np.testing.assert_allclose(
            abs(disk.points), abs(2 * reaches @ y / reaches.sum(1) - 1), 0, 1e-12
        )
    elif regresses and name not in BOOSTERS:
        effects = abs(reaches @ y / reaches.sum(axis=1) - y.mean()) / y.std()
        np.testing.assert_allclose(disk.confidence, effects, atol=1e-9)


@pytest.mark.parametrize("name", BOOSTERS)
def test_a_booster_of_stumps_is_its_own_monotonic_ensemble(name):
    model = unfitted(name, "Classifier").set_params(max_depth=1).fit(X, TARGETS["two"])
    np.testing.assert_allclose(monotonic_tree(model).predict_proba(X), model.predict_proba(X), 1e-5)


def test_a_base_score_inside_the_first_tree_does_not_set_the_scale():
    model = unfitted("lightgbm", "Regressor").fit(X, TARGETS["number"])
    assert all(disk.confidence.max() > 1 for disk in embed(model).disks)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("cart", "Classifier"), ("forest", "Regressor"), ("xgboost", "Regressor")],
)
def test_one_of_several_targets(name, kind):
    y = np.column_stack([TARGETS["three"], TARGETS["two"]])
    model = unfitted(name, kind).set_params(max_depth=1).fit(X, y)
    with pytest.raises(ValueError, match="Choose it with output=0 to 1"):
        embed(model)
    for rows in ((), (X, y)):
        chosen = embed(model, *rows, output=1).model
        assert np.corrcoef(chosen.predict(X), model.predict(X)[:, 1])[0, 1] > 0.9
    with pytest.raises(ValueError, match="a column for each"):
        embed(model, X, y[:, 0], output=1)


def test_one_class():
    for model in (treecore.CARTClassifier(), LogisticBoostClassifier()):
        embedding = embed(model.fit(X, ["only"] * len(X)))
        assert embedding.model.predict(X[:1]).tolist() == ["only"]
        assert ">only<" in embedding.to_svg()


def test_a_monotonic_model_is_drawn_as_it_is():
    table, score = mixed_table()
    model = monotonic_tree(treecore.CARTClassifier().fit(table, score > 1), smoothing=0)
    assert embed(model, t=0.5).disks[0].tree is model
    with pytest.raises(ValueError, match="already monotonic"):
        embed(model, smoothing=2)


def test_what_cannot_be_embedded_is_explained():
    y = TARGETS["two"]
    model = treecore.CARTClassifier().fit(X, y)
    with pytest.raises(ValueError, match="need labelled rows"):
        embed(model, X)
    with pytest.raises(ValueError, match="the model's classes are"):
        embed(model, X, y + 5)
    with pytest.raises(TypeError, match="Cannot read trees from LogisticRegression"):
        embed(LogisticRegression().fit(X, y))
    with pytest.raises(NotFittedError):
        embed(LogisticBoostClassifier())
