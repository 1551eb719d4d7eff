"""Diagrams are read back from their SVG, as a person would read them."""

import itertools
import operator
import re
from dataclasses import dataclass, field
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hyperbolic.examples import MARKUP_COLUMNS, MARKUP_LABELS, markup_model, mixed_table
from hypothesis import given
from hypothesis import strategies as st
from imported import library
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from random_trees import AWKWARD, random_tree
from sklearn.exceptions import NotFittedError
from sklearn.tree import DecisionTreeClassifier
from support import data_file, run_python

import treecore
from treecore import CARTClassifier, CARTRegressor, Tree, import_trees, plot_tree

X, SCORE = mixed_table(1500)
X["size"] = X["size"].round(2)
NUMBERS = X[["size", "age"]]
COMPARE = {"<": operator.lt, "≤": operator.le, ">": operator.gt, "≥": operator.ge}


@dataclass
class Card:
    box: tuple[float, float, float, float]
    parent: "Card | None" = None
    edge_width: float = 0
    verdict: str = ""
    above: list[str] = field(default_factory=list)
    below: list[str] = field(default_factory=list)
    bar: list[float] = field(default_factory=list)

    @property
    def condition(self):
        return " ".join(self.above)

    def amount(self, noun):
        found = re.search(rf"([\d,]+) {noun}", "|".join(self.below))
        return found and int(found[1].replace(",", ""))

    def holds(self, x, y, slack=0.02):
        left, top, width, height = self.box
        return -slack <= x - left <= width + slack and -slack <= y - top <= height + slack


def read(diagram):
    """The cards in the order drawn, and all text outside them."""
    cards, edges, other = [], [], []
    for element in ElementTree.fromstring(diagram.to_svg()):
        tag, get = element.tag.partition("}")[2], element.get
        if tag == "path" and "C" in get("d") and not cards:
            edges.append([*map(float, re.findall(r"[-\d.]+", get("d"))), get("stroke-width")])
        elif tag == "rect" and get("stroke-width") == "0.7":
            cards.append(Card(tuple(float(get(name)) for name in ("x", "y", "width", "height"))))
        elif tag == "rect" and cards and not get("stroke"):
            cards[-1].bar.append(float(get("width")))
        elif tag == "text" and cards and cards[-1].holds(float(get("x")), float(get("y"))):
            if get("font-weight"):
                cards[-1].verdict = element.text
            else:
                (cards[-1].below if cards[-1].verdict else cards[-1].above).append(element.text)
        elif tag == "text":
            other.append(element.text)
    for card, edge in zip(cards[1:], edges, strict=True):
        assert card.holds(*edge[6:8])
        [card.parent] = [one for one in cards if one.holds(*edge[:2])]
        card.edge_width = float(edge[8])
    return cards, " ".join(other)


def ends(cards):
    parents = {id(card.parent) for card in cards}
    return [card for card in cards if id(card) not in parents]


def meets(condition, table):
    if condition.endswith(" has no possible value"):
        return False
    text = condition.removesuffix(" or missing")
    low, low_sign, name, sign, operand = re.fullmatch(
        r"(?:(.+) ([<≤]) )?(\w+) ([<≤>≥=≠]|in|not in|is) (.+)", text
    ).groups()
    cells = table[name]
    if sign == "is":
        return cells.isna() if operand == "missing" else cells.notna()
    if sign in COMPARE:
        parse = pd.Timestamp if cells.dtype.kind == "M" else lambda x: float(x.replace("−", "-"))
        met = COMPARE[sign](cells, parse(operand))
        met &= COMPARE[low_sign](parse(low), cells) if low else True
    else:
        met = cells.isin(operand.strip("{}").split(", ")) == (sign in ("=", "in"))
    return met.where(cells.notna(), text != condition)


def covered(card, table):
    if card.parent is None:
        return pd.Series(True, table.index)
    return covered(card.parent, table) & meets(card.condition, table)


def assert_rules_cover_their_rows(diagram, table):
    cards, _ = read(diagram)
    assert len(cards) > 2
    assert [covered(card, table).sum() for card in cards] == [card.amount("row") for card in cards]


@pytest.mark.parametrize("name", ["CARTClassifier", "CARTRegressor", "ContextCARTRegressor"])
def test_the_printed_rules_cover_the_rows_that_they_count(name):
    model = getattr(treecore, name)().fit(X, SCORE if "Regressor" in name else SCORE > 1)
    assert_rules_cover_their_rows(plot_tree(model, max_leaves=60), X)


@pytest.mark.parametrize("name", ["GridCART", "InfCART", "RandomForest", "ContextForest"])
def test_so_do_those_of_other_models_on_rows_that_are_counted_anew(name):
    table = X[["town", "age"]]
    model = getattr(treecore, f"{name}Regressor")().fit(table[:900], SCORE[:900])
    assert_rules_cover_their_rows(plot_tree(import_trees(model, table), max_leaves=40), table)


@pytest.mark.parametrize("source", ["xgboost.XGBRegressor", "lightgbm.LGBMRegressor"])
def test_so_do_those_of_boosters_which_cut_beside_values(source):
    package, name = source.split(".")
    table = X.drop(columns="day").astype({"town": "category"}).assign(sign=np.sign(X["size"]))
    options = {"enable_categorical": True} if package == "xgboost" else {"verbose": -1}
    model = getattr(library(package), name)(n_estimators=3, **options)
    model.fit(table, SCORE + 3 * table["sign"].fillna(0))
    diagram = plot_tree(import_trees(model, table), tree=-1, max_leaves=64)
    assert_rules_cover_their_rows(diagram, table)
    assert "e−35" not in diagram.to_svg()


def test_missing_cells_that_go_with_the_crowd_are_named():
    table = pd.read_csv(data_file("tables/hypothyroid.csv.gz"))
    y = table.pop("target")
    model = CARTClassifier().fit(table, y)
    assert read(plot_tree(model))[0][1].condition == "TSH ≤ 6.05 or missing"
    assert_rules_cover_their_rows(plot_tree(model, max_leaves=99), table)


def test_missing_cells_are_left_out_only_where_there_were_none():
    table, y = pd.DataFrame({"dose": [1, 2, 3]}), [0, 1, 1]
    source = DecisionTreeClassifier().fit(table, y)
    for model, condition in (
        (CARTClassifier().fit(table, y), "dose > 1.5"),
        (source, "dose > 1.5 or missing"),
        (import_trees(source, table), "dose > 1.5"),
    ):
        assert read(plot_tree(model))[0][2].condition == condition


def test_unseen_levels_among_the_rows_counted_are_covered():
    model = CARTClassifier().fit(pd.DataFrame({"town": list("aabbb")}), [0, 0, 1, 1, 1])
    assert [card.condition for card in read(plot_tree(model))[0]] == ["", "town = a", "town = b"]
    later = pd.DataFrame({"town": list("aaabbbc")})
    assert_rules_cover_their_rows(plot_tree(import_trees(model, later)), later)


@pytest.mark.parametrize(
    ("cells", "condition"),
    [
        (pd.Categorical(["S", "M", "L"], ["S", "M", "L"], ordered=True), "S < c ≤ M"),
        (pd.to_timedelta([0, 2, 4], "h"), "1:00:00 < c ≤ 3:00:00"),
        (pd.to_timedelta([0, 2, 4], "ms"), "0.001 s < c ≤ 0.003 s"),
        (pd.date_range("2020-01-01", periods=3, freq="2D"), "2020-01-02 < c ≤ 2020-01-04"),
        (
            pd.date_range("2020-01-01 09:00", periods=3, freq="2D", tz="Asia/Tokyo"),
            "2020-01-02 UTC < c ≤ 2020-01-04 UTC",
        ),
        (["false", "true", "false"], "c = True"),
        ([-3, -1, 1], "−2 < c ≤ 0"),
    ],
)
def test_conditions_are_merged_and_in_the_columns_own_terms(cells, condition):
    model = CARTClassifier().fit(pd.DataFrame({"c": cells}), ["no", "yes", "no"])
    cards, _ = read(plot_tree(model))
    assert [card.condition for card in ends(cards) if card.verdict == "yes"] == [condition]


def test_a_comma_in_a_level_does_not_make_it_two():
    table = pd.DataFrame({"c": ["a, b", "c", "d", "e", "f", "g"]})
    cards, _ = read(plot_tree(CARTClassifier().fit(table, [0, 0, 1, 1, 1, 1])))
    assert cards[1].condition == "c in {“a, b”, c}"


def test_rounding_is_admitted():
    for step, is_rounded in ((0.5, False), (1 / 3, True)):
        model = CARTClassifier().fit([[0], [step]], [0, 1])
        assert ("Bounds are rounded" in read(plot_tree(model))[1]) == is_rounded


@pytest.mark.parametrize("n_classes", [2, 6])
def test_shares_bars_and_widths_are_those_of_the_weighted_rows(n_classes):
    y, weights = pd.qcut(SCORE, n_classes, labels=False), X["age"].to_numpy() / 10
    cards, notes = read(plot_tree(CARTClassifier(min_samples_leaf=9).fit(X, y, weights)))
    assert "follow the weight" in notes
    for card in cards:
        totals = np.bincount(y, weights * covered(card, X))
        shares = totals / totals.sum()
        assert card.verdict == f"class {shares.argmax()}"
        assert float(card.below[0][:-1]) == pytest.approx(100 * shares.max(), abs=0.051)
        assert np.divide(card.bar, sum(card.bar)) == pytest.approx(shares[shares > 0], abs=1e-3)
        if card.parent:
            share = totals.sum() / weights.sum()
            assert card.edge_width == pytest.approx(0.5 + 12.5 * share, abs=0.01)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-9, 0), (1, 1e7), (1e150, 0)])
def test_means_keep_the_digits_that_tell_them_apart(scale, shift):
    y = scale * SCORE + shift
    for card in read(plot_tree(CARTRegressor(max_depth=3).fit(X, y)))[0]:
        mean = y[covered(card, X)].mean()
        assert float(card.verdict.replace("−", "-")) == pytest.approx(mean, abs=scale / 50, rel=0)


def test_a_boosters_numbers_add_up_to_its_log_odds():
    model = treecore.LogisticBoostClassifier(3).fit(X, np.where(SCORE > 1, "yes", "no"))
    total = 0
    for tree in range(3):
        cards, notes = read(plot_tree(model, tree=tree, max_leaves=99))
        assert f"Tree {tree} (3 in all)" in notes and "adds to the log-odds of yes" in notes
        total += sum(float(end.verdict.replace("−", "-")) * covered(end, X) for end in ends(cards))
    np.testing.assert_allclose(total, model.decision_function(X), atol=0.02)


def test_a_tree_of_one_class_names_it_and_shows_the_rows_counted():
    y = np.array(["low", "mid", "top"])[np.digitize(SCORE, [0, 2])]
    model = treecore.LogisticBoostClassifier(2).fit(X, y)
    cards, notes = read(plot_tree(import_trees(model, X, y), tree=4))
    assert "raw score of mid" in notes
    for card in cards:
        counts = np.unique(y[covered(card, X)], return_counts=True)[1]
        assert np.divide(card.bar, sum(card.bar)) == pytest.approx(counts / sum(counts), abs=1e-3)


def test_the_verdict_is_the_models_and_the_share_that_of_the_rows_counted():
    model = CARTClassifier().fit([[0], [1]], ["no", "yes"])
    counted = import_trees(model, [[0]] * 4, ["no", "yes", "yes", "yes"])
    (_, left, right), notes = read(plot_tree(counted))
    assert (left.verdict, left.below) == ("no", ["25.0%", "4 rows"])
    assert (right.verdict, right.below, right.bar) == ("yes", ["0 rows"], [])
    assert "among the rows counted" in notes


def test_leaves_with_a_score_for_each_class():
    y = np.array(["low", "mid", "top"])[np.digitize(SCORE, [0, 2])]
    options = {"iterations": 1, "depth": 2, "verbose": 0, "allow_writing_files": False}
    model = library("catboost").CatBoostClassifier(**options).fit(NUMBERS, y)
    for card in ends(read(plot_tree(model))[0]):
        assert set(model.predict(NUMBERS[covered(card, NUMBERS)]).ravel()) <= {card.verdict}


def test_output_picks_a_target():
    rows = [[0], [1]]
    classifier = CARTClassifier().fit(rows, [["a", "x"], ["b", "x"]])
    regressor = CARTRegressor().fit(rows, [[1, 30], [2, 50]])
    for model, output, title, verdicts in (
        (classifier, 0, "Target 0", ["a", "b"]),
        (classifier, 1, "Target 1", ["x", "x"]),
        (regressor, 1, "Output 1", ["30", "50"]),
    ):
        cards, notes = read(plot_tree(model, output=output))
        assert [card.verdict for card in cards[1:]] == verdicts and notes.startswith(title)


def test_names_can_be_given():
    model = CARTClassifier().fit([[0, 0], [0, 1]], [0, 1])
    names = {"feature_names": pd.Index(["a", "b"]), "class_names": np.array(["no", "yes"])}
    _, left, _ = read(plot_tree(model, **names))[0]
    assert (left.condition, left.verdict) == ("b ≤ 0.5", "no")


@given(st.integers(0, 60), st.integers(0, 9), st.integers(1, 40), st.booleans(), st.booleans())
def test_any_tree_is_folded_with_its_size_and_no_boxes_meet(n_splits, depth, most, chain, turned):
    rng = np.random.default_rng(n_splits)
    tree = random_tree(rng, n_splits, 3, AWKWARD, np.arange(70), 0.3, chain)
    orientation = "right" if turned else "down"
    cards, _ = read(plot_tree(tree, max_depth=depth, max_leaves=most, orientation=orientation))
    assert sum(card.amount("leaves") or 1 for card in ends(cards)) == tree.n_leaves
    depths = treecore.tree.arrays_of(tree).depths()
    assert len(cards) == min(2 * most - 1, (depths <= depth).sum())
    for one, other in itertools.combinations(cards, 2):
        (x, y, width, height), (u, v, across, down) = one.box, other.box
        assert max(u - x - width, x - u - across, v - y - height, y - v - down) > 6
    assert all(card.box[not turned] > card.parent.box[not turned] for card in cards[1:])


def test_the_branch_whose_leaves_differ_most_is_opened_first():
    y = [0, 0.1] * 4 + [100, 200]
    cards, _ = read(plot_tree(CARTRegressor().fit(np.arange(10)[:, None], y), max_leaves=3))
    assert [card.below for card in ends(cards)] == [
        ["8 rows", "8 leaves folded"],
        ["1 row"],
        ["1 row"],
    ]


def test_by_default_a_small_tree_is_whole_and_a_large_one_fits_a_page():
    assert len(read(plot_tree(CARTRegressor(max_depth=4).fit(X, SCORE)))[0]) == 31
    model = CARTRegressor().fit(X, SCORE)
    size = ElementTree.fromstring(plot_tree(model).to_svg()).get("viewBox").split()[2:]
    assert all(sorted(map(float, size)) < np.array([9.3, 12.3]) * 72)
    assert len(read(plot_tree(model, max_depth=6))[0]) > 100


LONG = X.rename(columns=lambda name: f"{name} " + "WM measured at the second visit " * 4)
LONG.iloc[:, 1] = X["town"] + " W" * 40
MODELS = {
    "one node": lambda: CARTClassifier().fit(X, SCORE > 99),
    "mixed leaves": lambda: CARTClassifier(min_samples_leaf=10).fit(X, SCORE > 1),
    "full": lambda: CARTClassifier().fit(X, SCORE > 1),
    "regression": lambda: CARTRegressor().fit(X, SCORE * 1e6),
    "40 classes": lambda: CARTClassifier().fit(X, X["age"] % 40),
    "long names": lambda: CARTClassifier().fit(LONG, np.where(SCORE > 1, "W" * 90, "no " * 40)),
    "chain": lambda: CARTClassifier().fit(np.arange(3000)[:, None], np.arange(3000) % 2),
    "markup": lambda: markup_model()[0],
}


@pytest.mark.slow
@pytest.mark.usefixtures("no_windows")
@pytest.mark.parametrize("size", [None, (3, 5)])
@pytest.mark.parametrize("name", MODELS)
def test_in_matplotlib_no_text_meets_another_or_leaves_the_picture(name, size):
    diagram = plot_tree(MODELS[name]())
    ax = diagram.plot(size and Figure(figsize=size, dpi=400).subplots())
    FigureCanvasAgg(ax.figure).draw()
    boxes = [(text.get_text(), text.get_window_extent()) for text in ax.texts]
    frame = ax.get_window_extent().padded(1)
    assert all(frame.contains(*box.min) and frame.contains(*box.max) for _, box in boxes)
    for (one, box), (other, other_box) in itertools.combinations(boxes, 2):
        assert not box.padded(-0.5).overlaps(other_box.padded(-0.5)), (one, other)
    if size is None:
        texts = ElementTree.fromstring(diagram.to_svg()).iterfind("{*}text")
        assert [text for text, _ in boxes] == [one.text for one in texts]


def test_markup_stays_text():
    diagram = plot_tree(markup_model()[0])
    cards, notes = read(diagram)
    tags = {
        one.tag.partition("}")[2] for one in ElementTree.fromstring(diagram._repr_svg_()).iter()
    }
    assert tags == {"svg", "desc", "rect", "path", "text"}
    assert {card.verdict for card in cards} == set(MARKUP_LABELS)
    assert all(label in notes for label in MARKUP_LABELS)
    assert all(any(name in card.condition for card in cards) for name in MARKUP_COLUMNS)
    model = CARTClassifier().fit([[0], [1]], ["\x00\ud800", "a\nb"])
    _, left, right = read(plot_tree(model, feature_names=["\x1b\ufffe"]))[0]
    assert (left.verdict, right.verdict) == (r"\x00\ud800", r"a\nb")


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_weighted_shares_are_called_so(class_weight):
    model = CARTClassifier(class_weight=class_weight).fit([[0], [0], [0], [1]], [0, 0, 1, 0])
    assert ("not of the rows" in read(plot_tree(model))[1]) == bool(class_weight)


def test_a_tree_without_counts_claims_none():
    arrays = {"children_left": [1, -1, -1], "children_right": [2, -1, -1], "feature": [0] * 3}
    cards, notes = read(plot_tree(Tree(**arrays, threshold=[0] * 3, value=[2, 1, 3])))
    assert [(card.verdict, card.below) for card in cards] == [("2", []), ("1", []), ("3", [])]
    assert "Edge widths" not in notes


@pytest.mark.slow
def test_svg_needs_no_matplotlib(tmp_path):
    run_python(f"""
        import sys, treecore
        model = treecore.CARTClassifier().fit([[0], [1]], ["é", "b"])
        assert treecore.plot_tree(model).to_svg({str(tmp_path / "tree.svg")!r}) is None
        assert "matplotlib" not in sys.modules
    """)
    assert ">é</text>" in (tmp_path / "tree.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "option",
    [
        {"tree": 1},
        {"tree": [0]},
        {"max_depth": -1},
        {"max_leaves": 0},
        {"max_leaves": 5000},
        {"output": 1},
        {"orientation": "up"},
        {"feature_names": "x"},
        {"feature_names": ["a", "b"]},
        {"class_names": ["a"]},
        {"class_names": {0: "a", 1: "b"}},
    ],
)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} must"):
        plot_tree(CARTClassifier().fit([[0], [1]], [0, 1]), **option)


def test_only_fitted_tree_models_are_drawn():
    with pytest.raises(NotFittedError):
        plot_tree(CARTClassifier())
    with pytest.raises(TypeError, match="Cannot read trees from TreeNTKClassifier"):
        plot_tree(treecore.TreeNTKClassifier())
