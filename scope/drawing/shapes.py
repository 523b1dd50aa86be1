"""The shapes that a drawing is made of, and their rendering as SVG and PNG."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

Point = tuple[float, float]
INK, FAINT, FAULT, LOOP = "#2b2f36", "#69707a", "#d11a2a", "#c2189b"
_NOT_XML = re.compile("[^\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
FONTS = "DejaVu Sans, Verdana, sans-serif"
_PNG_PIXELS = 16_000


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Line:
    """A polygon if it has a fill."""

    points: tuple[Point, ...]
    colour: str = INK
    fill: str = "none"
    width: float = 1.2

    def moved(self, dx: float, dy: float) -> Line:
        return replace(self, points=tuple((x + dx, y + dy) for x, y in self.points))


@dataclass(frozen=True)
class Text:
    """`y` is the middle of the line."""

    x: float
    y: float
    text: str
    size: float = 11
    anchor: str = "middle"
    colour: str = INK

    def moved(self, dx: float, dy: float) -> Text:
        return replace(self, x=self.x + dx, y=self.y + dy)


def text_width(text: str, size: float = 11) -> float:
    """An estimate on the wide side, since the viewer chooses the font."""
    narrow, wide = sum(c in " .,:;|!il1t[]()fjr'" for c in text), sum(c in "mwMW" for c in text)
    double = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return size * (0.65 * len(text) - 0.24 * narrow + 0.3 * wide + 0.4 * double)


def rectangle(x: float, y: float, width: float, height: float) -> tuple[Point, ...]:
    return (x, y), (x + width, y), (x + width, y + height), (x, y + height)


@dataclass
class Picture:
    width: float = 0
    height: float = 0
    shapes: list[Line | Text] = field(default_factory=list)
    boxes: dict[str, Box] = field(default_factory=dict)
    """Where each block is, by its full name. Inner blocks come after their subsystem."""

    def paste(self, other: Picture, dx: float, dy: float) -> None:
        self.shapes += [shape.moved(dx, dy) for shape in other.shapes]
        self.boxes |= {k: Box(b.x + dx, b.y + dy, *b[2:]) for k, b in other.boxes.items()}

    def svg(self) -> str:
        size = f'width="{self.width:.0f}" height="{self.height:.0f}"'
        head = (
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {self.width:.0f} '
            f'{self.height:.0f}" font-family="{FONTS}">'
        )
        return "\n".join(
            [head, f'<rect {size} fill="white"/>', *_elements(self.shapes), "</svg>\n"]
        )

    def save_png(self, path: Path) -> None:
        from matplotlib.figure import Figure
        from matplotlib.patches import Polygon

        figure = Figure((self.width / 72, self.height / 72))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, self.width), ylim=(self.height, 0))
        axes.set_axis_off()
        for shape in self.shapes:
            if isinstance(shape, Text):
                side = {"start": "left", "middle": "center", "end": "right"}[shape.anchor]
                baseline = shape.y + 0.35 * shape.size
                style = {"size": shape.size, "c": shape.colour}
                axes.text(shape.x, baseline, shape.text, None, ha=side, parse_math=False, **style)
            else:
                look = {"ec": shape.colour, "fc": shape.fill, "lw": shape.width}
                axes.add_artist(Polygon(shape.points, closed=shape.fill != "none", **look))
        figure.savefig(path, dpi=min(144, 72 * _PNG_PIXELS / max(self.width, self.height)))


def _elements(shapes: Iterable[Line | Text]) -> Iterable[str]:
    for shape in shapes:
        if isinstance(shape, Text):
            yield (
                f'<text x="{shape.x:.1f}" y="{shape.y + 0.35 * shape.size:.1f}" '
                f'font-size="{shape.size:g}" text-anchor="{shape.anchor}" fill="{shape.colour}">'
                f"{escape(_NOT_XML.sub(' ', shape.text))}</text>"
            )
        else:
            points = " ".join(f"{x:.1f},{y:.1f}" for x, y in shape.points)
            yield (
                f'<{"polyline" if shape.fill == "none" else "polygon"} points="{points}" '
                f'fill="{shape.fill}" stroke="{shape.colour}" stroke-width="{shape.width:g}"/>'
            )
