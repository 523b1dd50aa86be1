"""Where the solver `auto` stands: all that passes from one of its steps to the next."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .accuracy import Accuracy
from .history import Piece, Trace
from .hybrid import Guards, Modes, Sizes

DONE, INACCURATE, SWITCHING, STEPPING = range(4)
"""A tick's status. RK4's tests leave one of the middle two if they doubt the step."""
TOO_MANY_STEPS, STEP_TOO_SMALL, ENDLESS_JUMP = -1, -2, -3
"""The solver's own faults. Those of the system count from 1."""
_NEVER = -1e9
_FIRST_PATIENCE = 100.0


class Control(NamedTuple):
    """The choice of the step and of the method."""

    size: Any = 1.0
    """Of the next step, in ticks."""
    first_size: Any = 1.0
    """The size that suited the start of the last stiff tick."""
    is_stiff: Any = 0.0
    votes: Any = 0.0
    """The recent steps that spoke for the other method."""
    suspicion: Any = 0.0
    """The explicit steps that a fast mode may have kept short."""
    patience: Any = _FIRST_PATIENCE
    """After so many of them, the stiff method gets a try."""
    is_noisy: Any = 0.0
    """Whether steps have been so small that a state may hold nothing but rounding errors."""


class Counts(NamedTuple):
    """Since the run's start. The arrays are by surface."""

    events: Any
    contact_steps: Any
    chatter_ticks: Any
    redone_ticks: Any = 0.0
    steps: Any = 0.0
    rejected_steps: Any = 0.0
    stiff_steps: Any = 0.0
    stiff_stretches: Any = 0.0


class Tick(NamedTuple):
    """What starts anew on each tick."""

    slope: Any
    fired_at: Any
    """By surface: the stage of its last event."""
    bounced_at: Any
    """By surface: the stage at which a jump last took the system back across it."""
    stage: Any = 0.0
    needs_restart: Any = 1.0
    """Whether modes, jumps, the slope and the guards are still to be brought up to date."""
    steps: Any = 0.0
    was_rejected: Any = 0.0
    best_size: Any = 0.0
    """The size at which the last accepted step would just have passed, if that is known."""
    nudges: Any = 0.0
    rate: Any = 0.0
    """The stiffness of the last trial step, over its size."""
    leaps: Any = 0.0
    """Of the roots of loops."""
    event_at: Any = _NEVER
    travel: Any = 0.0
    """How far the states have moved since then, in their scales."""
    tiny_events: Any = 0.0
    tiny_since: Any = 0.0
    """The stage of the first of those."""
    chatter_size: Any = 0.0
    """Once the tick has given up locating the surfaces that had them: the size of its steps."""
    retries: Any = 0.0
    """How often it has given up for one step only."""
    fault: Any = 0.0
    culprit: Any = 0.0
    """The state, or for the fault of a jump that does not end, the state that jumped."""

    @classmethod
    def start(cls, states: int, surfaces: int) -> Tick:
        return cls(np.zeros(states), np.full(surfaces, _NEVER), np.full(surfaces, _NEVER))


class Progress(NamedTuple):
    x: Any
    scale: Any
    modes: Modes
    guards: Guards
    control: Control
    counts: Counts
    tick: Tick
    trace: Trace
    piece: Piece
    """What the last step adds to the histories."""
    status: Any = float(DONE)

    @classmethod
    def start(cls, accuracy: Accuracy, sizes: Sizes) -> Progress:
        """Before the first tick, with zeros for the states."""
        states, surfaces, recorded = sizes.states, sizes.surfaces, sizes.recorded
        each = np.zeros(surfaces)
        return cls(
            x=np.zeros(states),
            scale=np.full(states, accuracy.least_scale),
            modes=Modes(each, each, np.zeros(sizes.levels), np.zeros(sizes.memory)),
            guards=Guards.zeros(sizes),
            control=Control(),
            counts=Counts(each, each, each),
            tick=Tick.start(states, surfaces),
            trace=Trace(
                np.zeros(recorded), np.zeros(recorded), np.full(recorded, accuracy.least_scale)
            ),
            piece=Piece.none(recorded),
        )

    def with_tick(self, **changes: Any) -> Progress:
        return self._replace(tick=self.tick._replace(**changes))

    def with_control(self, **changes: Any) -> Progress:
        return self._replace(control=self.control._replace(**changes))

    def with_modes(self, **changes: Any) -> Progress:
        return self._replace(modes=self.modes._replace(**changes))

    def with_guards(self, guards: Guards) -> Progress:
        """The loops go on from the roots among them."""
        memory = self.modes.memory
        if count := len(guards.roots):
            memory = np.concatenate([memory[:-count], guards.roots])
        return self._replace(guards=guards).with_modes(memory=memory)

    def counting(self, **more: Any) -> Progress:
        totals = {name: getattr(self.counts, name) + value for name, value in more.items()}
        return self._replace(counts=self.counts._replace(**totals))


def counts_among(values: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """From values by their paths in `Progress` to those of `Counts` by name."""
    paths = {name: f"counts.{name}" for name in Counts._fields}
    return {name: np.asarray(values[path]) for name, path in paths.items() if path in values}
