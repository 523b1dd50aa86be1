"""What the solver `auto` asks of a system that flows, switches and jumps.

Each comparison of the system has a *surface*, where its two operands are equal. Their difference is
the surface's *guard*, and the guard's sign is the *side* that the system is on. Sides are frozen
during a step, so that the equations are smooth. A *stage* is a time within the tick, from 0 to 1.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

FREE, SLIDING, STUCK, RESTING = range(4)
"""A surface's contact. The flow points at a SLIDING one from both sides. A STUCK one slides too,
and its operands count as equal. A RESTING one is kept by jumps that have become continuous."""


class Modes(NamedTuple):
    """All that changes only at events."""

    sides: Any
    """For each surface: -1, 0 or 1."""
    contacts: Any
    levels: Any
    """For each rounding, such as `floor`: the whole number below its operand."""
    memory: Any
    """The states that jump and do not flow, and last the roots from which loops are solved."""


class Sizes(NamedTuple):
    """How many numbers of each kind a system has."""

    states: int = 0
    surfaces: int = 0
    levels: int = 0
    memory: int = 0
    phases: int = 0
    divisors: int = 0
    roots: int = 0
    loops: int = 0
    recorded: int = 0
    """The elements of the signals that have a history."""


class Guards(NamedTuple):
    values: Any
    blur: Any
    """The rounding error of each."""
    grips: Any
    """For each surface in contact: a number that turns negative when the contact ends."""
    exits: Any
    """The side that it then leaves to."""
    weights: Any
    """For each that slides: the share of the time that the system spends on the other side."""
    phases: Any
    """The angles whose sine or cosine the system takes."""
    divisors: Any
    """Each K + s that it divides by, over its steady term K."""
    roots: Any
    """Those of its nonlinear loops."""
    drifts: Any
    """For each such loop: how far it is from linear, between the root in memory and this one."""

    @classmethod
    def zeros(cls, sizes: Sizes) -> Guards:
        others = sizes.phases, sizes.divisors, sizes.roots, sizes.loops
        return cls(*[np.zeros(sizes.surfaces)] * 5, *map(np.zeros, others))

    @property
    def is_empty(self) -> bool:
        return not any(map(len, self))

    @property
    def needs_middle(self) -> bool:
        """Whether some of them could cross 0 and come back within a step."""
        return bool(len(self.values) or len(self.divisors))


class Surfaces(NamedTuple):
    """What is known of each surface before the run, as masks."""

    may_slide: np.ndarray
    may_stick: np.ndarray
    may_rest: np.ndarray
    causes_jump: np.ndarray
    only_bends: np.ndarray
    """No value steps at it, as at that of `abs`."""
    is_timed: np.ndarray
    """Its guard depends on no continuous state."""

    @classmethod
    def plain(cls, size: int) -> Surfaces:
        """No mask holds for any."""
        return cls(*(np.zeros(size, dtype=bool) for _ in cls._fields))

    @property
    def size(self) -> int:
        return len(self.is_timed)

    @property
    def may_touch(self) -> np.ndarray:
        return np.asarray(self.may_slide | self.may_rest)


class Settled(NamedTuple):
    modes: Modes
    guards: Any


class Jumped(NamedTuple):
    x: Any
    memory: Any
    fault: Any


class Jacobian(NamedTuple):
    entries: Any
    """Those of the system's `pattern`."""
    by_stage: Any


class HybridSystem(Protocol):
    """A system may lack its stiff or its sliding part. It is then run only until it needs that."""

    surfaces: Surfaces
    has_jumps: bool
    has_stiff_part: bool
    has_sliding_part: bool

    @property
    def pattern(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the columns of the Jacobian's entries."""

    def slope(self, x: Any, stage: Any, modes: Modes) -> Any:
        """It keeps the surfaces that are in contact. It has a NaN if a block raises an error."""

    def fault(self, x: Any, stage: Any, modes: Modes) -> Any:
        """The number of that error, from 1, or else 0."""

    def guards(self, x: Any, stage: Any, modes: Modes) -> Guards: ...

    def settle(self, x: Any, stage: Any, modes: Modes, earlier: Any) -> Settled:
        """In data-flow order, renew each surface whose guard is not the `earlier` one."""

    def jump(self, x: Any, stage: Any, modes: Modes) -> Jumped: ...

    def push_back(self, x: Any, stage: Any, modes: Modes, chosen: Any) -> Any:
        """The part of the jump that is in proportion to the guards of the chosen surfaces."""

    def jacobian(self, x: Any, stage: Any, modes: Modes) -> Jacobian: ...

    def terms(self, x: Any, stage: Any, modes: Modes) -> Any:
        """For each slope: the size of the terms that it is a sum of."""
