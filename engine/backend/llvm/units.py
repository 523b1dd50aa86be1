"""Splits units among LLVM functions, and writes the branches that say when each runs."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Iterator

from ...ir.graph import ONE, Ref
from ...model.timing import Clock
from ..gates import Gates
from ..schedule import ALWAYS, FRESH, UNIT_SIZE, Guard, Unit
from .builder import Code, Value
from .emit import UNIT, write_unit
from .frame import Frame
from .rounds import rounds_of

PART = UNIT | {"events": "i64"}
"""The parameters of a function that holds some units."""
_BRANCH = 10
"""LLVM takes as long for a unit's branch as for this many nodes."""


def parts(units: list[Unit]) -> Iterator[list[Unit]]:
    """The units in groups that each make a function. LLVM is slow on long ones, and on many."""
    part: list[Unit] = []
    size = 0
    for unit in units:
        own = sum(len(each.nodes) + _BRANCH for each in (unit.rounds or [[unit]])[0])
        if part and size + own > UNIT_SIZE:
            yield part
            part, size = [], 0
        part.append(unit)
        size += own
    if part:
        yield part


def write_units(frame: Frame, gates: Gates, units: list[Unit], inline_math: bool) -> None:
    for guard, group in itertools.groupby(units, operator.attrgetter("guard")):
        with _when_due(frame, guard):
            for unit in gates.in_branches(group, functools.partial(when_enabled, frame)):
                if unit.rounds:
                    _write_loop(frame, unit)
                else:
                    write_unit(frame, unit, inline_math and guard == ALWAYS)
                # A register that lived on would only be spilled.
                frame.registers = {}


def _write_loop(outer: Frame, loop: Unit) -> None:
    for frame, unit in rounds_of(outer, loop):
        with _when_due(frame, unit.guard), when_enabled(frame, unit.gate):
            write_unit(frame, unit, inline_math=False)


def when_enabled(frame: Frame, gate: Ref) -> contextlib.AbstractContextManager[None]:
    """A branch that is taken if the gate is 1 in any lane, and on FRESH."""
    if gate == ONE:
        return contextlib.nullcontext()
    is_enabled = frame.holds(gate).any()
    if "events" in frame.code.parameters:
        is_enabled |= _happens(frame.code, FRESH)
    return frame.when(is_enabled)


def _when_due(frame: Frame, guard: Guard) -> contextlib.AbstractContextManager[None]:
    if guard == ALWAYS:
        return contextlib.nullcontext()
    tests = [
        _hits(frame.code, item) if isinstance(item, Clock) else _happens(frame.code, item)
        for item in sorted(guard, key=repr)
    ]
    return frame.when(functools.reduce(operator.or_, tests))


def _hits(code: Code, clock: Clock) -> Value:
    tick, (period, offset) = code.parameter("tick"), clock
    hit = tick.binary("urem", period).compare("eq", offset % period)
    return hit & (tick > offset - 1) if offset >= period else hit


def _happens(code: Code, event: int) -> Value:
    return (code.parameter("events") & event).compare("ne", 0)
