"""What each panel shows. The live window and the saved plots both follow this."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from ..engine import Columns, Display, Wire

MAX_CURVES = 24
MAX_PANELS = 12
COLOURS = "#1f77b4 #d62728 #2ca02c #ff7f0e #9467bd #17becf #8c564b #e377c2 #7f7f7f #bcbd22".split()
_PALE = "#93bfe6 #f29b98 #98d48f #ffc28a #c5b0d5 #9edae5 #c49c94 #f7b6d2 #c7c7c7 #dbdb8d".split()


@dataclass(frozen=True)
class Curve:
    label: str
    column: int
    colour: str
    stairs: bool
    x_column: int | None = None
    """None if the curve is against time."""


@dataclass(frozen=True)
class Panel:
    title: str
    curves: list[Curve]
    y_label: str
    x_label: str = ""
    """Empty if the panel is against time."""
    same_scale: bool = False


def panels_of(columns: Columns) -> list[Panel]:
    """A panel for each scope, and one for each other recorded signal."""
    shown = [wire for scope in columns.scopes for wire in scope.wires.values()]
    others = {wire.text: wire for wire in columns.wires if wire not in shown}
    extra = [Display(text, "Scope", {"u1": wire}, {}) for text, wire in others.items()]
    if len(extra) > MAX_PANELS:
        rest = {f"u{i}": wire for i, wire in enumerate([*others.values()][MAX_PANELS - 1 :])}
        extra[MAX_PANELS - 1 :] = [Display("others", "Scope", rest, {})]
    scopes = [scope for scope in (*columns.scopes, *extra) if scope.wires]
    return [(_xy if scope.kind == "XYScope" else _timed)(columns, scope) for scope in scopes]


def element_labels(columns: Columns, wire: Wire, name: str = "") -> list[tuple[str, int]]:
    """Each element's label and column."""
    shape, names = columns.positions[wire.port].shape, columns.descriptions[wire.port].elements
    elements = wire.elements(shape).tolist()
    labels = []
    for element in elements:
        if not shape or (name and len(elements) == 1):
            labels.append(name or wire.base)
        elif element < len(names):
            labels.append(f"{name or wire.base} {names[element]}")
        else:
            labels.append(
                f"{name or wire.base}[{','.join(map(str, np.unravel_index(element, shape)))}]"
            )
    return list(zip(labels, columns.of(wire).ravel().tolist(), strict=True))


def _unit(columns: Columns, scope: Display, wire: Wire) -> str:
    return str(scope.options.get("unit") or columns.descriptions[wire.port].unit)


def _short(name: str) -> str:
    """The path of a deeply nested block would leave no room for the plot."""
    return name if len(name) <= 40 else f"{name[:10]}…{name[-29:]}"


def _with_unit(label: str, unit: str) -> str:
    return f"{label} ({unit})" if unit else label


def _timed(columns: Columns, scope: Display) -> Panel:
    units = {_unit(columns, scope, wire) for wire in scope.wires.values()} - {""}
    groups = [
        (wire, element_labels(columns, wire, "" if re.fullmatch(r"u\d+", port) else port))
        for port, wire in scope.wires.items()
    ]
    # Two like vectors are mostly a reference and its response, so they share their hues.
    paired = len(groups) == 2 and 1 < len(groups[0][1]) == len(groups[1][1]) <= len(COLOURS)
    curves: list[Curve] = []
    for number, (wire, elements) in enumerate(groups):
        for position, (label, column) in enumerate(elements):
            palette = (COLOURS if number else _PALE) if paired else COLOURS
            colour = palette[(position if paired else len(curves)) % len(palette)]
            label = _with_unit(_short(label), _unit(columns, scope, wire) if len(units) > 1 else "")
            curves.append(
                Curve(label, column, colour, not columns.descriptions[wire.port].continuous)
            )
    title = scope.name
    if len(curves) > MAX_CURVES:
        title += f" (first {MAX_CURVES} of {len(curves)})"
    return Panel(title, curves[:MAX_CURVES], units.pop() if len(units) == 1 else "")


def _xy(columns: Columns, scope: Display) -> Panel:
    wires = scope.wires["x"], scope.wires["y"]
    xs, ys = (element_labels(columns, wire) for wire in wires)
    curves = [
        Curve(f"{y} against {x}", column, COLOURS[number % len(COLOURS)], False, x_column)
        for number, ((x, x_column), (y, column)) in enumerate(zip(xs, ys, strict=True))
    ]
    units = [_unit(columns, scope, wire) for wire in wires]
    names = [wire.text if len(xs) > 1 else e[0][0] for wire, e in zip(wires, (xs, ys), strict=True)]
    x_label, y_label = map(_with_unit, names, units)
    return Panel(scope.name, curves[:MAX_CURVES], y_label, x_label, units[0] == units[1] != "")
