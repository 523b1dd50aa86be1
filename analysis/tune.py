"""Finds the parameters that minimise a signal."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..engine import (
    Cases,
    Diagram,
    DiagramError,
    Interrupted,
    ParameterTable,
    SimulationError,
    compile,
    shown,
    to_array,
)
from .sweep import Sweeper

_POPULATION = 32
_SETTLED = 1e-3
"""The spread of the population, as a share of the bounds, at which the polish takes over."""


@dataclass(frozen=True)
class Tuned:
    parameters: dict[str, Any]
    cost: float
    initial_parameters: dict[str, Any]
    initial_cost: float
    """Infinite if the diagram fails with its own values."""
    runs: int


def tune(
    diagram: Diagram,
    bounds: Mapping[str, Any],
    cost: str,
    *,
    runs: int | None = None,
    over: str = "mean",
    generations: int = 200,
    parameters: Mapping[str, Any] | None = None,
    progress: Callable[[float], object] | None = None,
    **options: Any,
) -> Tuned:
    """Minimise the last value of the signal `cost`, with each parameter within (low, high).

    With `runs`, the cost is the `mean` or the `worst` over that many Monte Carlo draws. A run that
    fails loses. The other arguments are those of `sweep`.
    """
    if over not in ("mean", "worst"):
        raise DiagramError(f"over = {shown(over)}: it should be 'mean' or 'worst'")
    if not bounds:
        raise DiagramError("there is nothing to tune. Give bounds, such as {'kp': (0, 100)}")
    options["record"] = [cost]
    sweeper = Sweeper(diagram, parameters, "last", **options)
    search = _Search(sweeper, bounds, cost, runs, np.mean if over == "mean" else np.max)
    try:
        search.evolve(generations, progress)
        search.polish()
    except KeyboardInterrupt:
        raise Interrupted(search.outcome()) from None
    if not np.isfinite(search.least):
        raise SimulationError(
            f"every run failed. Narrow the bounds. The last cause: {search.cause}"
        )
    return search.outcome()


class _Search:
    """It works in the unit cube, whose axes are the elements of the tuned parameters."""

    def __init__(
        self, sweeper: Sweeper, bounds: Mapping[str, Any], cost: str, runs: int | None, combine: Any
    ) -> None:
        self.sweeper, self.cost, self.combine = sweeper, cost, combine
        model = compile(sweeper.diagram, sweeper.parameters, sweeper.options).model
        self.seed, table = model.settings.seed, ParameterTable(model)
        self.initial = {name: table.value_of(name) for name in bounds}
        self.counts = set(filter(table.is_count, bounds))
        limits = {name: _limits(name, bounds[name], self.initial[name]) for name in bounds}
        self.shapes = {name: rows.shape[1:] for name, rows in limits.items()}
        self.low, self.high, start = np.hstack([rows.reshape(3, -1) for rows in limits.values()])
        self.start = (start - self.low) / (self.high - self.low)
        for name in bounds:
            sweeper.parameters.pop(name, None)
        points = sweeper.cases(self._values(self.start[None]), False, runs)
        drawn = {name: values for name, values in points.values.items() if name not in bounds}
        self.draws = Cases(drawn, points.seeds)
        self.count, self.cause, self.least, self.best = 0, "", np.inf, np.clip(self.start, 0, 1)
        self.initial_cost = float(self.costs(self.start[None])[0])

    def _values(self, points: np.ndarray) -> dict[str, np.ndarray]:
        flat = self.low + points * (self.high - self.low)
        ends = np.cumsum([int(np.prod(shape)) for shape in self.shapes.values()])
        parts = zip(self.shapes.items(), np.split(flat, ends[:-1], axis=1), strict=True)
        values = {name: part.reshape(-1, *shape) for (name, shape), part in parts}
        return values | {name: np.rint(values[name]).astype(int) for name in self.counts}

    def costs(self, points: np.ndarray) -> np.ndarray:
        """The cost at each point, from one batch."""
        drawn = self.draws[np.tile(np.arange(len(self.draws)), len(points))]
        values = self._values(np.repeat(points, len(self.draws), axis=0))
        results = self.sweeper.run(Cases(values | drawn.values, drawn.seeds), lenient=True)
        last = np.ravel(results[self.cost])
        if last.size != len(results):
            raise DiagramError(f"the cost '{self.cost}' is a vector. Pick an element, or sum it")
        self.count += len(results)
        self.cause = results.causes[-1] if results.failed.all() else self.cause
        with np.errstate(over="ignore"):
            costs = self.combine(
                np.where(results.failed, np.inf, last).reshape(len(points), -1), axis=1
            )
        inside = np.where(((points >= 0) & (points <= 1)).all(axis=1), costs, np.inf)
        if inside.min() < self.least:
            self.least, self.best = float(inside.min()), points[inside.argmin()].copy()
        return np.asarray(costs)

    def evolve(self, generations: int, progress: Callable[[float], object] | None) -> None:
        import scipy.optimize

        def is_settled(intermediate_result: Any) -> bool:
            if progress:
                progress(intermediate_result.nit / generations)
            return bool(np.ptp(intermediate_result.population, axis=0).max() < _SETTLED)

        with np.errstate(all="ignore"):
            scipy.optimize.differential_evolution(
                lambda points: self.costs(points.T),
                [(0, 1)] * len(self.low),
                x0=self.best,
                maxiter=generations,
                popsize=max(15, -(-_POPULATION // len(self.low))),
                tol=1e-5,
                rng=self.seed,
                callback=is_settled,
                polish=False,
                vectorized=True,
                updating="deferred",
            )

    def polish(self) -> None:
        """A local search from the best point. `costs` keeps whatever it finds that is better."""
        import scipy.optimize

        scale, steps = abs(self.least) or 1.0, 1e-6 * np.eye(len(self.low))

        def with_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
            ahead, behind = np.minimum(point + steps, 1), np.maximum(point - steps, 0)
            here, *around = np.minimum(self.costs(np.vstack([point, ahead, behind])) / scale, 1e100)
            differences = np.subtract(*np.reshape(around, (2, -1)))
            return here, differences / np.diag(ahead - behind)

        if np.isfinite(self.least) and not self.sweeper.recompiles:
            bounds, limits = [(0, 1)] * len(self.low), {"maxfun": 100, "ftol": 1e-12, "gtol": 1e-10}
            scipy.optimize.minimize(
                with_gradient, self.best, jac=True, bounds=bounds, options=limits
            )

    def outcome(self) -> Tuned:
        best = {name: values[0].tolist() for name, values in self._values(self.best[None]).items()}
        return Tuned(best, self.least, self.initial, self.initial_cost, self.count)


def _limits(name: str, given: Any, present: Any) -> np.ndarray:
    """A parameter's lowest, highest and starting values, stacked."""
    with contextlib.suppress(TypeError, ValueError):
        low, high = map(to_array, given)
        start = (low + high) / 2 if present is None or not np.isfinite(present).all() else present
        if np.all(np.isfinite(high - low) & (low < high)):
            return np.stack(np.broadcast_arrays(low, high, start))
    raise DiagramError(
        f"'{name}' has the bounds {shown(given)}. Give finite numbers (low, high), with low < high",
        name,
    )
