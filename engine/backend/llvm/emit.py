"""The units of a plan as LLVM code.

With one lane, a scalar is a `double` and an array's loop takes several elements at once. With
several, each lane is another run: every value is a vector, and memory holds lane beside lane.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass

from ...ir.graph import LARGE, SHIFT, Node, Ref
from ...ir.ops import Op, Place
from ...tracing.loops import inside
from ..plan import FAULT_CODE, FAULT_POSITION, FAULT_TICK, Plan, parts_of
from ..schedule import STATEMENTS, is_loop, steps
from .builder import Code, Value
from .elementary import operation

CALLBACK = "blockloop_call"
"""A pointer to `call(number, tick, memory, inputs, outputs)`."""
CALL_FAILED = -1
"""The fault code that is set before each call, and that a call clears if it succeeds."""
_BEYOND_CACHE = 16_384
"""From this many elements on, reading a matrix costs more than computing with it."""


@dataclass(frozen=True)
class Target:
    lanes: int
    vector_width: int
    """Floats in one of the machine's vector registers."""

    @property
    def stride(self) -> int:
        """Elements of an array that a loop takes at once."""
        return self.vector_width if self.lanes == 1 else 1

    @property
    def accumulators(self) -> int:
        """Sums that fit the vector registers, of which AVX-512 has 32 and the others 16."""
        return 26 if self.vector_width == 8 else 12


class UnitWriter:
    def __init__(
        self, code: Code, plan: Plan, target: Target, stored: set[int], inline: bool
    ) -> None:
        self.code = code
        self.plan = plan
        self.graph = plan.graph
        self.target = target
        self.lanes = target.lanes
        self.stored = stored
        self.inline = inline
        self._registers: dict[Ref, Value] = {}

    def write(self, nodes: list[int]) -> None:
        for step in steps(self.graph, nodes):
            index, node = step[0], self.graph.nodes[step[0]]
            if is_loop(node):
                self._fused_loop(step)
            elif node.op in STATEMENTS:
                getattr(self, f"_{node.op}")(node, self.plan.places.get(index))
            else:
                value = self._compute(node, lambda ref, span: self._scalar(ref))
                self._registers[index << SHIFT] = value
                if index in self.stored:
                    self._store(self.plan.places[index], value)

    def _pointer(self, place: Place, index: Value | int = 0) -> Value:
        scale = 1 if place.area == "tables" else self.lanes
        return self.code.parameter(place.area).at((index + place.offset) * scale)

    def _load(self, place: Place, index: Value | int = 0, count: int = 1) -> Value:
        if place.area == "tables":
            return self._pointer(place, index).load(count).splat(count * self.lanes)
        return self._pointer(place, index).load(count * self.lanes)

    def _store(self, place: Place, value: Value, index: Value | int = 0) -> None:
        if place.area == "row" and self.plan.freezes_rows:
            old = self._load(place, index, value.width // self.lanes)
            value = self._alive().select(value, old)
        self._pointer(place, index).store(value)

    def _scalar(self, ref: Ref) -> Value:
        if ref not in self._registers:
            number, op = self.graph.value(ref), self.graph.node(ref).op
            if number is not None:
                value = self.code.constant(number, self.lanes)
            elif op in (Op.TICK, Op.STAGE):
                value = self.code.parameter(str(op))
                value = (value.cast("sitofp", "double") if op is Op.TICK else value).splat(
                    self.lanes
                )
            else:
                value = self._load(self.plan.place(ref))
            self._registers[ref] = value
        return self._registers[ref]

    def _compute(self, node: Node, operand: Callable[[Ref, int], Value]) -> Value:
        if node.op is not Op.TAKE:
            return operation(node.op, [operand(*pair) for pair in node.operands()], self.inline)
        index = operand(node.args[1], node.spans[1])
        if node.spans[0] == 1:
            return operand(node.args[0], 1)
        return self._element(self.plan.place(node.args[0]), node.spans[0], index).load()

    def _element(self, start: Place, size: int, index: Value) -> Value:
        """Pointers to an array's elements at a computed index, which is clamped."""
        index = (index > 0.0).select(index, 0.0)
        position = (index < size - 1.0).select(index, size - 1.0).cast("fptosi", "i64")
        if self.lanes > 1 and start.area != "tables":
            lanes = self.code.gather([self.code.constant(i, 1, "i64") for i in range(self.lanes)])
            position = position * self.lanes + lanes
        return self._pointer(start).at(position)

    def _fused_loop(self, step: list[int]) -> None:
        nodes = [self.graph.nodes[index] for index in step]
        scalars = {ref: self._scalar(ref) for n in nodes for ref, span in n.operands() if span == 1}

        def body(first: Value | int, count: int) -> None:
            values: dict[Ref, Value] = {}

            def operand(ref: Ref, span: int) -> Value:
                if span == 1:
                    return scalars[ref].splat(count * self.lanes)
                return values.get(ref) or self._load(self.plan.place(ref), first, count)

            for index, node in zip(step, nodes, strict=True):
                values[index << SHIFT] = self._compute(node, operand)
                if index in self.stored:
                    self._store(self.plan.places[index], values[index << SHIFT], first)

        self.code.sweep(nodes[0].size, self.target.stride, body)

    def _copy(self, ref: Ref, size: int, target: Place, shift: Value | int = 0) -> None:
        if size == 1:
            self._store(target, self._scalar(ref), shift)
            return
        source = self.plan.place(ref)

        def body(first: Value | int, count: int) -> None:
            self._store(target, self._load(source, first, count), shift + first)

        self.code.sweep(size, self.target.stride, body)

    def _join(self, node: Node, place: Place) -> None:
        for ref, span, target in parts_of(node, place):
            self._copy(ref, span, target)

    def _put(self, node: Node, place: Place) -> None:
        self._copy(node.args[0], node.size, place)
        for index, value in zip(node.args[1::2], node.args[2::2], strict=True):
            self._element(place, node.size, self._scalar(index)).store(self._scalar(value))

    def _store_element(self, node: Node, _: None) -> None:
        index, value = map(self._scalar, node.args)
        self._element(node.payload.start, node.payload.size, index).store(value)

    def _add_outer(self, node: Node, _: None) -> None:
        """Add an outer product to a state, in one pass that also looks for NaN."""
        start, period, fault = node.payload.start, node.payload.period, node.payload.fault
        rows, columns = node.spans
        left, right = (self.plan.place(ref) for ref in node.args)
        code, stride = self.code, self.target.stride
        # Every other pass goes backwards, to begin with the rows that are still in the cache.
        is_backwards = (code.parameter("tick").binary("udiv", period) & 1).compare("ne", 0)
        whole = columns - columns % (4 * stride)
        sums = [code.constant(0.0, stride * self.lanes)] * 4 + [code.constant(0.0, self.lanes)]

        def add(row: Value, factor: Value, column: Value | int, count: int, total: Value) -> Value:
            index, term = row * columns + column, self._load(right, column, count)
            value = self._load(start, index, count) + factor.splat(term.width) * term
            self._store(start, value, index)
            return value.fma(0.0, total)

        with code.loop(rows, 1, sums) as number:
            row = is_backwards.select((rows - 1) - number, number)
            factor, wide = self._load(left, row), sums[:4]
            with code.loop(whole, 4 * stride, wide) as first:
                for part in range(4):
                    wide[part] = add(row, factor, first + part * stride, stride, wide[part])
            for part in range(columns % (4 * stride) // stride):
                wide[part] = add(row, factor, whole + part * stride, stride, wide[part])
            sums[:4] = wide
            for column in range(columns - columns % stride, columns):
                sums[4] = add(row, factor, column, 1, sums[4])
        for total in sums:
            is_nan = total.compare("uno", 0.0)
            self._fail_if(is_nan.any() if self.lanes == 1 else is_nan, fault, lambda: 0.0)

    def _sparse_product(self, node: Node, place: Place) -> None:
        """A vector times a large state. States are finite, so a row times 0 adds nothing."""
        _, inner, columns = node.payload
        left, right = (self._in_memory(*operand) for operand in node.operands())
        code, stride = self.code, self.target.stride

        def clear(first: Value | int, count: int) -> None:
            self._store(place, code.constant(0.0, count * self.lanes), first)

        def add(first: Value | int, count: int) -> None:
            term, total = right(k * columns + first, count), self._load(place, first, count)
            self._store(place, factor.splat(term.width).fma(term, total), first)

        code.sweep(columns, stride, clear)
        with code.loop(inner) as k:
            factor = left(k, 1)
            with code.when(factor.compare("une", 0.0).any()):
                code.sweep(columns, stride, add)

    def _in_memory(self, ref: Ref, span: int) -> Callable[[Value | int, int], Value]:
        """A reader of an operand's elements. A single one may be in a register."""
        if span == 1:
            value = self._scalar(ref)
            return lambda index, count: value
        return functools.partial(self._load, self.plan.place(ref))

    def _matmul(self, node: Node, place: Place) -> None:
        """Each row of the result is a sum of scaled rows, which vectorises without reordering."""
        rows, inner, columns = node.payload
        is_large_state = self.graph.node(node.args[1]).op is Op.STATE and columns >= LARGE
        if rows == 1 and is_large_state and inner * columns >= _BEYOND_CACHE:
            self._sparse_product(node, place)
            return
        left, right = (self._in_memory(*operand) for operand in node.operands())
        stride = self.target.stride

        def tile(row: Value | int, first: Value | int, size: int) -> None:
            pieces = [(start, min(stride, size - start)) for start in range(0, size, stride)]
            sums = [self.code.constant(0.0, count * self.lanes) for _, count in pieces]

            def add_row(k: Value | int) -> None:
                factor, start_of_row = left(row * inner + k, 1), k * columns + first
                for number, (start, count) in enumerate(pieces):
                    term = right(start_of_row + start, count)
                    sums[number] = factor.splat(term.width).fma(term, sums[number])

            if rows == 1 and inner * len(pieces) <= LARGE:
                # Without a computed index, the operands can stay in registers.
                for fixed in range(inner):
                    add_row(fixed)
            else:
                with self.code.loop(inner, 1, sums) as k:
                    add_row(k)
            for (start, _), total in zip(pieces, sums, strict=True):
                self._store(place, total, row * columns + first + start)

        width = self.target.accumulators * stride
        whole = columns - columns % width
        with self.code.loop(rows) if rows > 1 else contextlib.nullcontext(0) as row:
            if whole:
                with self.code.loop(whole, width) as first:
                    tile(row, first, width)
            if whole < columns:
                tile(row, whole, columns - whole)

    def _while(self, node: Node, place: Place) -> None:
        """Its result is the last carried values, and then those collected in each round."""
        count, counter, carried = node.payload
        (start, following, collected), (size, _, width) = node.args, node.spans
        self._copy(start, size, self.plan.place(carried))
        with self.code.loop(count) as k:
            body = UnitWriter(self.code, self.plan, self.target, self.stored, inline=False)
            self._store(self.plan.place(counter), k.cast("sitofp", "double").splat(self.lanes))
            body.write(inside(self.graph, node)[0])
            body._copy(collected, width, place, k * width + size)
            body._copy(following, size, self.plan.place(carried))
        self._copy(carried, size, place)

    def _python(self, node: Node, place: Place) -> None:
        code = self.code
        code.module.parts[CALLBACK] = f"@{CALLBACK} = global ptr null"
        wanted = self._alive() & self._scalar(node.args[0]).compare("une", 0.0)
        is_scalar = node.spans[1] == 1
        if is_scalar:
            self._store(place, self._scalar(node.args[1]))
        inputs = self._pointer(place if is_scalar else self.plan.place(node.args[1]))
        function = Value(code, f"@{CALLBACK}", "ptr").load(1, "ptr")
        number, tick = code.constant(node.payload, 1, "i64"), code.parameter("tick")
        for lane in range(self.lanes):
            with code.when(wanted.lane(lane)):
                args = (
                    code.parameter("memory").at(lane),
                    inputs.at(lane),
                    self._pointer(place).at(lane),
                )
                # A returned status would be undefined if Ctrl-C struck as Python is entered.
                args[0].store(code.constant(float(CALL_FAILED)))
                code.call(function.name, "void", 1, number, tick, *args)

    def _alive(self) -> Value:
        return self._load(Place("memory", FAULT_CODE)).compare("oeq", 0.0)

    def _fail_if(self, condition: Value, code: int, position: Callable[[], Value | float]) -> None:
        """Record a fault in each lane where `condition` holds and none is recorded yet."""
        if self.lanes > 1:
            condition = condition & self._alive()
        with self.code.when(condition.any(), rare=True):
            new = condition & self._alive()
            tick = self.code.parameter("tick").cast("sitofp", "double").splat(self.lanes)
            for slot, value in (
                (FAULT_POSITION, position()),
                (FAULT_TICK, tick),
                (FAULT_CODE, code),
            ):
                place = Place("memory", slot)
                self._store(place, new.select(value, self._load(place)))

    def _check(self, node: Node, _: None) -> None:
        self._fail_if(self._scalar(node.args[0]).compare("une", 0.0), node.payload, lambda: 0.0)

    def _check_finite(self, node: Node, _: None) -> None:
        start, size, code = node.payload.start, node.payload.size, node.payload.fault
        # Zero times a number is NaN just if the number is NaN or infinite.
        total = self.code.constant(0.0, self.lanes)
        stride = 4 * self.target.stride if self.lanes == 1 else 1
        whole = size - size % stride if size > 32 else 0
        if whole:
            sums = [self.code.constant(0.0, stride * self.lanes)]
            with self.code.loop(whole, stride, sums) as index:
                sums[0] = self._load(start, index, stride).fma(0.0, sums[0])
            is_nan = sums[0].compare("uno", 0.0)
            total = (is_nan.any() if self.lanes == 1 else is_nan).select(float("nan"), 0.0)
        for position in range(whole, size):
            total = self._load(start, position).fma(0.0, total)

        def unless_finite(index: Value | int, position: Value | float, later: Value) -> Value:
            return (abs(self._load(start, index)) < float("inf")).select(later, position)

        def first_position() -> Value:
            found = [self.code.constant(0.0, self.lanes)]
            if size < LARGE:
                # A computed index would keep the area out of registers.
                for fixed in reversed(range(size)):
                    found[0] = unless_finite(fixed, float(fixed), found[0])
                return found[0]
            with self.code.loop(size, 1, found) as count:
                index = (size - 1) - count
                position = index.cast("sitofp", "double").splat(self.lanes)
                found[0] = unless_finite(index, position, found[0])
            return found[0]

        self._fail_if(total.compare("uno", 0.0), code, first_position)
