import io
import itertools
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hyperbolic.examples import (
    MARKUP_COLUMNS,
    MARKUP_LABELS,
    MARKUP_LEVELS,
    VANISHING,
    markup_model,
    mixed_table,
    worked_example,
)
from imported import library
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.metrics import r2_score
from support import data_file, run_python

from treecore import CARTClassifier, CARTRegressor, RandomForestClassifier
from treecore.cart import LogisticBoostClassifier
from treecore.hyperbolic import embed, monotonic_tree, tempered

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_windows"), VANISHING]

X, SCORE = mixed_table(1500)
LONG = X.rename(columns=lambda name: f"{name} " + "WM measured at the second visit " * 4)
MODELS = {
    "one node": lambda: CARTClassifier().fit(X, SCORE > 99),
    "small": lambda: CARTClassifier(max_depth=2).fit(X, SCORE > 1),
    "full": lambda: CARTClassifier().fit(X, SCORE > 1),
    "regression": lambda: CARTRegressor(max_leaf_nodes=40).fit(X, SCORE * 1e6),
    "40 classes": lambda: CARTClassifier().fit(X, X["age"] % 40),
    "long names": lambda: CARTClassifier().fit(LONG, np.where(SCORE > 1, "W" * 90, "no " * 40)),
    "boosting": lambda: LogisticBoostClassifier(3).fit(X, np.digitize(SCORE, [0, 2])),
    "chain": lambda: CARTClassifier().fit(np.arange(3000)[:, None], np.arange(3000) % 2),
}


def svg_texts(svg):
    return [one.text for one in ElementTree.fromstring(svg).iterfind("{*}text")]


def assert_texts_are_apart_and_inside(ax):
    FigureCanvasAgg(ax.figure).draw()
    boxes = [(text.get_text(), text.get_window_extent()) for text in ax.texts]
    frame = ax.get_window_extent().padded(1)
    for text, box in boxes:
        assert frame.contains(*box.min) and frame.contains(*box.max), text
    for (one, box), (other, other_box) in itertools.combinations(boxes, 2):
        assert not box.padded(-0.5).overlaps(other_box.padded(-0.5)), (one, other)


@pytest.mark.parametrize("center", ["even", "prior"])
@pytest.mark.parametrize("name", MODELS)
def test_no_text_meets_another_and_svg_says_the_same(name, center):
    embedding = embed(MODELS[name](), center=center)
    ax = embedding.plot()
    assert_texts_are_apart_and_inside(ax)
    assert min(text.get_fontsize() for text in ax.texts) >= 6.4
    assert {text.get_text() for text in ax.texts} == set(svg_texts(embedding.to_svg()))


@pytest.mark.parametrize("size", [(2.2, 2.2), (3.3, 4), (6.4, 4.8), (12, 3)])
@pytest.mark.parametrize("name", ["full", "boosting"])
def test_given_axes_of_any_size_even_if_resized_later(name, size):
    ax = Figure(figsize=size, dpi=200).subplots()
    assert embed(MODELS[name](), t=0.5).plot(ax) is ax
    assert_texts_are_apart_and_inside(ax)
    ax.figure.set_size_inches(0.7 * size[0], size[1])
    assert_texts_are_apart_and_inside(ax)


def test_as_many_rules_as_are_asked_for():
    ax = embed(MODELS["full"](), smoothing=0).plot(n_rules=20, n_labels=30)
    assert_texts_are_apart_and_inside(ax)
    texts = [text.get_text() for text in ax.texts]
    assert all(texts.count(str(badge)) == 2 for badge in range(1, 21))


def test_adult():
    X = pd.read_csv(data_file("tables/adult.csv.gz"))
    y = X.pop("target")
    ax = embed(CARTClassifier(max_leaf_nodes=168).fit(X, y)).plot()
    assert_texts_are_apart_and_inside(ax)
    assert "relationship not in {Husband, Wife}" in [text.get_text() for text in ax.texts]


def test_markers_stand_at_the_points_and_grow_with_weight():
    embedding = embed(MODELS["full"]())
    disk, ax = embedding.disks[0], embedding.plot(n_rules=0, n_labels=0, legend=False)
    markers, edges = ax.collections[-1], ax.collections[-2]
    order = np.roll(np.argsort(-disk.tree.weight, kind="stable"), -1)
    np.testing.assert_allclose(markers.get_offsets() @ [1, 1j], 1j * disk.points[order], atol=1e-12)
    assert (np.diff(markers.get_sizes()[:-1]) <= 0).all()
    assert len(edges.get_paths()) == len(order) - 1
    radii = {round(ring.radius, 9) for ring in ax.patches}
    assert radii >= {0.2, 0.4, 0.6, 0.8, 0.98, 1}
    assert [text.get_text() for text in ax.texts if abs(text.get_position()[1] + 0.79) < 0.01] == [
        "90%"
    ]


def test_an_ensemble_shows_each_tree_with_its_leverage():
    booster = LogisticBoostClassifier(9, max_leaf_nodes=5).fit(X, SCORE > 1)
    embedding = embed(booster)
    texts = svg_texts(embedding.to_svg(trees=[0, 8]))
    assert {"Tree 0", "Tree 8", f"α = {booster.estimator_weights_[8]:.3g}"} <= set(texts)
    assert "2 of 9 trees" in texts[-1]
    radii = [ring.radius for ring in embedding.plot(trees=3).patches]
    for expected in (booster.estimator_edges_[3], np.tanh(booster.estimator_confidences_[3] / 2)):
        assert np.isclose(radii, expected).any()
    forest = RandomForestClassifier(4, max_depth=3).fit(X, SCORE > 1)
    assert svg_texts(embed(forest).to_svg()).count("weight 1/4") == 4


def test_a_rows_rule_is_written_out():
    table = pd.DataFrame({"dose": [0.001, 0.002, 0.002, 0.003, 0.003, 0.003, 0.003]})
    embedding = embed(CARTClassifier().fit(table, list("abbaaaa")))
    assert "0.0015 < dose ≤ 0.0025" in svg_texts(embedding.to_svg(row=table[1:2]))
    with pytest.raises(ValueError, match="row may hold 1 row, got 7"):
        embedding.to_svg(row=table)


@pytest.mark.parametrize(
    ("start", "step", "rule"),
    [
        (1_700_000_000, 1, "1700000009.5 < x[0] ≤ 1700000029.5"),
        (40.7, 1e-4, "40.70095 < x[0] ≤ 40.70295"),
        (0, 1 / 3, "3.167 ≤ x[0] ≤ 9.833"),
    ],
)
def test_thresholds_keep_the_digits_that_matter(start, step, rule):
    i = np.arange(40)
    model = CARTClassifier().fit(start + step * i[:, None], (i >= 10) & (i < 30))
    assert rule in svg_texts(embed(model).to_svg())


def test_missing_cells_are_mentioned_for_columns_that_had_some():
    texts = svg_texts(embed(MODELS["full"]()).to_svg(n_rules=12))
    assert any("size" in text and text.endswith("or missing") for text in texts)
    assert not any("age" in text and "missing" in text for text in texts)


def test_a_printed_rule_covers_the_rows_that_it_counts():
    table = pd.read_csv(data_file("tables/hypothyroid.csv.gz"))
    y = table.pop("target")
    texts = svg_texts(embed(CARTClassifier(max_depth=1).fit(table, y)).to_svg(n_labels=0))
    n_rows = ((table["TSH"] <= 6.05) | table["TSH"].isna()).sum()
    assert texts[texts.index("TSH ≤ 6.05 or missing") - 1].endswith(f" {n_rows:,} rows")


def test_or_missing_outlasts_long_names_and_levels():
    levels = [f"{k} " + "a very long level " * 9 for k in range(12)]
    table = pd.DataFrame({"W" * 300: [*levels, None] * 9})
    embedding = embed(CARTClassifier().fit(table, np.tile(np.arange(13) % 2, 9)))
    assert sum(text.endswith("or missing") for text in svg_texts(embedding.to_svg(n_labels=0))) == 1


def test_a_mark_for_missing_cells_is_explained():
    table = X[["age"]].mask(X["size"].isna(), -999)
    booster = library("xgboost").XGBRegressor(n_estimators=2, missing=-999.0).fit(table, SCORE)
    assert "A cell of −999 is missing in 1 column" in " ".join(svg_texts(embed(booster).to_svg()))


def test_the_agreement_is_printed_even_without_a_legend():
    tree = CARTClassifier(max_leaf_nodes=30).fit(X, SCORE > 1)
    share = (monotonic_tree(tree).predict(X) == tree.predict(X)).mean()
    assert f"on {share:.1%} of the rows" in embed(tree).to_svg(legend=False) and share < 0.99
    tree = MODELS["regression"]()
    score = r2_score(tree.predict(X), monotonic_tree(tree).predict(X))
    assert f"R²\xa0{score:.2f} " in embed(tree).to_svg(legend=False) and score < 0.9


def test_a_grid_has_the_agreement_of_each_tree_and_given_rows_of_the_whole():
    forest = RandomForestClassifier(2, max_depth=6, random_state=0).fit(X, SCORE > 1)
    texts = svg_texts(embed(forest).to_svg())
    assert {f"agreement {one.agreement():.1%}" for one in monotonic_tree(forest).trees} < set(texts)
    assert "whole" not in " ".join(texts)
    counted = embed(forest, X, SCORE > 1)
    share = (counted.model.predict(X) == forest.predict(X)).mean()
    assert f"ensemble has agreement {share:.1%}" in " ".join(svg_texts(counted.to_svg()))


@pytest.mark.parametrize("options", [{}, {"legend": False}, {"n_rules": 0}])
def test_smoothing_is_owned_up_to(options):
    assert "are smoothed" in embed(MODELS["small"]()).to_svg(**options)
    assert "smoothed" not in embed(MODELS["small"](), smoothing=0).to_svg(**options)
    assert "smoothed" not in embed(MODELS["regression"]()).to_svg(**options)


def test_weighted_shares_are_not_passed_off_as_shares_of_rows():
    y = SCORE > 2
    plain = CARTClassifier(max_depth=1).fit(X, y)
    assert (
        "weighted" not in embed(plain).to_svg() and "not of the rows" not in embed(plain).to_svg()
    )
    for model in (clone(plain).set_params(class_weight="balanced"), LogisticBoostClassifier(3)):
        embedding = embed(model.fit(X, y))
        assert "are weighted and smoothed" in embedding.to_svg(trees=-1, legend=False)
        assert "not of the rows" in " ".join(svg_texts(embedding.to_svg()))
        assert "not of the rows" in embedding.to_html()
        assert "not of the rows" not in embed(model, X, y).to_html()


def test_the_heaviest_edges_name_their_tests_and_point_at_them():
    embedding = embed(worked_example(), smoothing=0)
    bare = svg_texts(embedding.to_svg(n_rules=0, n_labels=0, legend=False))
    expected = [["x[0] ≤ 0"], ["x[1] ≤ 0"], ["x[0] > 0 or missing", "x[2] > 0 or missing"]]
    for n_labels in (1, 2, 3):
        ax = embedding.plot(n_rules=0, n_labels=n_labels, legend=False)
        labels = [text.get_text() for text in ax.texts if text.get_text() not in bare]
        assert labels == list(itertools.chain(*expected[:n_labels]))
    disk = embedding.disks[0]
    marks = [complex(*ring.center) / 1j for ring in ax.patches if ring.radius < 0.01]
    for mark, node in zip(marks, (1, 2, 4), strict=True):
        start, end = disk.points[[disk.parent[node], node]]
        legs = tempered.poincare_distance([start, mark, start], [mark, end, end], 1)
        assert legs[0] + legs[1] == pytest.approx(legs[2], abs=1e-4)


def test_each_disk_of_a_boosters_grid_names_a_test():
    table = X[["age", "size"]]
    booster = library("lightgbm").LGBMRegressor(n_estimators=60, verbose=-1).fit(table, SCORE)
    embedding = embed(booster)
    assert_texts_are_apart_and_inside(embedding.plot())
    texts = svg_texts(embedding.to_svg(trees=[0, 1, 2, 20, 40, 59]))
    titles = [place for place, text in enumerate(texts) if text.startswith("Tree ")]
    for start, end in itertools.pairwise([0, *titles]):
        assert any("age" in text or "size" in text for text in texts[start + 3 : end])


def test_a_large_tree_shows_its_heaviest_nodes_and_says_so():
    embedding = embed(MODELS["full"]())
    ax = embedding.plot(max_nodes=20, n_rules=0)
    n_nodes = embedding.model.node_count
    assert f"The heaviest 20 of {n_nodes} nodes." in " ".join(one.get_text() for one in ax.texts)
    assert max(len(one.get_offsets()) for one in ax.collections) == 20


def test_markup_stays_text(tmp_path):
    embedding = embed(markup_model()[0])
    embedding.to_svg(tmp_path / "disk.svg")
    svg = (tmp_path / "disk.svg").read_bytes()
    tags = {one.tag.partition("}")[2] for one in ElementTree.fromstring(svg).iter()}
    assert tags == {"svg", "desc", "rect", "circle", "path", "text"}
    ax = embedding.plot()
    for kind in ("png", "pdf"):
        ax.figure.savefig(io.BytesIO(), format=kind)
    for texts in (svg_texts(svg), [text.get_text() for text in ax.texts]):
        assert all(one in " ".join(texts) for one in [*MARKUP_COLUMNS, *MARKUP_LABELS])
        assert any(one in " ".join(texts) for one in MARKUP_LEVELS)
    labelled = svg_texts(embedding.to_svg(n_rules=0))
    assert any("</script><b>x</b>" in text for text in labelled)
    prior = " ".join(svg_texts(embed(markup_model()[0], center="prior").to_svg()))
    assert f"base rate ({MARKUP_LABELS[1]}: " in prior


def test_characters_that_xml_cannot_hold_are_escaped():
    table = pd.DataFrame({"a\x00\nb": [0, 1]})
    texts = svg_texts(embed(CARTClassifier().fit(table, ["\x1b", ""])).to_svg())
    assert {"a\\x00\\nb ≤ 0.5", "\\x1b", "''"} <= set(texts)


def test_svg_and_html_need_no_matplotlib():
    printed = run_python("""
        import sys
        sys.modules["matplotlib"] = None
        from treecore import CARTClassifier
        from treecore.hyperbolic import embed
        embedding = embed(CARTClassifier().fit([[0], [1]], [0, 1]))
        print(embedding.to_svg()[:4], embedding.to_html()[:9])
        try:
            embedding.plot()
        except ImportError as error:
            print(error)
    """)
    assert printed.startswith("<svg <!doctype")
    assert "'plot' extra" in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trees": 9}, "trees must be"),
        ({"trees": []}, "trees must be"),
        ({"n_rules": -1}, "n_rules must be"),
        ({"n_rules": 2}, "a single disk"),
        ({"n_labels": -1}, "n_labels must be"),
        ({"max_nodes": 0}, "max_nodes must be"),
        ({"ax": "left"}, "ax must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        embed(MODELS["boosting"]()).plot(**options)
