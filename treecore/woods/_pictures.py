"""Pictures of woods whose rows are images. Each function returns the matplotlib axes it drew on.

``image_shape`` is (height, width), and by default a square.
"""

import math
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.utils.validation import check_is_fitted

from treecore._core.extras import import_extra
from treecore._core.options import bad_option, check_int, is_int
from treecore._core.tables import densify
from treecore._ext.woods._boltzmann import Rows
from treecore.woods.boltzmann._estimator import RestrictedBoltzmannForest
from treecore.woods.boltzmann._inference import read_gaps, read_rows, take_rows, values_of
from treecore.woods.boltzmann._parameters import Parameters
from treecore.woods.reconstruction._estimator import ReconstructionTrees
from treecore.woods.table._estimator import TableBoltzmannForest

Shape = tuple[int, int] | None

_INCHES_PER_IMAGE = 0.32
_MOST_INCHES = 40


def plot_clusters(
    model: RestrictedBoltzmannForest,
    X: Any,
    *,
    n_clusters: int = 128,
    n_examples: int = 6,
    image_shape: Shape = None,
    ax: Any = None,
) -> Any:
    """Rows of X, grouped by the clusters that they fall in.

    A group is the rows that agree in every tree. The ``n_clusters`` largest groups are shown, in
    the trees' left-to-right order, each as its label and its first ``n_examples`` rows.
    """
    _expect(model, RestrictedBoltzmannForest)
    shape = _read_shape(image_shape, model.n_features_in_)
    n_clusters = check_int("n_clusters", n_clusters, 1)
    n_examples = check_int("n_examples", n_examples, 1)
    rows = read_rows(model, X, reset=False)
    labels, group, sizes = np.unique(
        model.apply(X), axis=0, return_inverse=True, return_counts=True
    )
    shown = np.sort(np.argsort(-sizes, kind="stable")[:n_clusters])
    n_examples = min(n_examples, int(sizes.max()))
    # Labels take whole cells to the left of their groups.
    texts = [",".join(map(str, labels[index])) for index in shown]
    n_blank = math.ceil(max(map(len, texts)) / 4)
    width = n_blank + n_examples
    n_lines = math.ceil(len(shown) / max(1, round(math.sqrt(len(shown) / width))))
    cells = np.full((n_lines, math.ceil(len(shown) / n_lines) * width, *shape), np.nan)
    places = [divmod(place, n_lines) for place in range(len(shown))]
    for index, (column, line) in zip(shown, places, strict=True):
        images = values_of(take_rows(rows, np.flatnonzero(group.ravel() == index)[:n_examples]))
        first = column * width + n_blank
        cells[line, first : first + len(images)] = images.reshape(-1, *shape)
    ax = _show_grid(cells, ax, (0, 1))
    for text, (column, line) in zip(texts, places, strict=True):
        ax.text(column * width + n_blank - 0.1, line + 0.5, text, ha="right", va="center", size=7)
    return ax


def plot_filters(
    model: RestrictedBoltzmannForest,
    tree: int = 0,
    *,
    max_depth: int = 4,
    image_shape: Shape = None,
    ax: Any = None,
) -> Any:
    """The weights of one tree's units, laid out as the tree, each on a scale of its own.

    Red pixels favour "on" and blue ones "off". A solid line leads to a unit that "on" reaches.
    """
    _expect(model, RestrictedBoltzmannForest)
    parameters = Parameters.of(model)
    topology, shape = parameters.topology, _read_shape(image_shape, parameters.n_features)
    in_tree = topology.tree == check_int("tree", tree, 0, topology.n_trees - 1)
    depths = topology.depths
    units = np.flatnonzero(in_tree & (depths <= check_int("max_depth", max_depth, 0)))
    x = _spread_tree(units, topology.parent, topology.side)
    aspect = shape[0] / shape[1]
    y = depths * (aspect + 0.7)
    width, height = max(x.values()) + 1.2, y[units].max() + aspect + 0.2
    ax = _axes(ax, 2 * width, 2 * height)
    for unit in units.tolist():
        if (parent := topology.parent[unit]) >= 0:
            style = "-" if topology.side[unit] else "--"
            ends = [x[parent] + 0.5, x[unit] + 0.5], [y[parent] + aspect, y[unit]]
            ax.plot(*ends, style, color="0.3", linewidth=0.8)
        weights = parameters.weights[unit].reshape(shape)
        size = float(np.abs(weights).max()) or 1.0
        extent = x[unit], x[unit] + 1, y[unit] + aspect, y[unit]
        ax.imshow(weights, cmap="RdBu_r", vmin=-size, vmax=size, extent=extent)
    ax.set(xlim=(-0.1, width - 0.1), ylim=(height - 0.1, -0.1))
    ax.set_axis_off()
    return ax


def plot_samples(
    model: RestrictedBoltzmannForest,
    n_samples: int = 48,
    *,
    image_shape: Shape = None,
    random_state: Any = 0,
    ax: Any = None,
) -> Any:
    """Rows drawn by the model's `sample`."""
    _expect(model, RestrictedBoltzmannForest)
    shape = _read_shape(image_shape, model.n_features_in_)
    samples = model.sample(n_samples, random_state=random_state)
    n_columns = min(n_samples, math.ceil(math.sqrt(3 * n_samples)))
    cells = np.full((math.ceil(n_samples / n_columns) * n_columns, *shape), np.nan)
    cells[:n_samples] = samples.reshape(-1, *shape)
    return _show_grid(cells.reshape(-1, n_columns, *shape), ax, (0, 1))


def plot_reconstructions(
    model: RestrictedBoltzmannForest | ReconstructionTrees,
    X: Any,
    *,
    n_examples: int = 16,
    image_shape: Shape = None,
    ax: Any = None,
) -> Any:
    """The first rows of X, and under them what the model makes of their codes.

    For a Boltzmann forest that is the visible means given the units' means, or, in a row with
    missing cells, its `impute`. Missing cells are drawn in colour.
    """
    _expect(model, RestrictedBoltzmannForest, ReconstructionTrees)
    shape = _read_shape(image_shape, model.n_features_in_)
    n_examples = check_int("n_examples", n_examples, 1)
    head = (X.tocsr() if hasattr(X, "tocsr") else X)[:n_examples]
    if isinstance(model, ReconstructionTrees):
        if model.categories_ or model.output_names_:
            raise ValueError("The model has date or category columns, which are not pixels.")
        given, made = densify(model._read_table(head)), model.reconstruct(head)
        if made.shape != given.shape:
            raise ValueError("The model must reconstruct as many columns as X has, to be drawn.")
    else:
        given, made = _boltzmann_reconstructions(model, head)
    known = given[np.isfinite(given)]
    limits = (known.min(), known.max()) if known.size and np.ptp(known) else (0, 1)
    cells = np.stack([given, made]).reshape(2, -1, *shape)
    return _show_grid(cells, ax, limits, gap_colour="tab:orange")


def plot_learning_curve(model: Any, *, ax: Any = None) -> Any:
    """The ``history_`` of a forest, of Reconstruction Trees, or of a stack with a head."""
    check_is_fitted(model)
    history = getattr(model, "history_", None)
    if not (isinstance(history, dict) and len(history["train"])):
        raise ValueError(
            "The model has no learning curve. Fit a Boltzmann forest with X_val or "
            "validation_fraction, fine-tune a stack, or pass one of a stack's layers_."
        )
    curves = {name: history[name] for name in ("train", "validation") if name in history}
    if isinstance(model, RestrictedBoltzmannForest | TableBoltzmannForest):
        estimated = ", estimated" * bool(np.any(history.get("standard_error", 0)))
        steps, labels = history["epoch"], ("epoch", f"log-likelihood (nats{estimated})")
        best = model.best_epoch_
    else:
        if isinstance(model, ReconstructionTrees):
            steps, unit = history["n_trees"], "trees"
        else:
            stage = "fine-tuning" if len(model.loss_curve_) else "the head's training"
            steps, unit = history["epoch"], f"epoch of {stage}"
        labels = unit, "loss per row"
        best = steps[curves["validation"].argmin()] if "validation" in curves else None
    ax = _axes(ax, 15, 10)
    for name, values in curves.items():
        ax.plot(steps, values, label=name)
    if best is not None:
        ax.axvline(best, color="0.5", linestyle=":", label="kept")
    ax.set(xlabel=labels[0], ylabel=labels[1])
    ax.legend()
    return ax


def _boltzmann_reconstructions(model: Any, X: Any) -> tuple[np.ndarray, np.ndarray]:
    inference, gaps, filled = model._inference(), read_gaps(model, X), model.impute(X)
    weights, _, visible_bias = inference.parameters.arrays
    means = expit(inference.probabilities(Rows(filled), "marginals") @ weights + visible_bias)
    is_missing = gaps < 0
    made = np.where(is_missing.any(axis=1, keepdims=True), filled, means)
    return np.where(is_missing, np.nan, gaps), made


def _spread_tree(units: np.ndarray, parent: np.ndarray, side: np.ndarray) -> dict[int, float]:
    """The left edge of each unit's image: every subtree gets the width of its lowest images."""
    width = dict.fromkeys(units.tolist(), 0.0)
    for unit in units[::-1].tolist():
        width[unit] = width[unit] or 1.15
        if parent[unit] >= 0:
            width[parent[unit]] += width[unit]
    start, free = {units[0]: 0.0}, {units[0]: 0.0}
    for unit in sorted(units[1:].tolist(), key=lambda unit: (parent[unit], -side[unit])):
        start[unit] = free[unit] = free[parent[unit]]
        free[parent[unit]] += width[unit]
    return {unit: start[unit] + (width[unit] - 1.15) / 2 for unit in width}


def _show_grid(cells: np.ndarray, ax: Any, limits: Any, gap_colour: str = "white") -> Any:
    """Draw (lines, columns, height, width) as one image, in which a cell is one unit wide."""
    n_lines, n_columns, height, width = cells.shape
    framed = np.pad(cells, ((0, 0), (0, 0), (1, 0), (1, 0)), constant_values=limits[0])
    mosaic = framed.transpose(0, 2, 1, 3).reshape(n_lines * (height + 1), -1)
    aspect = (height + 1) / (width + 1)
    ax = _axes(ax, n_columns, n_lines * aspect)
    colours = import_extra("matplotlib", "plot").colormaps["gray_r"].with_extremes(bad=gap_colour)
    extent = 0, n_columns, n_lines, 0
    ax.imshow(mosaic, colours, vmin=limits[0], vmax=limits[1], extent=extent, aspect=aspect)
    ax.set_axis_off()
    return ax


def _axes(ax: Any, width: float, height: float) -> Any:
    """The caller's axes, or new ones with room for this many images."""
    if ax is not None:
        return ax
    scale = min(_INCHES_PER_IMAGE, _MOST_INCHES / max(width, height))
    size = max(scale * width, 1), max(scale * height, 1)
    return import_extra("matplotlib.pyplot", "plot").subplots(figsize=size, layout="constrained")[1]


def _expect(model: Any, *kinds: type) -> None:
    if not isinstance(model, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"model must be a {names}, got {type(model).__name__}.")
    check_is_fitted(model)


def _read_shape(image_shape: Any, n_features: int) -> tuple[int, int]:
    shape = (math.isqrt(n_features),) * 2 if image_shape is None else image_shape
    is_pair = isinstance(shape, tuple | list) and len(shape) == 2
    if not (is_pair and all(is_int(n) and n > 0 for n in shape) and math.prod(shape) == n_features):
        expected = f"a height and a width whose product is the {n_features} features"
        raise bad_option("image_shape", image_shape, expected)
    return shape[0], shape[1]
