"""Checks that a part of a graph is well formed. The tests run it after each pass."""

from __future__ import annotations

from collections.abc import Container, Iterable

from .functions import Function, argument_operands, result_sizes
from .graph import ELEMENT, SHIFT, Graph, Node, Run
from .ops import FIXED, Argument, Kind, Op

_IN_FUNCTIONS = {op for op in Op if op.kind in (Kind.ELEMENTWISE, Kind.ARRAY, Kind.CONTROL)}
_IN_FUNCTIONS |= {*FIXED, Op.ARGUMENT, Op.PYTHON, Op.STEADY, Op.TICK}


class Malformed(AssertionError):
    """A fault of the compiler, not of the diagram."""


def verify(graph: Graph, roots: Iterable[int], allowed: Container[Op]) -> None:
    """Check the roots and all that they read, also inside functions."""
    for index in graph.ancestors(roots):
        node = graph.nodes[index]
        if problem := (
            _wrong_form(node, allowed)
            or _wrong_operand(graph, index, node)
            or _wrong_size(graph, node)
        ):
            raise Malformed(f"node {index}, {node}: {problem}")
        if node.op.kind is Kind.CONTROL:
            for function in node.payload.functions:
                _verify_function(function)


def _wrong_form(node: Node, allowed: Container[Op]) -> str | None:
    if node.op not in allowed:
        return "it does not belong in this stage"
    if not isinstance(node.payload, node.op.payload):
        return f"its payload should be of the type {node.op.payload.__name__}"
    if node.op.operands not in (None, len(node.args)) or len(node.spans) not in (0, len(node.args)):
        return "it has the wrong number of operands"
    if bool(node.args) == (node.op.operands == 0) or node.size < 1:
        return "it has no operands, or no elements"
    return None


def _wrong_operand(graph: Graph, index: int, node: Node) -> str | None:
    for ref, span in node.operands():
        if ref >> SHIFT >= index:
            return "it comes before an operand"
        if not _is_inside(graph, Run(ref, span)):
            return "an operand runs past the end of its node"
        if (graph.node(ref).op.kind is Kind.CONTROL) != (node.op is Op.RESULT):
            return "a control operation is read by its results, and by nothing else"
        if graph.node(ref).op.kind is Kind.EFFECT:
            return "it reads an effect"
    return None


def _wrong_size(graph: Graph, node: Node) -> str | None:
    spans, size = [span for _, span in node.operands()], node.size
    if node.op.is_elementwise or node.op in (Op.HOLD, Op.STORE):
        fits = set(spans) <= {1, size}
    elif node.op.kind is Kind.CONTROL:
        fits = _fits_functions(node)
    elif node.op is Op.RESULT:
        fits = result_sizes(graph.node(node.args[0]))[node.payload] == size
    elif node.op is Op.JOIN:
        fits = sum(spans) == size
    elif node.op is Op.TAKE:
        fits = spans[1] == size
    elif node.op is Op.PUT:
        fits = len(spans) % 2 == 1 and spans == [size] + [1] * (len(spans) - 1)
    elif node.op is Op.SLICE:
        fits = spans[0] >= size and spans[1] == 1
    elif node.op is Op.SPLICE:
        fits = spans[:2] == [size, 1] and spans[2] <= size
    elif node.op is Op.MATMUL:
        rows, inner, columns = node.payload.rows, node.payload.inner, node.payload.columns
        fits = [*spans, size] == [rows * inner, inner * columns, rows * columns]
    elif node.op is Op.RANK_ONE:
        fits = spans[0] == spans[1] * spans[2] == size
    else:
        fits = True
    return None if fits else "its size and those of its operands do not fit"


def _fits_functions(node: Node) -> bool:
    sizes = [run.size for run in argument_operands(node).values()]
    results = result_sizes(node)
    if node.op is Op.WHILE and (results != sizes[: len(results)] or results[0] != 1):
        return False
    arguments = [1, *sizes] if node.op is Op.WHILE else sizes
    return all(
        [run.size for run in function.arguments] == arguments
        and [run.size for run in function.results] == results
        for function in node.payload.functions
    )


def _verify_function(function: Function) -> None:
    graph = function.graph
    verify(graph, function.order, _IN_FUNCTIONS)
    declared = [graph.node(run.start).payload for run in function.arguments]
    read = {graph.nodes[i].payload for i in function.order if graph.nodes[i].op is Op.ARGUMENT}
    if declared != list(map(Argument, range(len(declared)))) or not read.issubset(declared):
        raise Malformed(f"{function} reads an argument that is not its own")
    if not all(_is_inside(graph, run) for run in function.results):
        raise Malformed(f"a result of {function} runs past the end of its node")


def _is_inside(graph: Graph, run: Run) -> bool:
    return 0 < run.size <= graph.node(run.start).size - (run.start & ELEMENT)
