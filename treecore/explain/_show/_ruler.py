"""Where the points of a feature's grid go along an axis, and how that axis is marked."""

import datetime as dt
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from treecore._core.tables import DATE, DURATION, FLAG, TIME
from treecore._draw import LITERAL, plain
from treecore.explain._features import Feature
from treecore.explain._show._panel import Panel
from treecore.explain._show._words import cell_texts

# matplotlib's dates end with the years 1 and 9999, and an axis needs margins.
_DATES = np.array(["1000", "7000"], "datetime64[us]").astype(np.int64)
_LARGEST = 1e200
# The finest ticks of a clock are whole seconds.
_LEAST_SPANS = {DATE: 5e6, TIME: 5}
_UNITS = {"days": 86400, "hours": 3600, "minutes": 60}
_CLOCK_STEPS = np.r_[np.outer([1, 60], [1, 5, 15, 30]).ravel(), 3600 * np.array([1, 2, 3, 6, 12])]
# A pattern, and what it leaves out, with the value at which that needs no saying.
_DATE_PATTERNS = (
    ("%Y", "%j %H%M%S", "001 000000"),
    ("%Y-%m", "%d %H%M%S", "01 000000"),
    ("%Y-%m-%d", "%H%M%S", "000000"),
    ("%H:%M\n%Y-%m-%d", "%S", "00"),
    ("%H:%M:%S\n%Y-%m-%d", "", ""),
)


def is_named(feature: Feature, points: np.ndarray) -> bool:
    """Whether the points stand side by side under their names, for want of a scale."""
    finite = points[np.isfinite(points)]
    if feature.type.levels is not None or feature.type.kind == FLAG or len(finite) < 2:
        return True
    low, high = _DATES if feature.type.kind == DATE else (-_LARGEST, _LARGEST)
    if finite.min() < low or finite.max() > high:
        return True
    least = _LEAST_SPANS.get(feature.type.kind, 1e-12 * abs(finite).max() + 1 / _LARGEST)
    return bool(np.ptp(finite) < least)


@dataclass(frozen=True)
class Ruler:
    """``places`` rise. Those in ``joined`` make a line; the rest, such as missing, stand apart."""

    places: np.ndarray
    joined: slice
    apart_width: float

    @property
    def apart(self) -> list[int]:
        return [*range(self.joined.start), *range(self.joined.stop, len(self.places))]

    def cells(self) -> list[tuple[slice, np.ndarray]]:
        """For a map: each run of points that touch, and the edges of their cells."""
        half = np.array([-0.5, 0.5])
        runs = [(slice(at, at + 1), self.places[at] + self.apart_width * half) for at in self.apart]
        line = self.places[self.joined]
        if len(line) > 1:
            # The outer cells reach no further out than a usual cell, however far their points are.
            reach = np.median(np.diff(line)) / 2
            middles = line[:-1] / 2 + line[1:] / 2
            runs.append((self.joined, np.r_[line[0] - reach, middles, line[-1] + reach]))
        elif len(line):
            runs.append((self.joined, line + half))
        return runs


def lay_out(
    panel: Panel, axis: Any, feature: Feature, points: np.ndarray, deciles: np.ndarray
) -> tuple[Ruler, str]:
    """Mark the axis for these distinct points, which end with any NaN. Also return its label."""
    finite = np.flatnonzero(np.isfinite(points))
    joined = slice(int(finite[0]), int(finite[-1]) + 1) if len(finite) else slice(0, 0)
    name = plain(feature.name)
    if is_named(feature, points):
        return _name_points(panel, axis, cell_texts(feature, points), joined), name

    is_x = axis is panel.ax.xaxis
    line, (n_before, n_after) = points[joined], (joined.start, len(points) - joined.stop)
    rug = deciles[(deciles >= line[0]) & (deciles <= line[-1])]
    length = panel.width if is_x else panel.height
    # A point apart needs room for its name, clear of the last number.
    share = min(
        panel.size * ((6.5 if feature.type.kind == DATE else 4.5) if is_x else 2.2) / length,
        0.6 / max(n_before + n_after, 1),
    )
    left = 1 - share * (n_before + n_after)
    scaled, unit = _mark_scale(panel, axis, feature, line, left * length)
    line, rug = scaled, np.interp(rug, line, scaled)

    gap = share / left * (line[-1] - line[0])
    reach = np.median(np.diff(line)) / 2
    before = line[0] - reach - gap * np.arange(n_before, 0, -1)
    after = line[-1] + reach + gap * np.arange(1, n_after + 1)
    ruler = Ruler(np.r_[before, line, after], joined, gap * (0.5 if is_x else 0.7))
    if ruler.apart or feature.type.kind in (DATE, TIME):
        _fix_ticks(panel, axis, ruler)
    if ruler.apart:
        names = cell_texts(feature, points[ruler.apart])
        axis.set_ticks(ruler.places[ruler.apart], names, minor=True, **LITERAL)
        major = axis.get_major_ticks(1)[0]
        axis.set_tick_params("minor", length=major.get_tick_padding(), pad=major.get_pad())
    _draw_rug(panel, is_x, rug)
    return ruler, f"{name} ({unit})" if unit else name


def _mark_scale(
    panel: Panel, axis: Any, feature: Feature, numbers: np.ndarray, length: float
) -> tuple[np.ndarray, str]:
    """Tick a scale of this length. Return the numbers in its coordinates, and the unit to name."""
    from matplotlib import ticker

    kind, unit = feature.type.kind, ""
    # Labels need less room above each other than side by side.
    length *= 1 if axis is panel.ax.xaxis else 1.5
    if kind == DATE:
        return _mark_dates(axis, feature, numbers), feature.type.zone or ""
    if kind == TIME:
        n_ticks = np.clip(length / (6 * panel.size), 2, 8)
        step = _CLOCK_STEPS[np.searchsorted(_CLOCK_STEPS[:-1] * n_ticks, np.ptp(numbers))]
        axis.set_major_locator(ticker.MultipleLocator(step / _UNITS["hours"]))
        axis.set_major_formatter(ticker.FuncFormatter(_clock))
        return numbers / _UNITS["hours"], unit
    if kind == DURATION:
        fitting = (name for name, size in _UNITS.items() if abs(numbers).max() >= 3 * size)
        unit = next(fitting, "seconds")
        numbers = numbers / _UNITS.get(unit, 1)
    locator = panel.locator(numbers.min(), numbers.max(), length)
    locator.set_params(integer=bool((numbers == np.rint(numbers)).all()))
    axis.set_major_locator(locator)
    return numbers, unit


def _mark_dates(axis: Any, feature: Feature, numbers: np.ndarray) -> np.ndarray:
    """Each tick has its whole date: matplotlib's concise ones give only the last one's year."""
    from matplotlib import dates

    zone = getattr(feature.type.restore(numbers[:1])[0], "tzinfo", dt.UTC)
    days = dates.date2num(np.rint(numbers).astype(np.int64).view("datetime64[us]"))
    axis.axis_date(zone)
    # With these bounds some interval always fits, and matplotlib has no cause to warn.
    axis.set_major_locator(dates.AutoDateLocator(zone, minticks=3, maxticks=8))
    times = dates.num2date(_ticks_within(axis, days.min(), days.max()), zone)
    pattern = next(
        pattern
        for pattern, rest, zero in _DATE_PATTERNS
        if all(time.strftime(rest) == zero for time in times)
    )
    axis.set_major_formatter(dates.DateFormatter(pattern, zone))
    return days


def _fix_ticks(panel: Panel, axis: Any, ruler: Ruler) -> None:
    """Stop the scale where the points that are not on it begin, and keep its labels apart."""
    from treecore.explain._show._ticks import Spaced

    line = ruler.places[ruler.joined]
    ticks = _ticks_within(axis, line[0], line[-1])
    lines = "\n".join(axis.get_major_formatter().format_ticks(ticks)).split("\n")
    room = 1.1 * panel.size
    if axis is panel.ax.xaxis:
        # TeX's markup around a number takes no room.
        room = panel.measure([re.sub(r"\\[a-z]+|[${}]", "", one) for one in lines]) + panel.size / 2
    axis.set_major_locator(Spaced(ticks, room, ruler.places[ruler.apart].tolist()))


def _ticks_within(axis: Any, low: float, high: float) -> np.ndarray:
    axis.set_view_interval(low, high, ignore=True)
    ticks, slack = np.asarray(axis.get_majorticklocs()), 0.01 * (high - low)
    return ticks[(ticks >= low - slack) & (ticks <= high + slack)]


def _clock(hours: float, _: Any) -> str:
    minutes, seconds = divmod(round(hours * 3600), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}" + (f":{seconds:02}" if seconds else "")


def _draw_rug(panel: Panel, is_x: bool, places: np.ndarray) -> None:
    from matplotlib.markers import TICKRIGHT, TICKUP
    from matplotlib.patheffects import withStroke

    ax, edge = panel.ax, np.zeros(len(places))
    ax.plot(
        *((places, edge) if is_x else (edge, places)),
        transform=ax.get_xaxis_transform() if is_x else ax.get_yaxis_transform(),
        linestyle="none",
        marker=TICKUP if is_x else TICKRIGHT,
        markersize=0.6 * panel.size,
        markeredgewidth=0.8,
        color=panel.ink,
        path_effects=[withStroke(linewidth=1.8, foreground=ax.get_facecolor())],  # on a map
    )


def _name_points(panel: Panel, axis: Any, names: list[str], joined: slice) -> Ruler:
    """Where names would collide they stand upright, and then only every so many is written."""
    from treecore.explain._show._ticks import Spaced

    is_x, size = axis is panel.ax.xaxis, panel.size
    length, across = (panel.width, panel.height) if is_x else (panel.height, panel.width)
    at = np.arange(len(names))
    is_apart = (at < joined.start) | (at >= joined.stop)
    is_level = is_x and (panel.measure(names) + size / 2) * (len(names) + 1) <= length
    room = max(length / (1.25 * size) - 1.5 * is_apart.sum(), 1)
    step = 1 if is_level else math.ceil(max((~is_apart).sum(), 1) / room)
    places = at + (1.3 * step - 1) * (np.maximum(at + 1 - joined.stop, 0) - (at < joined.start))
    written = at[is_apart | ((at - joined.start) % step == 0)]
    texts = [
        names[one] if is_level else panel.shorten(names[one], 0.35 * across) for one in written
    ]
    axis.set_ticks(places[written], texts, rotation=90 * (is_x and not is_level), **LITERAL)
    axis.set_ticks([], minor=True)
    first = np.argsort(~is_apart[written], kind="stable")
    clear = panel.measure(texts) if is_level else 0.9 * size
    axis.set_major_locator(Spaced(places[written][first], clear))
    if not is_x:
        panel.width -= max(panel.measure(texts) - 3 * size, 0)
    elif not is_level:
        panel.height -= panel.measure(texts) - size
    return Ruler(places, joined, step)
