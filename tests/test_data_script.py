"""The script that fetches the public data, on sources that are local files."""

import gzip
import os
import runpy
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np
import pytest
from support import data_file

SCRIPT = Path(__file__).parents[1] / "asv_benchmarks" / "fetch_data.py"
RAW, TABLE = "1, 0.50, a\n2, ?, b\n", "x0,x1,target\n1,0.5,a\n2,,b\n"
BITS = {part: np.eye(2, n, dtype=np.uint8) for n, part in enumerate(("train", "valid", "test"), 2)}


@pytest.fixture
def script():
    return SimpleNamespace(**runpy.run_path(str(SCRIPT)))


@pytest.fixture
def local(script, tmp_path, monkeypatch):
    """The script with only two tables, `one` and `two`, and the arrays `bits`."""
    monkeypatch.chdir(tmp_path)
    script.TABLES.clear()
    script.BINARY.clear()
    Path("copy.csv").write_text(TABLE)
    for name in ("one", "two"):
        Path(name).write_text(RAW)
        expected = script.digest(Path("copy.csv"))
        script.TABLES[name] = script.Source(expected, script.unnamed, tmp_path.as_uri(), name)
    np.savez("copy.npz", **BITS)
    for part, array in BITS.items():
        np.savetxt(part, array, "%d", ",")
    expected = script.digest(Path("copy.npz"))
    script.BINARY["bits"] = script.Source(expected, script.bits, tmp_path.as_uri(), " ".join(BITS))
    return script


def written():
    return sorted(path.name for path in Path("data").rglob("*") if path.is_file())


def test_the_named_sets_are_built_and_then_skipped(local, capsys):
    local.main(["data", "one"])
    assert written() == ["one.csv.gz"]
    with gzip.open("data/tables/one.csv.gz", "rt") as file:
        assert file.read() == TABLE
    Path("one").unlink()
    local.main(["data"])
    assert "one: already there" in capsys.readouterr().out
    with np.load("data/binary/bits.npz") as arrays:
        np.testing.assert_equal(dict(arrays), BITS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2, ?, b\n1, 0.50, a\n", "digest"),
        (RAW.replace("0.50", "0.5000000001"), "digest"),
        (RAW.replace("1,", "1.0,"), "digest"),
        ("", "No columns"),
        (None, "cannot get file:"),
    ],
    ids=["order", "value", "type", "empty", "gone"],
)
def test_a_changed_source_is_named_and_leaves_no_file_and_stops_no_other(
    local, capsys, text, cause
):
    Path("one").unlink()
    if text is not None:
        Path("one").write_text(text)
    with pytest.raises(SystemExit, match=r"^Failed: one$"):
        local.main(["data"])
    message = capsys.readouterr().err
    assert message.startswith("one: ") and cause in message
    assert written() == ["bits.npz", "two.csv.gz"]


@pytest.mark.parametrize("change", [np.flipud, np.ravel, np.int8])
def test_another_file_under_a_sets_name_is_reported_and_kept(local, capsys, change):
    path = Path("data/binary/bits.npz")
    path.parent.mkdir(parents=True)
    np.savez(path, **BITS | {"test": change(BITS["test"])})
    before = path.read_bytes()
    with pytest.raises(SystemExit, match="Failed: bits"):
        local.main(["data", "bits"])
    assert "Delete it" in capsys.readouterr().err and path.read_bytes() == before


def test_an_unknown_name_is_refused_before_any_work(local, capsys):
    with pytest.raises(SystemExit, match="2"):
        local.main(["data", "one", "three"])
    assert "no set is named three" in capsys.readouterr().err and not written()


@pytest.mark.slow
def test_a_file_is_read_from_a_wheel_for_any_python(local, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    for name, value in {"CONFIG_FILE": os.devnull, "NO_INDEX": "1", "FIND_LINKS": "."}.items():
        monkeypatch.setenv(f"PIP_{name}", value)
    with ZipFile("rows-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("rows/one", RAW)
        wheel.writestr("rows-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        metadata = "Metadata-Version: 2.1\nName: rows\nVersion: 1.0\n"
        needs = "Requires-Python: <3\nRequires-Dist: absent\n"
        wheel.writestr("rows-1.0.dist-info/METADATA", metadata + needs)
    local.TABLES["one"] = local.TABLES["one"]._replace(folder="rows==1.0/rows")
    local.main(["data", "one"])
    assert written() == ["one.csv.gz"]


def test_this_pandas_and_numpy_give_the_recorded_digests(script):
    for name in ("banknote", "hypothyroid", "titanic"):
        assert script.digest(data_file(f"tables/{name}.csv.gz")) == script.TABLES[name].digest
    assert script.digest(data_file("binary/dna.npz")) == script.BINARY["dna"].digest
