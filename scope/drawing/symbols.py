"""How one block looks: its outline, its main parameters and its ports."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ... import blocks
from ...engine import Block, Formula
from .shapes import FAINT, Box, Line, Picture, Text, rectangle, text_width

PITCH = 18
"""The distance between two ports."""
NAME_HEIGHT = 18
_LONGEST = 30
_POWERS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass
class Symbol:
    """A picture of a block's body, with its name below, and the height of each port."""

    picture: Picture
    inputs: dict[str, float]
    outputs: dict[str, float]
    margin: float = 0
    """How far its name reaches past each side of its body."""


def brief(value: Any, longest: int = _LONGEST) -> str:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        text = f"[{', '.join(brief(item) for item in value[:20])}]"
        is_matrix = bool(value) and isinstance(value[0], list | tuple)
        size = f"{len(value)}×{len(value[0])}" if is_matrix else f"{len(value)} values"
        return text if len(text) <= longest else f"[{size}]"
    text = f"{value:g}" if isinstance(value, float) else getattr(value, "__name__", str(value))
    if isinstance(value, Path):
        text = value.name
    elif isinstance(value, Formula):
        text = text.replace("$", "")
    return text if len(text) <= longest else text[: longest - 1] + "…"


def _polynomial(coefficients: Any, variable: str) -> str:
    items = list(coefficients) if np.ndim(np.array(coefficients, object)) else [coefficients]
    terms = []
    for power, item in zip(range(len(items) - 1, -1, -1), items, strict=True):
        factor = brief(item)
        factor = f"({factor})" if " " in factor else factor
        exponent = str(power).translate(_POWERS) if power > 1 else ""
        unit = variable + exponent if power else ""
        if factor != "0":
            terms.append(unit if factor == "1" and unit else f"{factor} {unit}".strip())
    return brief(" + ".join(terms).replace("+ -", "− ") or "0", 40)


def _fraction(block: Block) -> tuple[str, str] | None:
    if isinstance(block, blocks.Integrator):
        return "1", "s"
    if isinstance(block, blocks.UnitDelay):
        return "1", "z"
    if isinstance(block, blocks.TransferFunction | blocks.DiscreteTransferFunction):
        variable = "s" if isinstance(block, blocks.TransferFunction) else "z"
        if not isinstance(block.num, Formula) and not isinstance(block.den, Formula):
            return _polynomial(block.num, variable), _polynomial(block.den, variable)
    return None


def _caption(block: Block, nominal: Mapping[str, Any]) -> list[str]:
    if isinstance(block, blocks.Expression):
        return [brief(block.expr.replace("$", ""), 44)]
    if isinstance(block, blocks.Constant):
        return [brief(block.value)]
    given = block.given_parameters | getattr(block, "parameters", {})
    given = {k: nominal.get(v.text, v) if isinstance(v, Formula) else v for k, v in given.items()}
    skipped = ("sample_time", "sample_offset", "diagram", "parameters", "unit")
    values = [f"{key} = {brief(value, 20)}" for key, value in given.items() if key not in skipped]
    return [type(block).__name__, *values[:3]]


def _spread(ports: Sequence[str], height: float) -> dict[str, float]:
    return {port: height / 2 + PITCH * (i - (len(ports) - 1) / 2) for i, port in enumerate(ports)}


def _port_labels(block: Block, inputs: Sequence[str], outputs: Sequence[str]) -> list[list[str]]:
    marks = getattr(block, "signs" if isinstance(block, blocks.Sum) else "ops", "")
    if isinstance(block, blocks.Sum | blocks.Product) and isinstance(marks, str):
        return [list(marks.translate(str.maketrans("-*/", "−×÷")).ljust(len(inputs))), [""]]
    return [
        ["" if re.fullmatch(r"u\d*", port) else port for port in inputs],
        ["" if port == "y" and len(outputs) == 1 else port for port in outputs],
    ]


def symbol(
    block: Block,
    inputs: Sequence[str],
    outputs: Sequence[str],
    colour: tuple[str, str],
    nominal: Mapping[str, Any],
) -> Symbol:
    """`nominal` has the value to show for each `$name`."""
    left, right = _port_labels(block, inputs, outputs)
    before, after = (
        max((text_width(t, 9) + 6 for t in side if t), default=0) for side in (left, right)
    )
    fraction, ports = _fraction(block), max(len(inputs), len(outputs))
    is_round = isinstance(block, blocks.Sum) and ports <= 2
    is_bare = isinstance(block, blocks.Sum | blocks.Product)
    lines = [] if is_bare else list(fraction or _caption(block, nominal))
    if isinstance(block, blocks.Gain):
        lines = [brief(block.gain, 14)]
    inner = max(map(text_width, lines), default=0) + 18
    width = max(36, before + inner + after)
    height = max(36, PITCH * ports + 4, 15 * len(lines) + 12)
    outline, middle = rectangle(0, 0, width, height), before + (width - before - after) / 2
    if is_round:
        width = height = 36
        turns = np.linspace(0, 2 * math.pi, 40, endpoint=False)
        outline = tuple((18 + 18 * math.cos(a), 18 + 18 * math.sin(a)) for a in turns)
    elif isinstance(block, blocks.Gain):
        width, height, middle = 1.35 * inner + 8, 44, inner / 2 - 3
        outline = (0, 0), (width, height / 2), (0, height)
    picture = Picture(width, height, [Line(outline, *colour, 1.5)])
    for number, line in enumerate(lines):
        y = height / 2 + 15 * (number - (len(lines) - 1) / 2) * (1.15 if fraction else 1)
        is_detail = number and not fraction
        picture.shapes.append(Text(middle, y, line, *((10, "middle", FAINT) if is_detail else ())))
    if fraction:
        bar = (middle - inner / 2 + 7, height / 2), (middle + inner / 2 - 7, height / 2)
        picture.shapes.append(Line(bar, width=0.9))
    made = Symbol(picture, _spread(inputs, height), _spread(outputs, height))
    for y, label in zip(made.inputs.values(), left, strict=False):
        y = y + (height / 2 - y) * 0.2 * is_round
        if label:
            picture.shapes.append(Text(4 + 4 * is_round, y, label, 12 if is_bare else 9, "start"))
    for y, label in zip(made.outputs.values(), right, strict=False):
        if label:
            picture.shapes.append(Text(width - 4, y, label, 9, "end"))
    return made


def named(made: Symbol, name: str) -> Symbol:
    """Write a block's name below it. `name` is its full name."""
    picture, short = made.picture, brief(name.rpartition("/")[2], 40)
    picture.shapes.append(Text(picture.width / 2, picture.height + 10, short))
    picture.boxes = {name: Box(0, 0, picture.width, picture.height), **picture.boxes}
    made.margin = max(0, (text_width(short) - picture.width) / 2)
    return made
