"""Every example of the docstrings, the README and the manual runs."""

import doctest
import importlib
import re
import runpy
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from support import data_file

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
# The Dask page starts a cluster of its own, on ten million rows.
PAGES = [page for page in (ROOT / "README.md", *sorted(DOCS.glob("*.md"))) if page.stem != "dask"]


def holding(mark, paths):
    found = [path for path in paths if mark in path.read_text(encoding="utf-8")]
    assert found
    return pytest.mark.parametrize("path", found, ids=lambda path: str(path.relative_to(ROOT)))


def skip_without_runtime(source):
    if "from onnxruntime import" in source:
        pytest.importorskip("onnxruntime")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@holding(">>> ", sorted((ROOT / "treecore").rglob("*.py")))
def test_docstrings(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    module, source = importlib.import_module(name), path.read_text(encoding="utf-8")
    skip_without_runtime(source)
    # doctest would pass over the classes that give a public module as their own.
    defined = re.findall(r"^(?:class|def) (\w+)", source, re.MULTILINE)
    tests = doctest.DocTestFinder(recurse=False).find(module)
    for one in defined:
        tests += doctest.DocTestFinder().find(vars(module)[one], one, False, vars(module))
    runner = doctest.DocTestRunner()
    for test in tests:
        runner.run(test)
    assert runner.tries and not runner.failures


@holding("```pycon", PAGES)
def test_transcripts(path):
    result = doctest.testfile(str(path), module_relative=False, encoding="utf-8")
    assert result.attempted and not result.failed


@holding("```python", PAGES)
def test_scripts_raise_no_error_or_warning(path):
    blocks = re.findall(r"```python\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)
    script = "\n".join(blocks)
    assert script
    skip_without_runtime(script)
    for table in re.findall(r"\w+\.csv\.gz", script):
        shutil.copy(data_file(f"tables/{table}"), table)
    exec(script, {})


def test_the_influence_papers_accuracies_and_rate_are_reproduced():
    script = runpy.run_path(str(DOCS / "studies" / "influence_paper.py"))
    assert script["reproduce_table"]()
    assert script["plot_rate"]()
    assert Path("influence-rate.png").exists()
