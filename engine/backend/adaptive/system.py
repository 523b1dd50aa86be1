"""`Equations` as the `HybridSystem` that the solver is written for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...ir.functions import Function
from ...numerics.hybrid import Guards, Jacobian, Jumped, Modes, Settled
from .equations import Equations

Apply = Callable[[str, Function, Sequence[Any]], Sequence[Any]]
"""From a function's name, the function and its arguments to its flat results."""


class GraphSystem:
    """`apply` decides whether it is traced or runs on numbers."""

    def __init__(self, equations: Equations, apply: Apply, has_stiff_part: bool) -> None:
        self._equations, self._apply = equations, apply
        switches = equations.switches
        self.surfaces = equations.hybrid.surfaces
        self.has_jumps = any(s.jump is not None for s in (*switches.flowing, *switches.jumping))
        self.has_stiff_part, self.has_sliding_part = has_stiff_part, equations.has_contacts

    @property
    def pattern(self) -> tuple[np.ndarray, np.ndarray]:
        return self._equations.pattern

    def _call(self, name: str, x: Any, stage: Any, modes: Modes, given: Any = None) -> list[Any]:
        function, sizes = getattr(self._equations, name)
        arguments = x, stage, *modes, np.zeros(self.surfaces.size) if given is None else given
        results = iter(self._apply(name, function, [a for a in arguments if np.size(a)]))
        return [next(results) if size else np.zeros(0) for size in sizes]

    def slope(self, x: Any, stage: Any, modes: Modes) -> Any:
        return self._call("slope", x, stage, modes)[0]

    def fault(self, x: Any, stage: Any, modes: Modes) -> Any:
        return (
            self._call("fault", x, stage, modes)[0][0] if self._equations.switches.checks else 0.0
        )

    def guards(self, x: Any, stage: Any, modes: Modes) -> Guards:
        guards = Guards(*self._call("guards", x, stage, modes))
        if self.has_sliding_part:
            return guards
        zeros = np.zeros(self.surfaces.size)
        return guards._replace(grips=zeros, exits=zeros, weights=zeros)

    def settle(self, x: Any, stage: Any, modes: Modes, earlier: Any) -> Settled:
        sides, contacts, levels, guards = self._call("settle", x, stage, modes, earlier)
        return Settled(Modes(sides, contacts, levels, modes.memory), guards)

    def jump(self, x: Any, stage: Any, modes: Modes) -> Jumped:
        jumped, memory, fault = self._call("jump", x, stage, modes)
        return Jumped(jumped, memory, fault[0])

    def push_back(self, x: Any, stage: Any, modes: Modes, chosen: Any) -> Any:
        return self._call("push_back", x, stage, modes, chosen)[0]

    def jacobian(self, x: Any, stage: Any, modes: Modes) -> Jacobian:
        return Jacobian(*self._call("jacobian", x, stage, modes))

    def terms(self, x: Any, stage: Any, modes: Modes) -> Any:
        return self._call("terms", x, stage, modes)[0]
