"""The units of a routine as C statements."""

from __future__ import annotations

from ...ir.functions import read_operands, result_sizes
from ...ir.graph import Node, Run
from ...ir.ops import Op, Place
from ..routines import Body, Site, parts_of, runs_to_limit
from ..schedule import Unit, is_loop, steps
from .branches import when_due
from .text import Lines
from .values import Called, Values, clamped, slot


def write_unit(values: Values, unit: Unit) -> None:
    with values.scope(when_due(values.code, unit.guard)):
        for step in steps(values.graph, unit.nodes):
            _write_step(values, step)


def _write_step(values: Values, step: list[int]) -> None:
    first, node = step[0], values.graph.nodes[step[0]]
    if is_loop(node):
        with values.scope(values.code.loop(node.size)):
            for index in step:
                if values.graph.nodes[index].op is Op.FLAG:
                    _flag(values, values.graph.nodes[index], "i")
                else:
                    values.element(index, "i")
    elif node.op in _ARRAYS:
        _ARRAYS[node.op](values, node, values.routine.places[first])
        if first in values.rests:
            for part in parts_of(node, values.rests[first]):
                values.copy_rest(*part)
    elif node.op in _EFFECTS:
        _EFFECTS[node.op](values, node)
    elif node.op in _CONTROL:
        _CONTROL[node.op](values, node, values.routine.sites[first])
    elif node.op is not Op.RESULT:
        values.element(first, "")


def _join(values: Values, node: Node, place: Place) -> None:
    for part in parts_of(node, place):
        values.copy(*part)


def _max(values: Values, node: Node, place: Place) -> None:
    found, element = slot(place), values.load(node.args[0], "i")
    values.code.add(f"{found} = -INFINITY;")
    is_larger = f"{element} > {found} || {element} != {element}"
    values.code.each(node.spans[0], f"if ({is_larger}) {found} = {element};")


def _slice(values: Values, node: Node, place: Place) -> None:
    (source, size), (start, _) = node.operands()
    first = clamped(values.read(start), size - node.size)
    values.code.each(node.size, f"{slot(place, 'i')} = {values.load(source, f'{first} + i')};")


def _put(values: Values, node: Node, place: Place) -> None:
    """A PUT or a SPLICE."""
    target, *writes = node.runs()
    values.copy(target, place)
    for index, written in zip(writes[::2], writes[1::2], strict=True):
        values.copy(written, place, clamped(values.read(index.start), node.size - written.size))


def _matmul(values: Values, node: Node, place: Place) -> None:
    code, sizes = values.code, node.payload
    indices = f"p * {sizes.inner} + k", f"k * {sizes.columns} + q"
    left, right = _elements(values, node, indices)
    with code.loop(sizes.rows, "p"), code.loop(sizes.columns, "q"):
        code.add("real sum = 0;")
        with code.loop(sizes.inner, "k"):
            code.add(f"sum += {left} * {right};")
        code.add(f"{slot(place, f'p * {sizes.columns} + q')} = sum;")


def _rank_one(values: Values, node: Node, place: Place) -> None:
    code, (_, rows, columns) = values.code, node.spans
    index, sign = f"p * {columns} + q", "+" if node.payload > 0 else "-"
    base, left, right = _elements(values, node, (index, "p", "q"))
    with code.loop(rows, "p"), code.loop(columns, "q"):
        code.add(f"{slot(place, index)} = {base} {sign} {left} * {right};")


def _elements(values: Values, node: Node, indices: tuple[str, ...]) -> list[str]:
    """One element of each operand."""
    return [
        values.load(ref, at) if span > 1 else values.read(ref)
        for (ref, span), at in zip(node.operands(), indices, strict=True)
    ]


def _store_element(values: Values, node: Node) -> None:
    index = clamped(values.read(node.args[0]), node.payload.size - 1)
    values.copy(Run(node.args[1], 1), node.payload.start, index)


def _add_outer(values: Values, node: Node) -> None:
    """It looks for NaN in the same pass."""
    code, span, (rows, columns) = values.code, node.payload, node.spans
    element = slot(span.start, f"p * {columns} + q")
    with code.loop(rows, "p"), code.loop(columns, "q"):
        left, right = map(values.load, node.args, "pq")
        code.add(f"{element} += {left} * {right};")
        code.add(f"if ({element} * 0 != 0) fail(r, {span.fault}, 0);")


def _check(values: Values, node: Node) -> None:
    position = f"(long){values.read(node.args[1])}" if len(node.args) > 1 else 0
    values.code.add(f"if ({values.read(node.args[0])} != 0) fail(r, {node.payload}, {position});")


def _flag(values: Values, node: Node, at: str = "") -> None:
    holds = " || ".join(f"{values.read(ref, at)} != 0" for ref in node.args)
    flag, level = slot(node.payload.place), node.payload.level
    values.code.add(f"if (({holds}) && {flag} < {level}) {flag} = {level};")


def _check_finite(values: Values, node: Node) -> None:
    code, span = values.code, node.payload
    # Zero times a number is NaN just if the number is NaN or infinite.
    product = f"{slot(span.start, 'i')} * 0"
    with code.block():
        code.add("real sum = 0;")
        code.each(span.size, f"sum += {product};")
        with code.block("if (sum != 0)"):
            code.each(span.size, f"if ({product} != 0) fail(r, {span.fault}, i);")


def _call(values: Values, node: Node, site: Site) -> None:
    (body,), functions = site.bodies, values.shared.functions
    if body.name not in functions:
        code = Lines(values.code.dialect, depth=1)
        code.add(" ".join(f"(void){name};" for name in values.shared.passed))
        _run(values, body, code)
        functions[body.name] = Called(values.shared.passed, code)
    _pass_arguments(values, node, site, body)
    # C warns of a variable that nothing reads, such as a time that no slope depends on.
    unread = set(node.runs()) - {copy.source for copy in body.copies}
    for start, size in sorted(unread):
        if size == 1 and values.graph.node(start).args:
            values.code.add(f"(void){values.read(start)};")
    values.code.add(f"{body.name}({', '.join(values.shared.passed)});")
    for source, target, size in zip(body.results, site.results, result_sizes(node), strict=True):
        values.code.each(size, f"{slot(target, 'i')} = {slot(source, 'i')};")


def _cond(values: Values, node: Node, site: Site) -> None:
    heads = f"if ({values.read(node.args[0])} != 0)", "else"
    for body, head in zip(site.bodies, heads, strict=True):
        with values.scope(values.code.block(head)):
            _pass_arguments(values, node, site, body)
            _run(values, body, values.code)


def _while(values: Values, node: Node, site: Site) -> None:
    (body,), code, number = site.bodies, values.code, f"n{next(values.shared.numbers)}"
    _pass_arguments(values, node, site, body)
    with code.loop(node.payload.limit, number):
        if not runs_to_limit(values.graph, node):
            code.add(f"if ({slot(site.results[0])} == 0) break;")
        if site.counter:
            code.add(f"{slot(site.counter)} = (real){number};")
        _run(values, body, code)


def _pass_arguments(values: Values, node: Node, site: Site, body: Body) -> None:
    for copy in body.copies:
        values.copy(*copy)
    if values.precision:
        rests = values.precision.bodies[body.name].rests
        function = node.payload.functions[site.bodies.index(body)]
        for position, operand in read_operands(node).items():
            if place := rests.get(function.arguments[position].node):
                values.copy_rest(operand, place)


def _run(outer: Values, body: Body, code: Lines) -> None:
    precision = outer.precision and outer.precision.bodies[body.name]
    values = Values(code, body.routine, precision, outer.shared)
    for unit in body.routine.units:
        write_unit(values, unit)


_ARRAYS = {
    Op.JOIN: _join,
    Op.PUT: _put,
    Op.SPLICE: _put,
    Op.SLICE: _slice,
    Op.MAX: _max,
    Op.MATMUL: _matmul,
    Op.RANK_ONE: _rank_one,
}
_EFFECTS = {
    Op.STORE_ELEMENT: _store_element,
    Op.ADD_OUTER: _add_outer,
    Op.CHECK: _check,
    Op.FLAG: _flag,
    Op.CHECK_FINITE: _check_finite,
}
_CONTROL = {Op.CALL: _call, Op.COND: _cond, Op.WHILE: _while}
