"""Results made by hand, so that a test knows every number in a picture or a table."""

import numpy as np

from treecore._core.tables import DATE, DURATION, FLAG, TIME, ColumnType
from treecore.explain._features import Feature
from treecore.explain._results import Attributions, Dependence, Interactions, Outputs

DAY = 86400e6
NEW_YEAR = 18262 * DAY  # of 2020

AGE = Feature("age", ColumnType())
JOB = Feature("job", ColumnType(levels=("clerk", "cook", "judge")))
SIZE = Feature("size", ColumnType(levels=("S", "M", "L"), is_ordered=True))
JOINED = Feature("joined", ColumnType(DATE))
WAIT = Feature("wait", ColumnType(DURATION))
CLOCK = Feature("clock", ColumnType(TIME))
PAID = Feature("paid", ColumnType(FLAG))

PRICE = Outputs(["prediction"], "prediction", False)


def classes(*labels, scale="probability"):
    return Outputs(list(map(str, labels)), scale, True)


def levels(name, amount, **options):
    return Feature(name, ColumnType(levels=tuple(f"{name} {k}" for k in range(amount)), **options))


def attributions(values, cells, features, outputs=PRICE, base=10.0, index="shapley", excess=0):
    values = np.atleast_3d(np.array(values, float))
    base = np.full(values.shape[2], base)
    raw = base + values.sum(axis=1) + excess
    return Attributions(values, base, tuple(features), outputs, index, np.array(cells, float), raw)


def mixed(n_rows=60, outputs=PRICE):
    """A feature of each kind, each smaller than the last. Row 1 has nothing but missing cells."""
    rng = np.random.default_rng(0)
    features = AGE, JOB, SIZE, JOINED, WAIT, CLOCK, PAID
    cells = rng.integers(0, [90, 3, 3, 900, 9000, 86400, 2], (n_rows, 7)).astype(float)
    cells[:, 3] = NEW_YEAR + DAY * cells[:, 3]
    cells[0], cells[1] = [41.5, 2, 1, NEW_YEAR, 90061, 45000, 1], np.nan
    values = rng.normal(size=(n_rows, 7, len(outputs.names))) / 2.0 ** np.arange(7)[:, None]
    return attributions(values, cells, features, outputs)


def dependence(features, points, values=None, outputs=PRICE, deciles=None):
    points = tuple(np.array(one, float) for one in points)
    shape = (*map(len, points), len(outputs.names))
    values = np.random.default_rng(0).random(shape) if values is None else values
    deciles = tuple(np.array(one, float) for one in deciles or [[]] * len(points))
    values = np.reshape(values, shape).astype(float)
    return Dependence(values, tuple(features), outputs, points, deciles)


def interactions(pairs, strength, h_squared, outputs=PRICE):
    shape = len(pairs), len(outputs.names)
    arrays = (np.reshape(one, shape).astype(float) for one in (strength, h_squared))
    return Interactions(pairs, *arrays, outputs)
