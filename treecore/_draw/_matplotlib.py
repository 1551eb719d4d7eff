"""A scene in matplotlib axes. This module is imported only to draw one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.patches import BoxStyle, Circle, FancyBboxPatch
from matplotlib.path import Path
from matplotlib.transforms import Affine2D

from treecore._draw._scene import (
    CIRCLE,
    DASH,
    INK,
    LITERAL,
    PAPER,
    POINTS_PER_INCH,
    POLYGONS,
    Box,
    Curves,
    Markers,
    Ring,
    Scene,
    Text,
)

_CUBIC = [Path.MOVETO, Path.CURVE4, Path.CURVE4, Path.CURVE4]


class _KeepProportions(Artist):
    """Scales fonts and lines with the axes just before they are drawn.

    A figure's layout may resize the axes at any time, and text that kept its size would collide.
    """

    zorder = -1

    def __init__(self, width: float) -> None:
        super().__init__()
        self.set_in_layout(False)
        self._width = width
        self.sizes: list[tuple[Artist, str, Any]] = []

    def draw(self, renderer: Any) -> None:
        assert self.axes is not None
        scale = _size(self.axes)[0] / self._width
        for artist, name, size in self.sizes:
            artist.set(**{name: size * scale ** (2 if name == "sizes" else 1)})


def plot(compose: Callable[..., Scene], ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        scene = compose()
        inches = (scene.width / POINTS_PER_INCH, scene.height / POINTS_PER_INCH)
        ax = pyplot.figure(figsize=inches, layout="none").add_axes((0, 0, 1, 1))
    elif isinstance(ax, Axes):
        scene = compose(*_size(ax))
    else:
        raise TypeError(f"ax must be one matplotlib Axes or None, got {type(ax).__name__}.")
    _Painter(scene, ax).paint()
    return ax


def _size(ax: Any) -> tuple[float, float]:
    points_per_pixel = POINTS_PER_INCH / ax.figure.dpi
    return ax.bbox.width * points_per_pixel, ax.bbox.height * points_per_pixel


class _Painter:
    def __init__(self, scene: Scene, ax: Axes) -> None:
        self._scene, self._ax = scene, ax
        self._proportions = _KeepProportions(scene.width)

    def paint(self) -> None:
        scene, ax = self._scene, self._ax
        ax.add_artist(self._proportions)
        for layer, shape in enumerate(scene.shapes, 1):
            match shape:
                case Ring():
                    artist = self._ring(shape)
                case Box():
                    artist = self._box(shape)
                case Curves():
                    artist = self._curves(shape)
                case Markers():
                    artist = self._markers(shape)
                case Text():
                    artist = self._text(shape)
            # Below 1, so that whatever the user adds comes on top.
            artist.set(zorder=layer / (len(scene.shapes) + 1), clip_on=True, in_layout=False)
        (left, top), (right, bottom) = self._xy(np.array([0, complex(scene.width, scene.height)]))
        ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
        ax.set_axis_off()

    def _xy(self, places: Any) -> np.ndarray:
        points = (places - self._scene.origin) / self._scene.unit
        return np.stack([points.real, -points.imag], axis=-1)

    def _scaled(self, artist: Artist, name: str, size: Any) -> Artist:
        artist.set(**{name: size})
        self._proportions.sizes.append((artist, name, size))
        return artist

    def _ring(self, ring: Ring) -> Artist:
        circle = Circle(
            tuple(self._xy(ring.center)),
            ring.radius / self._scene.unit,
            edgecolor=ring.color,
            facecolor=ring.fill or "none",
            linestyle=(0, DASH) if ring.dashed else "solid",
        )
        return self._scaled(self._ax.add_patch(circle), "linewidth", ring.width)

    def _box(self, box: Box) -> Artist:
        size, rounding = box.size / self._scene.unit, box.rounding / self._scene.unit
        patch = FancyBboxPatch(
            tuple(self._xy(box.corner + 1j * box.size.imag)),
            size.real,
            size.imag,
            BoxStyle("round", pad=0, rounding_size=rounding),
            facecolor=box.fill,
            edgecolor=box.color,
            snap=False,
        )
        # Unlike add_patch, this does not measure the patch for limits that are set anyway.
        return self._scaled(self._ax.add_artist(patch), "linewidth", box.width)

    def _curves(self, curves: Curves) -> Artist:
        collection = PathCollection(
            [Path(controls, _CUBIC) for controls in self._xy(curves.controls)],
            facecolors="none",
            edgecolors=curves.colors.tolist(),
            linestyles=[(0, DASH) if dashed else "solid" for dashed in curves.dashed] or "solid",
        )
        self._ax.add_collection(collection, autolim=False)
        return self._scaled(collection, "linewidth", curves.widths if len(curves.widths) else 1.0)

    def _markers(self, markers: Markers) -> Artist:
        outlines = {CIRCLE: Path.unit_circle()} | {
            shape: Path([(z.real, -z.imag) for z in (*corners, corners[0])], closed=True)
            for shape, corners in POLYGONS.items()
        }
        collection = PathCollection(
            [outlines[shape] for shape in markers.shapes.tolist()],
            offsets=self._xy(markers.centers),
            offset_transform=self._ax.transData,
            transform=Affine2D(),
            facecolors=markers.colors.tolist(),
            edgecolors=np.where(markers.outlined, INK, PAPER).tolist(),
        )
        self._ax.add_collection(collection, autolim=False)
        self._scaled(collection, "sizes", markers.radii**2)
        return self._scaled(collection, "linewidth", markers.outline_widths)

    def _text(self, text: Text) -> Artist:
        x, y = self._xy(text.place)
        halo = [patheffects.withStroke(linewidth=2, foreground=PAPER)]
        artist = self._ax.text(
            x,
            y,
            text.text,
            color=text.color,
            horizontalalignment="center" if text.centered else "left",
            fontweight="bold" if text.bold else "normal",
            path_effects=halo if text.halo else [],
            **LITERAL,
        )
        return self._scaled(artist, "fontsize", text.size)
