"""Makes sure that a method only computes: it keeps nothing between calls, and hides no refusal."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any

from ..block import Block, same
from . import frames
from .branches import Outcome
from .refusals import FAILURES, Untraceable
from .standins import StandIns, hidden_state
from .surroundings import Surroundings


class Purity:
    """Checks the calls of one block's traced methods."""

    def __init__(self, stand_ins: StandIns, block: Block) -> None:
        self.stand_ins, self.tracer = stand_ins, stand_ins.tracer
        self.surroundings = Surroundings(stand_ins.is_users)
        self.surroundings.add(block)

    def checked(self, method: str, call: Callable[[], Outcome]) -> Outcome:
        """The outcome of one path through a method."""
        graph, failures = self.tracer.graph, self.tracer.failures
        constants = len(graph.constants) + len(graph.tables)
        outcome = self._watched(call)
        # What a library draws or counts out of our sight would have come in as a new constant.
        if len(graph.constants) + len(graph.tables) > constants:
            known = len(failures)
            if not same(self._watched(call), outcome):
                raise Untraceable(
                    f"two calls of {method} with the same arguments differ, and it is compiled "
                    "only once. Keep what changes in the state x, and draw with "
                    "self.context.normal()"
                )
            del failures[known:]
        return outcome

    def _watched(self, call: Callable[[], Outcome]) -> Outcome:
        self.stand_ins.surroundings, self.tracer.guarded = self.surroundings, True
        try:
            with self.stand_ins.handlers.watched():
                return call()
        finally:
            self.stand_ins.surroundings, self.tracer.guarded = None, False
            if place := self.surroundings.changed():
                raise hidden_state(place).with_traceback(self._writing_line(call))

    def _writing_line(self, call: Callable[[], Outcome]) -> TracebackType | None:
        """Undo the write, and go through the call again line by line to see where it is."""
        running: dict[FrameType, TracebackType] = {}
        found: list[TracebackType] = []

        def on_event(frame: FrameType, event: str, _: Any) -> Any:
            if found or not frames.is_users_frame(frame):
                return None
            if frame in running and self.surroundings.changed():
                found.append(running[frame])
            running[frame] = frames.present_line(frame)
            return on_event

        self.surroundings.restore()
        with contextlib.suppress(*FAILURES), frames.following(on_event):
            call()
        self.surroundings.restore()
        return found[0] if found else None
