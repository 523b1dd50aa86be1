"""Figures of a sweep and of a linear model."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np

from ..engine import DiagramError, suggest
from ..scope.panels import COLOURS, MAX_PANELS, element_labels
from ..scope.plots import STYLE, new_figure
from .delayed import resolving
from .linear_model import LinearModel
from .runs import Runs

_MOST_TIMES, _MOST_POINTS = 2000, 20_000
_GUIDE: Any = {"color": "0.4", "lw": 0.8, "ls": "--"}
_BEHIND = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
_OUTSIDE: Any = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}


@matplotlib.rc_context(STYLE)
def plot_runs(runs: Runs, signals: Sequence[str], against: str | None, managed: bool) -> Any:
    wires = [runs.columns.resolve(name) for name in signals] or runs.columns.wires
    curves = {
        column: (label, runs.columns.descriptions[wire.port].unit)
        for wire in wires
        for label, column in element_labels(runs.columns, wire)
    }
    numbers = {k: v for k, v in runs.parameters.items() if v.ndim == 1}
    if against is None and runs.last_only and len(numbers) == 1:
        (against,) = numbers
    if against is not None and against not in numbers:
        raise DiagramError(f"no swept number is called '{against}'. {suggest(against, numbers)}")
    shown = list(curves.items())[:MAX_PANELS]
    figure = new_figure(9, max(3.2, 2.2 * len(shown)), managed)
    is_histogram = runs.last_only and against is None
    column_of_axes = figure.subplots(len(shown), sharex=not is_histogram, squeeze=False)[:, 0]
    for axes, (column, (label, unit)) in zip(column_of_axes, shown, strict=True):
        values = runs.rows[:, :, column]
        axes.set(title=label, ylabel="runs" if is_histogram else unit)
        if against is not None:
            stride = len(runs) // _MOST_POINTS + 1
            axes.plot(numbers[against][::stride], values[::stride, -1], ".", ms=4, color=COLOURS[0])
        elif is_histogram:
            axes.hist(values[np.isfinite(values)], bins=50, color=COLOURS[0])
            axes.set_xlabel(unit)
        else:
            _fan(axes, runs.time, values[~runs.failed])
    if not is_histogram:
        axes.set_xlabel(against or "time (s)")
    left_out = f", without {runs.failed.sum():,} that failed" if runs.failed.any() else ""
    figure.suptitle(f"{(~runs.failed).sum():,} runs{left_out}", size=10)
    return figure


def _fan(axes: Any, time: np.ndarray, values: np.ndarray) -> None:
    if not len(values):
        return
    starts = np.arange(0, len(time), len(time) // _MOST_TIMES + 1)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        percentile = np.nanpercentile if np.isnan(values[:, -1]).any() else np.percentile
        p5, p25, median, p75, p95 = percentile(values[:, starts], [5, 25, 50, 75, 95], axis=0)
    low, high = (f.reduceat(f.reduce(values), starts) for f in (np.fmin, np.fmax))
    for label, edges, alpha in (
        ("all", (low, high), 0.12),
        ("5 to 95 %", (p5, p95), 0.22),
        ("25 to 75 %", (p25, p75), 0.35),
    ):
        axes.fill_between(time[starts], *edges, color=COLOURS[0], alpha=alpha, lw=0, label=label)
    axes.plot(time[starts], median, color=COLOURS[0], label="median")
    axes.margins(x=0)
    axes.legend(**_OUTSIDE)


@matplotlib.rc_context(STYLE)
def plot_bode(model: LinearModel, managed: bool) -> Any:
    if not model.D.size:
        raise DiagramError("a Bode plot needs an input and an output. Name both")
    model.require_response("Bode plot")
    has_margins = model.is_loop and model.D.shape == (1, 1)
    frequencies, last_phase = _bode_frequencies(model, has_margins)
    figure = new_figure(9, 5.5, managed)
    response = model.frequency_response(frequencies)
    magnitude, phase = figure.subplots(2, sharex=True)
    paths = (path for path in np.ndindex(model.D.shape) if abs(response[:, *path]).max() > 1e-14)
    for (row, column), colour in zip(paths, COLOURS, strict=False):
        gains, label = response[:, row, column], f"{model.inputs[column]} → {model.outputs[row]}"
        angles = np.degrees(np.unwrap(np.angle(gains)))
        magnitude.semilogx(
            frequencies, 20 * np.log10(abs(gains) + 1e-300), color=colour, label=label
        )
        # Each integrator lags a quarter turn, which decides the turn that the phase starts on.
        slope = np.diff(np.log(abs(gains[:2]) + 1e-300)) / np.diff(np.log(frequencies[:2]))
        turns = np.round((angles[0] - 90 * slope + 90) / 360)
        drawn = frequencies <= last_phase
        phase.semilogx(frequencies[drawn], angles[drawn] - 360 * turns, color=colour)
    magnitude.set(ylabel="gain (dB)", title="Bode plot")
    phase.set(ylabel="phase (°)", xlabel="frequency (rad/s)", xmargin=0)
    phase.xaxis.set_major_formatter("{x:g}")
    phase.xaxis.set_minor_formatter("")
    magnitude.margins(x=0)
    magnitude.legend(magnitude.lines, [line.get_label() for line in magnitude.lines], **_OUTSIDE)
    if has_margins and phase.lines:
        _mark_margins(magnitude, phase, model)
    if model.cuts:
        figure.suptitle(model.notes()[0], size=10, parse_math=False)
    return figure


def _bode_frequencies(model: LinearModel, has_margins: bool) -> tuple[np.ndarray, float]:
    """Frequencies that take in the margins, and the last one at which to draw the phase."""
    frequencies, delays, marked = model.frequencies(), model.system.delays, []
    if has_margins:
        marked = [model.margins().phase_frequency, *(at for _, at in model.gain_margins())]
        marked = [at for at in marked if at > 0]
    for at in marked:
        top = min(10 * at, math.pi / model.sample_time) if model.sample_time else 10 * at
        frequencies = np.union1d(frequencies, np.geomspace(at / 10, top, 100))
    if not len(delays):
        return frequencies, math.inf
    # A delay's phase falls without end, so it is drawn for one turn, or past the margins.
    last_phase = max([2 * math.pi / delays.max(), *(1.5 * at for at in marked)])
    return resolving(frequencies, delays.sum(), frequencies[:-1] < last_phase), last_phase


def _mark_margins(magnitude: Any, phase: Any, model: LinearModel) -> None:
    frequencies, angles = phase.lines[0].get_data()
    margins = model.margins()
    marks = [
        (magnitude, at, 0.0, -20 * math.log10(factor), f"{20 * math.log10(factor):.3g} dB")
        for factor, at in model.gain_margins()
    ]
    if math.isfinite(at := margins.phase_frequency):
        angle, reserve = np.interp(at, frequencies, angles), math.degrees(margins.phase)
        edge = 180 * round((angle - reserve) / 180)
        marks.append((phase, at, edge, angle, f"{reserve:.3g}°"))
        phase.axhline(edge, **_GUIDE)
    magnitude.axhline(0, **_GUIDE)
    for axes, at, edge, value, text in marks:
        # A margin at 0 rad/s has no place on a logarithmic axis.
        where = max(at, frequencies[0])
        axes.vlines(where, edge, value, color=COLOURS[1], lw=2, clip_on=False)
        place = {"xytext": (5, 0), "textcoords": "offset points", "va": "center"}
        label = f"{text} at {at:.3g} rad/s"
        axes.annotate(label, (where, (edge + value) / 2), color=COLOURS[1], bbox=_BEHIND, **place)
    magnitude.set_title(
        f"Loop gain. The closed loop is {'stable' if margins.stable else 'unstable'}"
    )
