"""A file's typed labels are rebuilt from a fixed table, and trusted no more than the rest."""

import json
import zipfile
from decimal import Decimal

import pytest

from treecore import CARTClassifier, load, save


@pytest.mark.parametrize(
    "parts",
    [
        [],
        ["collections.Counter", "ab"],
        ["decimal.Decimal", "one"],
        ["fractions.Fraction", 1, 0],
        ["fractions.Fraction", "1e9"],
        ["datetime.timedelta", 10**15, 0, 0],
        ["datetime.datetime", "2024-01-01T00:00:00+00:00", "No/Where"],
        ["pandas.Interval", 2, 1, "right"],
        ["pandas.Period", 1],
    ],
    ids=str,
)
def test_a_damaged_label_is_refused(parts, tmp_path):
    save(CARTClassifier().fit([[0], [1]], [Decimal("0.5"), Decimal(2)]), tmp_path / "good")
    with zipfile.ZipFile(tmp_path / "good") as good, zipfile.ZipFile(tmp_path / "bad", "w") as bad:
        for name in good.namelist():
            changed = good.read(name).replace(
                b'["decimal.Decimal","0.5"]', json.dumps(parts).encode()
            )
            bad.writestr(name, changed)
    with pytest.raises(ValueError, match=r"Cannot load .* In object"):
        load(tmp_path / "bad")
