"""A `HybridSystem` of plain functions, whose switches and derivatives are hidden. It is not traced.

Error control alone finds its switches. It has one surface, which is crossed where a jump is due.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .hybrid import Guards, Jacobian, Jumped, Modes, Settled, Sizes, Surfaces

_NUDGE = 1e-8


class OpaqueSystem:
    """Each function takes x, the stage and the modes' memory. `jump` returns the first and last.

    `check` raises the error that makes `slope` NaN.
    """

    has_sliding_part = False
    has_jumps = has_stiff_part = True
    surfaces = Surfaces.plain(1)._replace(causes_jump=np.array([True]))

    def __init__(
        self,
        size: int,
        slope: Callable[..., Any],
        check: Callable[..., None],
        jump: Callable[..., tuple[Any, Any]],
    ) -> None:
        self._size, self._slope, self._check, self._jump = size, slope, check, jump

    @property
    def pattern(self) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(np.arange(self._size**2), self._size)

    def slope(self, x: Any, stage: Any, modes: Modes) -> Any:
        return self._slope(x, stage, modes.memory)

    def fault(self, x: Any, stage: Any, modes: Modes) -> Any:
        self._check(x, stage, modes.memory)
        return 0.0

    def guards(self, x: Any, stage: Any, modes: Modes) -> Guards:
        jumped, memory, _ = self.jump(x, stage, modes)
        is_due = np.any(abs(jumped - x) > 0) or np.any(abs(memory - modes.memory) > 0)
        return Guards.zeros(Sizes(surfaces=1))._replace(values=np.array([-1.0 if is_due else 1.0]))

    def settle(self, x: Any, stage: Any, modes: Modes, earlier: Any) -> Settled:
        return Settled(modes._replace(sides=np.ones(1)), np.ones(1))

    def jump(self, x: Any, stage: Any, modes: Modes) -> Jumped:
        jumped, memory = self._jump(x, stage, modes.memory)
        return Jumped(jumped, memory, 0.0)

    def push_back(self, x: Any, stage: Any, modes: Modes, chosen: Any) -> Any:
        return np.zeros_like(x)

    def jacobian(self, x: Any, stage: Any, modes: Modes) -> Jacobian:
        """By forward differences."""
        slope = self.slope(x, stage, modes)
        nudges = _NUDGE * np.where(x == 0, np.max(abs(x)) * _NUDGE or 1.0, abs(x))
        columns = [
            (self.slope(x + nudge, stage, modes) - slope) / nudge.sum() for nudge in np.diag(nudges)
        ]
        by_stage = (self.slope(x, stage + _NUDGE, modes) - slope) / _NUDGE
        return Jacobian(np.transpose(columns).ravel(), by_stage)

    def terms(self, x: Any, stage: Any, modes: Modes) -> Any:
        """The largest slope stands in for each one's terms."""
        return np.full_like(x, np.max(abs(self.slope(x, stage, modes))))
