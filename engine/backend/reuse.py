"""Finds the nodes of a body that can overwrite a value which nothing reads any more.

So a loop that writes one element of an array that it carries does not copy the array.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..ir.graph import SHIFT, Graph, Run
from ..ir.ops import Op
from .schedule import Unit, steps


class _Read(NamedTuple):
    reader: int
    elements: Run


class Reuse:
    """`results` are by position. `earlier` are the leaves that their places hold at the start."""

    def __init__(
        self, graph: Graph, units: list[Unit], results: Mapping[int, Run], earlier: Sequence[Run]
    ) -> None:
        self._graph = graph
        self._kept = {run.node for run in results.values()}
        in_order = (step for unit in units for step in steps(graph, unit.nodes))
        self._step = {index: number for number, step in enumerate(in_order) for index in step}
        self._reads: dict[int, list[_Read]] = collections.defaultdict(list)
        """By the node that is read."""
        for index in self._step:
            for run in graph.nodes[index].runs():
                self._reads[run.node].append(_Read(index, run))

        self.at_home: dict[int, list[int]] = {}
        """By position: a result that is computed in its place, and the nodes that lead to it."""
        self.sharing: list[list[int]] = []
        """Other chains of nodes. One place serves all the nodes of a chain."""
        placed: set[int] = set()
        for position, result in results.items():
            index = result.node
            if index in self._step and index not in placed and result == self._whole(index):
                chain = self._chain(index)
                if not earlier or self._may_overwrite(chain[-1], earlier[position].node):
                    self.at_home[position] = chain
                    placed.update(chain)
        for index in reversed(self._step):
            if index not in placed and len(chain := self._chain(index)) > 1:
                self.sharing.append(chain)
                placed.update(chain)

    def _whole(self, index: int) -> Run:
        return Run(index << SHIFT, self._graph.nodes[index].size)

    def _writer(self, index: int) -> int:
        """The node that fills a node's place."""
        node = self._graph.nodes[index]
        return node.args[0] >> SHIFT if node.op is Op.RESULT else index

    def _base(self, index: int) -> int | None:
        """The array that a node copies and then changes, if it is the last to read that."""
        node, writer = self._graph.nodes[index], self._writer(index)
        if node.op in (Op.PUT, Op.SPLICE, Op.RANK_ONE):
            start = node.args[0]
        elif self._graph.nodes[writer].op is Op.WHILE and node.op is Op.RESULT:
            start = self._graph.nodes[writer].args[node.payload]
        else:
            return None
        base = start >> SHIFT
        late = [read for read in self._reads[base] if self._step[read.reader] >= self._step[writer]]
        is_last = late == [_Read(writer, self._whole(base))] and base not in self._kept
        return base if is_last and node.size == self._whole(base).size > 1 else None

    def _chain(self, index: int) -> list[int]:
        """A node, its base, the base of that, and so on, as long as those are computed here."""
        chain = [index]
        while (base := self._base(chain[-1])) is not None and base in self._step:
            chain.append(base)
        return chain

    def _may_overwrite(self, index: int, leaf: int) -> bool:
        if self._base(index) == leaf:
            return True
        step, nodes = self._step[self._writer(index)], self._graph.nodes
        # Within one loop over the elements, each is read before it is written.
        return all(
            self._step[reader] < step
            or (
                self._step[reader] == step
                and reader <= index
                and nodes[reader].op.is_elementwise
                and run == self._whole(leaf)
            )
            for reader, run in self._reads[leaf]
        )
