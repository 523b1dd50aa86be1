"""Keeps a forked child from waiting for ever on a lock whose thread was left in the parent."""

from __future__ import annotations

import contextlib
import functools
import logging  # noqa: F401  A fork then takes its lock after ours, so imports can still log.
import os
import sys
import threading
import time
import traceback
from types import FrameType
from typing import TypeVar

Lock = TypeVar("Lock", bound=contextlib.AbstractContextManager[object])
_CAN_FORK = hasattr(os, "register_at_fork")
_PACKAGE = __name__.split(".")[0]
_IMPORT_SECONDS = 10
_had_threads = False


def held_during_fork(lock: Lock) -> Lock:
    """Make a fork wait for the lock. It takes the newest of these locks first."""

    def release() -> None:
        lock.__exit__(None, None, None)

    if _CAN_FORK:
        os.register_at_fork(before=lock.__enter__, after_in_parent=release, after_in_child=release)
    return lock


def _wait_for_imports() -> None:
    """Heavy libraries are imported when first needed, and Python locks a module meanwhile."""
    global _had_threads
    deadline, own = time.monotonic() + _IMPORT_SECONDS, threading.get_ident()
    while True:
        others = [frame for thread, frame in sys._current_frames().items() if thread != own]
        _had_threads = bool(others)
        if not any(map(_imports_for_us, others)) or time.monotonic() > deadline:
            return
        time.sleep(0.005)


def _imports_for_us(innermost: FrameType) -> bool:
    is_importing = False
    for frame, _ in traceback.walk_stack(innermost):
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            is_importing = True
        elif is_importing and frame.f_globals.get("__name__", "").startswith(f"{_PACKAGE}."):
            return True
    return False


def _unlock_cached_properties() -> None:
    """In Python 3.11 each `cached_property` has one lock for all its instances."""
    if not _had_threads or sys.version_info >= (3, 12):
        return
    kinds: list[type] = [object]
    while kinds:
        kind = kinds.pop()
        children: list[type] = type.__subclasses__(kind)
        kinds += (child for child in children if child.__base__ is kind)
        for member in vars(kind).values():
            if type(member) is functools.cached_property:
                vars(member)["lock"] = threading.RLock()


if _CAN_FORK:
    os.register_at_fork(before=_wait_for_imports, after_in_child=_unlock_cached_properties)
