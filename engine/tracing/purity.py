"""Makes sure that a method only computes: it keeps nothing between calls, and hides no refusal."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any

from . import frames
from .branches import Outcome
from .refusals import FAILURES, Untraceable
from .standins import StandIns, hidden_state
from .surroundings import Surroundings
from .traceable import Traceable, same

_MOST_OBJECTS = 300


class Purity:
    """Checks the calls of one block's traced methods."""

    def __init__(self, stand_ins: StandIns, block: Traceable) -> None:
        self.stand_ins, self.tracer = stand_ins, stand_ins.tracer
        self.surroundings = Surroundings(stand_ins.is_users, _MOST_OBJECTS)
        self.surroundings.add(block)

    def checked(self, method: str, call: Callable[[], Outcome]) -> Outcome:
        """The outcome of one path through a method."""
        graph, failures = self.tracer.graph, self.tracer.failures
        constants = len(graph.constants) + len(graph.tables)
        outcome = self._watched(call)
        # A library may keep state out of our sight, and a draw comes in as a new constant.
        has_new_constant = len(graph.constants) + len(graph.tables) > constants
        if has_new_constant or not self.surroundings.is_complete:
            known = len(failures)
            if not same(self._watched(call), outcome):
                raise Untraceable(
                    f"two calls of {method} with the same arguments differ, and it is compiled "
                    "only once. Keep what changes in the state x, and draw with "
                    "self.context.normal()"
                )
            del failures[known:]
        return outcome

    def pure_body(self, body: Callable[..., Any]) -> Callable[..., Any]:
        """The body of a loop or a cond, which must not write its method's variables."""

        def checked(*arguments: Any) -> Any:
            variables = Surroundings(self.stand_ins.is_users, _MOST_OBJECTS)
            variables.add(body)
            returned = body(*arguments)
            if place := variables.changed():
                raise Untraceable(
                    f"the body of a loop or cond changes {place}. Make that a carried value"
                )
            return returned

        return checked

    def _watched(self, call: Callable[[], Outcome]) -> Outcome:
        self.stand_ins.surroundings, self.tracer.guarded = self.surroundings, True
        try:
            self.tracer.texts = []
            with self.stand_ins.handlers.watched():
                outcome = call()
            has_messages = self.stand_ins.reports or self.stand_ins.raises
            for refusal, may_be_key in self.tracer.texts:
                if may_be_key or not has_messages:
                    raise refusal
            return outcome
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
