"""What cannot be compiled is refused, and a block's own `except` does not change that.

A handler that caught the tracer's error would be compiled in place of the code that it guards.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator

from . import frames

_raised: contextvars.ContextVar[list[Untraceable]] = contextvars.ContextVar("refusals")


class Untraceable(BaseException):
    """Something that works on numbers, but cannot be compiled."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        _raised.get([]).append(frames.at_users_line(self))


class NothingReturned(ValueError):
    """A way through a method ends with no `return`."""


def deferred(message: str) -> Untraceable:
    """A refusal of the present line that counts only if it is raised later."""
    return contextvars.Context().run(Untraceable, message)


FAILURES = (Exception, Untraceable)


def as_on_numbers(error: frames.E) -> frames.E:
    """Mark an error of the tracer's as one that numbers would meet too."""
    vars(error)["as_on_numbers"] = True
    return error


def is_as_on_numbers(error: BaseException) -> bool:
    return "as_on_numbers" in vars(error) or frames.is_blocks_raise(error)


@contextlib.contextmanager
def uncatchable() -> Iterator[None]:
    """Run a block's code, and raise the first refusal in it even if that was caught."""
    refusals: list[Untraceable] = []
    token = _raised.set(refusals)
    try:
        yield
    except FAILURES:
        if not refusals:
            raise
    finally:
        _raised.reset(token)
    if refusals:
        raise refusals[0]
