"""Watches what a block's `except` catches while it is traced.

A library that gets a signal in place of a number raises an ordinary error. If a handler caught
that, its fallback would be compiled for all numbers.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from . import frames
from .bytecode import closure_of, habits, operands
from .refusals import Untraceable, is_as_on_numbers, uncatchable
from .traced import Traced

_NOT_FROM_TRACING = (
    *(ArithmeticError, KeyError, NameError, np.linalg.LinAlgError),
    *(ImportError, OSError, StopIteration),
)
"""Errors that no library raises for having got a signal."""


class Handlers:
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
        """Run a block's code. Neither a refusal nor a doubtful error may be caught in it."""
        self._is_watching, self._doubtful = True, []
        try:
            with uncatchable(), frames.following(self._on_call if self._exist else None):
                yield
        except Exception as escaped:
            self._refuse_caught(escaped)
            raise
        finally:
            self._is_watching = False
        self._refuse_caught(None)

    def _refuse_caught(self, escaped: Exception | None) -> None:
        if caught := [error for error in self._doubtful if error is not escaped]:
            raise Untraceable(
                f"its `except` caught {caught[0]!r}, which comes from a step that cannot take a "
                "signal. Write that step with NumPy's functions, or move it to a Callback block"
            ).with_traceback(caught[0].__traceback__)

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        if not (frames.is_users_frame(frame) and habits(frame.f_code).catches):
            return None
        if habits(frame.f_code).catches_floating_point:
            raise no_traps()
        frame.f_trace_lines = False
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, details: Any) -> Any:
        if event == "exception" and _is_doubtful(error := details[1].with_traceback(details[2])):
            self._doubtful.append(error)
        return self._on_event


def no_traps() -> Untraceable:
    return Untraceable(
        "compiled code does not trap floating-point errors. Test the operands with an `if`"
    )


def _is_doubtful(error: BaseException) -> bool:
    """Whether numbers might not raise it: it comes from an expression that has a traced value."""
    is_sure = isinstance(error, _NOT_FROM_TRACING) or is_as_on_numbers(error)
    if is_sure or not isinstance(error, Exception):
        return False
    frame, offset = None, 0
    entry = error.__traceback__
    while entry:
        if frames.is_users_frame(entry.tb_frame):
            frame, offset = entry.tb_frame, entry.tb_lasti
        entry = entry.tb_next
    if frame is None:
        return True
    return any(_holds_traced(_value(frame, names)) for names in operands(frame.f_code, offset))


def _value(frame: FrameType, names: list[str]) -> Any:
    """A variable, or the last of its attributes that is plain data."""
    value = frame.f_locals.get(names[0])
    if names[0] not in frame.f_locals:
        with contextlib.suppress(KeyError):
            value = frame.f_globals[names[0]]
    for name in names[1:]:
        if name not in getattr(value, "__dict__", {}):
            break
        value = vars(value)[name]
    return value


def _holds_traced(value: Any, depth: int = 4) -> bool:
    if isinstance(value, Traced) or not depth:
        return isinstance(value, Traced)
    if isinstance(value, np.ndarray):
        return bool(value.dtype.hasobject)
    if isinstance(value, list | tuple):
        parts = value
    elif isinstance(value, dict):
        parts = list(value.values())
    elif isinstance(value, functools.partial):
        parts = [value.args, value.keywords]
    elif isinstance(value, FunctionType):
        parts = closure_of(value)
    elif isinstance(value, type | ModuleType):
        parts = []
    else:
        parts = [item for name, item in getattr(value, "__dict__", {}).items() if name != "context"]
    return any(_holds_traced(part, depth - 1) for part in parts)
