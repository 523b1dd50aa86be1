"""Branches and loops over *records*: named tuples of numbers, arrays and further records."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from .control_flow import ControlFlow

Record = TypeVar("Record")


def values_of(record: Any) -> list[Any]:
    if not isinstance(record, tuple):
        return [record]
    return [value for field in record for value in values_of(field)]


def by_path(record: Any, prefix: str = "") -> dict[str, Any]:
    """The same values, under names such as `modes.sides`."""
    if not isinstance(record, tuple):
        return {prefix[:-1]: record}
    fields = zip(record._fields, record, strict=True)  # type: ignore[attr-defined]
    return {
        path: value
        for name, each in fields
        for path, value in by_path(each, f"{prefix}{name}.").items()
    }


def like(record: Record, values: Iterable[Any]) -> Record:
    """A record of the same form, with other values."""

    def fill(field: Any, remaining: Iterator[Any]) -> Any:
        if not isinstance(field, tuple):
            return next(remaining)
        return type(field)(*(fill(each, remaining) for each in field))

    filled: Record = fill(record, iter(values))
    return filled


def either(
    flow: ControlFlow, condition: Any, if_true: Callable[[], Record], if_false: Callable[[], Record]
) -> Record:
    made = []

    def flat(branch: Callable[[], Record]) -> Callable[[], tuple[Any, ...]]:
        def run() -> tuple[Any, ...]:
            made.append(branch())
            return tuple(values_of(made[-1]))

        return run

    values = flow.cond(condition, flat(if_true), flat(if_false))
    return like(made[0], values)


def when(flow: ControlFlow, condition: Any, change: Callable[[], Record], record: Record) -> Record:
    """`change()` if the condition holds, and else the record as it is."""
    return either(flow, condition, change, lambda: record)


def repeat(
    flow: ControlFlow,
    condition: Callable[[Record], Any],
    body: Callable[[Record], Record],
    record: Record,
    limit: int,
) -> Record:
    """The condition must end the loop within `limit` passes."""
    last = flow.while_loop(
        lambda *values: condition(like(record, values)),
        lambda *values: tuple(values_of(body(like(record, values)))),
        *values_of(record),
        limit=limit,
    )
    return like(record, last)
