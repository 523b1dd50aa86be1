"""A graph as text, for people: a line for each node, with functions indented under their owners.

%2 = mul %0, 0.5           an operation and its operands; constants stand in place
%3[40] = add %1, %2        a node of 40 elements
%4 = neg %3[7]             an element of one; `%3[7:12]` is a run of them
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from .functions import Function
from .graph import ELEMENT, SHIFT, Graph, Node, Ref, Refs
from .ops import Kind, Op

_MOST_SHOWN = 8


class Printer:
    """It numbers the nodes as it prints them, and prints none twice."""

    def __init__(self, graph: Graph, numbers: Iterator[int] | None = None) -> None:
        self._graph = graph
        self._numbers = numbers or itertools.count()
        self._names: dict[int, str] = {}

    def define(self, roots: Iterable[int]) -> list[str]:
        """Lines for the roots, and for all that they read."""
        lines = []
        for index in self._graph.ancestors(roots, self._names):
            node = self._graph.nodes[index]
            if node.op is Op.CONSTANT:
                continue
            operands = ", ".join(self._run(*run) for run in node.operands())
            words = filter(None, (str(node.op), self._payload(index, node), operands))
            lines.append(f"{self._declare(index)} = {' '.join(words)}")
            if node.op.kind is Kind.CONTROL:
                for function in node.payload.functions:
                    lines += [f"    {line}" for line in self._function(function)]
        return lines

    def value(self, refs: Refs) -> str:
        """An array of defined nodes, flat."""
        flat = refs.ravel()
        parts = np.split(flat, np.flatnonzero(np.diff(flat) != 1) + 1)
        text = _abridged([self._run(int(part[0]), part.size) for part in parts if part.size])
        return text if len(parts) == 1 and flat.size else f"[{text}]"

    def _declare(self, index: int) -> str:
        name = self._names[index] = f"%{next(self._numbers)}"
        size = self._graph.nodes[index].size
        return name if size == 1 else f"{name}[{size}]"

    def _run(self, ref: Ref, size: int) -> str:
        node, first = self._graph.node(ref), ref & ELEMENT
        if node.op is Op.CONSTANT:
            return f"{self._graph.constants[ref]:.12g}"
        name = self._names[ref >> SHIFT]
        if size == node.size:
            return name
        return f"{name}[{first}]" if size == 1 else f"{name}[{first}:{first + size}]"

    def _payload(self, index: int, node: Node) -> str:
        if node.op is Op.TABLE:
            values = self._graph.tables[index][: _MOST_SHOWN + 1]
            return f"[{_abridged([f'{value:.6g}' for value in values])}]"
        text = "" if node.payload is None else str(node.payload)
        return text and f"({text})"

    def _function(self, function: Function) -> list[str]:
        inner = Printer(function.graph, self._numbers)
        arguments = ", ".join(inner._declare(run.node) for run in function.arguments)
        body = inner.define(function.order)
        body.append(f"return {', '.join(inner._run(*run) for run in function.results)}")
        return [f"({arguments}):", *(f"    {line}" for line in body)]


def _abridged(items: list[str]) -> str:
    return ", ".join(items if len(items) <= _MOST_SHOWN else [*items[:_MOST_SHOWN], "..."])
