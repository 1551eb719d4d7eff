"""The explorer page, in a real browser. It sees local files only."""

import itertools
import shutil

import numpy as np
import pytest
from hyperbolic.examples import (
    MARKUP_COLUMNS,
    MARKUP_LABELS,
    markup_model,
    mixed_table,
    rare_class,
    worked_example,
)

from treecore import CARTClassifier, CARTRegressor
from treecore.cart import LogisticBoostClassifier
from treecore.hyperbolic import embed, tempered

X, SCORE = mixed_table()

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip("install Chromium to test the explorer")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page. A script error, a dialog or a request for anything else fails the test."""
    page = browser.new_page(viewport={"width": 1000, "height": 700}, offline=True)
    path, faults = tmp_path / "page.html", []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda one: one.url == path.as_uri() or faults.append(one.url))

    def open_page(html):
        path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def tree():
    return CARTClassifier(max_leaf_nodes=40).fit(X, np.where(SCORE > 1, "high", "low"))


def settled(page, script):
    page.wait_for_selector("#disk[aria-busy=false]")
    return page.evaluate(script)


def points(page):
    """As drawn, turned back to the angles of ``Disk.points``."""
    return np.array(settled(page, "explorer.painter.points")) @ [-1j, -1]


def pixel(page, node):
    box = page.locator("#disk").bounding_box()
    return np.add(settled(page, f"explorer.painter.pixels[{node}]"), [box["x"], box["y"]])


def shown_node(page):
    return int(page.inner_text("#evidence").split()[1])


@pytest.mark.parametrize(("layout", "smoothing"), [("cones", 0.5), ("cones", 0), ("sarkar", 0.5)])
def test_the_slider_gives_the_layout_of_each_t(show, tree, layout, smoothing):
    page = show(embed(tree, layout=layout, smoothing=smoothing).to_html())
    for t in (1, 0.5, 0):
        page.fill("#t", str(t))
        expected = embed(tree, t=t, layout=layout, smoothing=smoothing).disks[0].points
        np.testing.assert_allclose(points(page), expected, atol=1e-5)
        assert page.inner_text("#t-value") == f"{t:.2f}"


def test_hover_shows_a_nodes_rule_and_counts(show):
    page = show(embed(worked_example(), smoothing=0).to_html())
    page.mouse.move(*pixel(page, 3))
    assert shown_node(page) == 7
    rule = ["x[0] > 0 or missing", "x[2] ≤ 0", "x[5] ≤ 0"]
    assert page.locator("#rule li").all_inner_texts() == rule
    cells = page.locator("#classes td").all_inner_texts()[3:]
    assert cells == ["class 1", "9", "90.0%", "class 0", "1", "10.0%"]
    color_there = """() => {
        const [x, y] = explorer.painter.pixels[3];
        return [...explorer.painter.markers.getImageData(x, y, 1, 1).data];
    }"""
    assert settled(page, color_there) == [0xD5, 0x5E, 0x00, 0xFF]
    page.mouse.move(5, 300)
    assert shown_node(page) == 0
    page.mouse.click(*pixel(page, 4))
    page.mouse.move(5, 300)
    assert shown_node(page) == 6


def test_every_rule_on_the_page_is_the_merged_rule(show):
    model = CARTRegressor(max_leaf_nodes=60).fit(X[["age"]].assign(other=X["age"] % 7), SCORE)
    embedding = embed(model)
    page = show(embedding.to_html())
    shown = page.evaluate("""explorer.tree.parent.map((_, node) =>
        explorer.panel.conditions(explorer.tree, node).map((item) => item.textContent.trim()))""")
    for conditions, rule in zip(shown[1:], embedding.model.rules()[1:], strict=True):
        expected = rule.split(" -> ")[0].replace("<=", "≤").replace("is missing", "missing")
        assert conditions == [part.strip("()") for part in expected.split(" and ")]


def test_edges_are_labelled_in_free_places_and_the_agreement_is_given(show, tree):
    page = show(embed(worked_example(), smoothing=0).to_html())
    labels = {one["node"]: one["lines"] for one in settled(page, "explorer.labels.placed")}
    assert labels[1] == ["x[0] ≤ 0"] and labels[3] == ["x[0] > 0 or missing", "and 2 more"]
    assert "80.0% of the weight" in page.inner_text("#agreement")
    page = show(embed(tree).to_html())
    boxes = settled(page, "explorer.labels.placed")
    assert len(boxes) > 3 and "are smoothed" in page.inner_text("#summary")
    for one, other in itertools.combinations(boxes, 2):
        assert any(
            abs(one[axis] - other[axis]) >= one[half] + other[half]
            for axis, half in (("x", "halfWidth"), ("y", "halfHeight"))
        )


def test_probabilities_from_the_prior_are_the_models(show):
    embedding = embed(CARTClassifier(min_samples_leaf=25).fit(*rare_class()), center="prior")
    page, model = show(embedding.to_html()), embedding.model
    for node in range(model.node_count):
        page.evaluate(f"explorer.select({node})")
        name, _, share = page.locator("#classes td").all_inner_texts()[3:6]
        assert name == page.inner_text("#verdict")
        expected = model.value[node, list(model.classes_).index(name)]
        assert float(share[:-1]) == pytest.approx(100 * expected, abs=0.051)


def test_the_keyboard_walks_the_tree(show):
    page = show(embed(worked_example(), smoothing=0).to_html())
    page.focus("#reset")
    visited = []
    for key in ("Tab", "ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp", "ArrowLeft", "ArrowLeft"):
        page.keyboard.press(key)
        visited.append(shown_node(page))
    assert visited == [0, 1, 3, 3, 1, 7, 6]
    page.keyboard.press("Enter")
    assert abs(points(page)[4]) < 1e-9
    page.keyboard.press("Escape")
    assert abs(points(page)[4]) == pytest.approx(0.8)


def test_dragging_is_an_isometry_that_follows_the_pointer(show, tree):
    page = show(embed(tree).to_html())
    before = points(page)
    for node, goal in ((5, [300, 400]), (0, [420, 250])):
        page.mouse.move(*pixel(page, node).round())
        page.mouse.down()
        page.mouse.move(*goal, steps=3)
        page.mouse.up()
        np.testing.assert_allclose(pixel(page, node), goal, atol=6)
    distances = [tempered.poincare_distance(z, z[:, None], 1) for z in (before, points(page))]
    np.testing.assert_allclose(*distances, atol=1e-8)
    page.mouse.dblclick(*pixel(page, 0))
    assert abs(points(page)).min() < 1e-9
    page.click("#reset")
    np.testing.assert_allclose(points(page), before)


def test_zoom_keeps_the_point_under_the_pointer(show, tree):
    page = show(embed(tree).to_html())
    anchor, other = pixel(page, 5), pixel(page, 0)
    page.mouse.move(*anchor)
    page.mouse.wheel(0, -200)
    page.wait_for_selector("#disk[aria-busy=false]")
    zoom = settled(page, "new Promise((done) => setTimeout(() => done(explorer.view.zoom), 200))")
    assert zoom > 1.5
    np.testing.assert_allclose(pixel(page, 0) - anchor, zoom * (other - anchor), atol=2)
    for _ in range(3):
        page.click("#zoom-out")
    np.testing.assert_allclose(pixel(page, 0), other)


def test_a_rows_path_through_an_ensemble(show):
    embedding = embed(LogisticBoostClassifier(3, max_leaf_nodes=12).fit(X, SCORE > 1))
    page = show(embedding.to_html(rows=X[:5]))
    page.select_option("#row", "4")
    assert page.is_disabled("#previous")
    for index, disk in enumerate(embedding.disks):
        assert page.input_value("#tree") == f"Tree {index}, α = {disk.leverage:.3g}"
        assert shown_node(page) == disk.node_ids[disk.tree.apply(X[4:5])[0]]
        np.testing.assert_allclose(points(page), disk.points, atol=1e-5)
        page.click("#next") if index == 0 else page.press("#disk", "PageDown")
    assert page.is_disabled("#next")


def test_a_page_that_leaves_nodes_out_keeps_the_rows_and_says_so(show, tree):
    embedding = embed(tree)
    page = show(embedding.to_html(rows=X[:3], max_nodes=4))
    assert "The heaviest" in page.inner_text("#summary")
    assert len(points(page)) < embedding.model.node_count
    assert shown_node(page) == embedding.model.node_ids[embedding.model.apply(X[:1])[0]]


def test_several_explorers_in_a_notebook_and_markup_stays_text(show, tree):
    model, table = markup_model()
    row = table[model.predict(table) == MARKUP_LABELS[1]][:1]
    cells = [embed(model).explore(rows=row), embed(tree)]
    page = show("<meta charset=utf-8>" + "".join(cell._repr_html_() for cell in cells))
    first, second = page.frames[1:]
    assert first.inner_text("#verdict") == MARKUP_LABELS[1]
    assert set(first.locator("#legend li").all_inner_texts()) == set(MARKUP_LABELS)
    assert set(first.locator("#rule b").all_inner_texts()) == set(MARKUP_COLUMNS)
    assert first.locator("img, aside i, b b").count() == page.locator("img, b, i").count() == 0

    before = points(first)
    second.fill("#t", "0")
    np.testing.assert_allclose(points(second), embed(tree, t=0).disks[0].points, atol=1e-5)
    assert (points(first) == before).all()


def test_a_tree_of_20000_nodes_is_a_small_page_drawn_a_part_at_a_time(show):
    rng = np.random.default_rng(0)
    model = CARTClassifier(max_leaf_nodes=10_001)
    model.fit(rng.random((70_000, 12)), rng.integers(0, 2, 70_000))
    embedding = embed(model, smoothing=0)
    assert embedding.model.node_count > 14_000
    assert len(embedding._repr_html_().encode()) < 3e6
    page = show(embedding.to_html())
    assert len(points(page)) == embedding.model.node_count
    left_after_a_frame = "explorer.redraw(), explorer.paint(), explorer.painter.waiting.length"
    assert page.evaluate(left_after_a_frame) > 0.9 * embedding.model.node_count
    assert settled(page, "explorer.painter.waiting.length") == 0
