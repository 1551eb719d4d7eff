import doctest
from pathlib import Path

import pytest

from treecore.cart import _boost
from treecore.hyperbolic import _embedding, _extraction, tempered

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("module", [_boost, _embedding, _extraction, tempered])
def test_the_examples_in_docstrings(module):
    result = doctest.testmod(module)
    assert result.attempted and not result.failed


@pytest.mark.parametrize("page", ["logistic-boost", "monotonic-trees", "tempered"])
def test_the_examples_in_the_manual(page):
    result = doctest.testfile(str(DOCS / f"{page}.md"), module_relative=False, encoding="utf-8")
    assert result.attempted and not result.failed
