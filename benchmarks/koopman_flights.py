"""Koopman models of closed-loop flights: `python benchmarks/koopman_flights.py [FOLDER]`.

FOLDER has `train/` and `test/`, with a CSV file for each flight: the time, 12 states and 4 motor
commands, at 100 Hz. Without it, only the simulated flights run.
"""

import sys
import time
from pathlib import Path

import numpy as np
from mpc_flights import INERTIA, MASS, change
from scipy.spatial.transform import Rotation
from timing import table

import blockloop as bl
from blockloop import blocks
from blockloop.learning import fit_koopman, score_koopman
from blockloop.learning.koopman.data import from_diagram

STEPS, FOLDS = 50, 3
COLUMNS = "Position", "Velocity", "Attitude", "Rates"
FITS = {
    "The defaults": {},
    "One past input, as the command has": {"past_inputs": 1},
    "`rigid_body`": {"observables": "rigid_body"},
    "`rigid_body`, bilinear, re-lifted, ridge 1e-6": {
        "observables": "rigid_body",
        "bilinear": True,
        "relift": True,
        "ridge": 1e-6,
    },
} | {
    f"Linear, multi-step, {states} past states and {inputs} past inputs": {
        "observables": "linear",
        "bilinear": False,
        "multi_step": True,
        "horizon": STEPS,
        "past_states": states,
        "past_inputs": inputs,
    }
    for states, inputs in ((0, 0), (10, 10), (10, 50), (20, 50), (10, 100))
}


def read(folder):
    files = sorted(folder.glob("*.csv"))
    if not files:
        sys.exit(f"{folder} has no CSV files")
    return [np.loadtxt(file, delimiter=",", skiprows=1)[:, 1:17] for file in files]


def split(flights):
    return [flight[:, :12] for flight in flights], [flight[:, 12:] for flight in flights]


def errors(model, flight):
    """Of each window and step: Euclidean, and geodesic for the attitude. No model holds the state.

    Every sample starts a window. Before the flight the past is NaN, which the model fills in.
    """
    past = max(model.past_inputs, model.past_states) if model else 0
    padded = np.pad(flight, ((past, 0), (0, 0)), constant_values=np.nan)
    starts = past + np.arange(len(flight) - STEPS)[:, None]
    ahead, before = padded[starts + np.arange(STEPS + 1)], padded[starts - 1 - np.arange(past)]
    truth = ahead[:, 1:, :12]
    if model:
        predicted = model.predict(
            ahead[:, 0, :12],
            ahead[:, :-1, 12:],
            past=before[:, : model.past_inputs, 12:],
            past_states=before[:, : model.past_states, :12],
        )[:, 1:]
        predicted = np.clip(np.nan_to_num(predicted, nan=1e9), -1e9, 1e9)
    else:
        predicted = np.repeat(ahead[:, :1, :12], STEPS, axis=1)
    found = np.linalg.norm((predicted - truth).reshape(-1, STEPS, 4, 3), axis=-1)
    a, b = (Rotation.from_euler("xyz", x[..., 6:9].reshape(-1, 3)) for x in (predicted, truth))
    found[..., 2] = (a.inv() * b).magnitude().reshape(-1, STEPS)
    return found


def score(pairs):
    """Busetto and others' measure, of models and their flights: the sum of each step's mean."""
    return np.concatenate([errors(*pair) for pair in pairs]).mean(axis=0).sum(axis=0)


def cross_validated(options, flights):
    pairs = []
    for fold in range(FOLDS):
        rest = [flight for number, flight in enumerate(flights) if number % FOLDS != fold]
        model = fit_koopman(*split(rest), **options)
        pairs += [(model, flight) for flight in flights[fold::FOLDS]]
    return score(pairs)


def cells(scores):
    return [f"{value:.2f}" if value < 1e3 else "diverges" for value in scores]


def real_flights(folder):
    train, test = read(folder / "train"), read(folder / "test")
    row = table(f"Real flights: the training flights in {FOLDS} folds", "Model", *COLUMNS)
    holding, shares = score((None, flight) for flight in train), {}
    row("Hold the state", *cells(holding))
    for name, options in FITS.items():
        scores = cross_validated(options, train)
        shares[name] = np.mean(scores / holding)
        row(name, *cells(scores))
    chosen = min(shares, key=shares.get)

    row = table("Real flights: the test flights", "Model", *COLUMNS, "Windows that diverge", "Fit")
    row("Hold the state", *cells(score((None, flight) for flight in test)), "", "")
    for name, options in FITS.items():
        started = time.process_time()
        model = fit_koopman(*split(train), **options)
        rows = [(f"**{name}**" if name == chosen else name, model, time.process_time() - started)]
        if not options:
            rows.append(("Their `for_control`", model.for_control, None))
        for label, each, seconds in rows:
            diverged = score_koopman(each, *split(test), horizon=STEPS).diverged
            scores = score((each, flight) for flight in test)
            row(label, *cells(scores), diverged, f"{seconds:.1f} s" if seconds else "")
    print("\nThe bold model was the best on the training flights.")


def gusty_flights(dither, period, seed):
    """Under a PD pilot, in gusts that are not logged, and with sensor noise in the log."""
    d = bl.load("quadrotor_excitation")
    change(d, "dither", std=dither * np.array([2.3, 0.087, 0.087, 0.029]), sample_time=period)
    change(d, "control", sample_time=period)
    lasts, torque = 0.3, np.array([0.05, 0.05, 0.01])
    d.add("air", blocks.BandLimitedNoise(2 * lasts * torque**2, sample_time=period))
    d.add("gust_rate", blocks.Expression(f"(air - gust) / {lasts}"), ["air", "gust"])
    d.add("gust", blocks.Integrator([0, 0, 0]), "gust_rate")
    change(
        d, "plant", inputs={"thrust": "rotors.thrust", "torque": "rotors.torque", "moment": "gust"}
    )
    x, u, _ = from_diagram(
        d, ["state"], ["control"], period, 24, seed=seed, stop=20, parameters={"size": 0.4}
    )
    random, noise = np.random.default_rng(seed), np.repeat([0.001, 0.01, 0.003, 0.02], 3)
    return [states + random.normal(0, noise, states.shape) for states in x], u


def roll_answer(model, period):
    """The roll 0.2 s after a step of torque in hover, as a share of the true one."""
    torque, after, lag = 0.02, 0.2, 0.02
    hover = np.array([MASS * 9.81, 0, 0, 0])
    past = np.tile(hover, (model.past_inputs, 1))
    level, rolled = (
        model.predict(np.zeros(12), np.tile(u, (round(after / period), 1)), past=past)[-1, 6]
        for u in (hover, hover + torque * np.eye(4)[1])
    )
    return (rolled - level) / (torque / INERTIA[0] * (after**2 / 2 - lag * after + lag**2))


def pilot_row(dither, period, seed):
    x, u = gusty_flights(dither, period, seed)
    default = fit_koopman(x, u, observables="rigid_body", past_inputs=1)
    options = {"observables": "linear", "heading_frame": True, "bilinear": False}
    options |= {"multi_step": True, "horizon": round(0.5 / period)}
    refined, remembering = (
        fit_koopman(x, u, past_inputs=past, past_states=past, **options) for past in (0, 8)
    )
    models = default.for_control, default, refined, remembering, remembering.for_control
    return [default.report.excitation.min(), *(roll_answer(model, period) for model in models)]


def pilot():
    row = table(
        "Simulated flights: the answer to a roll command over the true one, median (least) of 3",
        "Sample time",
        "Noise on the torque, N·m",
        "Excitation",
        "Default, `for_control`",
        "Default",
        "Multi-step",
        "With 8 past samples",
        "Its `for_control`",
    )
    for period in (0.05, 0.01):
        for dither in (1, 0.1, 0):
            excitation, *answers = np.transpose([pilot_row(dither, period, s) for s in range(3)])
            row(
                f"{1000 * period:.0f} ms",
                f"{0.087 * dither:.2g}",
                f"{100 * np.median(excitation):.0f} %",
                *(f"{np.median(answer):.2f} ({answer.min():.2f})" for answer in answers),
            )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        real_flights(Path(sys.argv[1]))
    pilot()
