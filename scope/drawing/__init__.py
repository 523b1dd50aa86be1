"""A diagram drawn as an engineer would: left to right, with feedback underneath."""

from __future__ import annotations

import re
import textwrap
from pathlib import Path

from ...engine import (
    Diagram,
    DiagramError,
    Entry,
    FileKind,
    Input,
    Output,
    PathLike,
    Subsystem,
    block_of,
    check_writable,
    count_blocks,
    port_names,
    replacing,
)
from .colours import Colours
from .placement import Link, Net, place
from .routing import arrow, route
from .shapes import FAINT, FAULT, FONTS, LOOP, Line, Picture, Text, rectangle, text_width
from .symbols import Symbol, brief, named, symbol

MAX_BLOCKS = 2000
_MARGIN = 16


def _is_drawing(path: Path) -> bool:
    mark = "Matplotlib" if path.suffix.lower() == ".png" else f'font-family="{FONTS}">\n<rect '
    return mark in path.read_text(encoding="latin-1")


DRAWING = FileKind("drawing", (".svg", ".png"), _is_drawing)


def svg_of(diagram: Diagram, opened: bool = False) -> str:
    return picture_of(diagram, opened).svg()


def save_drawing(diagram: Diagram, path: PathLike, opened: bool = False) -> DiagramError | None:
    """Returns the fault that the drawing marks, if there is one."""
    target, colours = check_writable(path, DRAWING.suffixes), Colours(diagram)
    picture = picture_of(diagram, opened, colours)
    with replacing(target) as draft:
        if draft.suffix == ".png":
            picture.save_png(draft)
        else:
            draft.write_text(picture.svg(), encoding="utf-8")
    return colours.fault


def picture_of(diagram: Diagram, opened: bool = False, colours: Colours | None = None) -> Picture:
    """The diagram, with a legend of its rates, its algebraic loops and any fault below it."""
    count = count_blocks(diagram) if opened else len(diagram.entries)
    if not 0 < count <= MAX_BLOCKS:
        raise DiagramError(
            f"a drawing takes 1 to {MAX_BLOCKS:,} blocks, and this has {count:,}. "
            "Group them in subsystems, and leave those closed"
        )
    colours = colours or Colours(diagram)
    body = _Sheet(diagram, "", opened, colours).picture
    picture, x, y = Picture(), float(_MARGIN), body.height + _MARGIN + 24
    picture.paste(body, _MARGIN, _MARGIN)
    for label, colour in colours.legend.items():
        picture.shapes += [
            Line(rectangle(x, y - 6, 18, 12), *colour),
            Text(x + 24, y, label, 11, "start"),
        ]
        x += text_width(label) + 44
    notes = [(f"Solved the algebraic loop {loop}", LOOP) for loop in colours.loops]
    if colours.fault:
        notes.append((str(colours.fault), FAULT))
    picture.width = max(body.width + 2 * _MARGIN, x, 420 * bool(notes))
    for note, ink in notes:
        for line in textwrap.wrap(note, int(picture.width / 7.2))[:8]:
            y += 17
            picture.shapes.append(Text(_MARGIN, y + 4, line, 11, "start", ink))
    picture.height = y + _MARGIN + 4
    return picture


class _Sheet:
    """One diagram's blocks and wires. `prefix` leads its blocks' full names."""

    def __init__(self, diagram: Diagram, prefix: str, opened: bool, colours: Colours) -> None:
        self.entries, self.prefix = diagram.entries, prefix
        self.opened, self.colours = opened, colours
        # A subsystem's own values may be replaced from outside.
        own = {} if prefix else diagram.parameters
        self.nominal = {f"${name}": parameter.value for name, parameter in own.items()}
        self.links: list[Link] = []
        self.notes: list[tuple[str, str, Text, bool]] = []
        """For an input: its block and port, what is written at it, and whether it lacks a wire."""
        inputs = {name: self._wire(name, entry) for name, entry in self.entries.items()}
        self._read = {link.source for link in self.links}
        self.symbols = {name: self._symbol(name, ports) for name, ports in inputs.items()}
        first, last = (self._ports(kind) if prefix else [] for kind in (Input, Output))
        lead: dict[str, float] = {}
        for name, _, text, is_loose in self.notes:
            lead[name] = max(lead.get(name, 0), text_width(text.text, text.size) + 10 * is_loose)
        placed = place(self.symbols, self.links, first, last)
        self.picture, self.corners = route(placed, self.symbols, self._wire_colour, lead)
        for name, made in self.symbols.items():
            self.picture.paste(made.picture, *self.corners[name])
        for name, port, text, is_loose in self.notes:
            x, y = self.corners[name][0], self.corners[name][1] + self.symbols[name].inputs[port]
            stub = [Line(((x - 14, y), (x, y)), text.colour), arrow(x, y, text.colour)]
            self.picture.shapes += [text.moved(x, y), *(stub if is_loose else [])]

    def _ports(self, kind: type) -> list[str]:
        return [name for name, entry in self.entries.items() if isinstance(entry.block, kind)]

    def _wire_colour(self, net: Net) -> str:
        is_nested = isinstance(self.entries[net[0]].block, Subsystem)
        return self.colours.of(self.prefix + ("/".join(net) if is_nested else net[0]))[0]

    def _wire(self, name: str, entry: Entry) -> list[str]:
        """Note a block's wires, right or wrong. Returns the inputs to draw."""
        ports, given = list(entry.ports()), entry.inputs
        if isinstance(given, list):
            extra = (f"{n}?" for n in range(len(ports) + 1, len(given) + 1))
            given = dict(zip([*ports, *extra], given, strict=False))
        optional = port_names(entry.block.optional_inputs)
        if isinstance(entry.block, Subsystem):
            inner = entry.block.diagram.entries
            optional += tuple(
                p for p in entry.block.inputs if "value" in inner[p].block.given_parameters
            )
        shown = [
            port
            for port in dict.fromkeys([*ports, *given])
            if port in given or port not in optional
        ]
        for port in shown:
            source = given.get(port)
            net = self._net(source) if isinstance(source, str) else None
            if net:
                self.links.append(Link(net, name, port))
                if detail := re.search(r"[/\[].*", str(source)):
                    self.notes.append(
                        (name, port, Text(-9, -7, brief(detail[0]), 9, "end", FAINT), False)
                    )
            else:
                is_fault = source is None or isinstance(source, str)
                text = f"{brief(source or '', 20)}?" if is_fault else brief(source, 16)
                self.notes.append(
                    (name, port, Text(-17, 0, text, 10, "end", FAULT if is_fault else FAINT), True)
                )
        return shown

    def _net(self, signal: str) -> Net | None:
        if (entry := self.entries.get(block_of(signal))) is None:
            return None
        outputs = port_names(entry.block.outputs)
        named_port = re.match(r"[^./\[]+\.([^\[]+)", signal)
        port = named_port[1].strip() if named_port else entry.block.default_output
        if port is None and outputs and (len(outputs) == 1 or "/" in signal):
            port = outputs[0]
        return (block_of(signal), port) if port is not None and port in outputs else None

    def _symbol(self, name: str, inputs: list[str]) -> Symbol:
        block, full = self.entries[name].block, self.prefix + name
        if self.opened and isinstance(block, Subsystem) and block.diagram.entries:
            return self._open(full, block, inputs)
        outputs = [
            port
            for port in port_names(block.outputs)
            if block.default_output in (None, port) or (name, port) in self._read
        ]
        return named(symbol(block, inputs, outputs, self.colours.of(full), self.nominal), full)

    def _open(self, name: str, block: Subsystem, inputs: list[str]) -> Symbol:
        inner = _Sheet(block.diagram, f"{name}/", True, self.colours)
        others = [port for port in inputs if port not in block.inputs]
        top = _MARGIN + 16 * len(others)
        width, height = inner.picture.width + _MARGIN, inner.picture.height + top + _MARGIN
        frame = Line(rectangle(0, 0, width, height), self.colours.of(name)[0], "#fbfbfc", 1.5)
        made = Symbol(Picture(width, height, [frame]), {}, {})
        for number, port in enumerate(others):
            made.inputs[port] = 12 + 16 * number
            made.picture.shapes.append(Text(4, made.inputs[port], port, 9, "start"))
        for port in (*block.inputs, *block.outputs):
            (x, y), body = inner.corners[port], inner.symbols[port].picture
            y, is_input = y + top + body.height / 2, port in block.inputs
            (made.inputs if is_input else made.outputs)[port] = y
            ends = ((0, y), (x, y)) if is_input else ((x + body.width, y), (width, y))
            made.picture.shapes.append(Line(ends, self.colours.of(f"{name}/{port}")[0]))
        made.picture.paste(inner.picture, 0, top)
        return named(made, name)
