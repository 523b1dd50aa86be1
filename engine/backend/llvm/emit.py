"""A unit of a routine as an LLVM function."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from ...ir.functions import result_sizes
from ...ir.graph import LARGE, SHIFT, ZERO, Node, Ref, Run
from ...ir.ops import Op, Place
from ..routines import Body, Site, parts_of, runs_to_limit
from ..schedule import Unit, is_loop, steps
from . import products
from .builder import Code, Value
from .elementary import operation
from .frame import Frame, Index

CALLBACK = "blockloop_call"
"""A pointer to `call(number, tick, memory, inputs, outputs)`."""
CALL_FAILED = -1
"""The fault code that is set before each call, and that a call clears if it succeeds."""
UNIT = dict.fromkeys(("memory", "tables", "x", "dx", "row", "work", "local"), "ptr noalias")
UNIT |= {"tick": "i64", "stage": "double"}
"""The parameters of every unit's function."""
_ABREAST = 4
"""Vectors that a search for the largest element takes at once."""


def write_unit(frame: Frame, unit: Unit, inline_math: bool) -> None:
    for step in steps(frame.graph, unit.nodes):
        index, node = step[0], frame.graph.nodes[step[0]]
        if is_loop(node):
            _fused_loop(frame, step, inline_math)
        elif node.op in _ARRAYS:
            _ARRAYS[node.op](frame, node, frame.routine.places[index])
        elif node.op in _EFFECTS:
            _EFFECTS[node.op](frame, node)
        elif node.op in _CONTROL:
            _CONTROL[node.op](frame, node, frame.routine.sites[index])
        elif node.op is not Op.RESULT:
            value = _element(frame, node, lambda ref, span: frame.scalar(ref), inline_math)
            frame.registers[index << SHIFT] = value
            if index in frame.routine.stored:
                frame.store(frame.routine.places[index], value)


def _element(
    frame: Frame, node: Node, operand: Callable[[Ref, int], Value], inline_math: bool
) -> Value:
    if node.op is not Op.TAKE:
        return operation(node.op, [operand(*run) for run in node.operands()], inline_math)
    (source, size), (ref, span) = node.operands()
    if size == 1:
        return operand(source, 1)
    return frame.indexed(frame.routine.place(source), size - 1, ref, operand(ref, span)).load()


def _fused_loop(frame: Frame, step: list[int], inline_math: bool) -> None:
    routine, nodes = frame.routine, [frame.graph.nodes[index] for index in step]
    scalars = {ref: frame.scalar(ref) for n in nodes for ref, span in n.operands() if span == 1}

    def body(first: Index, count: int) -> None:
        values: dict[Ref, Value] = {}

        def operand(ref: Ref, span: int) -> Value:
            if span == 1:
                return scalars[ref].splat(count * frame.lanes)
            return values.get(ref) or frame.load(routine.place(ref), first, count)

        for index, node in zip(step, nodes, strict=True):
            if node.op is Op.FLAG:
                _raise_flag(frame, node, operand(node.args[0], node.size).compare("une", 0.0))
                continue
            values[index << SHIFT] = _element(frame, node, operand, inline_math)
            if index in routine.stored:
                frame.store(routine.places[index], values[index << SHIFT], first)

    frame.code.sweep(nodes[0].size, frame.target.stride, body)


def _join(frame: Frame, node: Node, place: Place) -> None:
    for part in parts_of(node, place):
        frame.copy(*part)


def _max(frame: Frame, node: Node, place: Place) -> None:
    source, size, stride = frame.routine.place(node.args[0]), node.spans[0], frame.target.stride

    def larger(a: Value, b: Value) -> Value:
        return ((b > a) | b.compare("uno", 0.0)).select(b, a)

    def largest(parts: list[Value]) -> Value:
        """In pairs, so that few comparisons wait for each other."""
        while len(parts) > 1:
            parts = [functools.reduce(larger, parts[i : i + 2]) for i in range(0, len(parts), 2)]
        return parts[0]

    if size < stride:
        frame.store(place, largest([frame.load(source, position) for position in range(size)]))
        return
    is_looped = size >= frame.code.module.least_looped * stride
    done, found = size - size % (_ABREAST * stride) if is_looped else 0, []
    if done:
        found.append(frame.code.constant(-math.inf, stride * frame.lanes))
        with frame.code.loop(done, _ABREAST * stride, found) as index:
            loads = [frame.load(source, index + i * stride, stride) for i in range(_ABREAST)]
            found[0] = larger(found[0], largest(loads))
    # The last vector may overlap the one before.
    starts = (min(first, size - stride) for first in range(done, size, stride))
    best = largest(found + [frame.load(source, first, stride) for first in starts])
    frame.store(place, largest(list(map(best.lane, range(stride)))) if stride > 1 else best)


def _slice(frame: Frame, node: Node, place: Place) -> None:
    (source, size), (start, _) = node.operands()
    array = frame.indexed(frame.routine.place(source), size - node.size, start, frame.scalar(start))

    def body(first: Index, count: int) -> None:
        frame.store(place, array.load(first, count), first)

    frame.code.sweep(node.size, frame.target.stride, body)


def _put(frame: Frame, node: Node, place: Place) -> None:
    """A PUT or a SPLICE."""
    target, *writes = node.runs()
    frame.copy(target, place)
    for index, values in zip(writes[::2], writes[1::2], strict=True):
        _write_at(frame, place, node.size, index.start, values)


def _store_element(frame: Frame, node: Node) -> None:
    _write_at(frame, node.payload.start, node.payload.size, node.args[0], Run(node.args[1], 1))


def _write_at(frame: Frame, place: Place, size: int, start: Ref, values: Run) -> None:
    array = frame.indexed(place, size - values.size, start, frame.scalar(start))
    read = frame.reader(*values)

    def body(first: Index, count: int) -> None:
        array.store(read(first, count), first)

    frame.code.sweep(values.size, frame.target.stride, body)


def _call(frame: Frame, node: Node, site: Site) -> None:
    (body,) = site.bodies
    _pass_arguments(frame, body)
    _run(frame, body, is_shared=True)
    for source, target, size in zip(body.results, site.results, result_sizes(node), strict=True):
        frame.move(source, target, size)


def _cond(frame: Frame, node: Node, site: Site) -> None:
    """Each branch runs if any lane takes it."""
    holds = frame.holds(node.args[0])
    for body, is_taken in zip(site.bodies, (holds, holds ^ 1), strict=True):
        with frame.when(is_taken.any()):
            _pass_arguments(frame, body)
            _run(frame, body)


def _while(frame: Frame, node: Node, site: Site) -> None:
    """It runs until all lanes are done, but for those that have failed."""
    (body,) = site.bodies

    def goes_on(number: Value) -> Value:
        is_allowed: Value = number < node.payload.limit
        if runs_to_limit(frame.graph, node):
            return is_allowed
        return is_allowed & (frame.load(site.results[0]).compare("une", 0.0) & frame.alive()).any()

    _pass_arguments(frame, body)
    with frame.code.repeat(goes_on) as number:
        if site.counter:
            frame.store(site.counter, frame.as_floats(number))
        _run(frame, body)


def _pass_arguments(frame: Frame, body: Body) -> None:
    for copy in body.copies:
        frame.copy(*copy)


def _run(frame: Frame, body: Body, is_shared: bool = False) -> None:
    """Call the units of a body, which are written on first use."""
    module, units = frame.code.module, body.routine.units
    for number, unit in enumerate(units):
        if (name := f"{body.name}.{number}") not in module.parts:
            code = Code(module, name, UNIT)
            write_unit(Frame(code, body.routine, frame.target), unit, inline_math=False)
            is_short = len(units) <= 2 and not is_shared
            code.finish(hints="alwaysinline" if is_short or module.is_flat else "noinline")
        frame.code.call(f"@{name}", "void", 1, *map(frame.code.parameter, UNIT))


def _python(frame: Frame, node: Node, place: Place) -> None:
    code = frame.code
    code.module.parts[CALLBACK] = f"@{CALLBACK} = global ptr null"
    wanted = frame.alive() & frame.holds(node.args[0])
    is_scalar = node.spans[1] == 1
    if is_scalar:
        frame.store(place, frame.scalar(node.args[1]))
    inputs = frame.pointer(place if is_scalar else frame.routine.place(node.args[1]))
    function = Value(code, f"@{CALLBACK}", "ptr").load(1, "ptr")
    number, tick = code.constant(node.payload, 1, "i64"), code.parameter("tick")
    for lane in range(frame.lanes):
        with code.when(wanted.lane(lane)):
            memory = code.parameter("memory").at(lane)
            values = inputs.at(lane), frame.pointer(place).at(lane)
            # A returned status would be undefined if Ctrl-C struck as Python is entered.
            memory.store(code.constant(float(CALL_FAILED)))
            code.call(function.name, "void", 1, number, tick, memory, *values)


def _check(frame: Frame, node: Node) -> None:
    position = node.args[1] if len(node.args) > 1 else ZERO
    frame.fail_if(frame.holds(node.args[0]), node.payload, lambda: frame.scalar(position))


def _flag(frame: Frame, node: Node) -> None:
    _raise_flag(frame, node, functools.reduce(operator.or_, map(frame.holds, node.args)))


def _raise_flag(frame: Frame, node: Node, holds: Value) -> None:
    """A lane that has ended raises none."""
    place, level = node.payload
    holds = holds.any() if frame.lanes == 1 else holds & frame.alive()
    with frame.when(holds.any(), rare=True):
        old = frame.load(place)
        frame.store(place, (holds & frame.alive() & (old < float(level))).select(float(level), old))


def _check_finite(frame: Frame, node: Node) -> None:
    start, size, code = node.payload.start, node.payload.size, node.payload.fault
    # Zero times a number is NaN just if the number is NaN or infinite.
    total = frame.code.constant(0.0, frame.lanes)
    stride = 4 * frame.target.stride if frame.lanes == 1 else 1
    whole = size - size % stride if size > LARGE else 0
    if whole:
        sums = [frame.code.constant(0.0, stride * frame.lanes)]
        with frame.code.loop(whole, stride, sums) as index:
            sums[0] = frame.load(start, index, stride).fma(0.0, sums[0])
        is_nan = sums[0].compare("uno", 0.0)
        total = (is_nan.any() if frame.lanes == 1 else is_nan).select(float("nan"), 0.0)
    for position in range(whole, size):
        total = frame.load(start, position).fma(0.0, total)

    def unless_finite(index: Index, position: Value | float, later: Value) -> Value:
        return (abs(frame.load(start, index)) < float("inf")).select(later, position)

    def first_position() -> Value:
        found = [frame.code.constant(0.0, frame.lanes)]
        if size < LARGE:
            # A computed index would keep the area out of registers.
            for fixed in reversed(range(size)):
                found[0] = unless_finite(fixed, float(fixed), found[0])
            return found[0]
        with frame.code.loop(size, 1, found) as count:
            index = (size - 1) - count
            found[0] = unless_finite(index, frame.as_floats(index), found[0])
        return found[0]

    frame.fail_if(total.compare("uno", 0.0), code, first_position)


_ARRAYS = {
    Op.JOIN: _join,
    Op.PUT: _put,
    Op.SPLICE: _put,
    Op.SLICE: _slice,
    Op.MAX: _max,
    Op.MATMUL: products.matmul,
    Op.RANK_ONE: products.rank_one,
    Op.PYTHON: _python,
}
_EFFECTS = {
    Op.STORE_ELEMENT: _store_element,
    Op.ADD_OUTER: products.add_outer,
    Op.CHECK: _check,
    Op.FLAG: _flag,
    Op.CHECK_FINITE: _check_finite,
}
_CONTROL = {Op.CALL: _call, Op.COND: _cond, Op.WHILE: _while}
