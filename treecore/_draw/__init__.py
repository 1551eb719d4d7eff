"""Pictures as a `Scene` of marks and text, which `to_svg` and `plot` draw alike.

This knows nothing of trees, and only `plot` loads matplotlib.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from treecore._core.extras import import_extra
from treecore._draw._legend import (
    FONT,
    GREY,
    LINE,
    PAD,
    PAGE_WIDTH,
    Glyph,
    Key,
    Palette,
    add_legend,
    palette_of,
    tint,
)
from treecore._draw._scene import (
    BLUE,
    CIRCLE,
    FAINT,
    GREEN,
    INK,
    LITERAL,
    MUTED,
    ORANGE,
    PAPER,
    PINK,
    POINTS_PER_INCH,
    POLYGONS,
    RED,
    SKY,
    SQUARE,
    Box,
    Curves,
    Markers,
    Ring,
    Scene,
    Shape,
    Text,
    clip,
    line,
    marker,
    text_width,
    wrap,
)
from treecore._draw._svg import to_svg
from treecore._draw._words import class_name, count, distinct, number, percent, plain, signed

FilePath = str | os.PathLike[str]


def plot(compose: Callable[..., Scene], ax: Any) -> Any:
    """Draw ``compose(width, height)``, in points, on these axes; or ``compose()`` on new ones."""
    import_extra("matplotlib", "plot")
    from treecore._draw import _matplotlib

    return _matplotlib.plot(compose, ax)


def write_or_return(text: str, path: FilePath | None) -> str | None:
    if path is None:
        return text
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a str, a path or None, got {type(path).__name__}.")
    Path(path).write_text(text, encoding="utf-8")
    return None
