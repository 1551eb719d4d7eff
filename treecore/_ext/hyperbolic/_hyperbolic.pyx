"""A tree's monotonic tree, and two layouts of that in the Poincaré disk, each in linear time.

A point is kept as its distance from the centre and its angle, since its Euclidean radius rounds to
1 long before its distance is lost. Parents come before their children, and the root is at angle 0.
explorer/geometry.js holds the same two layouts, for the slider of the explorer page.
"""

import numpy as np

from libc.math cimport (
    M_PI, asinh, atan, atan2, cos, cosh, exp, expm1, fabs, hypot, log, sin, sinh, sqrt, tanh,
)
from libc.stdint cimport int32_t, int64_t

from treecore._ext._nodes cimport CheckedTree, Node

# Equal odds such as 60:40 and 18:12 differ in the last bits of their logarithms.
cdef double TIE = 1e-12
# The root's share of the rim. The gap keeps its first and last cones apart.
cdef double SWEEP = 0.97 * 2 * M_PI
# Half a cone is convex while its node sees it under less than π.
cdef double WIDEST_HALF = 0.9 * M_PI
cdef double FAN_SHRINK = 0.8
# Along a chain, each fan is 1.6 times the last. This keeps it finite.
cdef double WIDEST_FAN = 1e6
cdef double SINH_IS_EXP = 1000


def extract(CheckedTree tree not None, const double[::1] confidence not None):
    """The nodes that are more confident than all their ancestors, in preorder.

    Returns ``node_ids``, ``parent`` and ``n_tests`` for each kept node, and for each node of the
    source its ``anchor``: the last kept node on the way to it, itself included.
    """
    cdef Py_ssize_t n_nodes = tree.flat.n_nodes
    if confidence.shape[0] != n_nodes:
        raise ValueError("There must be a confidence for each node.")
    kept_arrays = [np.empty(n_nodes, dtype=np.int64) for _ in range(3)]
    anchors = np.empty(n_nodes, dtype=np.int32)
    cdef int64_t[::1] node_ids = kept_arrays[0], parent = kept_arrays[1], n_tests = kept_arrays[2]
    cdef int32_t[::1] anchor = anchors
    cdef int32_t[::1] since_anchor = np.empty(n_nodes, dtype=np.int32)
    cdef const Node* nodes = tree.flat.nodes
    cdef Py_ssize_t node, right, n_kept = 0
    with nogil:
        anchor[0], since_anchor[0] = -1, 0
        for node in range(n_nodes):
            if node == 0 or confidence[node] > confidence[node_ids[anchor[node]]] * (1 + TIE) + TIE:
                node_ids[n_kept] = node
                parent[n_kept] = anchor[node]
                n_tests[n_kept] = since_anchor[node]
                anchor[node], since_anchor[node] = n_kept, 0
                n_kept += 1
            right = nodes[node].right
            if right >= 0:
                anchor[node + 1] = anchor[right] = anchor[node]
                since_anchor[node + 1] = since_anchor[right] = since_anchor[node] + 1
    return *[array[:n_kept].copy() for array in kept_arrays], anchors


cdef double[::1] count_leaves(const int64_t[::1] parent, Py_ssize_t n_distances):
    """The leaves below each node, but 0 at a leaf. This is also the check of the input."""
    cdef Py_ssize_t v, n_nodes = parent.shape[0]
    if n_nodes == 0 or n_nodes != n_distances or parent[0] != -1:
        raise ValueError("A layout needs a root, and a parent and a distance for each node.")
    cdef double[::1] below = np.zeros(n_nodes)
    for v in range(n_nodes - 1, 0, -1):
        if not 0 <= parent[v] < v:
            raise ValueError(f"Node {v} must come after its parent, got {parent[v]}.")
        below[parent[v]] += max(below[v], 1)
    return below


def nested_cones(const int64_t[::1] parent not None, const double[::1] distance not None):
    """Angles at which geodesic edges never cross, for distances that rise from parent to child.

    A node owns an arc of the rim, shared among its children by their numbers of leaves. A child
    lies on the geodesic from the node to the middle of the child's arc.
    """
    cdef const double[::1] below = count_leaves(parent, distance.shape[0])
    cdef Py_ssize_t u, v, n_nodes = parent.shape[0]
    result = np.zeros(n_nodes)
    cdef double[::1] angle = result
    # The first leaf below each node that no child has taken yet. Whole numbers do not drift.
    cdef double[::1] next_leaf = np.zeros(n_nodes)
    cdef double low, high, target, per_leaf = SWEEP / max(below[0], 1)
    with nogil:
        for v in range(1, n_nodes):
            u = parent[v]
            next_leaf[v] = next_leaf[u]
            next_leaf[u] += max(below[v], 1)
            low = next_leaf[v] * per_leaf - SWEEP / 2 - angle[u]
            high = next_leaf[u] * per_leaf - SWEEP / 2 - angle[u]
            target = aim(exp(-distance[u]), low, high)
            angle[v] = angle[u] + target - lag(distance[u], distance[v], target)
    return result


cdef inline double seen(double shrink, double turn) noexcept nogil:
    """The direction of the rim point at ``turn``, from a node at distance -log(shrink)."""
    return 2 * atan2(sin(turn / 2), shrink * cos(turn / 2))


cdef inline double aim(double shrink, double low, double high) noexcept nogil:
    """The middle of the arc; or the middle as the node sees it, if a half would not be convex."""
    cdef double middle = (low + high) / 2
    # No direction turns faster than 1 / shrink.
    if high - middle <= WIDEST_HALF * shrink:
        return middle
    cdef double first = seen(shrink, low), last = seen(shrink, high), mid = seen(shrink, middle)
    if max(mid - first, last - mid) <= WIDEST_HALF:
        return middle
    return 2 * atan2(shrink * sin((first + last) / 4), cos((first + last) / 4))


cdef inline double lag(double start, double end, double target) noexcept nogil:
    """The angle that the geodesic from distance ``start`` to ``target`` lacks at ``end``."""
    cdef double s = sin(target / 2), c = cos(target / 2)
    cdef double near = exp(-start), far = exp(-end)
    cdef double spread = (near * near * c * c + s * s) * expm1(-2 * end)
    if spread == 0:
        return 0
    cdef double q = min(max(2 * s * c * expm1(-2 * start) * far / spread, -1), 1)
    return 2 * atan(far * q / (1 + sqrt(1 - q * q)))


def sarkar(const int64_t[::1] parent not None, const double[::1] wanted not None):
    """Distances and angles at which each edge is as long as the rise in ``wanted`` along it."""
    cdef const double[::1] below = count_leaves(parent, wanted.shape[0])
    cdef Py_ssize_t u, v, n_nodes = parent.shape[0]
    results = np.zeros(n_nodes), np.zeros(n_nodes)
    cdef double[::1] distance = results[0], angle = results[1]
    # Directions at a node are measured from the one that leads straight to the rim.
    cdef double[::1] fan = np.empty(n_nodes), fan_edge = np.empty(n_nodes)
    cdef double width, turn, start, length, heading
    with nogil:
        distance[0], fan[0], fan_edge[0] = wanted[0], M_PI, -M_PI / 2
        for v in range(1, n_nodes):
            u = parent[v]
            width = (below[v] + 1) * fan[u] / below[u]
            turn = fan_edge[u] + width / 2
            fan_edge[u] += width
            start, length = distance[u], wanted[v] - wanted[u]
            distance[v] = third_side(start, length, turn)
            angle[v] = angle[u] + corner(start, length, turn)
            heading = corner(length, start, turn)
            fan[v] = min(FAN_SHRINK * width, WIDEST_FAN)
            fan_edge[v] = heading - fan[v] / 2
    return results


cdef inline double third_side(double a, double b, double turn) noexcept nogil:
    """The distance covered by walking ``a``, turning, and walking ``b``."""
    if a + b > SINH_IS_EXP:
        return max(a + b + 2 * log(fabs(cos(turn / 2))), fabs(a - b))
    return 2 * asinh(hypot(sinh((a + b) / 2) * cos(turn / 2), sinh((a - b) / 2) * sin(turn / 2)))


cdef inline double corner(double a, double b, double turn) noexcept nogil:
    """The angle between ``a`` and that third side."""
    return atan2(sin(turn) * tanh(b) / cosh(a), cos(turn) * tanh(b) + tanh(a))
