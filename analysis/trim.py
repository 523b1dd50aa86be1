"""Finds an equilibrium of a diagram."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..engine import (
    Affine,
    Diagram,
    DiagramError,
    Equations,
    Input,
    OperatingPoint,
    ParameterTable,
    Port,
    VariableKey,
    compile,
    shown,
    suggest,
    to_array,
)
from .unknowns import Unknowns, labels_of

_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Equilibrium:
    """`equilibrium[signal]` is any signal's value there. `linearize` takes it as `at`."""

    parameters: dict[str, Any]
    """The values found for the free inputs and parameters."""
    states: dict[str, Any]
    overrides: dict[str, Any]
    point: OperatingPoint
    signals: dict[Port, np.ndarray]

    def __getitem__(self, signal: str) -> Any:
        wire = self.point.wire(signal)
        return wire.pick(self.signals[wire.port].reshape(self.point.shape_of(wire.port)))[()]

    def under(
        self, diagram: Diagram, parameters: Mapping[str, Any], options: Mapping[str, Any]
    ) -> OperatingPoint:
        """These states in a diagram, whose `parameters` replace all but those that were found."""
        given = self.overrides | dict(parameters) | self.parameters
        start = OperatingPoint.of_run(diagram, 0, given, options)
        memory = start.memory | self.point.memory
        return replace(start, tick=self.point.tick, memory=memory, overshot={})

    def __repr__(self) -> str:
        return f"<Equilibrium with parameters {self.parameters} and states {self.states}>"


def trim(
    diagram: Diagram,
    targets: Mapping[str, Any] | None = None,
    *,
    free: Sequence[str] | None = None,
    at: Any = 0,
    ignore: Sequence[str] = (),
    parameters: Mapping[str, Any] | None = None,
    **options: Any,
) -> Equilibrium:
    """States at which nothing changes, and at which the signals in `targets` have those values.

    It may also move the parameters in `free`: by default the Input blocks, if there are targets.
    The search starts from the run at the time `at`, and sources keep their values from then. The
    states of the blocks in `ignore` may go on changing.
    """
    import scipy.optimize

    given, targets = dict(parameters or {}), targets or {}
    table = ParameterTable(compile(diagram, given, options).model)
    if free is None:
        free = [
            name for name, e in diagram.entries.items() if isinstance(e.block, Input) and targets
        ]
    given |= {name: table.value_of(name) for name in free}
    problem = _Problem(OperatingPoint.of_run(diagram, at, given, options), targets, free, ignore)
    best = problem.unknowns.values
    if best.size and problem.evaluate(best).value.size:
        if not np.isfinite(problem.evaluate(best).value).all():
            raise DiagramError(
                "the equations are not finite at the start. Change the initial values"
            )
        limits = dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15)
        best = scipy.optimize.least_squares(
            lambda z: problem.evaluate(z).value,
            best,
            lambda z: np.nan_to_num(problem.evaluate(z).slope),
            max_nfev=300,
            **limits,
        ).x
    return problem.outcome(best, given)


class _Problem:
    def __init__(
        self,
        point: OperatingPoint,
        targets: Mapping[str, Any],
        free: Sequence[str],
        ignore: Sequence[str],
    ) -> None:
        self.point = point
        instances, table = point.model.instances, ParameterTable(point.model)
        for name in ignore:
            if name not in instances:
                hint = suggest(name, instances)
                raise DiagramError(f"ignore: there is no block '{name}'. {hint}")
        for name in free:
            table.refuse_if_structural(name)
            table.refuse_if_validated(name)
        self.free = {name: table.full_name(name) for name in free}
        self.targets = {point.wire(name): value for name, value in targets.items()}
        blocks = {
            name for name, i in instances.items() if name not in ignore and (i.wires or i.flows)
        }
        self.unknowns = Unknowns(point, blocks, list(self.free.values()), with_holds=False)
        self._last: tuple[bytes, Affine] | None = None

    def evaluate(self, unknowns: np.ndarray) -> Affine:
        """What must be zero."""
        if self._last and self._last[0] == unknowns.tobytes():
            return self._last[1]
        point, rows = self.unknowns.point_at(unknowns), self.unknowns.rows
        self.equations = Equations(point, rows, self.unknowns.movable, point.model.instances)
        parts = [(f"'{key.block}' still moves", rate) for key, rate in self.equations.rates.items()]
        for key, update in self.equations.updates.items():
            own = np.eye(len(update.value), len(unknowns), rows[key].start)
            change = Affine(update.value - unknowns[rows[key]], update.slope - own)
            parts.append((f"'{key.block}' still moves", change))
        for wire, wanted in self.targets.items():
            signal, elements = self.equations.signal(wire.port), self.point.elements_of(wire)
            try:
                target = np.broadcast_to(np.ravel(to_array(wanted)), elements.shape)
            except ValueError:
                raise DiagramError(
                    f"the target {shown(wanted)} does not fit '{wire.text}'"
                ) from None
            miss = Affine(signal.value[elements] - target, signal.slope[elements])
            parts.append((f"'{wire.text}' misses its target", miss))
        self.reasons = [reason for reason, part in parts for _ in part.value]
        value = np.concatenate([np.zeros(0), *(part.value for _, part in parts)])
        slope = np.vstack([np.zeros((0, len(unknowns))), *(part.slope for _, part in parts)])
        self._last = unknowns.tobytes(), Affine(value, slope)
        return self._last[1]

    def outcome(self, unknowns: np.ndarray, given: dict[str, Any]) -> Equilibrium:
        residual = self.evaluate(unknowns)
        # Each equation is judged against the size of its own terms.
        misses = abs(residual.value) / (1 + abs(np.nan_to_num(residual.slope)) @ abs(unknowns))
        if not np.all(misses < _TOLERANCE):
            worst = int(np.argmax(misses))
            raise DiagramError(
                f"no equilibrium was found: {self.reasons[worst]}, by {residual.value[worst]:.3g}. "
                "Free more parameters, start nearer with `at` or the initial values, or `ignore` a "
                "block that never rests"
            )
        point, equations = self.unknowns.point_at(unknowns), self.equations
        signals = {port: equations.value(port) for port in equations.ports}
        held = {VariableKey.hold(port): value for port, value in signals.items()}
        parameters = {
            name: point.value_of(full_name).tolist() for name, full_name in self.free.items()
        }
        states = {
            labels_of(key, 1)[0]: point.value_of(key).tolist() for key in self.unknowns.variables
        }
        rest = replace(point, memory=point.memory | held)
        return Equilibrium(parameters, states, given | parameters, rest, signals)
