"""Cuts off the operands of loops and branches that some results do not depend on.

A control operation reads all its operands for each of its results. That can close an algebraic loop
which the formulas do not have. The slice of a value has a copy of the operation that reads zeros
instead, so it is computed twice.
"""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterable

import numpy as np

from . import arrays
from .functions import Function, calls_python
from .graph import ELEMENT, SHIFT, ZERO, Graph, Node, Ref, Refs, nodes_of
from .ops import Kind, Op


def sliced(graph: Graph, refs: Refs) -> Refs:
    """The same values, which read no more than they need."""
    copies: dict[int, Ref] = {}

    def copied(ref: Ref) -> Ref:
        return copies[ref >> SHIFT] + (ref & ELEMENT)

    for index, needed in sorted(_needed_operands(graph, nodes_of(refs)).items()):
        node = graph.nodes[index]
        args = tuple(
            copied(ref) if position in needed else arrays.pack(graph, np.full(size, ZERO))
            for position, (ref, size) in enumerate(node.operands())
        )
        copies[index] = index << SHIFT if args == node.args else graph.add(node._replace(args=args))
    flat = list(map(copied, refs.ravel().tolist()))
    return np.array(flat, dtype=np.int64).reshape(refs.shape)


def _needed_operands(graph: Graph, roots: Iterable[int]) -> dict[int, Collection[int]]:
    """For each node that the roots need, the positions of the operands that it needs for them."""
    wanted = set(roots)
    needed: dict[int, Collection[int]] = {}
    results: dict[int, set[int]] = collections.defaultdict(set)
    for index in reversed(graph.ancestors(wanted)):
        if index not in wanted:
            continue
        node = graph.nodes[index]
        if node.op is Op.RESULT:
            results[node.args[0] >> SHIFT].add(int(node.payload))
        if node.op.kind is Kind.CONTROL and not calls_python(node):
            needed[index] = _operands_behind(node, results[index])
        else:
            needed[index] = range(len(node.args))
        wanted.update(node.args[position] >> SHIFT for position in needed[index])
    return needed


def _operands_behind(node: Node, results: set[int]) -> set[int]:
    """Those of a control operation."""
    if node.op is Op.WHILE:
        # The condition counts for all, and a carried value counts for the next pass.
        carried = results | {0}
        arguments = _arguments_behind(node.payload.body, carried)
        operands = carried | {position - 1 for position in arguments if position}
        wider = {position for position in operands if position < node.payload.carried}
        return operands if wider == carried else _operands_behind(node, wider)
    arguments = set().union(*(_arguments_behind(each, results) for each in node.payload.functions))
    return {0, *(position + 1 for position in arguments)} if node.op is Op.COND else arguments


def _arguments_behind(function: Function, results: Iterable[int]) -> set[int]:
    roots = [function.results[position].start >> SHIFT for position in results]
    needed = _needed_operands(function.graph, roots)
    return {at for at, run in enumerate(function.arguments) if run.start >> SHIFT in needed}
