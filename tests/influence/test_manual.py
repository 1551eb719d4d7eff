"""The manual's examples, and the script that reproduces the paper."""

import doctest
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["influence-trees", "context-cart", "infcart"])
@pytest.mark.slow
def test_the_examples_of_a_page_run(page):
    result = doctest.testfile(str(DOCS / f"{page}.md"), module_relative=False)
    assert result.attempted and not result.failed


@pytest.mark.slow
def test_the_papers_accuracies_and_the_rate_are_reproduced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = runpy.run_path(str(DOCS / "studies" / "influence_paper.py"))
    assert script["reproduce_table"]()
    assert script["plot_rate"]()
    assert (tmp_path / "influence-rate.png").exists()
    plt.close()
