"""Default forests on the public tables, where most nodes hold a few rows.

Both sides get text as ordinal codes, train on four fifths of a table and are scored on the rest.
"""

from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any

from benchmarks.datasets import ordinal, table
from sklearn import ensemble

import treecore
from comparisons import THREADS, Row
from comparisons.cart import ONEDAL, SKLEARN, race, split

LARGE = ("letter", "magic", "casp", "diamonds")
SMALL = ("credit_g", "banknote", "hypothyroid", "abalone", "phoneme")  # 1000 to 6000 rows
REGRESSIONS = {"casp", "diamonds", "abalone"}


def race_tables(
    work: str,
    names: tuple[str, ...],
    peer: str,
    library: Any,
    each: float,
    mean: float,
    **options: Any,
) -> Iterator[Row]:
    """A row for each table and one for their geometric mean, with the targets of those names."""
    rows = []
    for name in names:
        frame, y = table(name)
        kind = "RandomForestRegressor" if name in REGRESSIONS else "RandomForestClassifier"
        ours, theirs = (
            getattr(module, kind)(random_state=0, n_jobs=THREADS, **options)
            for module in (treecore, library)
        )
        data = split(ordinal(frame), y.astype(float) if name in REGRESSIONS else y)
        rows.append(race(f"{work}, {name}", peer, each, ours, theirs, data))
        yield rows[-1]
    times = geometric_mean(row.ours for row in rows), geometric_mean(row.theirs for row in rows)
    yield Row(f"the geometric mean of those {len(rows)}", peer, *times, mean)


def large_tables() -> Iterator[Row]:
    yield from race_tables("forest, 100 trees", LARGE, SKLEARN, ensemble, 5, 8)


def small_tables() -> Iterator[Row]:
    yield from race_tables("forest, 200 trees", SMALL, SKLEARN, ensemble, 5, 8, n_estimators=200)


def binned_tables() -> Iterator[Row]:
    from sklearnex import ensemble as onedal

    work = "forest, 100 trees, 255 bins"
    yield from race_tables(work, LARGE, ONEDAL, onedal, 1, 2.5, max_bins=255)


COMPARISONS = [large_tables, small_tables, binned_tables]
