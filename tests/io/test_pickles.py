"""Pickles are plain data under a public name, and come back as files do."""

import copy
import io
import pickle

import numpy as np
import pytest
from imported import frame, library
from public import every_estimator, fitted, outputs

import treecore
from treecore import CARTRegressor, RandomForestClassifier, import_trees, load, save
from treecore._core import state
from treecore.hyperbolic import monotonic_tree
from treecore.ntk import TreeNTK

sio = library("skops.io")


class Shallow(CARTRegressor):
    def __init__(self, depth=2):
        super().__init__(max_depth=depth)
        self.depth = depth


def names_in(model):
    """All of treecore that a pickle of the model asks for."""
    asked = []

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            asked.append(f"{module}.{name}")
            return super().find_class(module, name)

    Reader(io.BytesIO(pickle.dumps(model))).load()
    return {name for name in asked if name.startswith("treecore")}


def assert_is_plain(model, X, name):
    assert names_in(model) == {name}
    data = sio.dumps(model)
    assert sio.get_untrusted_types(data=data) == [name]
    np.testing.assert_equal(outputs(sio.loads(data, trusted=[name]), X), outputs(model, X))


@every_estimator
def test_pickle_and_skops_name_only_the_public_class(kind):
    model, X, _ = fitted(kind)
    assert_is_plain(model, X, f"treecore.{kind.__name__}")


def test_other_models_name_only_their_public_class():
    X, y = frame("words")
    forest = RandomForestClassifier(3, random_state=0).fit(X, y)
    assert_is_plain(forest, X, "treecore.RandomForestClassifier")
    assert_is_plain(import_trees(forest), X, "treecore.TreeEnsemble")
    assert_is_plain(monotonic_tree(forest), X, "treecore.hyperbolic.MonotonicEnsemble")
    model, X, _ = fitted(CARTRegressor)
    assert_is_plain(model.tree_, X, "treecore.Tree")
    assert names_in(TreeNTK()) == {"treecore.ntk.TreeNTK"}


@pytest.fixture(params=["file", "pickle"])
def store(request, tmp_path):
    """Stores a model, and returns the function that reads it back."""

    def write(model):
        if request.param == "pickle":
            data = pickle.dumps(model)
            return lambda: pickle.loads(data)
        save(model, tmp_path / "model")
        return lambda: load(tmp_path / "model")

    return write


def test_an_older_format_is_migrated_at_every_depth(store, monkeypatch):
    def double_depth(record):
        record["params"]["max_depth"] *= 2

    tree = CARTRegressor(max_depth=3)
    read = store(treecore.InfCARTRegressor(tree))
    newer = state.FORMAT_VERSION + 1
    monkeypatch.setitem(state.MIGRATIONS, ("CARTRegressor", newer), [double_depth])
    monkeypatch.setattr(state, "FORMAT_VERSION", newer)
    assert read().oracle.get_params() == CARTRegressor(max_depth=6).get_params()


def test_a_newer_format_is_refused(store, monkeypatch):
    read = store(CARTRegressor())
    monkeypatch.setattr(state, "FORMAT_VERSION", state.FORMAT_VERSION - 1)
    with pytest.raises(ValueError, match="Upgrade treecore"):
        read()


def test_an_option_that_was_not_there_gets_its_default(store):
    model, X, _ = fitted(CARTRegressor)
    expected = repr(model), model.predict(X).tolist()
    del model.ccp_alpha
    loaded = store(model)()
    assert (repr(loaded), loaded.predict(X).tolist()) == expected


def test_an_option_of_a_later_release_is_not_ignored():
    record = CARTRegressor().__getstate__()
    record["params"]["foresight"] = True
    with pytest.raises(ValueError, match=r"foresight.*newer treecore"):
        CARTRegressor.__new__(CARTRegressor).__setstate__(record)


def test_a_subclass_keeps_its_own_and_gains_new_options():
    model = Shallow(1).fit(np.eye(4), np.arange(4))
    model.notes = {"itself": model, "function": len}
    del model.ccp_alpha
    loaded = pickle.loads(pickle.dumps(model))
    assert (type(loaded), loaded.depth, loaded.max_depth, loaded.ccp_alpha) == (Shallow, 1, 1, 0)
    assert loaded.notes == {"itself": loaded, "function": len}
    assert loaded.predict(np.eye(4)).tolist() == model.predict(np.eye(4)).tolist()


def test_what_is_shared_stays_shared():
    forest = fitted(RandomForestClassifier)[0]
    loaded = pickle.loads(pickle.dumps(forest))
    assert {id(tree._schema) for tree in loaded.estimators_} == {id(loaded._schema)}
    twin = copy.deepcopy(forest)
    assert twin.estimators_[0] is not forest.estimators_[0]
    assert twin.estimators_[0].tree_ is forest.estimators_[0].tree_


class WithHooks(treecore.CARTClassifier):
    def __getstate__(self):
        state = super().__getstate__() | {"extra": 7}
        del state["unpicklable"]
        return state


class WithPlainRestore(treecore.LogisticBoostClassifier):
    def __setstate__(self, state):
        vars(self).update(state)


def test_a_subclass_can_use_the_usual_pickle_hooks():
    X, y = np.arange(20.0)[:, None], np.arange(20) % 3
    hooked, plain = WithHooks().fit(X, y), WithPlainRestore(3).fit(X, y)
    hooked.unpicklable = lambda: None
    for model in (plain, hooked):
        data = pickle.dumps(model)
        assert b"_schema" in data and b"tables" not in data
        assert (pickle.loads(data).predict_proba(X) == model.predict_proba(X)).all()
    assert pickle.loads(data).extra == 7
