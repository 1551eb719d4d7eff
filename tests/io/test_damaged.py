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
from sklearn.ensemble import HistGradientBoostingClassifier

from treecore import CARTClassifier, RandomForestClassifier, RandomForestRegressor
from treecore._core import memory
from treecore._core.state import FORMAT_VERSION
from treecore.io import load, save
from treecore.tree import import_trees

X, Y = frame("words")


class Opened:
    """A model file taken apart, to be damaged and put together again."""

    def __init__(self, model, path):
        save(model, path)
        self.path, self.original = path, path.read_bytes()
        with zipfile.ZipFile(path) as archive:
            self.members = {name: archive.read(name) for name in archive.namelist()}
        self.manifest = json.loads(self.members.pop("model.json"))

    @property
    def objects(self):
        return self.manifest["objects"]

    def record(self, **fields):
        return next(one for one in self.objects if fields.items() <= one.items())

    def set_entry(self, reference, index, value):
        place = reference["ref"]
        pool = self.objects[place]["pool"]
        before = [one for one in self.objects[:place] if one.get("pool") == pool]
        entries = np.load(io.BytesIO(self.members[f"arrays/{pool}.npy"]))
        entries[sum(int(np.prod(one["shape"])) for one in before) + index] = value
        self.members[f"arrays/{pool}.npy"] = npy_bytes(entries)

    def load(self, method=zipfile.ZIP_STORED):
        with zipfile.ZipFile(self.path, "w", method) as archive:
            for name, data in ({"model.json": json.dumps(self.manifest)} | self.members).items():
                archive.writestr(name, data)
        return load(self.path)

    def load_bytes(self, data):
        self.path.write_bytes(data)
        return load(self.path)

    def assert_refused(self, message):
        with pytest.raises(ValueError, match=message):
            self.load()


def npy_bytes(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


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


def places(value):
    """Every (container, key) of a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


odd_values = st.sampled_from(
    [None, True, -1, 0, 2, 2**40, 0.5, "a", [], [1], {}, {"tuple": []}, {"float": "nan"}, "drop"]
) | st.builds(dict, ref=st.integers(0, 30))


@settings(max_examples=500)
@given(st.randoms(use_true_random=True), odd_values)
def test_any_changed_value_gives_a_model_or_a_value_error(originals, random, value):
    file = copy.deepcopy(random.choice(originals))
    container, key = random.choice(list(places(file.manifest)))
    if value == "drop":
        del container[key]
    else:
        container[key] = value
    with contextlib.suppress(ValueError), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X has feature names")
        model = file.load()
        if hasattr(model, "predict"):
            assert len(model.predict(X[:20])) == 20
