"""`context.jacobian`: traces a function of one vector, and differentiates its graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ..ir.derivatives import Differentiator, NoDerivative
from ..ir.duals import Dual
from ..ir.evaluation import Evaluation
from ..ir.graph import ZERO, Graph, Node, Refs
from ..ir.kinks import Nudge
from ..ir.ops import Op
from ..ir.symbolic import of_constants
from ..numerics.control_flow import ControlFlow
from .branches import all_branches
from .control import TracedFlow
from .dispatch import dispatch
from .refusals import Untraceable
from .standins import StandIns
from .traced import Traced, Tracer

Function = Callable[[Any], Any]


class HasFlow(Protocol):
    flow: ControlFlow


def jacobian(
    function: Function,
    point: Any,
    context: HasFlow,
    evaluation: Callable[[Graph], Evaluation] = of_constants,
) -> tuple[Any, Any]:
    """The value of a function of one vector, and its derivatives with a row for each element.

    At a point of plain numbers the function is traced apart, with the loops that it takes from
    `context`, and `evaluation` computes that graph.
    """
    if isinstance(point, Traced):
        value, slopes = _derive(point.tracer, function, point.refs)
        return point.tracer.wrap(value), point.tracer.wrap(slopes)
    tracer, flow = Tracer(dispatch), context.flow
    context.flow = TracedFlow(tracer)
    try:
        traceable = StandIns(tracer, quiet=True).of(function)
        value, slopes = _derive(tracer, traceable, tracer.refs(point))
    finally:
        context.flow = flow
    if tracer.failures:
        # With numbers, it raises only on the branch that this point takes.
        function(point.copy())
    evaluate = evaluation(tracer.graph)
    return evaluate(value)[:, 0].copy(), evaluate(slopes).reshape(slopes.shape).copy()


def _derive(tracer: Tracer, function: Function, point: Refs) -> tuple[Refs, Refs]:
    """The function's `if`s become selects, so that ties can be decided in them too."""
    graph, name = tracer.graph, object()
    # Placeholders tell the argument from the same values reached in another way.
    arguments, seed = graph.leaf(Op.INPUT, point.shape, name), Dual.unknown(point)

    def seeded(leaf: Node) -> Dual | None:
        is_argument = leaf.op is Op.INPUT and leaf.payload.name is name
        return seed.run(leaf.payload.first, leaf.size) if is_argument else None

    (result,), _, failures = all_branches(
        tracer, lambda: [function(Traced(tracer, arguments.copy()))], tracer.reached()
    )
    differentiate = Differentiator(graph, seeded, Nudge(graph, np.ones(point.size, dtype=bool)))
    try:
        found = differentiate(result)
        for condition, error in failures:
            fails = differentiate.values(np.array(condition)).item()
            tracer.failures.append(
                (graph.scalar(Op.SELECT, tracer.condition(), fails, ZERO), error)
            )
    except NoDerivative:
        raise Untraceable(
            "this function calls Python, which has no derivative. Use plain arithmetic"
        ) from None
    return found.value.copy(), found.tangent.dense(np.arange(point.size))
