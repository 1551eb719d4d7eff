"""Any model of trees as an ONNX graph: inputs, then tree ensembles, then the link."""

from typing import TYPE_CHECKING, Any

from treecore.tree._ensemble import EnsembleParts, TreeEnsemble, parts_of
from treecore.tree._model import TreeModel
from treecore.tree._onnx._graph import Graph
from treecore.tree._onnx._inputs import add_inputs, input_names
from treecore.tree._onnx._links import add_outputs
from treecore.tree._onnx._nodes import Nodes
from treecore.tree._onnx._sums import add_sums, check_trees
from treecore.tree._tree import Tree
from treecore.tree.importers import read_trees

if TYPE_CHECKING:
    import onnx


def export_onnx(model: Any) -> "onnx.ModelProto":
    """An ONNX model that answers as ``model`` does, with thresholds and sums in float64.

    It needs the ``onnx`` extra. The manual's page on ONNX tells how to feed it.

    Parameters
    ----------
    model : fitted model
        A tree model of treecore, monotonic ones included, or anything that `import_trees` takes.

    Returns
    -------
    onnx.ModelProto
        For a frame it has an input of shape (rows, 1) for each column, under its name: strings
        for text, int64 microseconds for dates, and float64 otherwise. For an array of numbers it
        has one float64 input, ``X``. Its outputs are ``label`` and ``probabilities``, or ``value``.

    Raises
    ------
    TypeError
        If the model is not a sum of trees.
    ValueError
        If ONNX cannot hold its labels, levels or names, it would exceed 2 GB, or a tree is deeper
        than 10,000.

    Examples
    --------
    >>> from onnxruntime import InferenceSession
    >>> from treecore import CARTRegressor, export_onnx
    >>> model = CARTRegressor().fit([[0], [1]], [2, 4])
    >>> session = InferenceSession(export_onnx(model).SerializeToString())
    >>> session.run(["value"], {"X": [[0.5], [0.6]]})[0].tolist()
    [2.0, 4.0]
    """
    parts = _read(model)
    check_trees(parts)
    names = input_names(parts.schema)
    graph, nodes = Graph(names or ["X"]), Nodes.of(parts)
    matrix = add_inputs(graph, parts, names, nodes.columns)
    raw = add_sums(graph, nodes, matrix)
    if parts.divisor > 1:
        raw = graph.op("Div", raw, float(parts.divisor))
    if parts.base.any():
        # ONNX Runtime drops an Add of what float32 rounds to 0.
        raw = graph.op("Sum", raw, parts.base)
    add_outputs(graph, parts.link, raw, len(parts.base))
    return graph.finish(type(model).__name__)


def _read(model: Any) -> EnsembleParts:
    # A monotonic model, which this package cannot import, predicts with an ensemble.
    if isinstance(predictor := getattr(model, "_predictor", None), TreeEnsemble):
        model = predictor
    kind = type(model)
    if kind.__module__.partition(".")[0] == "treecore" and not isinstance(
        model, Tree | TreeEnsemble | TreeModel
    ):
        raise TypeError(
            f"A {kind.__name__} cannot be exported to ONNX, since it does not predict by adding "
            "up the leaves of ordinary trees. Ship it with treecore.save, or fit a forest to its "
            "predictions and export that."
        )
    parts = parts_of(read_trees(model, None))
    if parts.guessed_columns:
        raise ValueError(
            "This model cannot be exported to ONNX as it is: LightGBM does not record which "
            "columns held pandas categories. Export import_trees(model, X), with LightGBM's own "
            "model and the training frame."
        )
    return parts
