"""Pictures as a `Scene` of marks and text, which `to_svg` and `plot` draw alike.

This knows nothing of trees, and only `plot` loads matplotlib.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from treecore._core.extras import import_extra
from treecore._draw._scene import CIRCLE as CIRCLE
from treecore._draw._scene import FAINT as FAINT
from treecore._draw._scene import INK as INK
from treecore._draw._scene import MUTED as MUTED
from treecore._draw._scene import PAPER as PAPER
from treecore._draw._scene import POLYGONS as POLYGONS
from treecore._draw._scene import SQUARE as SQUARE
from treecore._draw._scene import Curves as Curves
from treecore._draw._scene import Markers as Markers
from treecore._draw._scene import Ring as Ring
from treecore._draw._scene import Scene as Scene
from treecore._draw._scene import Shape as Shape
from treecore._draw._scene import Text as Text
from treecore._draw._scene import clip as clip
from treecore._draw._scene import line as line
from treecore._draw._scene import marker as marker
from treecore._draw._scene import text_width as text_width
from treecore._draw._scene import wrap as wrap
from treecore._draw._svg import to_svg as to_svg
from treecore._draw._words import class_name as class_name
from treecore._draw._words import count as count
from treecore._draw._words import distinct as distinct
from treecore._draw._words import number as number
from treecore._draw._words import percent as percent
from treecore._draw._words import plain as plain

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
