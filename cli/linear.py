"""`blockloop linearize`."""

from __future__ import annotations

import math
from typing import Annotated, Any

import numpy as np

from ..analysis import linearize as linearizing
from ..analysis.linear_model import LinearModel
from ..analysis.trim import trim
from ..engine.errors import listed
from ..engine.timing import format_time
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
    ignored: Annotated[
        list[str] | None, option("Let this block move on in the trim.", "BLOCK", "--ignore")
    ] = None,
    sets: options.Sets = None,
    step: options.Step = None,
    plot: options.Plot = None,
    plugins: options.Plugins = None,
) -> None:
    """Print a diagram's poles and margins, and plot its Bode diagram."""
    options.check_outputs(None, plot)
    diagram = options.open_diagram(source, plugins)
    settings: dict[str, Any] = {"parameters": options.overrides(sets), "step": step}
    point = trim(diagram, at=at, ignore=ignored or (), **settings) if trimmed else at
    signals = inputs or (), outputs or ()
    model = linearizing.linearize(
        diagram, *signals, at=point, open=opened or (), loop=loop, **settings
    )
    kind = f"Discrete at {format_time(model.sample_time)}" if model.sample_time else "Continuous"
    print(
        f"{kind}{' and with the loop open' * bool(loop)}, with the states: "
        f"{listed(model.states) or 'none'}\n"
    )
    _print_poles(model)
    if model.D.shape == (1, 1):
        gain, phase, gain_at, phase_at, stable = model.margins()
        print("\nMargins:" if loop else "\nMargins, were this response a loop gain (see --loop):")
        print(
            f"  gain margin   {20 * math.log10(gain):.4g} dB"
            + f" at {gain_at:.4g} rad/s" * (gain < math.inf)
        )
        print(
            f"  phase margin  {math.degrees(phase):.4g} deg"
            + f" at {phase_at:.4g} rad/s" * (phase < math.inf)
        )
        print(
            f"  closed loop   {'stable' if stable else 'UNSTABLE, so these margins are no reserve'}"
        )
    if plot:
        from ..analysis.plots import plot_bode

        options.save_plot(plot_bode(model, managed=False), plot)


def _print_poles(model: LinearModel) -> None:
    poles = model.poles.astype(complex)
    with np.errstate(all="ignore"):
        s = np.log(poles) / model.sample_time if model.sample_time else poles
        rows = sorted(zip(abs(s), -np.cos(np.angle(s)), poles, strict=True), key=lambda row: row[0])
    table = [
        (f"{pole if pole.imag else pole.real:.6g}", size, damping if 1e-5 < size < math.inf else "")
        for size, damping, pole in rows[:_MOST_POLES]
    ]
    print_table([("Poles", "Frequency, rad/s", "Damping"), *table])
    if unstable := int((s.real > 1e-6).sum()):
        print(f"{unstable} of the {len(poles)} poles are unstable.")
