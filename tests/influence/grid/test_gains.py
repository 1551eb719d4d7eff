"""split_gains, feature_influences and their plot. Their values are tested with GridCART."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from treecore.influence import feature_influences, plot_split_gains, split_gains

BITS = np.indices((2, 2, 2)).reshape(3, -1).T
XOR = BITS[:, 0] ^ BITS[:, 1]


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (XOR, 0.5),
        (XOR.astype(bool), 0.5),
        (XOR * 4.0, 0.5),
        (np.array(["no", "yes"])[XOR], 0.5),
        (pd.Series(XOR).map({0: "no", 1: "yes"}), 0.5),
        (XOR * 2.5, 2.5**2 / 4),
        ((XOR * 2.5).astype(object), 2.5**2 / 4),
        (XOR + 1e9 + 0.5, 0.25),
        (XOR * 1e-100, 0.25e-200),
    ],
)
def test_the_target_decides_between_gini_and_variance(y, expected):
    expected = pytest.approx([expected, expected, 0], rel=1e-12, abs=0)
    assert split_gains(BITS, y).ravel() == expected
    assert feature_influences(BITS, y) == expected


def test_many_whole_numbers_are_not_classes():
    x = np.arange(100)
    assert split_gains(x[:, None], x, "cart", n_bins=2)[0, 0] == pytest.approx(25**2)


def test_constant_and_missing_columns_and_a_constant_target():
    X = np.column_stack([np.ones(8), np.where(XOR, np.nan, 1), np.full(8, np.nan)])
    for method in ("cart", "influence"):
        assert split_gains(X, XOR, method, n_bins=3).tolist() == [[0, 0], [0.5, 0.5], [0, 0]]
        assert not split_gains(X, np.zeros(8), method).any()
    assert not feature_influences(X, np.zeros(8)).any()


@pytest.mark.parametrize(
    "options", [{"method": "both"}, {"n_bins": "cv"}, {"criterion": "mae"}, {"weighting": 1}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must be"):
        split_gains(BITS, XOR, **options)


@pytest.mark.parametrize("function", [split_gains, feature_influences])
def test_a_grid_without_lines_warns(function):
    X = np.random.default_rng(0).random((200, 40))
    with pytest.warns(UserWarning, match="ContextCARTRegressor") as caught:
        assert not function(X, X[:, 0]).any()
    assert caught[0].filename == __file__
    assert split_gains(X, X[:, 0], "cart").argmax() == 0


def test_the_plot_shows_both_gains_and_keeps_names_as_text():
    names = ["$\\nope$", "dose [mg], t<5", "idle"]
    ax = plot_split_gains(pd.DataFrame(BITS, columns=names), XOR, max_features=2)
    ax.figure.savefig(io.BytesIO(), format="png")
    assert [label.get_text() for label in ax.get_yticklabels()] == names[:2]
    assert [[bar.get_width() for bar in bars] for bars in ax.containers] == [[0, 0], [0.5, 0.5]]
    assert plot_split_gains(BITS, XOR, ax=ax, n_bins=4, criterion="entropy") is ax
    plt.close(ax.figure)
