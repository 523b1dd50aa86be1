"""`blockloop identify koopman`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from ..blocks.trained import MODEL
from ..diagrams.catalog import EXAMPLES
from ..engine import DiagramError, claim, protect
from ..learning.koopman.data import from_diagram
from ..learning.koopman.fit import fit_koopman
from . import options
from .logs import MaxGap, TimeStep, TimeUnit, read_logs
from .options import option

_JITTER = 0.25
"""The time stamps of flight logs are rough."""


def koopman(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="LOG...|DIAGRAM", help="A log for each episode, or a diagram to sweep."
        ),
    ],
    states: Annotated[list[str], option("A column or a signal of the state.", "NAME", "--state")],
    inputs: Annotated[list[str], option("A column or a signal of the input.", "NAME", "--input")],
    out: Annotated[Path | None, option("Save the model.", "MODEL.npz")] = None,
    time: options.TimeColumn = None,
    time_unit: TimeUnit = None,
    time_step: TimeStep = None,
    max_gap: MaxGap = None,
    sample_time: options.SampleTime = None,
    observables: Annotated[
        list[str] | None,
        option(
            "linear, polynomial (the default), radial, gaussian, fourier, rigid_body, or "
            "formulas of x.",
            "KIND",
        ),
    ] = None,
    degree: Annotated[int, option("Of the polynomial; by default 2.", "N")] = 2,
    count: Annotated[int, option("Radial or Fourier functions; by default 100.", "N")] = 100,
    bilinear: Annotated[
        bool | None, option("By default the fit chooses.", None, "--bilinear/--linear")
    ] = None,
    relift: Annotated[
        bool | None,
        option(
            "Lift each predicted state anew; by default the fit chooses.", None, "--relift/--roll"
        ),
    ] = None,
    past_inputs: Annotated[int, option("Earlier inputs that still act; by default 1.", "N")] = 1,
    past_states: Annotated[int, option("Earlier states that it uses; by default 0.", "N")] = 0,
    multi_step: Annotated[
        bool | None,
        option(
            "Minimise the error over the horizon, or of one step.", None, "--multi-step/--one-step"
        ),
    ] = None,
    horizon: Annotated[
        int, option("The steps ahead that it is judged by; by default 20.", "N")
    ] = 20,
    tests: Annotated[
        list[str] | None,
        option("A log to report on, which has no part in the fit.", "LOG", "--test"),
    ] = None,
    integrators: Annotated[
        list[int] | None, option("A state that nothing depends on.", "INDEX", "--integrator")
    ] = None,
    angles: Annotated[
        list[int] | None, option("A state that wraps around.", "INDEX", "--angle")
    ] = None,
    quaternion: Annotated[
        str | None, option("The states that are a quaternion, by name or index.", "W,X,Y,Z")
    ] = None,
    heading_frame: Annotated[
        bool, option("Fit a vehicle as seen from its own heading.", None, "--heading-frame")
    ] = False,
    ridge: Annotated[
        float | None, option("The weight on the size of the model; by default chosen.", "X")
    ] = None,
    whiten: Annotated[bool, option("Whiten the observables.", None, "--whiten")] = False,
    reduce: Annotated[str | None, option("Reduce the observables.", "pca|autoencoder")] = None,
    reduced_size: Annotated[int, option("To this many; by default 10.", "N")] = 10,
    runs: Annotated[int, option("Runs of a diagram; by default 160.", "N")] = 160,
    sets: options.Sets = None,
    seed: options.Seed = None,
    plot: options.Plot = None,
    plugins: options.Plugins = None,
) -> None:
    """Fit a Koopman model, and print how well it predicts."""
    tests = tests or []
    protect(*sources, *tests)
    options.check_outputs(None, plot)
    if out:
        claim(out, MODEL)
    columns = None if quaternion is None else _indices(quaternion, states)
    timing = {"time": time, "time_unit": time_unit, "time_step": time_step, "max_gap": max_gap}
    period: float | None
    if sources[0] in EXAMPLES or Path(sources[0]).suffix.lower() in (".yaml", ".yml"):
        if len(sources) > 1:
            raise DiagramError("give one diagram, or else logs")
        diagram = options.open_diagram(sources[0], plugins)
        settings: dict[str, Any] = {"seed": seed, "parameters": options.overrides(sets)}
        x, u, period = from_diagram(diagram, states, inputs, sample_time, runs, **settings)
    else:
        logs = read_logs(sources, inputs, states, sample_time=sample_time, jitter=_JITTER, **timing)
        x, u, period = [log.y for log in logs], [log.u for log in logs], logs[0].sample_time
    test = None
    if tests:
        logs = read_logs(tests, inputs, states, sample_time=period, jitter=_JITTER, **timing)
        test = [log.y for log in logs], [log.u for log in logs]
    is_kind = not observables or (len(observables) == 1 and "[" not in observables[0])
    model = fit_koopman(
        x,
        u,
        sample_time=period,
        observables=(observables or ["polynomial"])[0] if is_kind else observables,
        degree=degree,
        count=count,
        bilinear=bilinear,
        relift=relift,
        past_inputs=past_inputs,
        past_states=past_states,
        multi_step=multi_step,
        horizon=horizon,
        test=test,
        integrators=integrators,
        angles=angles,
        quaternion=columns,
        heading_frame=heading_frame,
        ridge=ridge,
        whiten=whiten,
        reduce=reduce,
        reduced_size=reduced_size,
        seed=seed or 0,
    )
    names = states if len(states) == x[0].shape[1] else ()
    episodes = f" in {len(x)} episodes" if len(x) > 1 else ""
    print(f"Fitted to {sum(map(len, x)):,} samples{episodes}.\n{model.report.text(names)}")
    if out:
        model.save(out)
        print(f"Saved the model to {out}")
    else:
        print("The model is not saved. Give --out MODEL.npz to keep it.")
    if plot:
        options.save_plot(model.report.plot(names, managed=False), plot)


def _indices(text: str, states: list[str]) -> list[int]:
    """Of the states that a list with commas gives by name or by index."""
    parts = [part.strip() for part in text.split(",")]
    for part in parts:
        if part not in states and not part.isdecimal():
            raise DiagramError(f"--quaternion names '{part}', which is no --state. Add it as one")
    return [states.index(part) if part in states else int(part) for part in parts]
