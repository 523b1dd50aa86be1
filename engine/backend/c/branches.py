"""The C conditions that say when code runs: on a clock's hit, on an event, while enabled."""

from __future__ import annotations

from contextlib import AbstractContextManager

from ...ir.graph import Ref
from ...model.timing import Clock
from ..plan import Plan
from ..schedule import ALWAYS, FRESH, Guard
from .text import Lines
from .values import slot


def is_due(guard: Guard) -> str:
    if guard == ALWAYS:
        return "1"
    items = sorted(guard, key=repr)
    return " || ".join(_hits(item) if isinstance(item, Clock) else _happens(item) for item in items)


def when_due(code: Lines, guard: Guard) -> AbstractContextManager[None]:
    return code.block("" if guard == ALWAYS else f"if ({is_due(guard)})")


def when_enabled(
    code: Lines, plan: Plan, gate: Ref, has_events: bool = False
) -> AbstractContextManager[None]:
    """A block that runs if the gate is 1, and on FRESH."""
    condition = f"{slot(plan.place(gate))} != 0"
    if has_events:
        condition += f" || {_happens(FRESH)}"
    return code.block(f"if ({condition})")


def _hits(clock: Clock) -> str:
    period, offset = clock
    hit = f"r->tick % {period}u == {offset % period}u"
    return f"({hit} && r->tick >= {offset}u)" if offset >= period else hit


def _happens(event: int) -> str:
    return f"(events & {event})"
