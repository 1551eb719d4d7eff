"""Model files, opened up for the tests that damage them."""

import io
import json
import zipfile

import numpy as np
import pytest

from treecore import load, save

ODD_VALUES = [
    *(None, True, -1, 0, 2, 2**40, 0.5, "a", [], [1], {}, {"tuple": []}, {"float": "nan"}, "drop"),
    *({"ref": place} for place in range(0, 30, 3)),
]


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

    def change_any_value(self, rng, value):
        found = list(places(self.manifest))
        container, key = found[rng.integers(len(found))]
        if value == "drop":
            del container[key]
        else:
            container[key] = value

    def change_any_entry(self, rng):
        name = rng.choice(sorted(self.members))
        entries = np.load(io.BytesIO(self.members[name]))
        if entries.size:
            odd = rng.choice([0, -1, 2, 2**31 - 1, 2**62, 1e308, np.nan])
            with np.errstate(all="ignore"):
                entries[rng.integers(entries.size)] = odd.astype(entries.dtype)
        self.members[name] = npy_bytes(entries)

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


def places(value):
    """Every (container, key) of a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])
