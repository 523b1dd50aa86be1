"""Numbers beyond the range of a float32: replaces those that may be, and refuses the others."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...errors import DiagramError
from ...frontend.program import Program
from ...ir.functions import argument_operands
from ...ir.graph import SHIFT, Graph, Node, nodes_of
from ...ir.ops import COMPARISONS, Kind, Op
from ...model.parameters import SEED, ParameterKey

_LEAST, _MOST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
_LEAST_SUBNORMAL = 2.0**-149
_MOST_ELEMENTS = 2**24
_SCALE_FREE = {Op.ADD, Op.SUB, Op.NEG, Op.FABS, Op.SELECT, *COMPARISONS}
_SCALE_FREE |= {Op.COPY, Op.HOLD, Op.STORE, Op.JOIN, Op.PUT, Op.SPLICE, Op.STORE_ELEMENT}


def is_seed(node: Node) -> bool:
    """The seed is kept as a double, whatever `real` is."""
    return node.op is Op.PARAMETER and node.payload.name == SEED


def is_huge(values: Any) -> Any:
    return np.isfinite(values) & (np.abs(values) > _MOST)


def is_tiny(values: Any) -> Any:
    return (values != 0) & (np.abs(values) < _LEAST)


def within_range(values: Any) -> Any:
    """The largest or smallest float in place of a number beyond, so limits and guards work."""
    size = np.abs(values)
    vanishes = (size > 0) & (size < _LEAST_SUBNORMAL)
    return np.copysign(np.where(is_huge(size), _MOST, np.where(vanishes, _LEAST, size)), values)


class _Problem(NamedTuple):
    node: int
    what: str
    remedy: str


def refuse_out_of_range(
    program: Program,
    graph: Graph,
    nodes: list[int],
    wide: Container[int],
    parameters: Mapping[ParameterKey, Any],
) -> None:
    """Refuse a number for which `within_range` would change the result by more than a trace."""

    def parameter(leaf: Node) -> np.ndarray | None:
        if leaf.op is not Op.PARAMETER or is_seed(leaf) or leaf.payload.name not in parameters:
            return None
        values = np.ravel(np.asarray(parameters[leaf.payload.name], float))
        return values[leaf.payload.first :][: leaf.size]

    if problem := _first_problem(graph, nodes, wide, parameter):
        raise _refusal(program, graph, *problem)


def _first_problem(
    graph: Graph, nodes: list[int], wide: Container[int], leaf: Callable[[Node], np.ndarray | None]
) -> _Problem | None:
    """`leaf` gives the numbers behind a leaf that is no constant, if they are known."""
    known = {}
    for index in (index for index in nodes if not graph.nodes[index].args):
        numbers = graph.constants.get(index << SHIFT, graph.tables.get(index))
        if (numbers := leaf(graph.nodes[index]) if numbers is None else numbers) is not None:
            known[index] = np.atleast_1d(numbers)
    huge = {i: v[is_huge(v)][0] for i, v in known.items() if is_huge(v).any()}
    tiny = {i: v[is_tiny(v)][0] for i, v in known.items() if is_tiny(v).any()}
    for index in nodes:
        node = graph.nodes[index]
        if _longest_index(node) > _MOST_ELEMENTS:
            return _Problem(index, f"index over {_MOST_ELEMENTS:,} numbers", "Use fewer")
        if node.op.kind is Kind.CONTROL:
            if problem := _problem_inside(node, known):
                return problem._replace(node=index)
        elif node.op not in _SCALE_FREE:
            for position, operand in enumerate(ref >> SHIFT for ref in node.args):
                if index in wide and graph.nodes[operand].op is not Op.PARAMETER:
                    continue
                is_dividend = node.op is Op.DIV and position == 0
                is_factor = node.op in (Op.MUL, Op.MATMUL, Op.TAKE, Op.SLICE) or is_dividend
                if operand in tiny and is_factor and operand in known:
                    # As a term of a sum it is negligible, but it must not be scaled up again.
                    if node.op in (Op.MUL, Op.DIV) and node.size == 1:
                        tiny[index] = tiny[operand]
                elif value := huge.get(operand) or tiny.get(operand):
                    remedy = "Change the units, write a missing limit as inf"
                    return _Problem(index, f"compute with {value:g}", remedy)
    return None


def _problem_inside(node: Node, known: Mapping[int, np.ndarray]) -> _Problem | None:
    given = {at: known.get(run.node) for at, run in argument_operands(node).items()}

    def argument(leaf: Node) -> np.ndarray | None:
        return given.get(leaf.payload.position) if leaf.op is Op.ARGUMENT else None

    found = (_first_problem(f.graph, f.order, (), argument) for f in node.payload.functions)
    return next(filter(None, found), None)


def _longest_index(node: Node) -> int:
    if node.op is Op.WHILE:
        return int(node.payload.limit) if node.payload.reads_counter else 0
    if node.op is Op.STORE_ELEMENT:
        return int(node.payload.size)
    return node.spans[0] if node.op in (Op.TAKE, Op.PUT, Op.SLICE, Op.SPLICE) else 0


def _refusal(program: Program, graph: Graph, index: int, what: str, remedy: str) -> DiagramError:
    """It names the first block that the node leads to."""
    results = [(port.block, refs) for port, refs in program.signals.items()]
    for state in program.states:
        results += [(state.block, r) for r in (state.derivative, state.next) if r is not None]
    message, seen = f"float32 cannot {what}. {remedy}, or use float64", set[int]()
    for block, refs in results:
        seen.update(graph.ancestors(nodes_of(refs), seen))
        if index in seen:
            return DiagramError(f"block '{block}': {message}", blocks=[block])
    return DiagramError(message)
