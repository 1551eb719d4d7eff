"""The strength of every pair's interaction, from partial dependence at X's own rows.

A pair's interaction part is I = PD_ik - PD_i - PD_k + mean. _ext/explain/products.pxi gives I and
each PD_i at every row, up to constants, and here their variances are taken.
"""

from functools import partial
from typing import Any

import numpy as np

from treecore._core.docs import documented
from treecore._core.jobs import Job
from treecore._core.memory import blocks, check_memory
from treecore._core.threads import count_threads
from treecore._ext._runtime import Monitor
from treecore._ext.explain import _explain
from treecore.explain._lines import lines_through
from treecore.explain._model import SHARED_DOCS, Model
from treecore.explain._results import Interactions
from treecore.explain._sums import Adders, in_batches, make_terms, sum_terms

_REMEDY = "Rank the pairs of fewer features, with features=[...]."
_BYTES_A_PAIR = 128
_BYTES_A_PRODUCT = 72
_CACHED_CELLS = 2**16
# A strength below this share of the scores is their rounding.
_ROUNDING = 1e-14


@documented(SHARED_DOCS)
def interactions(
    model: Any, X: Any, *, features: Any = None, n_jobs: int | None = None, verbose: bool = False
) -> Interactions:
    """Rank all pairs of features by how far the model is from adding up their effects.

    A pair's interaction is what its partial dependence has beyond those of its two features. It is
    exact, at every row of X and with every row of X as the background.

    Parameters
    ----------
    {model}
    X : table
    features : list of names or indices, optional
        Rank only the pairs of these.
    {running}

    Returns
    -------
    Interactions

    Examples
    --------
    >>> import numpy as np
    >>> from treecore import CARTRegressor, explain
    >>> X = np.indices((2, 2, 2)).reshape(3, -1).T
    >>> model = CARTRegressor().fit(X, 10 * X[:, 1] + (X[:, 0] ^ X[:, 2]))
    >>> result = explain.interactions(model, X)
    >>> result.pairs[0], result.strength[:, 0].tolist()
    (('x0', 'x2'), [0.5, 0.0, 0.0])
    """
    read = Model(model, X)
    chosen = np.arange(len(read.features))
    if features is not None:
        chosen = np.array(sorted(read.find_features(features)), dtype=np.intp)
        if len(chosen) < 2:
            raise ValueError(f"features must name at least two features, got {features!r}.")
        read.choose(chosen.tolist())
    n_pairs = len(chosen) * (len(chosen) - 1) // 2
    check_memory(n_pairs * (_BYTES_A_PAIR + 40 * read.width), "The list of pairs", _REMEDY)
    terms = make_terms(read, True, _REMEDY)

    # The pairs that share no path come last, in their own order.
    order, (strength, h_squared) = np.arange(n_pairs), np.zeros((2, n_pairs, read.width))
    if len(terms.pairs):
        i, k = np.searchsorted(chosen, read.paths.features[terms.pairs.T])
        places = i * (2 * len(chosen) - i - 1) // 2 + k - i - 1
        strengths, shares = _measure(read, terms, n_jobs, verbose)
        ranked = np.argsort(-np.hypot.reduce(strengths, axis=1), kind="stable")
        strength[: len(places)], h_squared[: len(places)] = strengths[ranked], shares[ranked]
        order = np.append(places[ranked], np.delete(order, places))
    names = np.array([feature.name for feature in read.features], dtype=object)[chosen]
    first, second = np.triu_indices(len(chosen), 1)
    pairs: list[tuple[str, str]] = []
    for some in blocks(n_pairs, _CACHED_CELLS):  # so that Ctrl-C is heard
        pairs += zip(names[first[order[some]]], names[second[order[some]]], strict=True)
    return Interactions(pairs, strength, h_squared, read.outputs)


def _measure(
    model: Model, terms: _explain.Terms, n_jobs: Any, verbose: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The strength and H^2 of the pairs that share a path."""
    slots = model.leaf_slots.astype(np.float64)
    of_edges, of_leaves = model.by_tree(2 * slots), model.by_tree(slots * (slots + 1) / 2)
    widths = np.array([tree.width for tree in model.trees])
    n_bytes = _BYTES_A_PRODUCT * np.minimum(of_edges * widths, of_leaves * model.leaf_widths)
    needed = (4 * of_leaves + _BYTES_A_PRODUCT * of_edges + n_bytes).max() * count_threads(n_jobs)
    check_memory(needed, "Pairing the features of so large a tree", "Pass n_jobs=1.")
    runs = in_batches(np.arange(len(n_bytes)), n_bytes)

    # Powers of two round nothing, and in these units squares neither overflow nor vanish.
    units = np.ldexp(1.0, np.frexp(model.sizes)[1])

    def spread(n_threads: int, monitor: Monitor) -> _Moments:
        moments, lines = _Moments(terms.pairs, model.width), lines_through(model, monitor)[0]
        batches = [partial(_explain.Products, terms, trees, lines) for trees in runs]
        adders = Adders(model, model.X, batches, fits=len(runs) == 1)
        for _, sums in sum_terms(model, terms, adders, n_threads, monitor):
            sums /= model.n_rows * model.parts.divisor * units[:, None]
            moments.add(sums)
        return moments

    work = (model.n_nodes / 2 + 10 * terms.n_sums) * model.n_rows + n_bytes.sum()
    moments = Job(work, n_jobs).run(spread, model.progress(verbose, "pairs"))
    own, whole = np.sqrt(moments.squares / model.n_rows)
    own[own <= _ROUNDING] = 0
    has_both = (own > 0) & (whole > 0)
    return own * units, np.divide(own, whole, out=np.zeros_like(own), where=has_both) ** 2


class _Moments:
    """Of I and of PD_ik, for each pair and output: the means, and the squares about them."""

    def __init__(self, pairs: np.ndarray, width: int) -> None:
        self._pairs, self._n_rows = pairs, 0
        self.means, self.squares = np.zeros((2, 2, len(pairs), width))

    def add(self, sums: np.ndarray) -> None:
        """A chunk's sums, which are overwritten. Chunks merge by Chan's formula."""
        n_rows, (first, second) = sums.shape[2], self._pairs.T
        means = sums.mean(axis=2)
        sums -= means[:, :, None]
        squares, parts = np.empty_like(self.squares), sums[-len(first) :]
        for some in blocks(len(first), _CACHED_CELLS // sums[0].size + 1):
            whole = parts[some] + sums[first[some]] + sums[second[some]]
            squares[:, some] = [np.einsum("pkr,pkr->pk", one, one) for one in (parts[some], whole)]
        own = means[-len(first) :]
        gaps = np.array([own, own + means[first] + means[second]]) - self.means
        share = n_rows / (self._n_rows + n_rows)
        self.squares += squares + gaps * (gaps * share * self._n_rows)
        self.means += gaps * share
        self._n_rows += n_rows
