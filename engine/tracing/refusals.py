"""What cannot be compiled is refused, and a block's own `except` does not change that.

A handler that caught the tracer's error would be compiled in place of the code that it guards.
"""

from __future__ import annotations

import contextlib
import contextvars
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np

from . import frames

_raised: contextvars.ContextVar[list[Untraceable]] = contextvars.ContextVar("refusals")
_NOT_FROM_TRACING = (
    *(ArithmeticError, KeyError, NameError, np.linalg.LinAlgError),
    *(ImportError, OSError, StopIteration, GeneratorExit),
)
"""Errors that no library raises for having got a signal in place of a number."""


class Untraceable(BaseException):
    """Something that works on numbers, but cannot be compiled."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        _raised.get([]).append(frames.at_users_line(self))


FAILURES = (Exception, Untraceable)


def as_on_numbers(error: frames.E) -> frames.E:
    """Mark an error of the tracer's as one that numbers would meet too."""
    vars(error)["as_on_numbers"] = True
    return error


def is_as_on_numbers(error: BaseException) -> bool:
    return "as_on_numbers" in vars(error) or frames.is_blocks_raise(error)


class Handlers:
    """Watches what the user's `try` and `with` statements catch."""

    def __init__(self) -> None:
        self._exist = False
        self._is_watching = False
        self._doubtful: list[BaseException] = []

    def notice(self) -> None:
        """The user's code has a handler. Until then nothing is followed, since that is slow."""
        self._exist = True
        if self._is_watching:
            sys.settrace(self._on_call)

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Run a block's code, and raise the first refusal in it even if that was caught."""
        refusals: list[Untraceable] = []
        token, escaped = _raised.set(refusals), None
        self._is_watching, self._doubtful = True, []
        try:
            with frames.following(self._on_call if self._exist else None):
                yield
        except FAILURES as error:
            escaped = error
        finally:
            _raised.reset(token)
            self._is_watching = False
        if refusals:
            raise refusals[0]
        if caught := [error for error in self._doubtful if error is not escaped]:
            raise Untraceable(
                f"its `except` caught {caught[0]!r} while the block was compiled, which numbers "
                "may not raise. Write that step with NumPy's functions, or move it to a "
                "functools.cached_property if it needs no signal, or else to a Callback block"
            ).with_traceback(caught[0].__traceback__)
        if escaped:
            raise escaped

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        if not (frames.is_users_frame(frame) and frames.has_handler(frame.f_code)):
            return None
        frame.f_trace_lines = False
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, details: Any) -> Any:
        if event == "exception":
            error = details[1].with_traceback(details[2])
            is_trusted = isinstance(error, _NOT_FROM_TRACING) or is_as_on_numbers(error)
            if isinstance(error, Exception) and not is_trusted:
                self._doubtful.append(error)
        return self._on_event
