"""`blockloop linearize`."""

from __future__ import annotations

import math
from typing import Annotated, Any

import numpy as np

from ..analysis import linearize as linearizing
from ..analysis.delayed import MAX_STATES
from ..analysis.linear_model import MOST_PRINTED, LinearModel
from ..analysis.trim import trim
from ..diagrams.document import read_typed
from ..engine import format_time, growth_rates, listed
from . import options
from .options import option
from .report import print_table

_MOST_POLES = 40


def linearize(
    source: options.Source,
    inputs: Annotated[list[str] | None, option("Perturb this signal.", "SIGNAL", "--input")] = None,
    outputs: Annotated[
        list[str] | None, option("Observe this signal.", "SIGNAL", "--output")
    ] = None,
    opened: Annotated[
        list[str] | None, option("Open the loop at this signal.", "SIGNAL", "--open")
    ] = None,
    loop: Annotated[
        str | None, option("Give the loop gain and margins at this signal.", "SIGNAL")
    ] = None,
    at: Annotated[str, option("The time of the operating point; by default 0.", "TIME")] = "0",
    trimmed: Annotated[bool, option("Go from there to an equilibrium.", None, "--trim")] = False,
    targets: Annotated[
        list[str] | None,
        option("Trim so that a signal has this value.", "SIGNAL=VALUE", "--target"),
    ] = None,
    free: Annotated[
        list[str] | None, option("Let the trim move this parameter, not the Inputs.", "NAME")
    ] = None,
    ignored: Annotated[
        list[str] | None, option("Let this block move on in the trim.", "BLOCK", "--ignore")
    ] = None,
    sets: options.Sets = None,
    step: options.Step = None,
    solver: options.Solver = None,
    tolerance: options.Tolerance = None,
    absolute_tolerance: options.AbsoluteTolerance = None,
    max_steps: options.MaxSteps = None,
    plot: options.Plot = None,
    plugins: options.Plugins = None,
) -> None:
    """Print a diagram's poles and margins, and plot its Bode diagram."""
    options.check_outputs(None, plot)
    diagram = options.open_diagram(source, plugins)
    settings: dict[str, Any] = {"parameters": options.overrides(sets), "step": step}
    settings |= options.solving(solver, tolerance, absolute_tolerance, max_steps)
    wanted = {k: read_typed(text) for k, text in options.assignments(targets, "--target").items()}
    point: Any = at
    if trimmed or wanted or free:
        point = trim(diagram, wanted, free=free, at=at, ignore=ignored or (), **settings)
        found = [
            (name, _numbers(value)) for name, value in (point.parameters | point.states).items()
        ]
        print_table([("At the equilibrium", "Value"), *found[:_MOST_POLES]])
        print()
    signals = inputs or (), outputs or ()
    model = linearizing.linearize(
        diagram, *signals, at=point, open=opened or (), loop=loop, **settings
    )
    kind = f"Discrete at {format_time(model.sample_time)}" if model.sample_time else "Continuous"
    has_matrices = model.order <= MAX_STATES
    states = listed(model.states) if has_matrices else f"{model.order:,}, too many for poles"
    if loop:
        kind += " and with the loop open"
    print(f"{kind}, with the states: {states or 'none'}")
    print(*model.notes(), "", sep="\n")
    if model.order <= MOST_PRINTED:
        _print_matrices(model)
    if has_matrices:
        _print_poles(model)
    if not loop:
        subject = "With that cut, the model" if model.cuts else "The model"
        print(f"{subject} is {'stable' if model.stable else 'NOT stable'}.")
    if model.D.shape == (1, 1) and (loop or not model.is_zero):
        _print_margins(model)
    if plot:
        from ..analysis.plots import plot_bode

        options.save_plot(plot_bode(model, managed=False), plot)


def _numbers(value: Any) -> str:
    return listed((f"{number:.6g}" for number in np.ravel(value)), MOST_PRINTED)


def _print_matrices(model: LinearModel) -> None:
    for name in "ABCD":
        if (matrix := getattr(model, name)).size:
            labels = [f"{name} =", *[""] * (len(matrix) - 1)]
            print_table((label, *row) for label, row in zip(labels, matrix + 0.0, strict=True))
    print()


def _print_poles(model: LinearModel) -> None:
    s = np.array(sorted(model.continuous_poles(), key=abs))
    poles = np.exp(s * model.sample_time) if model.sample_time else s
    table = [
        (
            f"{pole if abs(pole.imag) > 1e-12 else pole.real:.6g}",
            size,
            damping if size > 1e-5 else "",
        )
        for pole, size, damping in zip(poles, abs(s), -np.cos(np.angle(s)), strict=True)
    ]
    print_table([("Poles", "Frequency, rad/s", "Damping"), *table[:_MOST_POLES]])
    if delays := len(model.A) - len(s):
        print(f"{delays} more are at 0, from delays and holds.")
    rates = growth_rates(model.A, bool(model.sample_time))
    if unstable := np.sum(rates > 0):
        print(f"{unstable} of the {len(model.A)} poles are unstable.")
    if marginal := np.sum(rates == 0):
        print(f"{marginal} of the {len(model.A)} poles are on the edge of stability.")


def _print_margins(model: LinearModel) -> None:
    _, phase, _, phase_at, stable = model.margins()
    gains = [
        f"{20 * math.log10(gain):.4g} dB at {at:.4g} rad/s" for gain, at in model.gain_margins()
    ]
    reserve = f"{math.degrees(phase):.4g} deg at {phase_at:.4g} rad/s"
    print("\nMargins:" if model.is_loop else "\nMargins, were this a loop gain (see --loop):")
    print(f"  gain margin   {', and '.join(gains) or 'inf dB'}")
    print(f"  phase margin  {reserve if phase < math.inf else 'inf deg'}")
    print(f"  closed loop   {'stable' if stable else 'UNSTABLE, so these margins are no reserve'}")
