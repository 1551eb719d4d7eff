import itertools

import mpmath
import numpy as np
import pytest
from hyperbolic.examples import VANISHING, mixed_table, random_tree, tree_of, worked_example
from hypothesis import given, settings
from hypothesis import strategies as st

from treecore import CARTClassifier, CARTRegressor
from treecore._ext.hyperbolic._hyperbolic import nested_cones, sarkar
from treecore.hyperbolic import embed, tempered
from treecore.hyperbolic._drawing import geodesics

seeds = st.integers(0, 10**6)


def crossings(parent, distance, angle):
    """In Klein's model geodesics are straight. Whole numbers of 2^-200 keep the test exact."""
    with mpmath.workprec(220):
        polar = zip(distance, angle, strict=True)
        klein = [mpmath.tanh(a) * mpmath.expj(theta) * 2**200 for a, theta in polar]
        points = [(int(z.real), int(z.imag)) for z in klein]

    def side(a, b, c):
        (ax, ay), (bx, by), (cx, cy) = points[a], points[b], points[c]
        return (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)

    return sum(
        side(a, b, c) * side(a, b, d) < 0 and side(c, d, a) * side(c, d, b) < 0
        for (a, b), (c, d) in itertools.combinations(list(enumerate(parent))[1:], 2)
    )


def random_shape(seed, root, rise):
    """Any number of children, and rises of very different sizes."""
    rng = np.random.default_rng(seed)
    parent, distance = [-1], [root]
    for node in range(1, rng.integers(2, 45)):
        parent.append(int(rng.integers(node)))
        distance.append(distance[parent[-1]] + rise * rng.exponential() ** 2 / 4 + 1e-6)
    return np.array(parent), np.array(distance)


def test_the_worked_example():
    cones = embed(worked_example(), smoothing=0).disks[0]
    np.testing.assert_allclose(abs(cones.points), [0.2, 0.6, 0.8, 0.8, 0.8])
    np.testing.assert_allclose(cones.angle, [0, -1.992098, -2.0242, 0, 2.0242], atol=1e-6)
    assert cones.error == 0
    fans = embed(worked_example(), smoothing=0, layout="sarkar").disks[0]
    assert fans.error == pytest.approx(7.04, abs=0.005)


@VANISHING
@given(seed=seeds)
def test_radii_are_twice_the_probability_less_one(seed):
    left, right, weights = random_tree(seed)
    disk = embed(tree_of(left, right, weights), smoothing=0).disks[0]
    p = weights[disk.node_ids, 1] / weights[disk.node_ids].sum(axis=1)
    np.testing.assert_allclose(abs(disk.points), abs(2 * p - 1), rtol=0, atol=1e-12)
    assert crossings(disk.parent, disk.distance, disk.angle) == 0


@settings(max_examples=300)
@given(
    seed=seeds,
    root=st.sampled_from([0, 1e-9, 0.5, 3, 8]),
    rise=st.sampled_from([0.01, 0.3, 1]),
    leaves_on_rim=st.booleans(),
)
def test_nested_cones_never_cross(seed, root, rise, leaves_on_rim):
    parent, distance = random_shape(seed, root, rise)
    if leaves_on_rim:
        distance[np.setdiff1d(np.arange(len(parent)), parent)] = np.inf
    assert crossings(parent, distance, nested_cones(parent, distance)) == 0


def test_the_search_for_crossings_finds_those_of_the_other_layout():
    shapes = (random_shape(seed, 0.5, 1) for seed in range(30))
    assert any(crossings(parent, *sarkar(parent, distance)) for parent, distance in shapes)


@pytest.mark.parametrize("t", [-1, 0, 0.6, 1, 1.1])
def test_a_fitted_tree_keeps_its_confidences_in_every_t_self(t):
    X, score = mixed_table()
    disk = embed(CARTClassifier().fit(X, score > 1), t=t).disks[0]
    np.testing.assert_allclose(tempered.poincare_distance(0, disk.points, t), disk.confidence)
    np.testing.assert_allclose(
        tempered.lorentz_distance(disk.lorentz[1:], disk.lorentz[disk.parent[1:]], t),
        tempered.poincare_distance(disk.points[1:], disk.points[disk.parent[1:]], t),
        rtol=1e-7,
    )
    assert crossings(disk.parent, disk.distance, disk.angle) == 0


@given(seed=seeds, root=st.sampled_from([0, 1e-3, 1]))
def test_sarkar_is_the_construction_by_mobius_maps(seed, root):
    parent, wanted = random_shape(seed, root, 0.3)

    def move(u, w):
        return (w + u) / (1 + np.conj(u) * w)

    leaves = np.isin(np.arange(len(parent)), parent, invert=True).astype(int)
    is_leaf = leaves.copy()
    for node in range(len(parent) - 1, 0, -1):
        leaves[parent[node]] += leaves[node]
    points, fans = {0: np.tanh(root / 2) + 0j}, {0: np.pi}
    for u in range(len(parent)):
        edge = (np.angle(-move(-points[u], points[parent[u]])) if u else 0) - fans[u] / 2
        for v in np.flatnonzero(parent == u):
            width = (1 if is_leaf[v] else leaves[v] + 1) * fans[u] / leaves[u]
            step = np.tanh((wanted[v] - wanted[u]) / 2) * np.exp(1j * (edge + width / 2))
            points[v], fans[v], edge = move(points[u], step), 0.8 * width, edge + width
    distance, angle = sarkar(parent, wanted)
    expected = [points[node] for node in range(len(parent))]
    # The reference finds a direction from two points that may be 1e-6 apart.
    np.testing.assert_allclose(np.tanh(distance / 2) * np.exp(1j * angle), expected, atol=1e-8)


def test_drawn_edges_follow_geodesics():
    rng = np.random.default_rng(0)
    start, end = np.sqrt(rng.random((2, 2000))) * np.exp(2j * np.pi * rng.random((2, 2000)))
    seen_end = (end - start) / (1 - start.conj() * end)
    middle = geodesics(start, end) @ [1, 3, 3, 1] / 8
    through = (middle - start) / (1 - start.conj() * middle)
    np.testing.assert_allclose(np.angle(through / seen_end), 0, atol=1e-6)


@pytest.mark.parametrize("layout", ["cones", "sarkar"])
@pytest.mark.parametrize(
    ("weights", "radii"),
    [
        ([[1, 3]], [0.4]),
        ([[2, 2], [1, 1], [1, 1]], [0]),
        ([[1, 3], [1, 3], [0, 0]], [0.4]),
        ([[0, 4], [0, 1], [0, 3]], [0.8]),
    ],
)
def test_trees_that_shrink_to_their_root(layout, weights, radii):
    children = ([-1], [-1]) if len(weights) == 1 else ([1, -1, -1], [2, -1, -1])
    disk = embed(tree_of(*children, weights), layout=layout).disks[0]
    np.testing.assert_allclose(disk.points, radii)
    assert (disk.parent.tolist(), disk.error) == ([-1], 0)


@pytest.mark.parametrize("layout", [nested_cones, sarkar])
def test_far_points_and_long_chains_stay_finite(layout):
    parent, distance = random_shape(0, 0, 5000)
    assert np.isfinite(layout(parent, distance)).all()
    assert np.isfinite(layout(np.arange(-1, 10**6), np.linspace(0, 30, 10**6 + 1))).all()
    order, root = "must come after its parent", "needs a root"
    for wrong, message in (([-1, 1], order), ([-1, -1], order), ([0, 0], root), ([-1], root)):
        with pytest.raises(ValueError, match=message):
            layout(np.array(wrong), np.zeros(2))


def test_what_has_no_place_is_explained():
    pure = CARTClassifier().fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match="cannot place a pure node"):
        embed(pure, smoothing=0, layout="sarkar")
    with pytest.raises(ValueError, match="no Lorentz coordinates"):
        _ = embed(pure, smoothing=0).disks[0].lorentz
    with pytest.raises(ValueError, match=r"Use t below 1\.91"):
        embed(pure, t=2)
    with pytest.raises(ValueError, match="t must be"):
        embed(pure, t=np.nan)
    with pytest.raises(ValueError, match="layout must be"):
        embed(CARTRegressor().fit([[0]], [0]), layout="radial")
