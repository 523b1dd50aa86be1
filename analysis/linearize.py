"""The linear model of a diagram about an operating point."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np

from ..engine.diagram import Diagram
from ..engine.errors import DiagramError, listed
from ..engine.frontend.survey import Survey
from ..engine.signals import Port, Wire
from ..engine.timing import Clock, format_time
from ..engine.tracing.derivatives import Dual, joined
from .linear_model import LinearModel
from .operating import (
    Equations,
    Evaluation,
    Key,
    Point,
    elements_of,
    labels_of,
    point_at,
    seeds_of,
    unknowns_of,
    wiring,
)
from .trim import Equilibrium

MAX_HITS = 100_000
_SMALL = 2.0**-100
"""Scales the drift, so that it costs the matrix exponential no accuracy."""
Signals = str | Sequence[str]


def linearize(
    diagram: Diagram,
    inputs: Signals = (),
    outputs: Signals = (),
    *,
    at: Any = 0,
    open: Signals = (),
    loop: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    **options: Any,
) -> LinearModel:
    """The response of `outputs` to small amounts added to the signals `inputs`.

    `at` is a time, or what `trim` returns. The readers of a signal in `open` see no change in it
    but the one added. `loop=signal` gives the loop gain at that signal, for margins.
    """
    if loop is not None:
        if inputs or outputs:
            raise DiagramError("`loop` is its own input and output. Leave those out")
        inputs, outputs, open = loop, loop, [loop, *_as_list(open)]
    if isinstance(at, Equilibrium):
        survey, point = at.under(diagram, parameters or {}, options)
    else:
        survey, point = point_at(diagram, at, parameters or {}, options)
    wires = ([survey.wire(name) for name in _as_list(names)] for names in (inputs, outputs, open))
    model = _Linearization(survey, point, *wires).model(loop is not None)
    return model if loop is None else model.as_loop_gain()


def _as_list(names: Signals) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class _Linearization:
    """The unknowns are the states, the held outputs and then the inputs."""

    def __init__(
        self,
        survey: Survey,
        point: Point,
        inputs: list[Wire],
        outputs: list[Wire],
        opened: list[Wire],
    ) -> None:
        self.survey, self.point = survey, point
        self.inputs, self.outputs, self.opened = inputs, outputs, opened
        self.instances = survey.model.instances
        ends = [wire.port.block for wire in outputs] or list(self.instances)
        needed, graph = _reach(wiring(survey).reverse(copy=False), ends), wiring(survey, opened)
        driven = [
            name
            for name, instance in self.instances.items()
            if instance.flows or (instance.wires and not inputs)
        ]
        perturbed = {wire.port for wire in inputs}
        driven += [
            name for name, instance in self.instances.items() if perturbed & {*instance.upstream()}
        ]
        # A noise source or a counter that the inputs cannot move is no part of the model.
        moving = _reach(graph.reverse(copy=False), ends) & _reach(graph, driven)
        self.sizes = unknowns_of(survey, moving, with_holds=True)
        self.order = sum(self.sizes.values())
        self.width = self.order + sum(len(elements_of(survey, wire)) for wire in inputs)
        seeds, self.rows = seeds_of(self.sizes, point.memory, self.width)
        self.values = np.concatenate([np.zeros(0), *(seed.value for seed in seeds.values())])
        self.evaluation = Evaluation(survey, point, seeds, self.width, True, self._inject)
        self.equations: Equations = self.evaluation.run(needed)

    def _inject(self, port: Port, signal: Dual) -> Dual:
        slope, column = np.array(signal.slope), self.order
        for wire in self.opened:
            if wire.port == port:
                slope[elements_of(self.survey, wire)] = 0
        for wire in self.inputs:
            elements = elements_of(self.survey, wire)
            if wire.port == port:
                slope[elements, column + np.arange(len(elements))] += 1
            column += len(elements)
        return Dual(signal.value, slope)

    def _observed(self) -> np.ndarray:
        """The outputs' derivatives. Of an opened signal, that is what its own block gives."""
        parts = [Dual(np.zeros(0), np.zeros((0, self.width)))]
        for wire in self.outputs:
            signal = self.evaluation.seen[wire.port]
            slope = signal.slope.copy()
            for cut in (elements_of(self.survey, w) for w in self.opened if w.port == wire.port):
                slope[cut] = self.equations.signals[wire.port].slope[cut]
            parts.append(Dual(signal.value, slope)[elements_of(self.survey, wire)])
        return joined(parts).slope

    def model(self, is_loop: bool) -> LinearModel:
        equations, identity = self.equations, np.eye(self.width)
        for key, found in (equations.samples | equations.rates | equations.updates).items():
            if not np.isfinite(found.slope).all():
                raise self.instances[key[0]].error(
                    "it has no finite derivative here. Choose another point"
                )
        flow = np.zeros((self.width + 1, self.width + 1))
        for key, rate in equations.rates.items():
            flow[self.rows[key]] = _with_drift(rate)
        # An update that does nothing here, as a ball's in mid-air, leaves the model continuous.
        jumps = {
            key: update
            for key, update in equations.updates.items()
            if key not in equations.rates
            or not np.array_equal(update.slope, identity[self.rows[key]])
        }
        clocks = {self.instances[name].clock for name, _ in (*equations.samples, *jumps)}
        kept, period = np.ones(self.order, dtype=bool), None
        change, observed = flow, self._observed()
        if clocks:
            ticks = math.lcm(*(clock.period for clock in clocks))
            if is_loop:
                self._check_loop_rate(flow[:, :-1], jumps, ticks)
            change, at_start = self._one_period(flow, jumps, clocks, ticks)
            observed = observed @ at_start[:-1, :-1]
            period = float(self.survey.model.settings.time(ticks))
            # A hold that is hit at the period's start remembers nothing.
            for key in equations.samples:
                readers = np.vstack([change[:, self.rows[key]], observed[:, self.rows[key]]])
                kept[self.rows[key]] = readers.any(axis=0)
        if not np.isfinite(observed).all():
            raise DiagramError("an output has no finite derivative here. Choose another point")
        states, given = np.flatnonzero(kept), np.arange(self.order, self.width)
        names = [name for key, size in self.sizes.items() for name in labels_of(key, size)]
        A, B, C, D = (part[:, at] for part in (change[states], observed) for at in (states, given))
        inputs, outputs = (self._labels(wires) for wires in (self.inputs, self.outputs))
        x, u = self.values[states], self._input_values()
        terms = np.column_stack([change[states, -1] / _SMALL, x * bool(period), -A * x, -B * u])
        offset = terms.sum(axis=1)
        offset[abs(offset) <= 1e-10 * abs(terms).sum(axis=1)] = 0
        names = [names[i] for i in states]
        return LinearModel(A, B, C, D, period, names, inputs, outputs, x, u, offset)

    def _input_values(self) -> np.ndarray:
        """A signal that the model's own states drive keeps its value, and has 0 added."""
        values = [np.zeros(0)]
        for wire in self.inputs:
            elements = elements_of(self.survey, wire)
            if seen := self.evaluation.seen.get(wire.port):
                is_driven = seen.slope[elements, : self.order].any(axis=1)
                values.append(np.where(is_driven, 0.0, seen.value[elements]))
            else:
                values.append(np.zeros(len(elements)))
        return np.concatenate(values)

    def _labels(self, wires: list[Wire]) -> list[str]:
        return [
            wire.base + f"[{element}]" * bool(self.survey.shapes.of[wire.port])
            for wire in wires
            for element in elements_of(self.survey, wire)
        ]

    def _check_loop_rate(self, flow: np.ndarray, jumps: Mapping[Key, Dual], ticks: int) -> None:
        """The model holds its input for a whole period. In a loop, that must change nothing."""
        once = Clock(ticks, self.point.tick % ticks)
        sampled = self.equations.samples | dict(jumps)
        slow = {key for key in sampled if self.instances[key[0]].clock.meet(once) == once}
        source = np.any(self._observed()[:, : self.order], axis=0, out=np.zeros(self.order, bool))
        for key in slow & self.equations.samples.keys():
            source[self.rows[key]] = False
        readers = [flow, *(sampled[key].slope for key in sampled.keys() - slow)]
        if source.any() and any(reader[:, self.order :].any() for reader in readers):
            period = format_time(ticks * self.survey.model.settings.step)
            slowest = listed(sorted({key[0] for key in slow})) or "the sampled blocks"
            raise DiagramError(
                f"the loop at '{self.inputs[0].text}' runs faster than the common period of "
                f"{period}, so its margins would be wrong. Take the loop at a signal of that rate, "
                f"or `open` the slower loops, at the outputs of {slowest}"
            )

    def _one_period(
        self, flow: np.ndarray, jumps: Mapping[Key, Dual], clocks: Collection[Clock], ticks: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The unknowns after one period, and after its first tick's outputs, by those before it."""
        import scipy.linalg

        if sum(ticks // clock.period for clock in clocks) > MAX_HITS:
            raise DiagramError(
                "the sample times have too long a common period. Make them multiples of each other"
            )
        start, step = self.point.tick, float(self.survey.model.settings.step)
        hits = {
            clock: range((clock.offset - start) % clock.period, ticks, clock.period)
            for clock in clocks
        }
        events = sorted({0, *(tick for due in hits.values() for tick in due)})
        glide = functools.cache(lambda count: scipy.linalg.expm(flow * (count * step)))
        samples, moves = (
            {key: _with_drift(found, self.values[self.rows[key]]) for key, found in part.items()}
            for part in (self.equations.samples, jumps)
        )
        change = at_start = np.eye(len(flow))
        for tick, following in zip(events, [*events[1:], ticks], strict=True):
            for key, sample in samples.items():
                if tick in hits[self.instances[key[0]].clock]:
                    change[self.rows[key]] = sample @ change
            at_start = at_start if tick else change.copy()
            due = (key for key in jumps if tick in hits[self.instances[key[0]].clock])
            for key, rows in {key: moves[key] @ change for key in due}.items():
                change[self.rows[key]] = rows
            if self.equations.rates:
                change = glide(following - tick) @ change
        return change, at_start


def _with_drift(found: Dual, present: Any = 0.0) -> np.ndarray:
    """The derivatives, and a last column for how the value moves with every unknown unchanged."""
    return np.column_stack([found.slope, (found.value - present) * _SMALL])


def _reach(graph: nx.DiGraph, starts: Iterable[str]) -> set[str]:
    return {name for layer in nx.bfs_layers(graph, list(starts)) for name in layer}
