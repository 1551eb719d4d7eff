from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from treecore._draw import (
    INK,
    SQUARE,
    Ring,
    Scene,
    Text,
    clip,
    line,
    marker,
    number,
    percent,
    plot,
    text_width,
    to_svg,
    wrap,
    write_or_return,
)

SHAPES = [
    Ring(20 + 20j, 10, INK, 1, fill="#ff0000"),
    marker(60 + 20j, 10, SQUARE, "#00ff00", False),
    line(10 + 50j, 90 + 50j, "#0000ff", 4),
    Text(10 + 70j, "a < $b$", 9),
]


def compose(width=100.0, height=80.0):
    return Scene(width, height, 0j, 1.0, "four shapes", SHAPES)


def test_svg_puts_each_shape_in_its_place():
    description, _, ring, square, stroke, text = ElementTree.fromstring(to_svg(compose()))
    assert description.text == "four shapes"
    assert [ring.get(name) for name in ("cx", "cy", "r", "fill")] == ["20", "20", "10", "#ff0000"]
    assert square.get("d") == "M68.9 28.9L51.1 28.9L51.1 11.1L68.9 11.1Z"
    assert stroke.get("d") == "M10 50C36.67 50 63.33 50 90 50"
    assert (text.get("x"), text.get("y"), text.text) == ("10", "70", "a < $b$")


def test_matplotlib_paints_the_same_places():
    ax = plot(compose, Figure(figsize=(100 / 72, 80 / 72), dpi=72).add_axes((0, 0, 1, 1)))
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[[20, 27, 50, 20], [20, 67, 50, 40], :3]
    assert pixels.tolist() == [[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 255]]
    assert [(text.get_text(), text.get_position()) for text in ax.texts] == [("a < $b$", (10, -70))]


def test_clipped_and_wrapped_text_fits():
    text = "Wide words, 漢字 and ill-fitting lines " * 3
    assert clip(text, 60, 7).endswith("…")
    assert 45 < text_width(clip(text, 60, 7), 7) <= 60
    lines = wrap(text, 100, 7, 20)
    assert " ".join(lines) == text
    assert max(text_width(part, 7) for part in lines) <= 100
    assert len(wrap(text, 100, 7, 2)) == 2


def test_short_numbers():
    assert [percent(p) for p in (0.5, 0.999, 0.99996, 1)] == ["50.0%", "99.9%", "99.996%", "100%"]
    assert [number(x) for x in (-0.0, 1234.5678, -1e-9)] == ["0", "1235", "−1e−09"]


def test_text_is_written_or_returned(tmp_path):
    assert write_or_return("é", None) == "é"
    assert write_or_return("é", tmp_path / "text") is None
    assert (tmp_path / "text").read_bytes() == "é".encode()
    with pytest.raises(TypeError, match="path must be a str, a path or None, got int"):
        write_or_return("é", 3)
