"""Adds the solution of some equations to a graph: a product if they are linear, or else a call."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import arrays, control, symbolic
from ..ir.dependence import Dependence
from ..ir.derivatives import jacobian
from ..ir.functions import Call, Function
from ..ir.graph import ELEMENT, SHIFT, ZERO, Graph, Node, Ref, Refs, Run, run_of
from ..ir.ops import Op
from ..ir.rewrite import Rewriter, inline
from ..ir.symbolic import Symbolic
from ..numerics import roots
from ..numerics.control_flow import ControlFlow
from .control import LEAST_LOOPED, TracedFlow
from .dispatch import dispatch
from .methods import Method, call_method
from .traced import Tracer

_MOST_PASSED = 32
"""Equations that read more numbers get code of their own."""
_INVERT = Method(roots.invert, roots.invert_numbers)


class Solution(NamedTuple):
    values: Refs
    has_failed: Ref
    drift: Ref = ZERO


def solve_linear(graph: Graph, residual: Refs, unknowns: Refs, ones: np.ndarray) -> Solution:
    """`ones` is a mask of the residuals from which their own unknown was subtracted."""
    matrix = jacobian(graph, residual, unknowns).dense(np.arange(unknowns.size))
    function, operands = control.body_of(graph, [unknowns], [residual])
    arguments = [np.full(unknowns.size, ZERO), *(run_of(*run) for run in operands)]
    right = arrays.elementwise(graph, Op.NEG, inline(graph, function, arguments)[0])
    terms = abs(Symbolic(graph, matrix.ravel())) + np.diag(ones)
    inverse, is_singular = _invert(graph, matrix, terms.refs.reshape(matrix.shape))
    if unknowns.size == 1:
        return Solution(arrays.elementwise(graph, Op.DIV, right, matrix[0]), int(is_singular))
    return Solution(symbolic.product(graph, inverse, right[:, None])[:, 0], int(is_singular))


def _invert(graph: Graph, matrix: Refs, terms: Refs) -> list[Refs]:
    if (known := graph.values(matrix)) is None:
        return call_method(_INVERT, dispatch, graph, [matrix, terms])
    results = _INVERT.equivalent(known, graph.values(terms))
    return [graph.lift(np.asarray(result, dtype=float)) for result in results]


def solve_nonlinear(graph: Graph, residual: Refs, unknowns: Refs, start: Refs) -> Solution:
    """Where the equations read NaN, so is the solution, and that is no failure of theirs."""
    function, operands = _generalized(graph, *control.body_of(graph, [unknowns], [residual]))
    runs = [*arrays.packed(graph, [start]), *operands]
    root, has_failed, drift = control.add(graph, Op.CALL, _root_finder(function), runs)
    return Solution(root, has_failed.item(), drift.item())


def _generalized(
    graph: Graph, function: Function, operands: list[Run]
) -> tuple[Function, list[Run]]:
    """The function with an argument for each number that it reads, and its operands in `graph`.

    Loops that differ only in their constants, or in an element of a vector, then share their code.
    """
    source, unknowns = function.graph, function.arguments[0]
    outer = {own.node: run for own, run in zip(function.arguments[1:], operands, strict=True)}
    passed: dict[Ref, Ref] = {}
    for node in (source.nodes[index] for index in function.order):
        for ref, size in node.operands():
            if ref >> SHIFT in outer:
                first = outer[ref >> SHIFT].start + (ref & ELEMENT)
                passed |= zip(range(ref, ref + size), range(first, first + size), strict=True)
            elif math.isfinite(value := source.constants.get(ref, 0.0)) and value not in (0, 1):
                passed[ref] = graph.constant(value)
    if len(passed) > _MOST_PASSED:
        return function, operands
    own = Graph()
    with control.placeholders(own, [unknowns.size] + [1] * len(passed)) as arguments:
        given = {ref: refs.item() for ref, refs in zip(passed, arguments[1:], strict=True)}
        given |= zip(run_of(*unknowns).tolist(), arguments[0].tolist(), strict=True)

        def replace(leaf: Node) -> Refs | None:
            refs = run_of(source.add(leaf), leaf.size).tolist()
            if leaf.op is Op.ARGUMENT or refs[0] in given:
                return np.array([given.get(ref, ZERO) for ref in refs])
            return None

        residual = Rewriter(own, replace, source)(run_of(*function.results[0]))
        general = control.function_of(own, arguments, [residual])
    return general, [Run(ref, 1) for ref in passed.values()]


def _with_slopes(residual: Function) -> Function:
    """It gives the residual, its Jacobian and the size of its terms."""
    graph = Graph()
    with control.placeholders(graph, [run.size for run in residual.arguments]) as arguments:
        (value,), unknowns = inline(graph, residual, arguments), arguments[0]
        slopes = jacobian(graph, value, unknowns).dense(np.arange(unknowns.size))
        terms = Dependence(graph, value, unknowns).terms()
        return control.function_of(graph, arguments, [value, slopes, terms])


@dataclasses.dataclass
class _System:
    """`run` calls a function on the unknowns, and on the values that the equations read."""

    alone: Function
    with_slopes: Function
    run: Callable[[Function, Any], Sequence[Any]]

    def residual(self, z: Any) -> Any:
        return self.run(self.alone, z)[0]

    def at(self, z: Any) -> roots.Point:
        residual, slopes, terms = self.run(self.with_slopes, z)
        return roots.Point(z, residual, slopes.reshape(len(z), len(z)), terms)


def _root(flow: ControlFlow, system: _System, start: Any, given: Sequence[Any]) -> list[Any]:
    root, is_found, drift = roots.find_root(flow, system, start)
    reads_nan = np.any(np.isnan(np.concatenate([start, *given])))
    return [np.where(reads_nan & ~is_found, np.nan, root), ~is_found & ~reads_nan, drift]


@functools.lru_cache(maxsize=64)
def _root_finder(residual: Function) -> Call:
    """It takes the residual's arguments, with the start in place of the unknowns."""
    with_slopes, tracer = _with_slopes(residual), Tracer(dispatch)
    graph = tracer.graph
    graph.large = LEAST_LOOPED
    with control.placeholders(graph, [run.size for run in residual.arguments]) as arguments:

        def traced(function: Function, z: Any) -> list[Any]:
            runs = arrays.packed(graph, [tracer.refs(z), *arguments[1:]])
            results = control.add(graph, Op.CALL, Call(function, "loop_equations"), runs)
            return list(map(tracer.wrap, results))

        start, *given = map(tracer.wrap, arguments)
        results = _root(TracedFlow(tracer), _System(residual, with_slopes, traced), start, given)
        function = control.function_of(graph, arguments, list(map(tracer.refs, results)))

    def equivalent(flat: Sequence[np.ndarray]) -> Sequence[Any]:
        evaluation = symbolic.of_constants(graph)

        def on_numbers(function: Function, z: Any) -> list[Any]:
            columns = [values[:, None] for values in (z, *flat[1:])]
            return [result[:, 0] for result in evaluation.results(function, columns)]

        return _root(ControlFlow(), _System(residual, with_slopes, on_numbers), flat[0], flat[1:])

    def invert(graph: Graph, matrix: Refs) -> Refs:
        return _invert(graph, matrix, np.full(matrix.shape, ZERO))[0]

    solver = dataclasses.replace(function, equivalent=equivalent, invert=invert, residual=residual)
    return Call(solver, "find_root")
