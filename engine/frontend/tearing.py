"""Sorts things that read each other, and chooses where to tear those that do so in a circle."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

import networkx as nx

T = TypeVar("T", bound=Hashable)
Groups = list[tuple[list[T], bool]]
"""Nodes that all reach each other, and whether by a circle. Each group follows its sources."""


def flow_graph(reads: Mapping[T, Iterable[T]], members: Iterable[T]) -> nx.DiGraph:
    """An edge leads to each member from each one that it reads."""
    graph = nx.DiGraph()
    graph.add_nodes_from(members)
    graph.add_edges_from([(s, node) for node in graph for s in reads[node] if s in graph])
    return graph


def sorted_groups(graph: nx.DiGraph) -> Groups[T]:
    try:
        return [([node], False) for node in nx.topological_sort(graph)]
    except nx.NetworkXUnfeasible:
        groups = nx.condensation(graph)
    ranks = {node: rank for rank, node in enumerate(graph)}
    members = {at: sorted(groups.nodes[at]["members"], key=ranks.__getitem__) for at in groups}
    order = nx.lexicographical_topological_sort(groups, lambda at: ranks[members[at][0]])
    found = [members[at] for at in order]
    return [(group, len(group) > 1 or graph.has_edge(group[0], group[0])) for group in found]


def tear(graph: nx.DiGraph, forced: Sequence[T], preferred: Collection[T]) -> list[T]:
    """A few nodes without which there is no circle. It takes the busiest ones first."""
    rest, torn = graph.copy(), list(dict.fromkeys([*forced, *nx.nodes_with_selfloops(graph)]))
    _remove(rest, torn)
    while rest:
        busiest = max(rest, key=lambda n: (len(rest.pred[n]) * len(rest.succ[n]), n in preferred))
        torn.append(busiest)
        _remove(rest, [busiest])
    return torn


def _remove(graph: nx.DiGraph, nodes: Iterable[T]) -> None:
    """Remove them, and then each node that is left without a source or without a reader."""
    waiting = list(nodes)
    while waiting:
        if (node := waiting.pop()) in graph:
            neighbours = set(nx.all_neighbors(graph, node)) - {node}
            graph.remove_node(node)
            waiting += [n for n in neighbours if not graph.pred[n] or not graph.succ[n]]
