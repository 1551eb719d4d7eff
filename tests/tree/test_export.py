import ast
import math
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imported import assert_close, frame, library, numbers, probes, with_unseen
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.tree import DecisionTreeClassifier

from treecore import CARTClassifier, CARTRegressor, RandomForestRegressor
from treecore._core.tables import Schema
from treecore.tree import Link, Tree, export_text, import_trees, make_ensemble

LITERAL = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
RULE = re.compile(
    rf"(?P<floor>floor\()?(?P<name>{LITERAL}|[^ )]+)\)? "
    r"(?P<operator><=|>=|<|>|in|not in|is missing|is not missing) ?(?P<operand>.*?)"
    r"(?: or is unseen)?(?P<missing> or is missing)?"
)


def meets(rule, row):
    """Read a line as a person would, knowing nothing of the tree."""
    parts = RULE.fullmatch(rule)
    name, operator, operand = parts["name"], parts["operator"], parts["operand"]
    cell = row[ast.literal_eval(name) if name[0] in "'\"" else name]
    if pd.isna(cell):
        return operator == "is missing" or bool(parts["missing"])
    if operator.startswith("is"):
        return operator == "is not missing"
    if operator.endswith("in"):
        cell = np.floor(cell) if parts["floor"] else cell
        return (cell in ast.literal_eval(operand)) == (operator == "in")
    bound = np.datetime64(operand, "us") if re.match(r"\d{4}-\d\d-", operand) else float(operand)
    return {"<=": cell <= bound, ">": cell > bound, "<": cell < bound, ">=": cell >= bound}[
        operator
    ]


def parse(text):
    """For each tree, nested lists of (line, the lines under it, the number of its leaf)."""
    trees = []
    for block in text.split("\n\n"):
        lines = [line for line in block.splitlines() if not line.startswith("#")]
        open_lists, n_leaves = [[]], 0
        for line in lines:
            rule = line.lstrip("| ")
            del open_lists[(len(line) - len(rule)) // 4 + 1 :]
            open_lists[-1].append((rule, below := [], n_leaves))
            open_lists.append(below)
            n_leaves += rule.startswith("->")
        trees += [open_lists[0]] if lines else []
    return trees


def follow(lines, row):
    while not lines[0][0].startswith("->"):
        ((_, lines, _),) = [line for line in lines if meets(line[0], row)]
    return lines[0]


def as_rows(X):
    if isinstance(X, pd.DataFrame):
        return X.to_dict("records")
    return [{f"x[{j}]": cell for j, cell in enumerate(row)} for row in X]


def assert_text_routes(model, X, **options):
    ensemble, rows = import_trees(model), as_rows(X)
    parsed = parse(export_text(model, **options))
    for lines, tree, leaves in zip(parsed, ensemble.trees, ensemble.apply(X).T, strict=True):
        numbered = np.flatnonzero(tree.children_left < 0)
        assert [numbered[follow(lines, row)[2]] for row in rows] == leaves.tolist()


def stump(threshold=0.0, **more):
    return Tree(
        children_left=[1, -1, -1],
        children_right=[2, -1, -1],
        feature=[0, 0, 0],
        threshold=[threshold, 0, 0],
        value=[0, 1, 2],
        **more,
    )


@given(st.floats(allow_nan=False), st.booleans())
def test_any_threshold_is_printed_exactly(threshold, missing_left):
    around = [math.nextafter(threshold, far) for far in (-math.inf, threshold, math.inf)]
    tree = stump(threshold, missing_go_to_left=[missing_left, 0, 0])
    assert_text_routes(tree, np.array([[*around, np.nan, np.inf, -np.inf]]).T)


@given(st.sets(st.integers(0, 70), max_size=4), st.booleans(), st.booleans())
def test_sets_of_bare_codes(codes, listed_left, missing_left):
    tree = stump(
        categories={0: np.array(list(codes), dtype=int)},
        categories_go_left=[listed_left, 0, 0],
        missing_go_to_left=[missing_left, 0, 0],
    )
    assert_text_routes(tree, np.array([[*np.arange(-1, 72, 0.5), np.nan, np.inf]]).T)


@given(st.floats(-3e16, 2.5e17) | st.floats(-10, 10))
def test_dates_are_cut_at_the_same_microsecond(threshold):
    model = make_ensemble([stump(threshold)], Schema(1, ["day"], dates=[0]), Link())
    ticks = int(threshold) + np.arange(-40, 40)
    assert_text_routes(model, pd.DataFrame({"day": ticks.astype("datetime64[us]")}))


@given(st.text(min_size=1), st.lists(st.text(), min_size=3, max_size=3, unique=True))
def test_any_name_and_levels_stay_text(name, levels):
    name += "' or is missing\n"[: len(levels[0]) * 5]
    tree = stump(categories={0: [0, 2]})
    model = make_ensemble([tree], Schema(1, [name], {0: levels}), Link())
    assert len(export_text(model).splitlines()) == 4
    assert_text_routes(model, pd.DataFrame({name: np.array([*levels, "new", None], dtype=object)}))


def test_the_layout():
    tree = Tree(
        children_left=[1, -1, 3, -1, -1],
        children_right=[2, -1, 4, -1, -1],
        feature=[0, 0, 1, 0, 0],
        threshold=[0.0015, 0, 0, 0, 0],
        missing_go_to_left=[1, 0, 0, 0, 0],
        categories={2: [0, 2]},
        value=[[[0.5, 0.5]], [[1, 0]], [[0.25, 0.75]], [[0, 1]], [[1 / 3, 2 / 3]]],
        n_node_samples=[6, 2, 4, 1, 3],
    )
    schema = Schema(2, ["dose [mg], t<5", "town"], {1: ["Bern", "Oslo", "</script>"]})
    model = make_ensemble([tree], schema, Link(classes=(np.array(["no", "it's\nso"]),)))
    assert export_text(model).splitlines() == [
        "'dose [mg], t<5' <= 0.0015 or is missing",
        "|   -> 'no', p = 1 (2 rows)",
        "'dose [mg], t<5' > 0.0015",
        "|   town in {'Bern', '</script>'}",
        """|   |   -> "it's\\nso", p = 1 (1 row)""",
        "|   town not in {'Bern', '</script>'} or is unseen or is missing",
        """|   |   -> "it's\\nso", p = 0.6667 (3 rows)""",
    ]


def test_a_split_on_missingness_says_so():
    X = pd.DataFrame({"年齢": [5.0] * 20 + [np.nan] * 20})
    lines = export_text(CARTClassifier().fit(X, [1] * 20 + [3] * 20)).splitlines()
    assert dict(zip(lines[::2], lines[1::2], strict=True)) == {
        "年齢 is not missing": "|   -> 1, p = 1 (20 rows)",
        "年齢 is missing": "|   -> 3, p = 1 (20 rows)",
    }


def test_dates_print_as_dates():
    X = pd.DataFrame({"day": ["2024-03-01", "2024-03-03", "2024-03-04"]})
    text = export_text(CARTRegressor().fit(X, [0, 10, 11]))
    assert re.findall(r"day <= (\S+)", text) == ["2024-03-02", "2024-03-03T12:00"]


def test_a_forest_on_a_mixed_frame():
    X, y = frame()
    X["day"] = pd.to_datetime(y * 1e6 + 1.7e9, unit="s").as_unit("us").where(X.index % 6 > 0)
    model = RandomForestRegressor(3, max_depth=6, max_features=1, random_state=0).fit(X, y)
    assert export_text(model).startswith("# raw = the sum of the trees / 3\n\n# tree 0\n")
    assert_text_routes(model, with_unseen(X)[:200])


def test_imported_models():
    X, y = numbers("words")
    model = DecisionTreeClassifier(max_depth=4, random_state=0).fit(X, y)
    assert_text_routes(model, probes(import_trees(model), X))
    X, y = frame()
    assert_text_routes(HistGradientBoostingRegressor(max_iter=2).fit(X, y), with_unseen(X)[:200])


def test_the_text_of_a_booster_gives_its_scores():
    X, y = numbers("words", nan=False)
    model = GradientBoostingClassifier(n_estimators=2, random_state=0).fit(X, y)
    text = export_text(model)
    assert "# probability of 'high', 'low', 'mid' = softmax(raw)\n" in text
    raw = np.tile(ast.literal_eval(re.match(r"# raw = (\[.*\]) \+ the sum", text)[1]), (50, 1))
    for lines, output in zip(parse(text), re.findall(r"added to raw\[(\d)\]", text), strict=True):
        raw[:, int(output)] += [float(follow(lines, row)[0].split()[1]) for row in as_rows(X[:50])]
    assert_close(raw, model.decision_function(X[:50]))


def test_marks_for_missing_values_are_stated():
    X, y = numbers()
    model = library("xgboost").XGBRegressor(n_estimators=1, missing=-999, n_jobs=1).fit(X, y)
    low, high = re.search(r"from (\S+) to (\S+) count as missing", export_text(model)).groups()
    assert np.float32(low) == np.float32(high) == -999


def test_several_targets_and_a_single_leaf():
    model = CARTClassifier().fit([[0]] * 4, [["a", "x"]] * 3 + [["b", "x"]])
    assert export_text(model) == "-> 'a', p = 0.75; 'x', p = 1 (4 rows)\n"
    assert (
        export_text(CARTRegressor().fit([[0]], [[1e9 + 0.5, 2]]))
        == "-> [1000000000.5, 2] (1 row)\n"
    )


def test_depth_2999():
    X = np.arange(3000.0)[:, None]
    model = CARTClassifier().fit(X, np.arange(3000) % 2)
    assert model.get_depth() == 2999
    assert_text_routes(model, X[[0, 1, 1500, 2998, 2999]])


def test_an_unfitted_model_is_refused():
    with pytest.raises(NotFittedError):
        export_text(CARTRegressor())


@given(st.floats(-50, 50), st.integers(0, 3))
def test_rounded_rules_are_exact_for_cells_of_as_many_decimals(threshold, decimals):
    cells = (round(threshold * 10**decimals) + np.arange(-2, 3)) / 10**decimals
    assert_text_routes(stump(threshold), cells[:, None], decimals=decimals)
    assert not re.search(
        rf"\.\d{{{decimals + 1}}}", export_text(stump(threshold), decimals=decimals)
    )


def test_xgboost_cuts_below_a_value_and_rounded_rules_say_so():
    X = np.arange(60.0)[:, None]
    model = library("xgboost").XGBRegressor(n_estimators=1, max_depth=1).fit(X, X[:, 0] >= 30)
    lines = export_text(model, decimals=2).splitlines()
    assert lines[:3] == ["# raw = 0.5 + the sum of the trees", "x[0] < 30", "|   -> -0.15"]


def test_deep_branches_are_folded_with_their_size():
    X, y = np.arange(9)[:, None], list("aaaabbcbc")
    model = CARTClassifier().fit(X, y)
    assert export_text(model, max_depth=1, decimals=1).splitlines() == [
        "x[0] <= 3.5",
        "|   -> 'a', p = 1 (4 rows)",
        "x[0] > 3.5 or is missing",
        "|   ... 4 leaves: 'b', p = 0.6 (5 rows)",
    ]
    assert export_text(model, max_depth=0) == "... 5 leaves: 'a', p = 0.4444 (9 rows)\n"
    assert export_text(model, max_depth=model.get_depth()) == export_text(model)


@pytest.mark.parametrize("max_depth", range(6))
def test_every_leaf_is_printed_or_counted(max_depth):
    rng = np.random.default_rng(0)
    model = CARTRegressor().fit(rng.random((60, 2)), rng.random(60))
    text = export_text(model, max_depth=max_depth)
    assert text.count("->") + sum(map(int, re.findall(r"(\d+) leaves", text))) == 60
    assert max(line.count("|") for line in text.splitlines()) == max_depth


@pytest.mark.parametrize("option", ["max_depth", "decimals"])
@pytest.mark.parametrize("value", [-1, 1.5, "2", True])
def test_bad_options_are_named(option, value):
    with pytest.raises(ValueError, match=option):
        export_text(stump(), **{option: value})
