"""Finds an equilibrium of a diagram."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..engine.compiler import compile
from ..engine.errors import DiagramError, shown, suggest
from ..engine.frontend.parameter_table import ParameterTable
from ..engine.frontend.traced_model import TracedModel
from ..engine.ir.derivatives import Dual, Nudge, constant, joined
from ..engine.model.diagram import Diagram
from ..engine.model.fields import to_array
from ..engine.model.ports import Input
from ..engine.model.signals import Port
from .operating import (
    Evaluation,
    Key,
    Point,
    elements_of,
    held_key,
    labels_of,
    movable_of,
    point_at,
    seeds_of,
    unknowns_of,
)

_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Equilibrium:
    """`equilibrium[signal]` is any signal's value there. `linearize` takes it as `at`."""

    parameters: dict[str, Any]
    """The values found for the free inputs and parameters."""
    states: dict[str, Any]
    overrides: dict[str, Any]
    point: Point
    traced: TracedModel
    signals: dict[Port, np.ndarray]

    def __getitem__(self, signal: str) -> Any:
        wire = self.traced.wire(signal)
        return wire.pick(self.signals[wire.port].reshape(self.traced.shapes[wire.port]))[()]

    def under(
        self, diagram: Diagram, parameters: Mapping[str, Any], options: Mapping[str, Any]
    ) -> tuple[TracedModel, Point]:
        """These states in a diagram, whose `parameters` replace all but those that were found."""
        given = self.overrides | dict(parameters) | self.parameters
        traced, start = point_at(diagram, 0, given, options)
        return traced, Point(self.point.tick, self.point.memory, start.parameters)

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
    tuner = ParameterTable(compile(diagram, given, options).model)
    if free is None:
        free = [
            name for name, e in diagram.entries.items() if isinstance(e.block, Input) and targets
        ]
    given |= {name: tuner.value_of(name) for name in free}
    problem = _Problem(*point_at(diagram, at, given, options), targets, free, ignore)
    best = problem.start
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
        traced: TracedModel,
        point: Point,
        targets: Mapping[str, Any],
        free: Sequence[str],
        ignore: Sequence[str],
    ) -> None:
        self.traced, self.point = traced, point
        instances, tuner = traced.model.instances, ParameterTable(traced.model)
        for name in ignore:
            if name not in instances:
                hint = suggest(name, instances)
                raise DiagramError(f"ignore: there is no block '{name}'. {hint}")
        for name in free:
            tuner.refuse_if_structural(name)
            tuner.refuse_if_validated(name)
        self.free = {name: Key("", tuner.full_name(name)) for name in free}
        self.targets = {traced.wire(name): value for name, value in targets.items()}
        blocks = {
            name for name, i in instances.items() if name not in ignore and (i.wires or i.flows)
        }
        self.values = point.memory | {
            key: np.array(point.parameters[key[1]], float) for key in self.free.values()
        }
        self.sizes = unknowns_of(traced, blocks, with_holds=False)
        self.sizes |= {key: self.values[key].size for key in self.free.values()}
        seeds, self.rows = seeds_of(self.sizes, self.values, sum(self.sizes.values()))
        self.start = np.concatenate([np.zeros(0), *(seed.value for seed in seeds.values())])
        self.movable = movable_of(traced, self.rows, len(self.start))
        self._last: tuple[bytes, Dual] | None = None

    def evaluate(self, unknowns: np.ndarray) -> Dual:
        """What must be zero."""
        if self._last and self._last[0] == unknowns.tobytes():
            return self._last[1]
        values = {key: unknowns[rows] for key, rows in self.rows.items()}
        seeds, _ = seeds_of(self.sizes, values, len(unknowns))
        instances = self.traced.model.instances
        nudge = Nudge(self.movable)
        self.equations = Evaluation(self.traced, self.point, seeds, nudge, False).run(instances)
        parts = [(f"'{key[0]}' still moves", rate) for key, rate in self.equations.rates.items()]
        for key, update in self.equations.updates.items():
            change = Dual(update.value - seeds[key].value, update.slope - seeds[key].slope)
            parts.append((f"'{key[0]}' still moves", change))
        for wire, wanted in self.targets.items():
            signal = self.equations.signals[wire.port][elements_of(self.traced, wire)]
            try:
                miss = signal.value - np.broadcast_to(
                    np.ravel(to_array(wanted)), signal.value.shape
                )
            except ValueError:
                raise DiagramError(
                    f"the target {shown(wanted)} does not fit '{wire.text}'"
                ) from None
            parts.append((f"'{wire.text}' misses its target", Dual(miss, signal.slope)))
        self.reasons = [reason for reason, part in parts for _ in part.value]
        self._last = (
            unknowns.tobytes(),
            joined([constant([], len(unknowns)), *(part for _, part in parts)]),
        )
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
        found: dict[Key, np.ndarray] = {
            key: unknowns[rows].reshape(np.shape(self.values.get(key, unknowns[rows])))
            for key, rows in self.rows.items()
        }
        signals = {port: signal.value for port, signal in self.equations.signals.items()}
        held = {held_key(port.block, port.name): value for port, value in signals.items()}
        parameters = {name: found.pop(key).tolist() for name, key in self.free.items()}
        values = self.point.parameters | {
            key[1]: parameters[name] for name, key in self.free.items()
        }
        point = Point(self.point.tick, self.point.memory | held | found, values)
        states = {labels_of(key, 1)[0]: value.tolist() for key, value in found.items()}
        return Equilibrium(parameters, states, given | parameters, point, self.traced, signals)
