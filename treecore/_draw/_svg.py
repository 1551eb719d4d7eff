"""A scene as SVG. Text stays text, so that it can be searched and edited."""

from collections.abc import Iterator
from html import escape

from treecore._draw._scene import (
    CIRCLE,
    DASH,
    INK,
    PAPER,
    POLYGONS,
    Box,
    Curves,
    Markers,
    Ring,
    Scene,
    Text,
)

_FONTS = "'DejaVu Sans', Helvetica, Arial, sans-serif"


def to_svg(scene: Scene) -> str:
    width, height = _number(scene.width), _number(scene.height)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}pt" height="{height}pt" '
        f'viewBox="0 0 {width} {height}" font-family="{_FONTS}" fill="none" role="img">',
        f"<desc>{escape(scene.description)}</desc>",
        f'<rect width="{width}" height="{height}" fill="{PAPER}"/>',
    ]
    for shape in scene.shapes:
        match shape:
            case Ring():
                lines.append(_ring(shape))
            case Box():
                lines.append(_box(shape))
            case Curves():
                lines += _curves(shape)
            case Markers():
                lines += _markers(shape)
            case Text():
                lines += _text(shape)
    return "\n".join([*lines, "</svg>", ""])


def _number(value: float) -> str:
    return f"{value:.2f}".rstrip("0").rstrip(".")


def _pair(point: complex) -> str:
    return f"{_number(point.real)} {_number(point.imag)}"


def _stroke(color: str, width: float, dashed: bool = False) -> str:
    dashes = " ".join(_number(length * width) for length in DASH)
    stroke = f'stroke="{color}" stroke-width="{_number(width)}"'
    return f'{stroke} stroke-dasharray="{dashes}"' if dashed else stroke


def _circle(center: complex, radius: float) -> str:
    return f'circle cx="{_number(center.real)}" cy="{_number(center.imag)}" r="{_number(radius)}"'


def _ring(ring: Ring) -> str:
    stroke = _stroke(ring.color, ring.width, ring.dashed)
    return f'<{_circle(ring.center, ring.radius)} fill="{ring.fill or "none"}" {stroke}/>'


def _box(box: Box) -> str:
    place = f'x="{_number(box.corner.real)}" y="{_number(box.corner.imag)}"'
    size = f'width="{_number(box.size.real)}" height="{_number(box.size.imag)}"'
    outline = f" {_stroke(box.color, box.width)}" if box.width else ""
    return f'<rect {place} {size} rx="{_number(box.rounding)}" fill="{box.fill}"{outline}/>'


def _curves(curves: Curves) -> Iterator[str]:
    parts = (curves.controls, curves.colors, curves.widths, curves.dashed)
    for (start, *rest), *style in zip(*(part.tolist() for part in parts), strict=True):
        yield f'<path d="M{_pair(start)}C{" ".join(map(_pair, rest))}" {_stroke(*style)}/>'


def _markers(markers: Markers) -> Iterator[str]:
    parts = (*vars(markers).values(), markers.outline_widths)
    for center, radius, shape, color, outlined, width in zip(
        *(part.tolist() for part in parts), strict=True
    ):
        if shape == CIRCLE:
            element = _circle(center, radius)
        else:
            element = f'path d="M{"L".join(map(_pair, center + radius * POLYGONS[shape]))}Z"'
        yield f'<{element} fill="{color}" {_stroke(INK if outlined else PAPER, width)}/>'


def _text(text: Text) -> Iterator[str]:
    start = f'<text x="{_number(text.place.real)}" y="{_number(text.place.imag)}"'
    start += f' font-size="{_number(text.size)}"'
    start += ' text-anchor="middle"' * text.centered + ' font-weight="bold"' * text.bold
    end = f">{escape(text.text, quote=False)}</text>"
    if text.halo:  # Many converters to PDF do not know paint-order.
        yield f'{start} {_stroke(PAPER, 2)} stroke-linejoin="round" aria-hidden="true"{end}'
    yield f'{start} fill="{text.color}"{end}'
