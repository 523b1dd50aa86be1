"""The units of a plan as C statements.

They work on `r`, the run's tick, seed and fault, and on the areas `m`, `x`, `dx` and `row`.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator

from ...ir.graph import ELEMENT, SHIFT, Node, Ref
from ...ir.ops import EXACT, MATH, Op, Place
from ...tracing.loops import inside
from ..plan import Plan, parts_of
from ..schedule import STATEMENTS, is_loop, steps
from .precision import CIRCULAR, IN_MEMORY, Precision, is_seed
from .text import Lines, number

_FORMS = {
    Op.ADD: "{} + {}",
    Op.SUB: "{} - {}",
    Op.MUL: "{} * {}",
    Op.DIV: "{} / {}",
    Op.NEG: "-{}",
    Op.LT: "{} < {}",
    Op.LE: "{} <= {}",
    Op.EQ: "{} == {}",
    Op.NE: "{} != {}",
    Op.SELECT: "{} != 0 ? {} : {}",
    Op.RANDOM: "draw({}, {})",
    Op.REST: "rest({})",
    **dict.fromkeys((Op.COPY, Op.HOLD, Op.STORE), "{}"),
}
_BELOW_ONE = number(1 - 2.0**-24, single=True)


def _formula(op: Op, args: list[str], single: bool) -> str:
    if op in MATH or op in EXACT:
        return f"{op}{'f' * single}({', '.join(args)})"
    return _FORMS[op].format(*args)


class UnitWriter:
    def __init__(self, code: Lines, plan: Plan, precision: Precision) -> None:
        self.code, self.plan, self.graph = code, plan, plan.graph
        self.single = code.dialect.single
        self.tables: dict[tuple[int, bool], str] = {}
        """The C name of each table that was read, by its node and whether it is read as float."""
        self._wide, self._narrowing = precision.wide, precision.narrowing
        self._rests = precision.rests
        self._known: dict[tuple[Ref, str, str], str] = {}
        """The variables in scope, by ref, index and type."""
        self._numbers = itertools.count()

    @contextlib.contextmanager
    def _scope(self, block: contextlib.AbstractContextManager[None]) -> Iterator[None]:
        outer = dict(self._known)
        with block:
            yield
        self._known = outer

    def write(self, nodes: list[int], stored: set[int], condition: str) -> None:
        self._stored = stored
        with self._scope(self.code.block("" if condition == "1" else f"if ({condition})")):
            self._steps(nodes)

    def _steps(self, nodes: list[int]) -> None:
        for step in steps(self.graph, nodes):
            node = self.graph.nodes[step[0]]
            if is_loop(node):
                with self._scope(self.code.loop(node.size)):
                    for index in step:
                        self._element(index, "i")
            elif node.op in STATEMENTS:
                getattr(self, f"_{node.op}")(node, self.plan.places.get(step[0]))
                if step[0] in self._rests:
                    self._join_rests(node, self._rests[step[0]])
            else:
                self._element(step[0], "")

    def _element(self, index: int, at: str) -> None:
        """Compute one element. `at` is its index in a loop, or ""."""
        node, ref = self.graph.nodes[index], index << SHIFT
        if not self._is_computed_wide(ref):
            value = self._compute(index, at)
            if node.op is not Op.STORE:
                value = self._declare(ref, at, "real", value)
        elif index in self._stored:
            value = self._narrowed(ref, at)
        if index in self._stored:
            self.code.add(f"{self._slot(self.plan.places[index], at)} = {value};")
        if index in self._rests:
            self._store_rest(node.args[0], at, self._rests[index])

    def _is_computed_wide(self, ref: Ref) -> bool:
        node = self.graph.node(ref)
        return ref >> SHIFT in self._wide and bool(node.args) and node.op not in IN_MEMORY

    def _declare(self, ref: Ref, at: str, kind: str, value: str) -> str:
        name = self._known[ref, at, kind] = f"v{next(self._numbers)}"
        self.code.add(f"const {kind} {name} = {value};")
        return name

    def _compute(self, index: int, at: str) -> str:
        node = self.graph.nodes[index]
        operands = [(ref, at if span > 1 else "") for ref, span in node.operands()]
        if node.op is Op.TAKE:
            return self._take(node, self._read(*operands[1]), self._read)
        if index not in self._narrowing:
            return _formula(node.op, [self._read(*operand) for operand in operands], self.single)
        args = [self._double(*operand) for operand in operands]
        return _formula(node.op, [f"angle({args[0]})"] if node.op in CIRCULAR else args, True)

    def _take(self, node: Node, index: str, read: Callable[[Ref, str], str]) -> str:
        clamped = self._clamped(index, node.spans[0])
        if node.spans[0] > 1:
            return read(node.args[0], clamped)
        self.code.add(f"(void){clamped};")
        return read(node.args[0], "")

    def _read(self, ref: Ref, at: str = "") -> str:
        node = self.graph.node(ref)
        if known := self._known.get((ref, at, "real")):
            return known
        if not at and (value := self.graph.value(ref)) is not None:
            return number(value, self.single)
        if node.op in (Op.TICK, Op.STAGE) or is_seed(node):
            return f"(real){self._double(ref, at)}"
        if self._is_computed_wide(ref) and ref >> SHIFT not in self._stored:
            return self._narrowed(ref, at)
        return self._load(ref, at)

    def _narrowed(self, ref: Ref, at: str) -> str:
        value = f"(real){self._double(ref, at)}"
        # Rounding must not carry a draw up to 1.
        return f"fminf({value}, {_BELOW_ONE})" if self.graph.node(ref).op is Op.RANDOM else value

    def _double(self, ref: Ref, at: str) -> str:
        """A wide node is computed anew from its leaves, since memory holds it only as a float."""
        node = self.graph.node(ref)
        if not at and (value := self.graph.value(ref)) is not None:
            return number(value, single=False)
        if node.op in (Op.TICK, Op.STAGE) or is_seed(node):
            return {Op.TICK: "(double)r->tick", Op.STAGE: "stage"}.get(node.op, "r->seed")
        if ref >> SHIFT not in self._wide:
            return f"(double){self._read(ref, at)}"
        if node.op is Op.TABLE:
            return self._table(ref, at, single=False)
        if node.op in IN_MEMORY:
            area, offset = self._rests[ref >> SHIFT]
            rest = self._slot(Place(area, offset + (ref & ELEMENT)), at)
            return f"((double){self._read(ref, at)} + (double){rest})"
        if known := self._known.get((ref, at, "double")):
            return known
        return self._declare(ref, at, "double", self._compute_wide(ref, at))

    def _compute_wide(self, ref: Ref, at: str) -> str:
        node = self.graph.node(ref)
        operands = [
            (arg + (ref & ELEMENT), at) if span > 1 else (arg, "") for arg, span in node.operands()
        ]
        if node.op is Op.TAKE:
            return self._take(node, self._read(*operands[1]), self._double)
        if node.op is Op.SELECT:
            args = [self._read(*operands[0]), *(self._double(*o) for o in operands[1:])]
        else:
            args = [self._double(*operand) for operand in operands]
        return _formula(node.op, args, single=False)

    def _table(self, ref: Ref, at: str, single: bool) -> str:
        name = self.tables.setdefault((ref >> SHIFT, single), f"table{len(self.tables)}")
        return self._slot(Place(name, ref & ELEMENT), at)

    def _load(self, ref: Ref, at: str) -> str:
        if self.graph.node(ref).op is Op.TABLE:
            return self._table(ref, at, self.single)
        return self._slot(self.plan.place(ref), at)

    @staticmethod
    def _slot(place: Place, at: str = "") -> str:
        index = f"{place.offset} + {at}" if at and place.offset else at or place.offset
        return f"{'m' if place.area == 'memory' else place.area}[{index}]"

    @staticmethod
    def _clamped(index: str, size: int) -> str:
        return f"({index} > 0 ? {index} < {size - 1} ? (long){index} : {size - 1} : 0)"

    def _copy(self, ref: Ref, size: int, target: Place, shift: str = "") -> None:
        if size == 1:
            self.code.add(f"{self._slot(target, shift)} = {self._read(ref)};")
        else:
            at = f"{shift} + i" if shift else "i"
            self.code.each(size, f"{self._slot(target, at)} = {self._load(ref, 'i')};")

    def _join(self, node: Node, place: Place) -> None:
        for ref, span, target in parts_of(node, place):
            self._copy(ref, span, target)

    def _join_rests(self, node: Node, place: Place) -> None:
        for ref, span, target in parts_of(node, place):
            with self._scope(self.code.loop(span) if span > 1 else self.code.block()):
                self._store_rest(ref, "i" if span > 1 else "", target)

    def _store_rest(self, ref: Ref, at: str, target: Place) -> None:
        self.code.add(f"{self._slot(target, at)} = rest({self._double(ref, at)});")

    def _put(self, node: Node, place: Place) -> None:
        self._copy(node.args[0], node.size, place)
        for index, value in zip(node.args[1::2], node.args[2::2], strict=True):
            self._copy(value, 1, place, self._clamped(self._read(index), node.size))

    def _store_element(self, node: Node, _: None) -> None:
        index = self._clamped(self._read(node.args[0]), node.payload.size)
        self._copy(node.args[1], 1, node.payload.start, index)

    def _add_outer(self, node: Node, _: None) -> None:
        """Add an outer product to a state, and look for NaN in the same pass."""
        code, start, cause = self.code, node.payload.start, node.payload.fault
        rows, columns = node.spans
        element = self._slot(start, f"p * {columns} + q")
        with code.loop(rows, "p"), code.loop(columns, "q"):
            left, right = map(self._load, node.args, "pq")
            code.add(
                f"{element} += {left} * {right};", f"if ({element} * 0 != 0) fail(r, {cause}, 0);"
            )

    def _matmul(self, node: Node, place: Place) -> None:
        code, (rows, inner, columns) = self.code, node.payload
        indices = f"p * {inner} + k", f"k * {columns} + q"
        left, right = (
            self._load(ref, at) if span > 1 else self._read(ref)
            for (ref, span), at in zip(node.operands(), indices, strict=True)
        )
        with code.loop(rows, "p"), code.loop(columns, "q"):
            code.add("real sum = 0;")
            with code.loop(inner, "k"):
                code.add(f"sum += {left} * {right};")
            code.add(f"{self._slot(place, f'p * {columns} + q')} = sum;")

    def _while(self, node: Node, place: Place) -> None:
        """Its result is the last carried values, and then those collected in each round."""
        count, counter, carried = node.payload
        (start, following, collected), (size, _, width) = node.args, node.spans
        self._copy(start, size, self.plan.place(carried))
        with self._scope(self.code.loop(count, "n")):
            self.code.add(f"{self._load(counter, '')} = (real)n;")
            self._steps(inside(self.graph, node)[0])
            self._copy(collected, width, place, f"{size} + n * {width}")
            self._copy(following, size, self.plan.place(carried))
        self._copy(carried, size, place)

    def _check(self, node: Node, _: None) -> None:
        self.code.add(f"if ({self._read(node.args[0])} != 0) fail(r, {node.payload}, 0);")

    def _check_finite(self, node: Node, _: None) -> None:
        code, start, size = self.code, node.payload.start, node.payload.size
        cause = node.payload.fault
        # Zero times a number is NaN just if the number is NaN or infinite.
        product = f"{self._slot(start, 'i')} * 0"
        with code.block():
            code.add("real sum = 0;")
            code.each(size, f"sum += {product};")
            with code.block("if (sum != 0)"):
                code.each(size, f"if ({product} != 0) fail(r, {cause}, i);")
