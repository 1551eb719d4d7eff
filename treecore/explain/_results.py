"""What the explanations return: arrays that print as short tables, and draw themselves."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from treecore._core.docs import documented
from treecore._core.options import check_int
from treecore.explain import _show
from treecore.explain._features import Feature

_PARTS = {
    "output": """
    output : class label, str or int, optional
        A class, one of ``output_names``, or a position among them. Where the classes are numbers
        or booleans, a number is always a label, never a position. By default the only output, or
        the second of two classes.
    """,
    "ax": """
    ax : matplotlib Axes, optional
        By default, those of a new figure. Small axes get smaller text and fewer rows. Give their
        figure ``layout="constrained"``, which makes room for the names.
    """,
}


@dataclass(frozen=True)
class Outputs:
    """``scale`` says what the raw scores are, such as "log-odds"."""

    names: list[str]
    scale: str
    is_class: bool


@dataclass(frozen=True, eq=False, repr=False)
class Attributions:
    """Each feature's share in each row's raw scores. Get one from `shapley_values`.

    Attributes
    ----------
    values : ndarray of shape (rows, features, outputs)
    base_values : ndarray of shape (outputs,)
        The raw scores when no feature is known.
    feature_names, output_names : list of str
    """

    values: np.ndarray
    base_values: np.ndarray
    _features: tuple[Feature, ...]
    _outputs: Outputs
    _index: str  # "shapley" or "banzhaf"
    _cells: np.ndarray  # (rows, features), in the features' numbers
    _raw: np.ndarray  # (rows, outputs), to which Banzhaf values do not add up

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self._features]

    @property
    def output_names(self) -> list[str]:
        return list(self._outputs.names)

    @documented(_PARTS)
    def plot(
        self, row: int | None = None, output: Any = None, ax: Any = None, *, max_features: int = 12
    ) -> Any:
        """Draw a summary of all rows, or one row's waterfall.

        The summary has a swarm of dots for each feature, by falling mean absolute value. A dot is
        a row, coloured by the rank of its cell, and a cross if that is missing. Where levels have
        no order, the two that pull most each way are marked and named; one with under 1% of the
        rows gives way to a commoner one. Crowded places show a fixed sample of their rows, and
        their height goes with the root of their number.

        The waterfall steps from the base value to the row's raw score. Banzhaf values do not add
        up to that, so their last step is marked "not attributed".

        With more outputs and no ``output``, the summary has bars of the mean absolute values of
        all of them. The waterfall is then that of the row's highest class, or of the first output.

        Parameters
        ----------
        row : int, optional
            The position of the waterfall's row, from the end if negative. By default, the summary.
        {output}
        {ax}
        max_features : int, default=12
            Name this many features at most. The sum of the rest is drawn as one.

        Returns
        -------
        matplotlib Axes
        """
        max_features = check_int("max_features", max_features, 1)
        if row is None:
            return _show.plot_summary(self, output, ax, max_features)
        return _show.plot_waterfall(self, row, output, ax, max_features)

    def to_shap(self) -> Any:
        """Convert to a ``shap.Explanation``, for shap's plots. This needs the package shap.

        shap takes the base plus a row's values for its score, which is not so of Banzhaf values.

        Returns
        -------
        shap.Explanation
            Its ``values`` have shape (rows, features) for one output, and else (rows, features,
            outputs), of which ``[:, :, k]`` picks one to plot. Its ``data`` are numbers, by which
            shap places and colours a cell: a level's position, even where levels have no order; a
            date's year, such as 2019.5; the seconds of a duration or a time of day. Its
            ``display_data`` print as the cells did.
        """
        return _show.to_shap(self)

    def __repr__(self) -> str:
        return _show.attributions_table(self)


@dataclass(frozen=True, eq=False, repr=False)
class Dependence:
    """The mean raw scores along one feature or over two. Get one from `partial_dependence`.

    Attributes
    ----------
    grid : list of ndarray
        For each feature its points, as numbers, levels or dates.
    values : ndarray of shape (points, outputs) or (points, points, outputs)
    feature_names, output_names : list of str
    """

    values: np.ndarray
    _features: tuple[Feature, ...]
    _outputs: Outputs
    _points: tuple[np.ndarray, ...]  # in the features' numbers, in the caller's order
    _deciles: tuple[np.ndarray, ...]  # of each ordered feature in X, from 10% to 90%; else empty

    @property
    def grid(self) -> list[np.ndarray]:
        pairs = zip(self._features, self._points, strict=True)
        return [feature.type.restore(points) for feature, points in pairs]

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self._features]

    @property
    def output_names(self) -> list[str]:
        return list(self._outputs.names)

    @documented(_PARTS)
    def plot(self, output: Any = None, ax: Any = None) -> Any:
        """Draw a curve along one feature, or a map over two.

        Ticks inside an axis mark the feature's deciles. Missing and infinite points stand apart.
        Levels with no order are sorted by their values, and of more than about 30 only the highest
        and lowest are named. If one of two features has at most six levels or three numbers, each
        of those gets a curve in place of the map.

        With more outputs and no ``output``, one feature has a curve for each, or for the six that
        vary most. Two features show the output that varies most.

        Parameters
        ----------
        {output}
        {ax}

        Returns
        -------
        matplotlib Axes
        """
        return _show.plot_dependence(self, output, ax)

    def __repr__(self) -> str:
        return _show.dependence_table(self)


@dataclass(frozen=True, eq=False, repr=False)
class Interactions:
    """Every pair of features, the strongest first. Get one from `interactions`.

    Attributes
    ----------
    pairs : list of (str, str)
        Ranked by the sum of squares of their strengths in all outputs.
    strength : ndarray of shape (pairs, outputs)
        In the units of the raw scores: the standard deviation, over the rows, of what the pair's
        partial dependence has beyond those of its two features.
    h_squared : ndarray of shape (pairs, outputs)
        Friedman and Popescu's H²: the square of the strength, over the variance of the pair's
        partial dependence. It can be large for a pair that hardly matters, and can exceed 1.
    output_names : list of str
    """

    pairs: list[tuple[str, str]]
    strength: np.ndarray
    h_squared: np.ndarray
    _outputs: Outputs

    @property
    def output_names(self) -> list[str]:
        return list(self._outputs.names)

    @documented(_PARTS)
    def plot(self, output: Any = None, ax: Any = None, *, max_pairs: int = 10) -> Any:
        """Draw the strongest pairs as bars, with their H² beside them.

        With more outputs and no ``output``, a bar is the root of the sum of squares of the pair's
        strengths, and beside it is the range of its H².

        Parameters
        ----------
        {output}
        {ax}
        max_pairs : int, default=10
            Show this many pairs at most. Those of strength 0 are left out.

        Returns
        -------
        matplotlib Axes
        """
        return _show.plot_pairs(self, output, ax, check_int("max_pairs", max_pairs, 1))

    def __repr__(self) -> str:
        return _show.pairs_table(self)
