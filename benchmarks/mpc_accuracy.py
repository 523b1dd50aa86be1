"""How well the MPCs fly, over 5 sets of data: `python benchmarks/mpc_accuracy.py`."""

import numpy as np
from mpc_flights import (
    INERTIA,
    MASS,
    TASKS,
    TrueMPC,
    as_in_the_article,
    cascaded_pd,
    flight,
    fly,
    in_heading_frame,
    learned,
    millimetres,
)
from timing import table

import blockloop as bl
from blockloop import blocks
from blockloop.learning import fit_koopman

SEEDS = range(5)
EIGHT = TASKS["Eight, 5 s"]


def hover(rotors=False, **options):
    return flight(blocks.HoverMPC, rotors, mass=MASS, inertia=INERTIA, lag=0.02 * rotors, **options)


def koopman(seed, rotors=False, mismatch=False, **options):
    return flight(
        blocks.KoopmanMPC, rotors, mismatch, model=learned(seed, rotors, mismatch), **options
    )


def spread(errors):
    median, worst = (
        f"{e:.3g}" if e < np.inf else "crash" for e in (np.median(errors), max(errors))
    )
    return median if len(errors) == 1 else f"{median} ({worst})"


def models():
    row = table("Position RMSE in mm: median (worst)", "Model", *TASKS)
    true = {"states": 12, "controls": 4, "angles": [8], "u_trim": [MASS * 9.81, 0, 0, 0]}
    for name, diagrams in {
        "Linear EDMD as in the article": [
            flight(blocks.KoopmanMPC, model=as_in_the_article(s)) for s in SEEDS
        ],
        "Hover linearisation, heading frame": [hover()],
        "Cascaded PD with feed-forward": [cascaded_pd()],
        "Linear EDMD, quadratic, heading frame": [
            flight(blocks.KoopmanMPC, model=in_heading_frame(s, bilinear=False)) for s in SEEDS
        ],
        "Bilinear, quadratic, heading frame": [
            flight(blocks.KoopmanMPC, model=in_heading_frame(s, bilinear=True)) for s in SEEDS
        ],
        "Bilinear, rigid body, rolled forward": [koopman(s, relift=False) for s in SEEDS],
        "Bilinear, rigid body, re-lifted": [koopman(s) for s in SEEDS],
        "The true model": [flight(TrueMPC, **true)],
    }.items():
        row(
            name,
            *(spread([millimetres(fly(d, *task)) for d in diagrams]) for task in TASKS.values()),
        )


def conditions():
    row = table("Other conditions, in mm: median (worst)", "Test", "Koopman", "Hover model")
    mismatch = {"mismatch": True, "offset_free": True}
    windy = mismatch | {"wind": (3, -2, 0)}
    far = {"yaw": 2.5, "centre": (100, -100, 1)}
    for name, options, task, start, where in (
        ("Circle at a yaw of 2.5 rad, 140 m away", {}, TASKS["Circle"], 4, far),
        ("Circle at a yaw of π", {}, TASKS["Circle"], 4, {"yaw": np.pi}),
        ("Eight through the rotors", {"rotors": True}, EIGHT, 4, {}),
        (
            "The same, offset-free, from rest",
            {"rotors": True, "offset_free": True},
            EIGHT,
            4,
            {"from_rest": True},
        ),
        ("Eight, heavier and with drag", mismatch, EIGHT, 4, {}),
        ("The same in unseen wind", windy, EIGHT, 4, {}),
        ("Hover in that wind", windy, ("hover", 1, 45), 15, {}),
        (
            "After a step of 7 m",
            {"rotors": True, "offset_free": True},
            ("step", 2, 45),
            15,
            {"size": 7},
        ),
    ):
        flights = [koopman(s, **options) for s in SEEDS], [hover(**options)]
        row(
            name,
            *(spread([millimetres(fly(d, *task, **where), start) for d in ds]) for ds in flights),
        )
    steps = [fly(koopman(s, True, offset_free=True), "step", 2, 10) for s in SEEDS]
    excess = max(np.degrees(abs(result["plant.attitude[0:2]"]).max()) - 10 for result in steps)
    print(f"\nOn a 2 m step, roll and pitch pass a limit of 10° by at most {excess:.2f}°.")


def van_der_pol(starts, inputs):
    """Korda and Mezić's plant, for inputs of the shape (runs, steps)."""
    d = bl.Diagram(step=0.01)
    d.add("u", blocks.Input())
    d.add(
        "rate",
        blocks.Expression("[2 * x[1], -0.8 * x[0] + 2 * x[1] - 10 * x[0]**2 * x[1] - u]"),
        ["x", "u"],
    )
    d.add("x", blocks.Integrator(d.parameter("start", [0, 0])), "rate")
    batch, states = bl.Batch(d, len(starts)), [starts]
    batch.set("start", starts)
    for u in inputs.T:
        batch.set("u", u)
        batch.advance()
        states.append(batch["x"])
    return np.stack(states, axis=1)


def korda_and_mezic():
    row = table("Korda and Mezić's example", "Radial functions", "Error in %: median (worst) of 10")
    square = np.tile(np.where(np.arange(300) % 30 < 15, 1.0, -1.0), (100, 1))
    errors = {50: [], 100: []}
    for seed in range(10):
        random = np.random.default_rng(seed)
        u = random.uniform(-1, 1, (1000, 200))
        x, truth = (van_der_pol(random.uniform(-1, 1, (len(v), 2)), v) for v in (u, square))
        for count, found in errors.items():
            options = {"count": count, "bilinear": False, "held_out": 0, "seed": seed}
            predicted = fit_koopman(x, u[..., None], observables="radial", **options).predict(
                truth[:, 0], square
            )
            sizes = [np.linalg.norm(a, axis=(1, 2)) for a in (predicted - truth, truth)]
            found.append(100 * np.mean(sizes[0] / sizes[1]))
    for count, found in errors.items():
        row(count, spread(found))


if __name__ == "__main__":
    conditions()
    korda_and_mezic()
    models()
