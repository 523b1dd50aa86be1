"""Where the LLVM code of one unit finds its values: in registers, or in the run's memory.

With one lane, a scalar is a `double` and an array's loop takes several elements at once. With
several, each lane is another run: every value is a vector, and memory holds lane beside lane.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ...ir.graph import SHIFT, Ref, Run
from ...ir.ops import Area, Op, Place
from ..layout import FAULT_CODE, FAULT_POSITION, FAULT_TICK
from ..routines import Routine
from .builder import Code, Value

Index = Value | int


@dataclass(frozen=True)
class Target:
    lanes: int
    vector_width: int
    """Floats in one of the machine's vector registers."""
    freezes_rows: bool
    """Whether a lane that has ended leaves its row as it is."""

    @property
    def stride(self) -> int:
        """Elements of an array that a loop takes at once."""
        return self.vector_width if self.lanes == 1 else 1

    @property
    def accumulators(self) -> int:
        """Sums that fit the vector registers, of which AVX-512 has 32 and the others 16."""
        return 26 if self.vector_width == 8 else 12


class Frame:
    def __init__(self, code: Code, routine: Routine, target: Target) -> None:
        self.code, self.routine, self.graph = code, routine, routine.graph
        self.target, self.lanes = target, target.lanes
        self.registers: dict[Ref, Value] = {}

    @contextlib.contextmanager
    def when(self, condition: Value, rare: bool = False) -> Iterator[None]:
        """What is loaded in a branch is not known after it."""
        known = dict(self.registers)
        with self.code.when(condition, rare):
            yield
        self.registers = known

    def as_floats(self, integer: Value) -> Value:
        return integer.cast("sitofp", "double").splat(self.lanes)

    def pointer(self, place: Place, index: Index = 0) -> Value:
        scale = 1 if place.area is Area.TABLES else self.lanes
        return self.code.parameter(place.area).at((index + place.offset) * scale)

    def load(self, place: Place, index: Index = 0, count: int = 1) -> Value:
        if place.area is Area.TABLES:
            return self.pointer(place, index).load(count).splat(count * self.lanes)
        return self.pointer(place, index).load(count * self.lanes)

    def store(self, place: Place, value: Value, index: Index = 0) -> None:
        if place.area is Area.ROW and self.target.freezes_rows:
            old = self.load(place, index, value.width // self.lanes)
            value = self.alive().select(value, old)
        self.pointer(place, index).store(value)

    def scalar(self, ref: Ref) -> Value:
        if ref not in self.registers:
            number, op = self.graph.value(ref), self.graph.node(ref).op
            if number is not None:
                value = self.code.constant(number, self.lanes)
            elif op is Op.TICK:
                value = self.as_floats(self.code.parameter("tick"))
            elif op is Op.STAGE:
                value = self.code.parameter("stage").splat(self.lanes)
            else:
                value = self.load(self.routine.place(ref))
            self.registers[ref] = value
        return self.registers[ref]

    def holds(self, condition: Ref) -> Value:
        return self.scalar(condition).compare("une", 0.0)

    def reader(self, ref: Ref, span: int) -> Callable[[Index, int], Value]:
        """From an index and a count to an operand's elements. A single one may be in a register."""
        if span == 1:
            value = self.scalar(ref)
            return lambda index, count: value
        return functools.partial(self.load, self.routine.place(ref))

    def indexed(self, start: Place, last: int, ref: Ref, index: Value) -> Indexed:
        """An array from a computed index on: the value of `ref`, clamped to at most `last`."""
        if self.lanes > 1 and ref >> SHIFT in self.routine.uniform:
            index = index.lane(0)
        if not self.routine.stays_within(ref, last):
            index = (index > 0.0).select(index, 0.0)
            index = (index < float(last)).select(index, float(last))
        return Indexed(self, start, index.cast("fptosi", "i64"))

    def copy(self, source: Run, target: Place) -> None:
        if self.graph.node(source.start).op is Op.EMPTY:
            return
        if source.size == 1:
            self.store(target, self.scalar(source.start))
        else:
            self.move(self.routine.place(source.start), target, source.size)

    def move(self, source: Place, target: Place, size: int) -> None:
        def body(first: Index, count: int) -> None:
            self.store(target, self.load(source, first, count), first)

        if source != target:
            self.code.sweep(size, self.target.stride, body)

    def alive(self) -> Value:
        return self.load(Place(Area.MEMORY, FAULT_CODE)).compare("oeq", 0.0)

    def fail_if(
        self, condition: Value, code: int, position: Callable[[], Value | float] = lambda: 0.0
    ) -> None:
        """Record a fault in each lane where `condition` holds and none is recorded yet."""
        if self.lanes > 1:
            condition = condition & self.alive()
        with self.when(condition.any(), rare=True):
            new = condition & self.alive()
            tick = self.as_floats(self.code.parameter("tick"))
            record = {FAULT_POSITION: position(), FAULT_TICK: tick, FAULT_CODE: code}
            for slot, value in record.items():
                place = Place(Area.MEMORY, slot)
                self.store(place, new.select(value, self.load(place)))


@dataclass(frozen=True)
class Indexed:
    """The elements of an array from `position` on. A vector of positions is gathered one by one."""

    frame: Frame
    start: Place
    position: Value

    def load(self, first: Index = 0, count: int = 1) -> Value:
        if self.position.width == 1:
            return self.frame.load(self.start, self.position + first, count)
        return self._pointers(first).load()

    def store(self, value: Value, first: Index = 0) -> None:
        if self.position.width == 1:
            self.frame.store(self.start, value, self.position + first)
        else:
            self._pointers(first).store(value)

    def _pointers(self, first: Index) -> Value:
        code, lanes, position = self.frame.code, self.frame.lanes, self.position
        if lanes > 1 and self.start.area is not Area.TABLES:
            own = code.gather([code.constant(lane, 1, "i64") for lane in range(lanes)])
            position = position * lanes + own
        return self.frame.pointer(self.start, first).at(position)
