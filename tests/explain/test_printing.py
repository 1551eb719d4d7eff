import pickle
import sys

import numpy as np
import pytest
from explain.results import (
    AGE,
    JOB,
    JOINED,
    NEW_YEAR,
    WAIT,
    attributions,
    classes,
    dependence,
    interactions,
    levels,
    mixed,
)
from matplotlib import pyplot

from treecore._core.tables import DATE, ColumnType
from treecore.explain._features import Feature


def test_attributions_print_by_falling_size():
    outputs = classes("yes", scale="log-odds")
    result = attributions([[0.1, -2], [-0.3, 1]], [[30, 0], [40, 1]], [AGE, JOB], outputs, -1.0)
    assert repr(result).splitlines() == [
        "Attributions: Shapley values of 2 rows and 2 features",
        "log-odds of class yes",
        "  feature       mean |value|",
        "  job                   1.50",
        "  age                   0.20",
        "  (base value)         −1.00",
    ]


def test_dependence_prints_the_ends_of_its_grid():
    result = dependence([AGE], [[*range(99), np.nan]], np.arange(100) / 10)
    lines = repr(result).splitlines()
    assert lines[:2] == ["Dependence on age: 100 points", "mean prediction"]
    assert [line.split() for line in (lines[3], lines[8], *lines[-2:])] == [
        ["0", "0.00"],
        ["…"],
        ["98", "9.80"],
        ["missing", "9.90"],
    ]


def test_two_features_print_as_a_cross_table_of_a_named_output():
    result = dependence([JOINED, JOB], [[NEW_YEAR], [2, 0]], range(6), classes(*"abc"))
    assert repr(result).splitlines() == [
        "Dependence on joined and job: 1 × 2 points",
        "mean probability of class a, the first of 3 classes",
        "  joined \\ job  judge  clerk",
        "  2020-01-01     0.00   3.00",
    ]


@pytest.mark.parametrize(
    ("feature", "points", "texts"),
    [
        (AGE, [1, 1 + 1e-9, -np.inf], ["1", "1.000000001", "−∞"]),
        (WAIT, [-90, 86400, np.inf], ["−0:01:30", "1 day", "∞"]),
        (WAIT, [0.25, 600.25], ["0:00:00", "0:10:00"]),
        (WAIT, [0.25, 1], ["0:00:00.250000", "0:00:01"]),
        (JOB, [1, -1], ["cook", "unseen level"]),
        (Feature("x", ColumnType(levels=("missing",))), [0, np.nan], ["'missing'", "missing"]),
        (Feature("x", ColumnType(DATE, "UTC")), [NEW_YEAR], ["2020-01-01 00:00:00+00:00"]),
    ],
)
def test_cells_print_as_the_user_knows_them(feature, points, texts):
    lines = repr(dependence([feature], [points])).splitlines()[3:]
    assert [line.rsplit("  ", 1)[0].strip() for line in lines] == texts


def test_interactions_print_the_strongest_pairs():
    result = interactions([("age", "job"), ("a", "b"), ("a", "c")], [2, 0.5, 0], [0.25, 0.5, 0])
    assert repr(result).splitlines() == [
        "Interactions: 3 pairs",
        "prediction",
        "  pair           strength     H²",
        "  age       job      2.00  0.250",
        "  a         b        0.50  0.500",
        "  … 1 more",
    ]
    assert "No pair of features interacts" in repr(interactions([("a", "b")], [0], [0]))
    assert "no pairs" in repr(interactions([], [], []))


@pytest.mark.parametrize("scale", [0, 1e-200, 1, 1e200])
def test_tables_stay_small(scale):
    name, rng = "long\nname " * 50, np.random.default_rng(0)
    feature, outputs = levels(name, 40), classes(*(f"{name}{k}" for k in range(40)))
    values = scale * rng.normal(size=(40, 40, 40))
    for result in (
        attributions(values, np.zeros((40, 40)), [feature] * 40, outputs),
        dependence([feature], [range(40)], values[0], outputs),
        dependence([feature] * 2, [range(40)] * 2, values, outputs),
        interactions([(name, name)] * 40, abs(values[0]), rng.random((40, 40)), outputs),
    ):
        lines = repr(result).splitlines()
        assert len(lines) <= 15
        assert max(map(len, lines)) <= 110


def test_to_shap_names_the_missing_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(ImportError, match="pip install shap"):
        mixed().to_shap()


@pytest.mark.parametrize("n_rows", [2, 3, 7])  # shap guesses what an axis is from its length
def test_to_shap_keeps_values_names_and_cells(n_rows):
    pytest.importorskip("shap")
    result = mixed(n_rows, classes(*"abc"))
    explanation = result.to_shap()
    np.testing.assert_array_equal(explanation.values, result.values)
    assert not np.shares_memory(explanation.values, result.values)
    assert explanation.base_values.shape == (n_rows, 3)
    assert list(explanation.feature_names) == result.feature_names
    assert list(explanation.output_names) == ["a", "b", "c"]
    np.testing.assert_array_equal(explanation[:, "job", "b"].values, result.values[:, 1, 1])

    lone = mixed(n_rows).to_shap()
    assert (lone.values.shape, lone.base_values.shape) == ((n_rows, 7), (n_rows,))
    assert lone.data[0].tolist() == [
        41.5,
        2,
        1,
        pytest.approx(2020, abs=0.01),
        90061,
        45000,
        1,
    ]
    texts = [list(map(str, row)) for row in pickle.loads(pickle.dumps(lone.display_data))]
    assert texts[0] == ["41.5", "judge", "M", "2020-01-01", "1 day, 1:01:01", "12:30:00", "True"]
    assert texts[1] == ["missing"] * 7


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_shap_draws_text_dates_and_missing_cells():
    plots = pytest.importorskip("shap").plots
    explanation = mixed(20).to_shap()
    pyplot.switch_backend("agg")

    def labels(plot, part, axis, **options):
        try:
            plot(part, show=False, **options)
            ticks = getattr(pyplot.gcf().axes[0], axis).get_ticklabels()
            return " ".join(tick.get_text() for tick in ticks)
        finally:
            pyplot.close("all")

    for plot in (plots.beeswarm, plots.bar, plots.heatmap):
        assert "joined" in labels(plot, explanation, "yaxis")
    assert "2020-01-01" in labels(plots.waterfall, explanation[0], "yaxis")
    assert "missing" in labels(plots.waterfall, explanation[1], "yaxis")
    assert "judge" in labels(plots.scatter, explanation[:, "job"], "xaxis", color=explanation)
    assert "2021" in labels(plots.scatter, explanation[:, "joined"], "xaxis")
