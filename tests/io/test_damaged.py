import contextlib
import copy
import io
import json
import pickle
import struct
import warnings
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from imported import frame
from opened import ODD_VALUES, Opened, npy_bytes
from sklearn.ensemble import HistGradientBoostingClassifier

from treecore import CARTClassifier, RandomForestClassifier, RandomForestRegressor
from treecore._core import memory
from treecore._core.state import FORMAT_VERSION
from treecore.tree import import_trees

X, Y = frame("words")


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "model"
    models = [
        CARTClassifier(max_depth=3, random_state=np.random.RandomState(0)).fit(X, Y),
        RandomForestClassifier(2, max_depth=2, random_state=0).fit(X, Y),
        RandomForestRegressor(2, max_depth=2, random_state=0).fit(X, Y == "low"),
        import_trees(HistGradientBoostingClassifier(max_iter=1, max_depth=2).fit(X, Y), X, Y),
    ]
    return [Opened(model, path) for model in models]


@pytest.fixture
def file(originals):
    return copy.deepcopy(originals[0])


def test_a_file_put_together_unharmed_loads(file):
    assert file.load().get_depth() == 3


def test_a_file_cut_short(file):
    for length in range(0, len(file.original), 37):
        with pytest.raises(ValueError, match="cut short"):
            file.load_bytes(file.original[:length])


def test_other_files(file):
    with pytest.raises(ValueError, match="not a model file"):
        file.load_bytes(pickle.dumps(CARTClassifier()))
    np.savez(buffer := io.BytesIO(), X=np.eye(2))
    with pytest.raises(ValueError, match=r"no member model\.json"):
        file.load_bytes(buffer.getvalue())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": FORMAT_VERSION + 1, "objects": "laid out otherwise"}, "newer"),
        ({"version": "1"}, "version must be"),
        ({"format": "other"}, "not a model file"),
        ({"objects": {}}, "objects must be a list"),
        ({"objects": []}, "last object is not a model"),
        ({"objects": [1]}, "record must be a dict"),
    ],
)
def test_a_bad_manifest(file, change, message):
    file.manifest |= change
    file.assert_refused(message)


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "not valid JSON"), (b"\xff\xfe\xfd", "not valid JSON"), ("[" * 10**5, "too deep")],
    ids=["open", "binary", "deep"],
)
def test_bad_json(file, text, message):
    file.members["model.json"] = text
    file.assert_refused(message)


@pytest.mark.parametrize(
    ("field", "node", "value", "message"),
    [
        ("right", 0, 999, "child index out of range"),
        ("right", 1, 0, "cycle"),
        ("test", 0, 3, "feature index out of range"),
        ("threshold", 0, np.nan, "NaN"),
    ],
)
def test_a_bad_node(file, field, node, value, message):
    file.set_entry(file.record(type="structured")["fields"][field], node, value)
    file.assert_refused(message)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("tree_", {"ref": 10**6}, "index out of range"),
        ("tree_", {"ref": -1}, "index out of range"),
        ("tree_", {"ref": 0}, "must be a treecore Tree"),
        ("classes_", "abc", "classes_ must be"),
        ("n_features_in_", 9, "do not agree"),
        ("predict", 1, "'predict' cannot be a stored attribute"),
        ("_check_state", 1, "'_check_state' cannot be"),
        ("feature_importances_", 1, "cannot be a stored attribute"),
        ("__array_interface__", 1, "cannot be a stored attribute"),
        ("max_depth", 1, "both an option and an attribute"),
        ("more_", json.loads("[" * 40 + "]" * 40), "nested more than"),
        ("more_", {"pickle": "abc"}, "tag 'pickle' is not known"),
        ("more_", {}, "one tag"),
        ("more_", {"dict": [[[], 1]]}, "unhashable"),
        ("more_", {"scalar": 0}, "scalar cannot have the shape"),
    ],
)
def test_a_bad_attribute(file, name, value, message):
    file.objects[-1]["attributes"][name] = value
    file.assert_refused(message)


def test_an_object_that_holds_itself(file):
    file.objects[-1]["attributes"]["tree_"] = {"ref": len(file.objects) - 1}
    file.assert_refused("cycle")


@pytest.mark.parametrize("name", ["tree_", "classes_", "_schema", "n_outputs_", "n_features_in_"])
def test_a_missing_attribute(file, name):
    del file.objects[-1]["attributes"][name]
    file.assert_refused(f"missing.*{name}")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"class": "collections.Counter"}, "class 'collections.Counter' is not one"),
        ({"class": "Tree"}, "Tree cannot be of the type estimator"),
        ({"params": {"colour": 1}}, "colour.*newer treecore"),
        ({"params": []}, "must be a dict"),
        ({"type": "stored"}, "must have the fields"),
    ],
)
def test_a_bad_estimator(file, change, message):
    file.objects[-1].update(change)
    file.assert_refused(message)


@pytest.mark.parametrize("position", [-1, 625])
def test_a_random_state_that_points_outside_its_key(file, position):
    state = file.record(type="random_state")["state"]["state"]
    state["dict"] = [[key, position if key == "pos" else value] for key, value in state["dict"]]
    file.assert_refused("generator's position")


def test_an_array_cannot_be_multiplied(file):
    fields = file.record(type="structured")["fields"]
    fields["again"] = fields["right"]
    file.assert_refused("already taken")


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("array", {"shape": [10**6, 10**6]}, "declares the shape"),
        ("array", {"shape": [-1]}, "list of lengths"),
        ("array", {"pool": 99}, "no member arrays/99"),
        ("array", {"pool": "../0"}, "must be an integer"),
        ("objects", {"shape": [10**12]}, "declares the shape"),
    ],
)
def test_a_bad_array(file, kind, change, message):
    file.record(type=kind).update(change)
    file.assert_refused(message)


def header_only(shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (header_only((10**13,)), "declares 10000000000000 entries"),
        (npy_bytes(np.array([None] * 624)), "flat and plain"),
        (npy_bytes(np.zeros(624, ">u4")), "flat and plain"),
        (npy_bytes(np.full(624, 2, np.uint8).view(bool)), "neither 0 nor 1"),
        (npy_bytes(np.full(624, 2**31, "<u4").view("<U1")), "not Unicode"),
        (npy_bytes(np.zeros(624, "<u4")).replace(b")", b"("), r"no valid \.npy header"),
    ],
    ids=["huge", "pickled", "big-endian", "boolean", "text", "header"],
)
def test_a_bad_pool(file, data, message):
    file.members["arrays/0.npy"] = data
    file.assert_refused(message)


def test_entries_that_no_array_takes(file):
    entries = np.load(io.BytesIO(file.members["arrays/0.npy"]))
    file.members["arrays/0.npy"] = npy_bytes(np.tile(entries, 2))
    file.assert_refused("no array takes")


@pytest.mark.parametrize(
    ("offset", "message"), [(20, "more bytes than it has"), (24, "cannot hold")]
)
def test_a_zip_that_declares_too_much(file, offset, message):
    data = bytearray(file.original)
    struct.pack_into("<I", data, data.index(b"PK\x01\x02") + offset, 2**31)
    with pytest.raises(ValueError, match=message):
        file.load_bytes(data)


def test_other_compression_is_refused(file):
    pytest.importorskip("bz2")
    with pytest.raises(ValueError, match="other than deflate"):
        file.load(zipfile.ZIP_BZIP2)


def test_a_model_too_large_for_memory(file, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 10**8)
    file.members["model.json"] = json.dumps(file.manifest) + " " * 2**23
    with pytest.raises(MemoryError, match="The model in this file"):
        file.load(zipfile.ZIP_DEFLATED)


@settings(max_examples=200)
@given(st.data())
def test_any_changed_byte_is_noticed_or_harmless(originals, data):
    file = originals[1]
    expected = file.load_bytes(file.original).predict_proba(X[:20])
    damaged = bytearray(file.original)
    damaged[data.draw(st.integers(0, len(damaged) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        model = file.load_bytes(damaged)
    except ValueError:
        return
    assert (model.predict_proba(X[:20]) == expected).all()


@settings(max_examples=500)
@given(st.integers(0, 2**32), st.sampled_from(ODD_VALUES))
def test_any_changed_value_gives_a_model_or_a_value_error(originals, seed, value):
    file = copy.deepcopy(originals[seed % len(originals)])
    file.load()  # Only the change may be what is refused.
    file.change_any_value(np.random.default_rng(seed), value)
    with contextlib.suppress(ValueError), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X has feature names")
        model = file.load()
        if hasattr(model, "predict"):
            assert len(model.predict(X[:20])) == 20
