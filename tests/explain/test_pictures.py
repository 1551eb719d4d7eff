import io
import itertools
from dataclasses import replace
from functools import partial

import matplotlib
import numpy as np
import pandas as pd
import pytest
from explain.results import (
    AGE,
    CLOCK,
    DAY,
    JOB,
    JOINED,
    NEW_YEAR,
    PAID,
    SIZE,
    WAIT,
    attributions,
    classes,
    dependence,
    interactions,
    levels,
    mixed,
)
from matplotlib import dates, pyplot
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.text import Text
from support import run_python

from treecore import CARTClassifier, explain
from treecore._core.tables import DATE, ColumnType
from treecore.explain._features import Feature
from treecore.explain._results import Outputs
from treecore.explain._show._outputs import choose
from treecore.explain._show._panel import Panel

NAN, INF = np.nan, np.inf
ABC = classes(*"abc")

pytestmark = pytest.mark.usefixtures("no_windows")


def texts(artists):
    return [artist.get_text() for artist in artists]


def widths(ax):
    return [bar.get_width() for bar in ax.patches]


def series(ax):
    """The lines in data coordinates, which leaves out rugs and dividers."""
    return [line.get_xydata() for line in ax.lines if line.get_transform() is ax.transData]


def dots(ax):
    return np.vstack([collection.get_offsets() for collection in ax.collections])


def drawn_texts(figure, monkeypatch):
    """Each text that a drawing of the figure writes, with its box."""
    boxes, draw = {}, Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text():
            boxes[text] = text.get_window_extent(renderer)

    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", record)
        figure.draw(RendererAgg(*map(int, figure.bbox.size), figure.dpi))
    return boxes


def assert_legible(figure, monkeypatch):
    boxes = drawn_texts(figure, monkeypatch)
    for text, box in boxes.items():
        assert all(figure.bbox.padded(1).contains(*corner) for corner in box.corners()), text
    # A box is taller than its ink.
    for (one, box), (other, second) in itertools.combinations(boxes.items(), 2):
        assert not box.padded(-1).overlaps(second.padded(-1)), (one, other)
    return texts(boxes)


@pytest.mark.parametrize(
    ("outputs", "output", "position"),
    [
        (classes("no", "yes"), None, 1),
        (classes("no", "yes"), "no", 0),
        (ABC, None, None),
        (ABC, -1, 2),
        (classes(1, 2, 3), 1, 0),
        (classes(1, 2, 3), np.int64(3), 2),
        (classes(1, 2, 3), "2", 1),
        (classes(1.0, 2.0), 1, 0),
        (classes(-1, 1), -1, 0),
        (classes(False, True), np.False_, 0),
        (classes(True), 1, 0),
        (classes("a\\nb", "c"), "a\nb", 0),
        (classes("target 0: 1", "target 1: 1"), None, None),
        (Outputs(["output 0", "output 1"], "prediction", False), None, None),
        (Outputs(["output 0", "output 1"], "prediction", False), 1, 1),
    ],
)
def test_an_output_is_picked_by_label_or_position(outputs, output, position):
    assert choose(outputs, output) == position


@pytest.mark.parametrize(
    ("outputs", "output", "remedy"),
    [
        (classes(1, 2, 3), 0, "never a position"),
        (classes(0, 1), -1, "never a position"),
        (classes("target 0: 1", "target 0: 2"), 1, "never a position"),
        (classes(1), 0, "that class alone"),
        (classes(True), 0, "that class alone"),
        (ABC, 3, "from 0 to 2"),
        (ABC, True, "'a', 'b', 'c'"),
        (ABC, [0, 1], "'a', 'b', 'c'"),
    ],
)
def test_a_doubtful_output_is_refused(outputs, output, remedy):
    with pytest.raises(ValueError, match=f"output must be .*{remedy}.*got"):
        mixed(2, outputs).plot(output=output)


def test_bad_arguments_are_named_and_leave_no_figure():
    for row in (5, -6, 1.0, True, "a"):
        with pytest.raises(ValueError, match="row must be an integer from -5 to 4, or None"):
            mixed(5).plot(row)
    with pytest.raises(ValueError, match="max_features"):
        mixed(5).plot(max_features=0)
    with pytest.raises(ValueError, match="max_pairs"):
        interactions([], [], []).plot(max_pairs=0)
    with pytest.raises(TypeError, match=r"ax must be one .* got list"):
        dependence([AGE], [[1, 2]]).plot(ax=[])
    assert not pyplot.get_fignums()


@pytest.mark.slow
def test_importing_loads_neither_matplotlib_nor_shap():
    code = "import sys, treecore.explain; print({'matplotlib', 'shap'} & {*sys.modules})"
    assert run_python(code).strip() == "set()"


def test_a_summary_has_each_rows_value_and_sums_the_rest():
    result = mixed(12)
    ax = result.plot(max_features=2)
    assert texts(ax.get_yticklabels()) == ["age", "job", "5 other features"]
    assert ax.get_xlabel() == "Shapley value (prediction)"
    x, y = dots(ax).T
    values = result.values[:, :, 0]
    for line, swarm in enumerate([values[:, 0], values[:, 1], values[:, 2:].sum(axis=1)]):
        np.testing.assert_allclose(np.sort(x[np.rint(y) == line]), np.sort(swarm))


def test_a_summary_shades_by_rank_and_sets_missing_cells_apart():
    ax = attributions([[1], [2], [3], [4]], [[5], [6], [1e9], [NAN]], [AGE]).plot()
    ranked, missing = ax.collections
    colors = ranked.get_facecolors()[np.argsort(ranked.get_offsets()[:, 0])]
    np.testing.assert_allclose(colors, matplotlib.colormaps["plasma"]([0, 0.425, 0.85]))
    assert missing.get_offsets().tolist() == [[4, 0]]
    assert texts(ax.get_legend().get_texts()) == ["low value", "high value", "missing"]


def test_a_summary_names_the_common_levels_that_pull_most():
    codes = np.r_[np.arange(300) % 3, 3]
    ax = attributions(
        np.array([1, -2, 0.5, 9])[codes, None], codes[:, None], [levels("j", 4)]
    ).plot()
    assert texts(ax.texts) == ["j 1", "j 0"]
    assert [set(one.get_offsets()[:, 0]) for one in ax.collections] == [{0.5, 9}, {-2}, {1}]
    assert texts(ax.get_legend().get_texts()) == ["other levels"]


def test_a_summary_of_many_rows_is_light_and_keeps_the_rare_ones():
    values = np.random.default_rng(0).normal(size=(100_000, 1))
    cells = values.copy()
    values[7], cells[8] = 9, NAN
    result = attributions(values, cells, [AGE])
    drawn = dots(result.plot())
    assert 300 < len(drawn) < 1000
    assert {9, values[8, 0], values.min()} <= set(drawn[:, 0])
    assert abs(drawn[:, 1]).max() < 0.5
    np.testing.assert_array_equal(drawn, dots(result.plot()))


def test_a_summary_of_several_outputs_has_bars():
    result = attributions([[[1, -2, 3]], [[-3, 0, 3]]], [[0], [1]], [AGE], ABC)
    ax = result.plot()
    assert [(bar.get_x(), bar.get_width()) for bar in ax.patches] == [(0, 2), (2, 1), (3, 3)]
    assert texts(ax.get_legend().get_texts()) == ["class a", "class b", "class c"]
    assert sorted(dots(result.plot(output="b"))[:, 0]) == [-2, 0]
    ax = attributions(np.ones((1, 1, 9)), [[0]], [AGE], classes(*range(9))).plot()
    assert widths(ax) == [9]
    assert "summed over 9 classes" in ax.get_xlabel()


def test_a_waterfall_steps_from_the_base_to_the_score():
    result = attributions(
        [[0] * 4, [1, -4, 0.5, 0.25]], [[30, 1, 0, 0]] * 2, [AGE, JOB, SIZE, PAID]
    )
    ax = result.plot(-1, max_features=2)
    labels = ["base value", "job = cook", "age = 30", "2 other features", "row 1"]
    assert texts(ax.get_yticklabels()) == labels
    assert [(bar.get_x(), bar.get_width()) for bar in ax.patches] == [(10, -4), (6, 1), (7, 0.75)]
    assert texts(ax.texts) == ["10.00", "−4.00", "+1.00", "+0.75", "7.75"]
    assert series(ax)[0].tolist() == [[10, 0], [7.75, 4]]


def test_a_waterfall_writes_the_users_cells():
    assert set(texts(mixed().plot(0).get_yticklabels())[1:-1]) == {
        "age = 41.5",
        "job = judge",
        "size = M",
        "joined = 2020-01-01",
        "wait = 1 day, 1:01:01",
        "clock = 12:30:00",
        "paid = True",
    }
    assert all(one.endswith("= missing") for one in texts(mixed().plot(1).get_yticklabels())[1:-1])


def test_a_waterfall_does_not_claim_that_banzhaf_values_add_up():
    ax = attributions([[2]], [[30]], [AGE], index="banzhaf", excess=-0.5).plot(0)
    assert texts(ax.get_yticklabels())[-2] == "not attributed"
    assert widths(ax) == [2, -0.5]
    assert texts(ax.texts)[-1] == "11.50"
    assert "Banzhaf" in ax.get_xlabel()


def test_a_waterfall_of_several_classes_names_the_highest():
    ax = attributions([[[1, 3, -4]]], [[30]], [AGE], ABC).plot(0)
    assert widths(ax) == [3]
    assert ax.get_xlabel().startswith("probability of class b")


def test_a_curve_sorts_its_grid_and_sets_odd_points_apart():
    points, values = [3, NAN, 1, INF, 3, 2, -INF], [30, 7, 10, 8, 30, 20, 9]
    ax = dependence([AGE], [points], values, deciles=[[0, 1.5, 2.5]]).plot()
    line, apart = series(ax)
    assert line.tolist() == [[1, 10], [2, 20], [3, 30]]
    assert apart[:, 1].tolist() == [9, 8, 7]
    assert apart[0, 0] < 1 and 3 < apart[1, 0] < apart[2, 0] < ax.get_xlim()[1]
    assert ax.get_xticks(minor=True).tolist() == apart[:, 0].tolist()
    assert texts(ax.get_xticklabels(minor=True)) == ["−∞", "∞", "missing"]
    assert ax.get_xticks().tolist() == [1, 2, 3]
    assert ax.lines[0].get_xdata().tolist() == [1.5, 2.5]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("age", "mean prediction")


def test_dates_durations_and_times_have_their_own_scales():
    ax = dependence([JOINED], [NEW_YEAR + DAY * np.array([0, 100])]).plot()
    assert series(ax)[0][0, 0] == dates.date2num(np.datetime64("2020-01-01"))
    assert texts(ax.get_xticklabels()) == ["2020-01", "2020-02", "2020-03", "2020-04"]
    zoned = Feature("at", ColumnType(DATE, "Asia/Tokyo"))
    ax = dependence([zoned], [[NEW_YEAR, NEW_YEAR + DAY / 4]]).plot()
    assert texts(ax.get_xticklabels())[0] == "09:00\n2020-01-01"
    assert ax.get_xlabel() == "at (Asia/Tokyo)"
    ax = dependence([WAIT], [[60, 600]]).plot()
    assert (ax.get_xlabel(), series(ax)[0][:, 0].tolist()) == ("wait (minutes)", [1, 10])
    assert "12:00" in texts(dependence([CLOCK], [[0, 86000]]).plot().get_xticklabels())


def test_ordered_levels_keep_their_order_and_others_go_by_value():
    ax = dependence([SIZE], [[2, NAN, 0, 1]], [5, 6, 7, 4]).plot()
    assert texts(ax.get_xticklabels()) == ["S", "M", "L", "missing"]
    assert [line[:, 1].tolist() for line in series(ax)] == [[7, 4, 5], [6]]
    ax = dependence([JOB], [[2, NAN, 0, 1]], [5, 6, 7, 4]).plot()
    assert texts(ax.get_yticklabels()) == ["clerk", "judge", "cook", "missing"]
    assert series(ax)[0].tolist() == [[7, 0], [5, 1], [4, 2], [6, 3]]


def test_the_middle_of_hundreds_of_levels_is_one_range():
    ax = dependence([levels("z", 300)], [range(300)], range(300)).plot()
    labels, (named, rest) = texts(ax.get_yticklabels()), series(ax)
    assert all(labels[int(y)] == f"z {x:.0f}" for x, y in named)
    assert labels[int(rest[0, 1])] == f"{300 - len(named)} other levels"
    assert {*named[:, 0], *np.arange(rest[0, 0], rest[1, 0] + 1)} == set(range(300))


def test_of_many_outputs_those_that_vary_most_get_curves():
    ax = dependence([AGE], [[0, 1]], [[0] * 9, range(9)], classes(*range(9))).plot()
    assert [line[1, 1] for line in series(ax)] == [3, 4, 5, 6, 7, 8]
    assert texts(ax.get_legend().get_texts()) == [f"class {k}" for k in range(3, 9)]
    assert "6 of 9 classes" in ax.get_legend().get_title().get_text()


def test_a_feature_of_few_levels_gives_a_curve_for_each():
    ax = dependence([JOB, AGE], [[2, 0], range(5)], range(10)).plot()
    assert texts(ax.get_legend().get_texts()) == ["clerk", "judge"]
    assert [line[:, 1].tolist() for line in series(ax)] == [[5, 6, 7, 8, 9], [0, 1, 2, 3, 4]]


def test_a_map_puts_each_value_at_its_point():
    x, y = np.array([4, 1, 2, 8]), np.array([10, 20, 30, NAN])
    values = np.add.outer(x, np.nan_to_num(y, nan=90))[..., None] * [0, 1, 0.5]
    ax = dependence([AGE, replace(AGE, name="pay")], [x, y], values, ABC).plot()
    missing, mesh = ax.collections
    np.testing.assert_array_equal(mesh.get_array(), np.add.outer(y[:3], np.sort(x)))
    assert mesh.get_coordinates()[0, :, 0].tolist() == [0, 1.5, 3, 6, 9]
    assert missing.get_array().tolist() == [[91, 92, 94, 98]]
    assert missing.get_coordinates()[0, 0, 1] > mesh.get_coordinates()[-1, 0, 1]
    assert missing.get_clim() == mesh.get_clim() == (11, 98)
    assert mesh.colorbar.ax.get_ylabel() == "mean probability of class b"


def test_a_map_names_levels_down_its_side():
    values = np.repeat(np.arange(200), 4)
    ax = dependence([levels("z", 200), AGE], [range(200), range(4)], values).plot()
    assert texts(ax.get_yticklabels()) == [
        f"z {v:.0f}" for v in ax.collections[0].get_array()[:, 0]
    ]
    assert ax.get_ylabel() == "z (highest and lowest of 200)"


def test_pairs_are_bars_with_their_h_squared():
    pairs = [("a", "b"), ("a", "c"), ("b", "c")]
    result = interactions(pairs, [[3, 4, 0], [4, 0, 0], [0, 1, 0]], np.arange(9) / 10, ABC)
    ax = result.plot("a")
    assert (texts(ax.get_yticklabels()), widths(ax)) == (["a × c", "a × b"], [4, 3])
    assert texts(ax.texts) == ["0.300", "0.000", "H²"]
    assert "probability of class a" in ax.get_xlabel()
    ax = result.plot(max_pairs=1)
    assert (widths(ax), texts(ax.texts)) == ([5], ["0.000 to 0.200", "H²"])


@pytest.mark.parametrize(("n_pairs", "note"), [(0, "no pairs"), (1, "No pair")])
def test_a_picture_of_no_interactions_says_so(n_pairs, note):
    ax = interactions([("a", "b")] * n_pairs, [0] * n_pairs, [0] * n_pairs).plot()
    assert not ax.patches
    assert note in ax.texts[0].get_text()


def every_picture(name):
    """Calls that draw ``name`` in each place where the user's text can stand."""
    few, many, number = levels(name, 3), levels(name, 200), replace(AGE, name=name)
    outputs = classes(*(f"{name}{k}" for k in range(3)))
    rng = np.random.default_rng(0)
    cells = rng.integers(3, size=(20, 16))
    result = attributions(rng.normal(size=(20, 16, 3)), cells, [few, number] * 8, outputs)
    return [
        partial(result.plot, output=0),
        partial(result.plot, 0),
        dependence([number, few], [[*range(9), NAN], range(3)], None, outputs).plot,
        dependence([many, many], [range(200), [*range(50), NAN]], None, outputs).plot,
        result.plot,
        dependence([many], [range(200)], None, outputs).plot,
        dependence([levels(name, 200, is_ordered=True)], [[*range(200), NAN]]).plot,
        dependence([JOINED], [[NEW_YEAR, NEW_YEAR + 30 * DAY, NAN]]).plot,
        interactions([(name, name)] * 12, rng.random(36), rng.random(36), outputs).plot,
    ]


@pytest.mark.parametrize("at", range(9))
def test_the_users_text_is_never_maths(at):
    name = "_$\\q{$\n"
    with matplotlib.rc_context({"text.usetex": True}):
        figure = every_picture(name)[at]().figure
        found = [text for text in figure.findobj(Text) if "$\\q" in text.get_text()]
    assert found or at == 7
    assert not any(text.get_usetex() or text.get_parse_math() for text in found)


@pytest.mark.slow
@pytest.mark.parametrize("at", range(9))
def test_long_names_neither_overlap_nor_run_off(at, monkeypatch):
    figure = every_picture("_$\\q$ " + "WM measured at the second visit " * 4)[at]().figure
    assert_legible(figure, monkeypatch)


@pytest.mark.slow
def test_a_label_that_fills_three_lines_is_whole():
    panel, line = Panel(None, 10), "root sum of squares"
    length = panel.measure([line + " "])
    assert panel.fitted(" ".join([line] * 3), length)["text"] == "\n".join([line] * 3)
    assert panel.fitted(" ".join([line] * 3) + " and its end", length)["text"].endswith("its end")


def test_pictures_fit_a_grid_of_small_axes(monkeypatch):
    figure, grid = pyplot.subplots(3, 3, figsize=(11, 9), layout="constrained")
    for plot, ax in zip(every_picture("measured at the second visit"), grid.flat, strict=True):
        assert plot(ax=ax) is ax
    assert pyplot.get_fignums() == [figure.number]
    assert_legible(figure, monkeypatch)
    figure.savefig(io.BytesIO(), format="svg")


@pytest.mark.slow
@pytest.mark.parametrize(
    "plot",
    [
        attributions([[0]], [[NAN]], [JOB], base=0.0).plot,
        partial(attributions([[0]], [[INF]], [AGE], base=0.0).plot, 0),
        partial(attributions([[1e-3]], [[1]], [AGE], base=1e9).plot, 0),
        dependence([AGE], [[5]]).plot,
        dependence([AGE], [[0, 1e12]], 1e12 * np.arange(6), ABC).plot,
        dependence([JOB], [[NAN]]).plot,
        dependence([AGE], [[-INF, INF, NAN]]).plot,
        dependence([AGE], [[-1e308, 1e308]]).plot,
        dependence([JOINED], [[0, 9e18]]).plot,
        dependence([JOINED], [[NEW_YEAR, NEW_YEAR + 1]]).plot,
        dependence([AGE, PAID], [[5], [1]]).plot,
        dependence([AGE, JOINED], [range(4), DAY * np.arange(4)], np.zeros(16)).plot,
    ],
)
def test_degenerate_results_still_draw(plot, monkeypatch):
    assert_legible(plot().figure, monkeypatch)


@pytest.mark.slow
def test_a_fitted_models_results_draw_in_the_users_terms(monkeypatch):
    rng = np.random.default_rng(0)
    days = pd.to_timedelta(rng.integers(400, size=200), "D")
    X = pd.DataFrame(
        {"joined": pd.Timestamp("2020") + days, "job": rng.choice(["cook", "judge", None], 200)}
    )
    model = CARTClassifier().fit(X, 1 + (X["job"] == "judge") * (days.days > 200))
    X.loc[0, "job"] = "pilot"
    result = explain.shapley_values(model, X)
    ax = result.plot(0, output=1)
    assert "job = pilot" in texts(ax.get_yticklabels())
    assert ax.get_xlabel().startswith("probability of class 1")
    assert series(ax)[0][1, 0] == pytest.approx(model.predict_proba(X)[0, 0])
    assert "judge" in texts(result.plot().texts)
    ax = explain.partial_dependence(model, X, ["job", "joined"]).plot()
    assert {"cook", "judge", "2021-01", "mean probability of class 2"} <= set(
        assert_legible(ax.figure, monkeypatch)
    )
    assert texts(explain.interactions(model, X).plot().get_yticklabels()) == ["joined × job"]


def test_a_title_goes_above_the_legend():
    ax = mixed().plot()
    title = ax.set_title("A title")
    ax.figure.canvas.draw()
    assert title.get_window_extent().y0 >= ax.get_legend().get_window_extent().y1


def test_a_level_that_pulls_both_ways_alike_is_not_named():
    ax = attributions([[1], [-0.9], [1], [-1.1], [-2]], [[0], [0], [1], [1], [2]], [JOB]).plot()
    assert texts(ax.texts) == ["judge"]
