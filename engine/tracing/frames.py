"""Finds the block's own code on Python's call stack, and follows it while it runs."""

from __future__ import annotations

import contextlib
import linecache
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from types import FrameType, TracebackType
from typing import Any, TypeVar

from .bytecode import habits, is_raise

E = TypeVar("E", bound=BaseException)
_LIBRARY = __name__.split(".")[0] + "."


class Globals(dict[str, Any]):
    """A module's globals as its traced functions see them: each value through `stand_in`."""

    def __init__(
        self, real: dict[str, Any], stand_in: Callable[[Any], Any], builtins: dict[str, Any]
    ) -> None:
        # The import machinery reads these without `__missing__`.
        identity = {key: real.get(key) for key in ("__name__", "__package__", "__spec__")}
        super().__init__(identity, __builtins__=builtins)
        self.real = real
        self.stand_in = stand_in
        self.is_users = not is_library_module(real)

    def __missing__(self, name: str) -> Any:
        value = self.stand_in(self.real[name])
        # A user's module keeps nothing, so that a new entry is a write by its code.
        if not self.is_users:
            self[name] = value
        return value


def is_library_module(namespace: Mapping[str, Any]) -> bool:
    return str(namespace.get("__name__")).startswith(_LIBRARY)


def is_users_frame(frame: FrameType) -> bool:
    return isinstance(frame.f_globals, Globals) and frame.f_globals.is_users


def _users_frames() -> Iterator[FrameType]:
    """The frames of the user's traced code that led here, the innermost first."""
    return (frame for frame, _ in traceback.walk_stack(sys._getframe()) if is_users_frame(frame))


def present_line(frame: FrameType) -> TracebackType:
    return TracebackType(None, frame, frame.f_lasti, frame.f_lineno)


def at_users_line(error: E) -> E:
    """`error`, as if the line of the user's code that is running had raised it."""
    frame = next(_users_frames(), None)
    return error.with_traceback(present_line(frame) if frame else None)


def users_line(error: BaseException) -> str:
    """Where in the user's code an error arose, as a traceback shows it. Empty for library code."""
    lines = [
        (frame.f_code.co_filename, number)
        for frame, number in traceback.walk_tb(error.__traceback__)
        if is_users_frame(frame)
    ]
    return quoted_line(*lines[-1]) if lines else ""


def quoted_line(file: str, number: int) -> str:
    return f'\n  File "{file}", line {number}\n    {linecache.getline(file, number).strip()}'


def origin(error: BaseException) -> TracebackType | None:
    """The entry of an error's traceback where it arose."""
    entry = error.__traceback__
    while entry and entry.tb_next:
        entry = entry.tb_next
    return entry


def is_blocks_raise(error: BaseException) -> bool:
    """Whether a `raise` or `assert` statement in a block's own code is behind an error."""
    entry = origin(error)
    if entry is None or not isinstance(entry.tb_frame.f_globals, Globals):
        return False
    return is_raise(entry.tb_frame.f_code, entry.tb_lasti)


def may_be_caught() -> bool:
    """Whether the user's code might catch an error that is raised now."""
    return any(habits(frame.f_code).catches for frame in _users_frames())


def may_be_reported() -> bool:
    """Whether the user's code might print or log a text that is made now."""
    return any(habits(frame.f_code).reports for frame in _users_frames())


@contextlib.contextmanager
def following(on_call: Callable[[FrameType, str, Any], Any] | None) -> Iterator[None]:
    """Set Python's trace function for a while. A debugger's comes back afterwards."""
    before = sys.gettrace()
    if on_call:
        sys.settrace(on_call)
    try:
        yield
    finally:
        if sys.gettrace() is not before:
            sys.settrace(before)
