"""Orders the nodes of a directed graph, which maps each node to its sources.

These run on every compile, where building a networkx graph would take longer than the search.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def readers_of(sources: Mapping[T, Iterable[T]]) -> dict[T, dict[T, None]]:
    """The graph turned round. Each node's readers are an ordered set."""
    readers: dict[T, dict[T, None]] = {node: {} for node in sources}
    for node, own in sources.items():
        for source in own:
            readers[source][node] = None
    return readers


def sources_first(sources: Mapping[T, Iterable[T]]) -> list[T]:
    """Each node after its sources, but for one edge of each loop: a depth-first postorder."""
    order, seen = [], set()
    for root in sources:
        if root in seen:
            continue
        seen.add(root)
        path = [(root, iter(sources[root]))]
        while path:
            node, waiting = path[-1]
            for source in waiting:
                if source not in seen:
                    seen.add(source)
                    path.append((source, iter(sources[source])))
                    break
            else:
                order.append(node)
                path.pop()
    return order


def topological_order(sources: Mapping[T, Iterable[T]]) -> list[T] | None:
    """Each node after its sources, generation by generation. None if there is a loop."""
    readers = readers_of(sources)
    missing = {node: len(set(own)) for node, own in sources.items()}
    order = [node for node in sources if not missing[node]]
    for node in order:  # It grows meanwhile.
        for reader in readers[node]:
            missing[reader] -= 1
            if not missing[reader]:
                order.append(reader)
    return order if len(order) == len(sources) else None


def components(sources: Mapping[T, Iterable[T]]) -> list[list[T]]:
    """The strongly connected components, each after its sources. It is Kosaraju's algorithm."""
    found, seen = [], set()
    for root in reversed(sources_first(readers_of(sources))):
        if root in seen:
            continue
        seen.add(root)
        members = [root]
        for node in members:  # It grows meanwhile.
            new = dict.fromkeys(source for source in sources[node] if source not in seen)
            seen.update(new)
            members += new
        found.append(members)
    return found
