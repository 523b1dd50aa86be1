"""Keeps Ctrl-C working around code that would take it for itself."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


def _own_handler() -> Any:
    """Python's handler of Ctrl-C, if this thread may set it."""
    is_main = threading.current_thread() is threading.main_thread()
    return signal.getsignal(signal.SIGINT) if is_main else None


@contextlib.contextmanager
def restoring_ctrl_c() -> Iterator[None]:
    """Put the handler back afterwards, also if a C library has replaced it unknown to Python."""
    handler = _own_handler()
    try:
        yield
    finally:
        if handler is not None:
            signal.signal(signal.SIGINT, handler)


@contextlib.contextmanager
def postponing_ctrl_c() -> Iterator[None]:
    """The first Ctrl-C acts when the body has ended. A second one acts at once."""
    handler, pressed = _own_handler(), False

    def note(number: int, frame: Any) -> None:
        nonlocal pressed
        if pressed:
            handler(number, frame)
        pressed = True

    with restoring_ctrl_c():
        if callable(handler):
            signal.signal(signal.SIGINT, note)
        yield
    if pressed:
        handler(signal.SIGINT, None)
