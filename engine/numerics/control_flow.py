"""Loops and branches whose bodies are functions, as they run on numbers.

Python's own `for` is traced pass by pass, and its `while` not at all. Code that uses these instead
has each body traced once: `tracing.control` gives them the same meaning on signals.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import whole_number

ScanBody = Callable[..., tuple[Sequence[Any], Sequence[Any]]]
DEFAULT_LIMIT = 1000
MAX_PASSES = 10**9
"""Of a loop, times those of the loops in it. Ctrl-C waits until a tick is over."""


class LimitReached(ValueError):
    @classmethod
    def after(cls, limit: int) -> LimitReached:
        return cls(
            f"its loop's condition still holds after {limit:,} passes. Make sure that the loop can "
            "end, and that rounding allows its tolerance, or give it a higher `limit`"
        )


class ControlFlow:
    def scan(self, body: ScanBody, count: int, *carried: Any) -> tuple[Any, ...]:
        """A loop of `count` passes.

        `body(k, *carried)` returns the next carried values, and some values to collect. The result
        is the last carried values, and then each of the collected ones stacked.
        """
        collected: list[list[Any]] = []
        for k in range(checked_count("count", count)):
            following, values = split_pass(body(k, *map(_own, carried)), len(carried))
            check_shapes(carried, following, scalars_may_grow=True)
            carried = tuple(following)
            if collected and list(map(np.shape, values)) != list(map(np.shape, collected[0])):
                raise ValueError("this scan collects values of different shapes. Keep their shapes")
            collected.append(list(map(_own, values)))
        return (*carried, *map(np.stack, zip(*collected, strict=True)))

    def while_loop(
        self,
        condition: Callable[..., Any],
        body: Callable[..., Any],
        *carried: Any,
        limit: int = DEFAULT_LIMIT,
    ) -> Any:
        """While `condition(*carried)` holds, replace the carried values by `body(*carried)`.

        It returns the last ones, as a tuple if there are several. If the condition still holds
        after `limit` passes, the run fails.
        """
        passes, limit = 0, checked_count("limit", limit)
        while as_condition(condition(*map(_own, carried))):
            if passes == limit:
                raise LimitReached.after(limit)
            following = as_carried(body(*map(_own, carried)), len(carried))
            check_shapes(carried, following)
            carried, passes = following, passes + 1
        return _own(carried[0]) if len(carried) == 1 else tuple(map(_own, carried))

    def cond(self, condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        """`if_true()` or `if_false()`: a value, or a tuple of them. Only one is computed."""
        returned = if_true() if condition else if_false()
        return tuple(map(_own, returned)) if isinstance(returned, tuple) else _own(returned)

    def call(self, function: Callable[..., Sequence[Any]], *values: Any) -> tuple[Any, ...]:
        """`function(self, *values)`, which returns a tuple. Equal calls share their code."""
        return tuple(function(self, *values))

    def method(self, function: Callable[..., Sequence[Any]], *values: Any) -> tuple[Any, ...]:
        """As `call`, for a numerical method. It is traced once for equal shapes and constants.

        The function reads nothing but its arguments, and cannot fail.
        """
        return tuple(function(ControlFlow(), *values))

    def shared(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function(self, *values)` for many calls with the same shapes. It is traced only once.

        It returns one array, reads no signal but its arguments, and cannot fail.
        """
        return functools.partial(function, self)

    def largest(self, values: Any) -> Any:
        """`np.max`, in one pass. The solver `auto` sees no switch in it."""
        return np.max(values)

    def table(self, values: Any) -> Any:
        """An array of constants, in the form that a loop can index."""
        return values


def checked_count(name: str, count: Any) -> int:
    if isinstance(count, float) and count.is_integer():
        count = int(count)
    known = count.__index__() if hasattr(count, "__index__") else count
    return whole_number(name, known, least=0, most=MAX_PASSES)


def check_shapes(
    carried: Sequence[Any], following: Sequence[Any], scalars_may_grow: bool = False
) -> None:
    for before, after in zip(map(np.shape, carried), map(np.shape, following), strict=True):
        if before != after and (before or not scalars_may_grow):
            raise shape_changed(before, after)


def shape_changed(before: tuple[int, ...], after: tuple[int, ...]) -> ValueError:
    remedy = "Keep its shape" if before else f"Start it as an array, such as np.zeros({after})"
    return ValueError(
        f"a carried value has the shape {before}, but the body returns {after} for it. {remedy}"
    )


def as_condition(returned: Any) -> Any:
    if returned is None:
        raise ValueError("the condition of this loop returns nothing. Add `return`")
    return returned


def split_pass(returned: Any, count: int) -> tuple[Sequence[Any], Sequence[Any]]:
    """What the body of a scan returned, if that has the right form."""
    is_pair = isinstance(returned, tuple | list) and len(returned) == 2
    if not is_pair or not all(map(np.iterable, returned)) or len(returned[0]) != count:
        raise ValueError(
            f"the body of this scan should return two tuples: its {count} next carried values, "
            "and the values to collect, as in `return (total,), ()`"
        )
    return returned[0], returned[1]


def as_carried(returned: Any, count: int) -> tuple[Any, ...]:
    """What the body of a `while_loop` returned, as a tuple."""
    if count == 1 and returned is not None and not isinstance(returned, tuple):
        return (returned,)
    if not isinstance(returned, tuple | list) or len(returned) != count:
        raise ValueError(
            f"the body of this loop should return the next of each carried value, {count} in all. "
            "Give the loop each number or array as an argument of its own"
        )
    return tuple(returned)


def _own(value: Any) -> Any:
    """A body may write into the arrays that it gets, and nothing else sees that."""
    return value.copy() if getattr(value, "ndim", 0) else value
