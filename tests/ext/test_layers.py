"""import-linter sees only Python modules, so the compiled ones are checked here."""

import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "treecore"


@pytest.mark.parametrize("family", ["cart", "explain", "hyperbolic", "influence", "ntk", "woods"])
def test_only_a_family_imports_its_extensions(family):
    importers = {
        path.relative_to(SOURCE).parts[0]
        for path in SOURCE.rglob("*.py")
        if re.search(rf"treecore\._ext(\.| import ){family}\b", path.read_text(encoding="utf-8"))
    }
    assert importers == {family}
