"""The single values of a routine as C expressions and variables.

They read `r`, the run's tick, seed and fault, and the areas `m`, `x`, `dx`, `row` and `work`.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ...ir.graph import ELEMENT, SHIFT, Node, Ref, Run
from ...ir.ops import EXACT, MATH, Area, Op, Place
from ..routines import Routine
from .precision import CIRCULAR, Precision
from .ranges import is_seed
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
        return f"{op}{'f' if single else ''}({', '.join(args)})"
    return _FORMS[op].format(*args)


class Called(NamedTuple):
    parameters: tuple[str, ...]
    code: Lines


class Definitions:
    """What the routines of one file share."""

    def __init__(self) -> None:
        self.tables: dict[tuple[bytes, bool], tuple[str, np.ndarray]] = {}
        """The name and the values of each table, by its digest and whether it is read as float."""
        self.functions: dict[str, Called] = {}
        """The statements of each called function, after those that it calls."""
        self.passed: tuple[str, ...] = ("m",)
        """What the functions take that the present routine calls."""
        self.numbers = itertools.count()


class Values:
    """`at` is everywhere the C index of an element, or "" for a scalar."""

    def __init__(
        self, code: Lines, routine: Routine, precision: Precision | None, shared: Definitions
    ) -> None:
        self.code, self.routine, self.graph = code, routine, routine.graph
        self.precision, self.shared = precision, shared
        self.single = code.dialect.single
        self._wide = precision.wide if precision else set()
        self._narrowing = precision.narrowing if precision else set()
        self.rests = precision.rests if precision else {}
        self._kept = precision.kept if precision else {}
        self._known: dict[tuple[Ref, str, str], str] = {}
        """The variables in scope, by ref, index and type."""

    @contextlib.contextmanager
    def scope(self, block: contextlib.AbstractContextManager[None]) -> Iterator[None]:
        outer = dict(self._known)
        with block:
            yield
        self._known = outer

    def place(self, ref: Ref) -> Place:
        kept = self._kept.get(ref >> SHIFT)
        return kept.shifted(ref & ELEMENT) if kept else self.routine.place(ref)

    def element(self, index: int, at: str) -> None:
        """Compute one element of a node, and store it if other code reads it."""
        node, ref = self.graph.nodes[index], index << SHIFT
        if index in self.rests:
            wide = self._declare(ref, at, "double", self._compute_wide(ref, at))
            self.code.add(f"{slot(self.rests[index], at)} = rest({wide});")
            value = self._declare(ref, at, "real", f"(real){wide}")
        elif self._is_computed_anew(ref):
            value = self._narrowed(ref, at) if self._is_stored(index) else ""
        elif node.op is Op.STORE:
            value = self._compute(index, at)
        else:
            value = self._declare(ref, at, "real", self._compute(index, at))
        if self._is_stored(index):
            self.code.add(f"{slot(self.place(ref), at)} = {value};")

    def read(self, ref: Ref, at: str = "") -> str:
        node = self.graph.node(ref)
        if known := self._known.get((ref, at, "real")):
            return known
        if not at and (value := self.graph.value(ref)) is not None:
            return number(value, self.single)
        if node.op in (Op.TICK, Op.STAGE) or is_seed(node):
            return f"(real){self._double(ref, at)}"
        if self._is_computed_anew(ref) and not self._is_stored(ref >> SHIFT):
            return self._narrowed(ref, at)
        return self.load(ref, at)

    def load(self, ref: Ref, at: str) -> str:
        if self.graph.node(ref).op is Op.TABLE:
            return self._table(ref, at, self.single)
        return slot(self.place(ref), at)

    def copy(self, source: Run, target: Place, shift: str = "") -> None:
        """`shift` is added to the index in `target`."""
        ref, size = source
        if self.graph.node(ref).op is Op.EMPTY:
            return
        if size == 1:
            self.code.add(f"{slot(target, shift)} = {self.read(ref)};")
        elif shift or self.place(ref) != target:
            at = f"{shift} + i" if shift else "i"
            self.code.each(size, f"{slot(target, at)} = {self.load(ref, 'i')};")

    def copy_rest(self, source: Run, target: Place) -> None:
        at = "i" if source.size > 1 else ""
        with self.scope(self.code.loop(source.size) if at else self.code.block()):
            self.code.add(f"{slot(target, at)} = rest({self._double(source.start, at)});")

    def _is_stored(self, index: int) -> bool:
        return index in self.routine.stored or index in self._kept

    def _is_computed_anew(self, ref: Ref) -> bool:
        index, is_leaf = ref >> SHIFT, not self.graph.node(ref).args
        return index in self._wide and index not in self.rests and not is_leaf

    def _declare(self, ref: Ref, at: str, kind: str, value: str) -> str:
        name = self._known[ref, at, kind] = f"v{next(self.shared.numbers)}"
        self.code.add(f"const {kind} {name} = {value};")
        return name

    def _compute(self, index: int, at: str) -> str:
        node = self.graph.nodes[index]
        operands = [(ref, at if span > 1 else "") for ref, span in node.operands()]
        if node.op is Op.TAKE:
            return self._take(node, self.read(*operands[1]), self.read)
        if index not in self._narrowing:
            return _formula(node.op, [self.read(*operand) for operand in operands], self.single)
        args = [self._double(*operand) for operand in operands]
        return _formula(node.op, [f"angle({args[0]})"] if node.op in CIRCULAR else args, True)

    def _take(self, node: Node, index: str, read: Callable[[Ref, str], str]) -> str:
        position = clamped(index, node.spans[0] - 1)
        if node.spans[0] > 1:
            return read(node.args[0], position)
        self.code.add(f"(void){position};")
        return read(node.args[0], "")

    def _narrowed(self, ref: Ref, at: str) -> str:
        value = f"(real){self._double(ref, at)}"
        # Rounding must not carry a draw up to 1.
        return f"fminf({value}, {_BELOW_ONE})" if self.graph.node(ref).op is Op.RANDOM else value

    def _double(self, ref: Ref, at: str) -> str:
        """A wide node with no rest is computed anew, since memory holds it only as a float."""
        node = self.graph.node(ref)
        if not at and (value := self.graph.value(ref)) is not None:
            return number(value, single=False)
        if node.op in (Op.TICK, Op.STAGE) or is_seed(node):
            return {Op.TICK: "(double)r->tick", Op.STAGE: "stage"}.get(node.op, "r->seed")
        if ref >> SHIFT not in self._wide:
            return f"(double){self.read(ref, at)}"
        if node.op is Op.TABLE:
            return self._table(ref, at, single=False)
        if node.op is not Op.HOLD and (known := self._known.get((ref, at, "double"))):
            return known
        if ref >> SHIFT in self.rests:
            rest = slot(self.rests[ref >> SHIFT].shifted(ref & ELEMENT), at)
            return f"((double){self.read(ref, at)} + (double){rest})"
        return self._declare(ref, at, "double", self._compute_wide(ref, at))

    def _compute_wide(self, ref: Ref, at: str) -> str:
        node = self.graph.node(ref)
        operands = [
            (arg + (ref & ELEMENT), at) if span > 1 else (arg, "") for arg, span in node.operands()
        ]
        if node.op is Op.TAKE:
            return self._take(node, self.read(*operands[1]), self._double)
        if node.op is Op.SELECT:
            args = [self.read(*operands[0]), *(self._double(*o) for o in operands[1:])]
        else:
            args = [self._double(*operand) for operand in operands]
        return _formula(node.op, args, single=False)

    def _table(self, ref: Ref, at: str, single: bool) -> str:
        tables, key = self.shared.tables, (self.graph.node(ref).payload, single)
        name, _ = tables.setdefault(key, (f"table{len(tables)}", self.graph.tables[ref >> SHIFT]))
        return _subscript(name, ref & ELEMENT, at)


def slot(place: Place, at: str = "") -> str:
    return _subscript("m" if place.area is Area.MEMORY else place.area, place.offset, at)


def _subscript(array: str, offset: int, at: str) -> str:
    index = f"{offset} + {at}" if at and offset else at or offset
    return f"{array}[{index}]"


def clamped(index: str, last: int) -> str:
    return f"({index} > 0 ? {index} < {last} ? (long){index} : {last} : 0)"
