"""A graph's outputs: what a `Link` makes of raw scores, in operators that work in float64."""

from collections.abc import Callable

import numpy as np

from treecore._core.tables import listing
from treecore.tree._ensemble import LEAST_GAP, Link
from treecore.tree._onnx._graph import Graph, check_text, refusal


def add_outputs(graph: Graph, link: Link, raw: str, width: int) -> None:
    scaled = raw if link.scale == 1 else graph.op("Mul", raw, float(link.scale))
    values = _FUNCTIONS[link.name](graph, scaled, width)
    if not link.classes:
        graph.output("value", values, np.float64, [width] if width > 1 else [])
        return

    counts = np.array(list(map(len, link.classes)))
    targets, most = [len(counts)] if len(counts) > 1 else [], int(counts.max())
    shape = [*targets, most]
    # Links keep order but saturate, so the raw scores decide.
    if link.scores_second_class(width):
        is_second = graph.op("GreaterOrEqual" if link.second_on_tie else "Greater", raw, 0.0)
        codes, shape = graph.cast(is_second, np.int64), targets or shape
        if not targets:
            values = graph.op("Concat", graph.op("Sub", 1.0, values), values, axis=1)
    else:
        scores = graph.op("Reshape", raw, np.array([0, len(counts), most], np.int64))
        if counts.min() < most:
            scores = graph.op(
                "Add", scores, np.where(np.arange(most) < counts[:, None], 0, -np.inf)
            )
        codes = graph.op("ArgMax", scores, axis=2, keepdims=0)
    if targets:
        codes = graph.op("Add", codes, most * np.arange(len(counts), dtype=np.int64))
    # Each target's labels, padded to one length, in the type that `predict` gives them.
    table = _as_tensor(link.label(np.minimum(np.arange(most), counts[:, None] - 1)).T.ravel())
    graph.output("label", graph.op("Gather", table, codes), table.dtype, targets)
    graph.output("probabilities", values, np.float64, shape)


def _as_tensor(labels: np.ndarray) -> np.ndarray:
    """Text, booleans, int64 or float64: the types that every runtime's interface has."""
    cells = [one.item() if isinstance(one, np.number | np.bool_) else one for one in labels]
    if all(isinstance(one, str) for one in cells):
        texts = list(map(str.__str__, cells))
        check_text(texts, "the label")
        return np.array(texts, dtype=object)
    kinds = set(map(type, cells)) if labels.dtype.kind not in "mM" else set()
    if kinds in ({bool}, {float}):
        return np.array(cells)
    if kinds == {int} and min(cells) >= -(2**63) and max(cells) < 2**63:
        return np.array(cells, dtype=np.int64)
    raise refusal(
        f"its labels {listing(list(dict.fromkeys(labels)))} are not all text, all booleans, or all "
        "numbers of 64 bits. Fit it on labels of one such type"
    )


def _logistic(graph: Graph, raw: str, width: int) -> str:
    # ONNX Runtime's Sigmoid rounds small probabilities to 0.
    return graph.op("Div", 1.0, graph.op("Add", graph.op("Exp", graph.op("Neg", raw)), 1.0))


def _softplus(graph: Graph, raw: str, width: int) -> str:
    """max(x, 0) + log(1 + e) for e = exp(-|x|). ONNX Runtime's own is for float32."""
    e = graph.op("Exp", graph.op("Neg", graph.op("Abs", raw)))
    u = graph.op("Add", e, 1.0)
    # ONNX has no log1p. To first order, the logarithm lacks what rounding took from u, over u.
    lost = graph.op("Div", graph.op("Sub", e, graph.op("Sub", u, 1.0)), u)
    return graph.op("Add", graph.op("Max", raw, 0.0), graph.op("Add", graph.op("Log", u), lost))


def _sorted(graph: Graph, raw: str, width: int) -> str:
    return graph.op("TopK", raw, np.array([width], np.int64), n_outputs=2, axis=1, largest=0)


def _rising(graph: Graph, raw: str, width: int) -> str:
    gaps = graph.op("Add", _softplus(graph, raw, width), LEAST_GAP)
    return graph.op("CumSum", graph.op("Where", np.arange(width) == 0, raw, gaps), np.int64(1))


_FUNCTIONS: dict[str, Callable[[Graph, str, int], str]] = {
    "identity": lambda graph, raw, _: raw,
    "exp": lambda graph, raw, _: graph.op("Exp", raw),
    "logistic": _logistic,
    "softmax": lambda graph, raw, _: graph.op("Softmax", raw, axis=1),
    "softplus": _softplus,
    "signed_square": lambda graph, raw, _: graph.op("Mul", raw, graph.op("Abs", raw)),
    "step": lambda graph, raw, _: graph.cast(graph.op("Greater", raw, 0.0), np.float64),
    "sorted": _sorted,
    "cumulative_softplus": _rising,
}
