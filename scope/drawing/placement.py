"""Puts blocks in columns, left to right, and gives each its height."""

from __future__ import annotations

import bisect
import collections
import itertools
import math
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import networkx as nx
import pygraphviz

from .symbols import NAME_HEIGHT, Symbol

Net = tuple[str, str]
"""A block and one of its outputs."""
_SWEEPS = 6
_LANE_GAP, _BLOCK_GAP = 12, 18


class Link(NamedTuple):
    source: Net
    block: str
    port: str


@dataclass(eq=False)
class Item:
    """A block, or the lane in which a wire passes through a column."""

    column: int
    height: float
    inputs: Mapping[str, float]
    outputs: Mapping[str, float]
    is_lane: bool = False
    y: float = 0


class Hop(NamedTuple):
    """A piece of a wire, from one column to the next."""

    net: Net
    start: Item
    output: str
    end: Item
    input: str

    @property
    def heights(self) -> tuple[float, float]:
        start, end = self.start, self.end
        return start.y + start.outputs[self.output], end.y + end.inputs[self.input]


@dataclass
class Placement:
    items: dict[Hashable, Item] = field(default_factory=dict)
    hops: list[Hop] = field(default_factory=list)
    feedback: list[Link] = field(default_factory=list)


def place(
    symbols: Mapping[str, Symbol], links: list[Link], first: Collection[str], last: Collection[str]
) -> Placement:
    """The blocks in `first` and `last` get the outer columns to themselves."""
    graph = _forward_graph(list(symbols), links)
    columns, placed = _columns(graph, first, last), Placement()
    for name, made in symbols.items():
        height = made.picture.height + NAME_HEIGHT
        placed.items[name] = Item(columns[name], height, made.inputs, made.outputs)
    hops: dict[Hop, None] = {}
    for link in links:
        if not graph.has_edge(link.source[0], link.block):
            placed.feedback.append(link)
            continue
        start, output = placed.items[link.source[0]], link.source[1]
        for column in range(start.column + 1, columns[link.block]):
            lane = placed.items.setdefault(
                (link.source, column), Item(column, 0, {"": 0}, {"": 0}, True)
            )
            hops[Hop(link.source, start, output, lane, "")] = None
            start, output = lane, ""
        hops[Hop(link.source, start, output, placed.items[link.block], link.port)] = None
    placed.hops = list(hops)
    _stack(placed)
    _straighten(placed)
    return placed


def _forward_graph(names: list[str], links: list[Link]) -> nx.DiGraph:
    """The wires but those that close a loop. Authors list blocks in the order of their flow."""
    position = {name: number for number, name in enumerate(names)}
    pairs = dict.fromkeys((link.source[0], link.block) for link in links)
    graph = nx.DiGraph()
    graph.add_nodes_from(names)
    graph.add_edges_from(pair for pair in pairs if position[pair[0]] < position[pair[1]])
    for source, target in sorted(pairs, key=lambda pair: position[pair[0]] - position[pair[1]]):
        if position[source] > position[target] and not nx.has_path(graph, target, source):
            graph.add_edge(source, target)
    return graph


def _columns(graph: nx.DiGraph, first: Collection[str], last: Collection[str]) -> dict[str, int]:
    order, columns = list(nx.topological_sort(graph)), dict.fromkeys(first, 0)
    for name in order:
        earliest = (columns[source] + 1 for source in graph.predecessors(name))
        columns.setdefault(name, max(earliest, default=int(bool(first))))
    end = max((column + 1 for name, column in columns.items() if name not in last), default=0)
    columns |= dict.fromkeys(last, end)
    for name in reversed(order):
        # Moving right shortens more wires than it lengthens.
        if name not in first and graph.out_degree(name) > graph.in_degree(name):
            columns[name] = min(columns[reader] for reader in graph[name]) - 1
    return columns


def _stack(placed: Placement) -> None:
    """Graphviz orders each column so that few wires cross."""
    graph = pygraphviz.AGraph(directed=True, strict=False, rankdir="LR", splines="none", nslimit=2)
    numbers = {item: f"n{number}" for number, item in enumerate(placed.items.values())}
    for item, node in numbers.items():
        graph.add_node(node, shape="plain", label=_port_table(item))
    for hop in placed.hops:
        tail = list(hop.start.outputs).index(hop.output)
        head = list(hop.end.inputs).index(hop.input)
        graph.add_edge(
            numbers[hop.start], numbers[hop.end], tailport=f"o{tail}", headport=f"i{head}"
        )
    graph.layout("dot")
    for item, node in numbers.items():
        item.y = -float(graph.get_node(node).attr["pos"].split(",")[1]) - item.height / 2
    graph.close()


def _port_table(item: Item) -> str:
    """A label without text, whose cells stand for the ports."""
    rows = max(len(item.inputs), len(item.outputs), 1)
    cell = f'<TD WIDTH="20" HEIGHT="{int(item.height / rows) + 1}"'
    cells = (
        f'<TR>{cell} PORT="i{row}"></TD>{cell} PORT="o{row}"></TD></TR>' for row in range(rows)
    )
    return f"<<TABLE>{''.join(cells)}</TABLE>>"


def _weight(item: Item) -> int:
    """How much it matters that an item's wires run straight: least on the way to a scope."""
    return 1 if item.is_lane or not item.outputs else 10


def _median(values: list[tuple[float, int]]) -> float:
    """Of (value, weight) pairs."""
    ordered = sorted(values)
    totals = list(itertools.accumulate(weight for _, weight in ordered))
    return ordered[bisect.bisect_left(totals, totals[-1] / 2)][0] if values else 0


def _straighten(placed: Placement) -> None:
    """Move each item level with the ports that it is wired to, as far as its neighbours allow."""
    columns = collections.defaultdict(list)
    for item in sorted(placed.items.values(), key=lambda item: item.y + item.height / 2):
        columns[item.column].append(item)
    arriving, leaving = collections.defaultdict(list), collections.defaultdict(list)
    for hop in placed.hops:
        arriving[hop.end].append(hop)
        leaving[hop.start].append(hop)

    def wanted(item: Item, backward: bool) -> float:
        after = [(hop.heights[1] - hop.heights[0], _weight(hop.end)) for hop in leaving[item]]
        before = [(hop.heights[0] - hop.heights[1], _weight(hop.start)) for hop in arriving[item]]
        return item.y + _median((after or before) if backward else (before or after))

    for sweep in range(_SWEEPS):
        backward = sweep % 2 == 0
        for _, column in sorted(columns.items(), reverse=backward):
            _settle(column, [wanted(item, backward) for item in column])
    # The last sweep moved what the sources feed.
    _settle(columns[0], [wanted(item, True) for item in columns[0]])
    lanes: dict[Net, list[Item]] = collections.defaultdict(list)
    for hop in placed.hops:
        chain = lanes[hop.net]
        if hop.end.is_lane:
            chain.append(hop.end)
    for _ in range(2):
        for chain in lanes.values():
            _level(chain, columns)
    top = min(item.y for item in placed.items.values())
    for item in placed.items.values():
        item.y -= top


def _level(lanes: list[Item], columns: Mapping[int, list[Item]]) -> None:
    """Give a wire's lanes one height, if there is one that is free in all their columns."""
    low, high = -math.inf, math.inf
    for lane in lanes:
        column = columns[lane.column]
        position = column.index(lane)
        if position > 0:
            above = column[position - 1]
            low = max(low, above.y + above.height + _LANE_GAP)
        if position + 1 < len(column):
            high = min(high, column[position + 1].y - _LANE_GAP)
    if low <= high:
        for lane in lanes:
            lane.y = min(max(lanes[0].y, low), high)


def _settle(column: list[Item], wanted: list[float]) -> None:
    """Items that would overlap move as one group, to where most of its weight wants to be."""
    pairs = itertools.pairwise(column)
    gaps = (a.height + (_LANE_GAP if a.is_lane or b.is_lane else _BLOCK_GAP) for a, b in pairs)
    offsets = list(itertools.accumulate(gaps, initial=0.0))
    groups: list[list[tuple[float, int]]] = []
    for item, y, offset in zip(column, wanted, offsets, strict=True):
        groups.append([(y - offset, _weight(item))])
        while len(groups) > 1 and _median(groups[-2]) > _median(groups[-1]):
            groups[-2:] = [groups[-2] + groups[-1]]
    shifts = [shift for group in groups for shift in [_median(group)] * len(group)]
    for item, shift, offset in zip(column, shifts, offsets, strict=True):
        item.y = shift + offset
