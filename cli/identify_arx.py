"""`blockloop identify arx`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from ..blocks.trained import MODEL
from ..engine import DiagramError, claim, format_time, protect
from ..learning.arx.fit import fit_arx, likely_delays
from ..learning.arx.trial import plot_trial, trial
from ..learning.samples import Samples
from . import options
from .logs import MaxGap, TimeStep, TimeUnit, read_logs
from .options import option
from .report import print_table

_LEAST_HELD_OUT = 5


def arx(
    logs: Annotated[
        list[Path], typer.Argument(metavar="LOG...", help="Logs, read as FromFile reads them.")
    ],
    inputs: Annotated[
        list[str], option("An input's column. Repeat for more.", "COLUMN", "--input")
    ],
    output: Annotated[str, option("The output's column.", "COLUMN")],
    na: Annotated[str, option("Past outputs: 2, or 1:4 (the default) to choose.", "N")] = "1:4",
    nb: Annotated[str, option("Values of each input, likewise.", "N")] = "1:4",
    delay: Annotated[
        str | None, option("Samples until the input acts, or a range; by default estimated.", "N")
    ] = None,
    kernel: Annotated[
        str, option("linear (the default), additive, grid, pca or bottleneck.", "NAME")
    ] = "linear",
    knots: Annotated[str | None, option("Triangles on each axis, or a range.", "N")] = None,
    ridge: Annotated[float | None, option("The ridge, in place of the best one.", "X")] = None,
    criterion: Annotated[
        str, option("What chooses the orders: validation (the default), aic or fpe.", "NAME")
    ] = "validation",
    refine: Annotated[bool, option("Refine on the free-run error.", None, "--refine")] = False,
    hold_out: Annotated[
        float, option("The share at the last log's end to test on; by default 0.25.", "SHARE")
    ] = 0.25,
    time: options.TimeColumn = None,
    time_unit: TimeUnit = None,
    time_step: TimeStep = None,
    max_gap: MaxGap = None,
    sample_time: options.SampleTime = None,
    seed: options.Seed = None,
    out: Annotated[Path | None, option("The model's file; by default LOG_arx.npz.", "FILE")] = None,
    plot: Annotated[Path | None, option("The plot's file; by default beside it.", "FILE")] = None,
) -> None:
    """Fit an ARX or quasi-ARX predictor, and test it on data that it has not seen."""
    from ..scope.plots import OWN_PLOT, PLOT

    protect(*logs)
    out = claim(out or f"{logs[0].stem}_arx.npz", MODEL)
    plot = claim(plot, PLOT) if plot else claim(out.with_suffix(".png"), OWN_PLOT)
    if not 0 < hold_out < 1:
        raise DiagramError(f"--hold-out {hold_out}: give a share between 0 and 1")
    texts = {"na": na, "nb": nb, "delay": delay, "knots": knots}
    settings: dict[str, Any] = {key: _range(key, text) for key, text in texts.items() if text}
    settings |= {"kernel": kernel, "ridge": ridge, "criterion": criterion, "refine": refine}
    timing = {"time": time, "time_unit": time_unit, "time_step": time_step, "max_gap": max_gap}
    records = read_logs(logs, inputs, output, sample_time=sample_time, **timing)
    *others, last = records
    if last.y.shape[1] > 1:
        raise DiagramError(f"'{output}' is a vector. Name one element, such as '{output}[0]'")
    period, first = last.sample_time, round(len(last.y) * (1 - hold_out))
    if min(len(last.y) - first, first) < _LEAST_HELD_OUT:
        raise DiagramError(f"too few samples to hold some out: {len(last.y)}. Record more")
    fitted = [*others, Samples(last.u[:first], last.y[:first], period)]
    us, ys = [record.u for record in fitted], [record.y[:, 0] for record in fitted]
    if delay is None:
        settings["delay"] = likely_delays(us, ys)
    model = fit_arx(us, ys, sample_time=period, seed=seed or 0, **settings)
    tried = trial(model, last.u, last.y[:, 0], max(first, model.lag))

    spacing = f"{format_time(period)} apart" if period else "taken as even, with no time column"
    print(f"Fitted on {sum(map(len, ys)):,} samples, {spacing}.")
    penalty = "" if kernel == "linear" else f", ridge {model.ridge:g}"
    refining = "; refined" if model.refined else "; refining did not help" if refine else ""
    print(
        f"na = {model.na}, nb = {model.nb}, delay = {model.delay}; {kernel} kernel, "
        f"{model.weights.size:,} parameters{penalty}{refining}"
    )
    print(f"\nOn {len(tried.measured):,} held-out samples:")
    rows: list[tuple[str, ...]] = [("", "RMSE", "Of the output's std")]
    for name, values in (("one-step", tried.one_step), ("free-run", tried.free_run)):
        error, spread = tried.rmse(values), float(np.std(tried.measured))
        share = f"{100 * error / spread:.3g} %" if spread else ""
        rows.append((name, f"{error:.4g}", share if np.isfinite(error) else "it diverges"))
    print_table(rows, "  ")
    model.save(out)
    print(f"\nSaved the model to {out}")
    options.save_plot(plot_trial(tried, output, period), plot)


def _range(name: str, text: str) -> range:
    ends = re.fullmatch(r"(\d{1,3})(?::(\d{1,3}))?", text.strip())
    if ends and (values := range(int(ends[1]), int(ends[2] or ends[1]) + 1)):
        return values
    raise DiagramError(f"--{name} {text}: write a whole number, or FIRST:LAST to choose from")
