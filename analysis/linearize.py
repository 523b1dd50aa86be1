"""The linear model of a diagram about an operating point."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from ..engine import (
    Affine,
    Clock,
    Diagram,
    DiagramError,
    Equations,
    OperatingPoint,
    Perturbation,
    VariableKey,
    Wire,
    format_time,
    listed,
)
from .delayed import System
from .linear_model import LinearModel, Variable
from .paths import Paths
from .period import Assignment, Period
from .sparsity import columns_read
from .trim import Equilibrium
from .unknowns import Unknowns, labels_of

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

    `at` is a time, or what `trim` returns. `open` cuts the loop at these signals.
    `loop=signal` gives the loop gain at that signal, for margins.
    """
    if loop is not None:
        if inputs or outputs:
            raise DiagramError("`loop` is its own input and output. Leave those out")
        inputs, outputs, open = loop, loop, [loop, *_as_list(open)]
    if isinstance(at, Equilibrium):
        point = at.under(diagram, parameters or {}, options)
    else:
        point = OperatingPoint.of_run(diagram, at, parameters or {}, options)
    wires = ([point.wire(name) for name in _as_list(names)] for names in (inputs, outputs, open))
    model = _Linearization(point, *wires).model(loop is not None)
    return model if loop is None else model.as_loop_gain()


def _as_list(names: Signals) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class _Linearization:
    """The unknowns are the states, the held outputs and then the inputs."""

    def __init__(
        self, point: OperatingPoint, inputs: list[Wire], outputs: list[Wire], opened: list[Wire]
    ) -> None:
        self.point = point
        self.instances, self.settings = point.model.instances, point.model.settings
        self.inputs, self.outputs, self.opened = inputs, outputs, opened
        self.paths = Paths(point, inputs, outputs, opened)
        self.unknowns = Unknowns(point, self.paths.moving, with_holds=True)
        self.rows, self.values = self.unknowns.rows, self.unknowns.values
        self.order = self.unknowns.size
        self.width = self.order + sum(len(point.elements_of(wire)) for wire in inputs)
        # At a kink, it goes again with each further state that proves safe to nudge.
        movable = np.append(self.unknowns.movable, np.ones(self.width - self.order, dtype=bool))
        while True:
            self._evaluate(movable)
            if not self.equations.may_have_tied:
                break
            wider = movable | self._smooth_states()
            if np.array_equal(wider, movable):
                break
            movable = wider

    def _evaluate(self, movable: np.ndarray) -> None:
        perturbation = Perturbation(self.inputs, self.opened)
        self.equations = equations = Equations(
            self.point, self.unknowns.variables, movable, self.paths.needed, perturbation
        )
        for key in [key for key in equations.updates if self.point.is_corrected(key.block)]:
            # What each tick puts back, such as a quaternion's length, dies away in a step.
            update, rate = equations.updates.pop(key), equations.rates[key]
            pull = update.slope - np.eye(len(update.slope), self.width, self.rows[key].start)
            pull = pull * (abs(pull) > 1e-9) / float(self.settings.step)
            equations.rates[key] = Affine(rate.value, rate.slope + pull)

    def _smooth_states(self) -> np.ndarray:
        """A mask of the sampled states that are no flag, mode or count, so may move a little."""
        equations, identity = self.equations, np.eye(self.width)
        reads = np.ones((self.width, self.width), dtype=bool)
        for key, found in (equations.samples | equations.updates | equations.delayed).items():
            if key not in equations.rates:
                is_kept = (identity[self.rows[key]] == 1) & (found.slope == 1)
                reads[self.rows[key]] = (found.slope != 0) & ~is_kept
        smooth: Any = np.ones(self.width, dtype=bool)
        while not np.array_equal(fewer := reads[:, smooth].any(axis=1), smooth):
            smooth = fewer
        for key in equations.samples:
            smooth[self.rows[key]] = False
        return np.asarray(smooth)

    def _observed(self) -> np.ndarray:
        """The outputs' derivatives. Of an opened signal, that is what its own block gives."""
        parts = [np.zeros((0, self.width))]
        for wire in self.outputs:
            slope = self.equations.seen(wire.port).slope
            for cut in (self.point.elements_of(w) for w in self.opened if w.port == wire.port):
                slope[cut] = self.equations.signal(wire.port).slope[cut]
            parts.append(slope[self.point.elements_of(wire)])
        return np.vstack(parts)

    def model(self, is_loop: bool) -> LinearModel:
        equations, identity = self.equations, np.eye(self.width)
        self._require_finite()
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
        observed = np.pad(self._observed(), ((0, 0), (0, 1)))
        if not np.isfinite(observed).all():
            raise DiagramError("an output has no finite derivative here. Choose another point")
        sampled = [*equations.samples, *jumps]
        sampled += [key for key in equations.delayed if self.instances[key.block].held]
        if clocks := {self.instances[key.block].clock for key in sampled}:
            return self._discrete(flow, observed, jumps, clocks, is_loop)
        return self._continuous(flow, observed)

    def _continuous(self, flow: np.ndarray, observed: np.ndarray) -> LinearModel:
        equations = self.equations
        is_channel, delays = np.zeros(self.order, dtype=bool), np.zeros(self.order)
        for key, found in equations.delayed.items():
            rows = self.rows[key]
            flow[rows] = _with_drift(found, self.values[rows])
            is_channel[rows], delays[rows] = True, self.point.forms[key.block].delay
        kept, variables = np.argsort(is_channel, kind="stable"), self._variables()
        approximated = [key.block for key in equations.delayed]
        return self._assembled(
            flow, observed, {i: variables[i] for i in kept}, delays[is_channel], None, approximated
        )

    def _require_finite(self) -> None:
        equations = self.equations
        every = equations.samples | equations.rates | equations.updates | equations.delayed
        for key, found in every.items():
            if not np.isfinite(found.slope).all():
                raise self.instances[key.block].error(
                    "it has no finite derivative here. Choose another point"
                )

    def _variables(self) -> list[Variable]:
        ranks = {name: rank for rank, name in enumerate(self.instances)}
        variables = []
        for key in self.unknowns.variables:
            values = self.values[self.rows[key]]
            for label, value in zip(labels_of(key, len(values)), values, strict=True):
                variables.append(Variable(key.block, label, value, ranks[key.block]))
        return variables

    def _assembled(
        self,
        change: np.ndarray,
        observed: np.ndarray,
        kept: Mapping[int, Variable],
        delays: np.ndarray,
        sample_time: float | None,
        approximated: list[str],
    ) -> LinearModel:
        """`kept` has the states, and then a channel for each of `delays`, by their rows."""
        rows, count = list(kept), len(kept) - len(delays)
        matrix = np.vstack([change[rows], observed])[:, [*rows, *range(self.order, self.width)]]
        return LinearModel(
            System.of(matrix, count, sample_time, delays),
            change[rows, self.width] / _SMALL,
            list(kept.values()),
            self._labels(self.inputs),
            self._labels(self.outputs),
            self._input_values(),
            self.paths.cuts(self.equations),
            approximated,
            float(self.settings.step),
        )

    def _discrete(
        self,
        flow: np.ndarray,
        observed: np.ndarray,
        jumps: Mapping[VariableKey, Affine],
        clocks: set[Clock],
        is_loop: bool,
    ) -> LinearModel:
        ticks, settings = math.lcm(*(clock.period for clock in clocks)), self.settings
        if sum(ticks // clock.period for clock in clocks) > MAX_HITS:
            raise DiagramError(
                "the sample times have too long a common period. Make them multiples of each other"
            )
        samples, moves, delays = (
            [self._assignment(key, found, ticks) for key, found in part.items()]
            for part in (self.equations.samples, jumps, self.equations.delayed)
        )
        if is_loop:
            self._check_loop_rate(flow, samples, moves, delays, ticks)
        inputs, is_read = np.arange(self.order, self.width), columns_read(observed)
        period = Period(ticks, float(settings.step), flow, samples, moves, delays, inputs, is_read)
        change, at_start, channels = period.run()
        observed = observed @ at_start[: self.width + 1]
        kept = dict(enumerate(self._variables()))
        outputs = {delay.block: kept[delay.rows[0]] for delay in delays}
        values = dict(zip(inputs, self._input_values(), strict=True))
        for row, (block, original) in enumerate(period.added, self.width + 1):
            value = kept[original].value if original in kept else values.get(original, 0.0)
            name = f"{block}.inner[{row - self.width - 1}]"
            kept[row] = outputs[block]._replace(name=name, value=value)
        # A hold that is hit at the period's start remembers nothing.
        is_read = columns_read(np.vstack([change, observed]))
        lags, sample_time = [], float(settings.time(ticks))
        for row, channel in enumerate(channels, len(period.flow)):
            if is_read[row]:
                kept[row] = kept[channel.row]._replace(age=float(1 - channel.time / ticks))
                lags.append(channel.periods * sample_time)
        held = [row for event in (*samples, *delays) for row in event.rows]
        for row in (*held, *range(self.width + 1, len(period.flow))):
            if not is_read[row]:
                del kept[row]
        return self._assembled(
            change, observed, kept, np.array(lags), sample_time, period.approximated
        )

    def _assignment(self, key: VariableKey, found: Affine, ticks: int) -> Assignment:
        instance, rows = self.instances[key.block], self.rows[key]
        period, offset = instance.clock
        hits = range((offset - self.point.tick) % period, ticks, period)
        source = _with_drift(found, self.values[rows])
        event = Assignment(key.block, np.arange(rows.start, rows.stop), source, hits)
        if key not in self.equations.delayed:
            return dataclasses.replace(event, is_implicit=key in self.equations.implicit)
        steps = (self.point.forms[key.block].delay or 0.0) / float(self.settings.step)
        lag = Fraction(float(steps)).limit_denominator(10**6)
        return dataclasses.replace(event, times=hits if instance.held else (), lag=lag)

    def _input_values(self) -> np.ndarray:
        """A signal that the model's own states drive keeps its value, and has 0 added."""
        values = [np.zeros(0)]
        for wire in self.inputs:
            elements = self.point.elements_of(wire)
            if wire.port in self.equations.ports:
                seen = self.equations.seen(wire.port)
                is_driven = seen.slope[elements, : self.order].any(axis=1)
                values.append(np.where(is_driven, 0.0, seen.value[elements]))
            else:
                values.append(np.zeros(len(elements)))
        return np.concatenate(values)

    def _labels(self, wires: list[Wire]) -> list[str]:
        return [
            f"{wire.base}[{element}]" if self.point.shape_of(wire.port) else wire.base
            for wire in wires
            for element in self.point.elements_of(wire)
        ]

    def _check_loop_rate(
        self,
        flow: np.ndarray,
        samples: list[Assignment],
        jumps: list[Assignment],
        delays: list[Assignment],
        ticks: int,
    ) -> None:
        """The model holds its input for a whole period. In a loop, that must change nothing."""
        events = (*samples, *jumps, *delays)
        slow = {event.block for event in events if list(event.times) == [0]}
        # What changes only at the period's start, and what is read at any other time.
        is_steady = np.arange(self.width + 1) >= self.order
        is_read = columns_read(flow)
        for event in events:
            if event.block in slow:
                is_steady[event.rows] = not flow[event.rows].any()
            elif event.times or event.lag % ticks:
                is_read |= event.source.any(axis=0)
        # A continuous delay by whole periods passes on both. Each round takes them one further.
        whole = [delay for delay in delays if not delay.times and not delay.lag % ticks]
        for _ in whole:
            for delay in whole:
                is_steady[delay.rows] = not delay.source[:, ~is_steady].any()
                is_read |= delay.source[is_read[delay.rows]].any(axis=0)
        if self._observed()[:, ~is_steady[:-1]].any() and is_read[self.order : -1].any():
            period = format_time(ticks * self.settings.step)
            raise DiagramError(
                f"the loop at '{self.inputs[0].text}' runs faster than the common period of "
                f"{period}, so its margins would be wrong. Take the loop at a signal of that rate, "
                f"or `open` the slower loops, at the outputs of "
                f"{listed(sorted(slow)) or 'the sampled blocks'}"
            )


def _with_drift(found: Affine, present: Any = 0.0) -> np.ndarray:
    """The derivatives, and a last column for how the value moves with every unknown unchanged."""
    return np.column_stack([found.slope, (found.value - present) * _SMALL])
