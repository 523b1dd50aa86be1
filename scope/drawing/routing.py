"""Draws right-angled wires. They turn in the channels between columns; feedback runs underneath."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from .placement import Item, Net, Placement
from .shapes import Line, Picture, Point
from .symbols import Symbol

_TRACK, _CLEARANCE = 10, 14


@dataclass
class _Turn:
    """The vertical piece of one wire in one channel, and the heights at which it is joined."""

    net: Net
    left: list[tuple[Item, float]] = field(default_factory=list)
    right: list[tuple[Item, float]] = field(default_factory=list)
    below: float | None = None
    x: float = 0

    @property
    def span(self) -> tuple[float, float]:
        heights = [y for _, y in self.left + self.right]
        if self.below is not None:
            heights.append(self.below)
        return min(heights), max(heights)

    def crossings(self, after: _Turn) -> int:
        """How often the two cross with this one on the left. Running together counts as many."""
        (top, bottom), (after_top, after_bottom) = self.span, after.span
        return (
            sum(after_top < y < after_bottom for _, y in self.right)
            + sum(top < y < bottom for _, y in after.left)
            + 10 * sum(abs(a - b) < 5 for _, a in self.right for _, b in after.left)
        )


def route(
    placed: Placement,
    symbols: Mapping[str, Symbol],
    colour_of: Callable[[Net], str],
    lead: Mapping[str, float],
) -> tuple[Picture, dict[str, Point]]:
    """The wires, and each block's corner. `lead` is the room that a block needs on its left."""
    channels = _turns(placed)
    by_column = collections.defaultdict(list)
    for name in symbols:
        by_column[placed.items[name].column].append(name)
    edges: dict[Item, tuple[float, float]] = {}
    middles, x = {}, 0.0
    for column in range(max(by_column) + 2):
        for turn in _ordered(list(channels[column].values())):
            x += _TRACK * (turn.span[0] < turn.span[1] - 0.5)
            turn.x = x
        x += _CLEARANCE + max((lead.get(name, 0) for name in by_column[column]), default=0)
        width = max(
            (symbols[n].picture.width + 2 * symbols[n].margin for n in by_column[column]), default=0
        )
        middles[column], x = x + width / 2, x + width + _CLEARANCE * 0.6
        for name in by_column[column]:
            half = symbols[name].picture.width / 2
            edges[placed.items[name]] = middles[column] - half, middles[column] + half
    picture = Picture(x - _CLEARANCE, max(item.y + item.height for item in placed.items.values()))
    underneath = collections.defaultdict(list)
    for turn in (turn for turns in channels.values() for turn in turns.values()):
        colour, (top, bottom) = colour_of(turn.net), turn.span
        picture.shapes.append(Line(((turn.x, top), (turn.x, bottom)), colour))
        joints = collections.Counter(round(y) for _, y in turn.left + turn.right)
        for side, ends in ((1, turn.left), (0, turn.right)):
            for item, y in ends:
                end = middles[item.column] if item.is_lane else edges[item][side]
                picture.shapes.append(Line(((turn.x, y), (end, y)), colour))
                if not side and not item.is_lane:
                    picture.shapes.append(arrow(end, y, colour))
                if joints[round(y)] + (y > top + 1) + (y < bottom - 1) > 2:
                    picture.shapes.append(_dot(turn.x, y, colour))
        if turn.below is not None:
            underneath[turn.net, turn.below].append(turn.x)
            picture.height = max(picture.height, turn.below)
    for (net, y), xs in underneath.items():
        picture.shapes.append(Line(((min(xs), y), (max(xs), y)), colour_of(net)))
        picture.shapes += [_dot(x, y, colour_of(net)) for x in sorted(xs)[1:-1]]
    return picture, {name: (edges[placed.items[name]][0], placed.items[name].y) for name in symbols}


def _turns(placed: Placement) -> dict[int, dict[Net, _Turn]]:
    """By channel and wire. Channel n is on the left of column n."""
    channels: dict[int, dict[Net, _Turn]] = collections.defaultdict(dict)

    def join(channel: int, net: Net, side: str, item: Item, y: float) -> _Turn:
        turn = channels[channel].setdefault(net, _Turn(net))
        if (item, y) not in getattr(turn, side):
            getattr(turn, side).append((item, y))
        return turn

    for hop in placed.hops:
        join(hop.end.column, hop.net, "left", hop.start, hop.heights[0])
        join(hop.end.column, hop.net, "right", hop.end, hop.heights[1])
    loops: dict[Net, dict[int, _Turn]] = collections.defaultdict(dict)
    for net, block, port in placed.feedback:
        start, end = placed.items[net[0]], placed.items[block]
        loops[net][start.column + 1] = join(
            start.column + 1, net, "left", start, start.y + start.outputs[net[1]]
        )
        loops[net][end.column] = join(end.column, net, "right", end, end.y + end.inputs[port])
    floor: dict[int, float] = collections.defaultdict(float)
    for item in placed.items.values():
        floor[2 * item.column + 1] = max(floor[2 * item.column + 1], item.y + item.height)
    # Short loops go first, so that they nest inside the long ones.
    for turns in sorted(loops.values(), key=lambda turns: max(turns) - min(turns)):
        passed = range(2 * min(turns), 2 * max(turns) + 1)
        y = max(floor[place] for place in passed) + 1.3 * _TRACK
        floor |= dict.fromkeys(passed, y)
        for turn in turns.values():
            turn.below = y
    return channels


def _ordered(turns: list[_Turn]) -> list[_Turn]:
    """Left to right, with few crossings."""
    ordered: list[_Turn] = []
    for turn in turns:
        changes = (other.crossings(turn) - turn.crossings(other) for other in ordered)
        costs = list(itertools.accumulate(changes, initial=0))
        ordered.insert(costs.index(min(costs)), turn)
    return ordered


def arrow(x: float, y: float, colour: str) -> Line:
    return Line(((x - 7, y - 3), (x - 1, y), (x - 7, y + 3)), colour, colour, 1)


def _dot(x: float, y: float, colour: str) -> Line:
    corners = ((2, 1), (1, 2), (-1, 2), (-2, 1), (-2, -1), (-1, -2), (1, -2), (2, -1))
    return Line(tuple((x + dx, y + dy) for dx, dy in corners), colour, colour, 1)
