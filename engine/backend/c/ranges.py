"""Numbers beyond the range of a float32."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from ...errors import DiagramError
from ...frontend.program import Program
from ...ir.graph import SHIFT, Graph, Node, nodes_of
from ...ir.ops import COMPARISONS, Op
from ...model.parameters import SEED, ParameterKey

_LEAST, _MOST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
_LEAST_SUBNORMAL = 2.0**-149
_MOST_ELEMENTS = 2**24
_SCALE_FREE = {Op.ADD, Op.SUB, Op.NEG, Op.FABS, Op.SELECT, *COMPARISONS}
_SCALE_FREE |= {Op.COPY, Op.HOLD, Op.STORE, Op.JOIN, Op.PUT, Op.STORE_ELEMENT}


def is_huge(values: Any) -> Any:
    return np.isfinite(values) & (np.abs(values) > _MOST)


def is_tiny(values: Any) -> Any:
    return (values != 0) & (np.abs(values) < _LEAST)


def within_range(values: Any) -> Any:
    """The largest or smallest float in place of a number beyond, so limits and guards work."""
    size = np.abs(values)
    vanishes = (size > 0) & (size < _LEAST_SUBNORMAL)
    return np.copysign(np.where(is_huge(size), _MOST, np.where(vanishes, _LEAST, size)), values)


def refuse_out_of_range(
    program: Program, nodes: list[int], wide: Container[int], parameters: Mapping[ParameterKey, Any]
) -> None:
    """Refuse a number for which `within_range` would change the result by more than a trace."""
    graph = program.graph
    known = {index: _numbers(graph, index, parameters) for index in nodes}
    huge = {i: v[is_huge(v)][0] for i, v in known.items() if v is not None and is_huge(v).any()}
    tiny = {i: v[is_tiny(v)][0] for i, v in known.items() if v is not None and is_tiny(v).any()}
    for index in nodes:
        node = graph.nodes[index]
        if node.op in (Op.TAKE, Op.PUT, Op.STORE_ELEMENT) and _length(node) > _MOST_ELEMENTS:
            raise _refusal(program, index, f"index over {_MOST_ELEMENTS:,} numbers", "Use fewer")
        if node.op in _SCALE_FREE:
            continue
        for position, operand in enumerate(ref >> SHIFT for ref in node.args):
            if index in wide and graph.nodes[operand].op is not Op.PARAMETER:
                continue
            is_factor = node.op in (Op.MUL, Op.MATMUL, Op.TAKE) or (node.op, position) == (
                Op.DIV,
                0,
            )
            if operand in tiny and is_factor and known[operand] is not None:
                # As a term of a sum it is negligible, but it must not be scaled up again.
                if node.op in (Op.MUL, Op.DIV) and node.size == 1:
                    tiny[index] = tiny[operand]
            elif value := huge.get(operand) or tiny.get(operand):
                remedy = "Change the units, write a missing limit as inf"
                raise _refusal(program, index, f"compute with {value:g}", remedy)


def _numbers(graph: Graph, index: int, parameters: Mapping[ParameterKey, Any]) -> np.ndarray | None:
    node = graph.nodes[index]
    if node.op is Op.PARAMETER and node.payload.name != SEED and node.payload.name in parameters:
        name, first = node.payload.name, node.payload.first
        return np.ravel(np.asarray(parameters[name], float))[first : first + node.size]
    if node.op is Op.CONSTANT:
        return np.array([graph.constants[index << SHIFT]])
    return graph.tables.get(index)


def _length(node: Node) -> int:
    return int(node.payload.size if node.op is Op.STORE_ELEMENT else node.spans[0])


def _refusal(program: Program, index: int, what: str, remedy: str) -> DiagramError:
    """It names the first block that the node leads to."""
    results = [(port.block, refs) for port, refs in program.signals.items()]
    for state in program.states:
        results += [(state.block, r) for r in (state.derivative, state.next) if r is not None]
    message, seen = f"float32 cannot {what}. {remedy}, or use float64", set[int]()
    for block, refs in results:
        seen.update(program.graph.ancestors(nodes_of(refs), seen))
        if index in seen:
            return DiagramError(f"block '{block}': {message}", blocks=[block])
    return DiagramError(message)
