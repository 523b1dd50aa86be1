"""Wraps the compiler's passes: each must give a well-formed graph, and leave its input alone."""

import functools

import numpy as np

from blockloop.engine import compiler
from blockloop.engine.ir.graph import nodes_of
from blockloop.engine.ir.ops import Kind, Op
from blockloop.engine.ir.verify import verify

EVERYWHERE = {op for op in Op if op.kind not in (Kind.LEAF, Kind.EFFECT)} - {Op.HOLD, Op.RANK_ONE}
EVERYWHERE |= {Op.CONSTANT, Op.TABLE, Op.EMPTY, Op.PARAMETER, Op.TICK, Op.STAGE}
IN_TEMPLATES = EVERYWHERE | {Op.INPUT, Op.OWN, Op.CONTINUOUS, Op.ENABLED}
IN_PROGRAMS = EVERYWHERE | {Op.STATE, Op.SENSED, Op.HOLD}
IN_PLANS = IN_PROGRAMS | {op for op in Op if op.kind is Kind.EFFECT}


def _roots(arrays):
    return [index for refs in arrays if refs is not None for index in nodes_of(np.asarray(refs))]


def _verify_traced(traced):
    templates = traced.templates.values()
    arrays = [
        refs for t in templates for outcome in t.methods.values() for refs in outcome.values()
    ]
    arrays += [condition for t in templates for _, condition, _ in t.failures]
    verify(traced.graph, _roots(arrays), IN_TEMPLATES)


def _verify_program(program):
    arrays = [*program.signals.values(), *(check.condition for check in program.checks)]
    for each in (*program.states, *program.holds):
        arrays += [each.refs, each.initial, each.derivative, each.next, each.jump]
    verify(program.graph, _roots(arrays), IN_PROGRAMS)


def _verify_plan(plan):
    units = (unit for routine in plan.routines.values() for unit in routine.units)
    verify(plan.graph, [index for unit in units for index in unit.nodes], IN_PLANS)


def _checked(function, check):
    @functools.wraps(function)
    def run(given, *args, **kwargs):
        nodes = given.graph.nodes if hasattr(given, "graph") else []
        count = len(nodes)
        made = function(given, *args, **kwargs)
        assert len(nodes) == count, f"{function.__name__} changed its input"
        check(made)
        return made

    return run


def after_each_pass():
    compiler.trace_model = _checked(compiler.trace_model, _verify_traced)
    compiler.link = _checked(compiler.link, _verify_program)
    compiler.with_rests = _checked(compiler.with_rests, _verify_program)
    compiler.make_plan = _checked(compiler.make_plan, _verify_plan)
