"""The DDPG-tuned PD loop beside tuned classical controllers: `python benchmarks/ddpg.py`."""

import tempfile
from pathlib import Path

import numpy as np
from timing import table

import blockloop as bl
from blockloop import blocks, learning
from blockloop.learning.rl.settings import read_settings

EXAMPLE = bl.load("quadrotor_ddpg_pd")
SEEDS = range(5)
SCORED_FROM = 2.0
TUNING_SEED = 1
"""The test has the diagram's own seed, 0."""
SETTINGS = read_settings(EXAMPLE.entries["actor"].block.training)
NO_ACTOR = {"learned": 0, "actor.model": None}
FINE = {"learned": 0.15, "typical": [0.002, 0.03, 0.002, 0.5]}
"""On a tuned base the errors are small, so the actor gets less reach and a sharper eye."""
PATIENT = {"updates": 12_000, "updates_per_step": 1, "batch": 256, "validation_episodes": 64}
PATIENT |= {"tau": 0.05, "critic_rate": 2e-3, "final_rate": 0.05}
UNTRAINED = {
    "Square gusts": {"square": 1},
    "40 ms lag": {"lag": 0.04},
    "Inertia × 1.5": {"inertia": 1.5},
    "Inertia × 0.6": {"inertia": 0.6},
    "Noise × 3": {"sensors/angle_noise.std": [0.003] * 3, "sensors/rate_noise.std": [0.03] * 3},
}


def scores(parameters):
    """The worst and the mean error in degrees, and the chatter in N·m, over the 100 episodes."""
    runs = bl.sweep(
        EXAMPLE, runs=100, parameters=parameters, record=["plant.attitude", "torque"], threads=1
    )
    assert not runs.failed.any()
    scored = runs.time >= SCORED_FROM
    errors = np.degrees(abs(runs["plant.attitude"][:, scored]))
    changes = np.diff(runs["torque"][:, scored, :2][:, ::5], axis=1)
    return np.array([errors[..., :2].max(), errors.mean(), np.sqrt(np.mean(changes**2))])


def as_trained():
    """The example with the actor's training episodes, and with minus its mean reward as `cost`."""
    d = EXAMPLE.copy()
    d.stop = SETTINGS.episode
    for name, ends in SETTINGS.ranges.items():
        d.parameter(name, d.parameters.pop(name).value, uniform=ends)
    d.add("loss", blocks.Expression("-mean(reward)"), "features.reward")
    d.add("cost", blocks.Statistic("mean"), "loss")
    return d


def cost(d, parameters):
    """The mean over 500 episodes that no tuning or training has met."""
    runs = bl.sweep(d, runs=500, parameters=parameters, record="cost", keep="last", threads=1)
    assert not runs.failed.any()
    return runs["cost"].mean()


def tuned(d, bounds, fixed, generations=60):
    """The parameters with the least mean cost, on episodes that are not the test's."""
    search = {"runs": 128, "generations": generations, "seed": TUNING_SEED, "threads": 1}
    best = bl.tune(d, bounds, "cost", parameters=fixed, **search).parameters
    rounded = np.vectorize(lambda value: float(f"{value:.3g}"))
    best = {name: rounded(value).tolist() for name, value in best.items()}
    print(f"Tuned: {best}", flush=True)
    return fixed | best


def trained(d, folder, label, parameters=None, **settings):
    """For each seed, the parameters that run its actor."""
    models = [Path(folder, f"{label}{seed}.npz") for seed in SEEDS]
    for seed, model in zip(SEEDS, models, strict=True):
        learning.train(d, parameters, out=model, seed=seed, **settings)
    return [{"actor.model": model, **(parameters or {})} for model in models]


def spread(values, digits):
    """One figure, or the median and the range of several."""
    low, middle, high = (f"{v:.{digits}f}" for v in np.percentile(values, [0, 50, 100]))
    return middle if len(values) == 1 else f"{middle} ({low}–{high})"


def main():
    task, bounds = as_trained(), {"kp": (1, 100), "kd": (0.1, 5)}
    pd = tuned(task, bounds, NO_ACTOR)
    pid = tuned(task, bounds | {"ki": (0, 1500)}, NO_ACTOR)
    with tempfile.TemporaryDirectory() as folder:
        controllers = {
            "Fixed PD": [NO_ACTOR],
            "Tuned PD": [pd],
            "Tuned PID": [pid],
            "The shipped actor": [{}],
            "DDPG, 5 seeds": trained(EXAMPLE, folder, "plain"),
            "DDPG on the tuned PID, 5 seeds": trained(
                EXAMPLE, folder, "fine", {k: pid[k] for k in ("kp", "ki", "kd")} | FINE, **PATIENT
            ),
        }
        row = table("DDPG: the test", "Controller", "Cost", "Worst, °", "Mean, °", "Chatter, N·m")
        for name, variants in controllers.items():
            figures = np.transpose([[cost(task, v), *scores(v)] for v in variants])
            row(name, *map(spread, figures, (4, 2, 2, 3)))
        row = table("DDPG: the worst error, °, in conditions not trained on", "", *UNTRAINED)
        for name, variants in controllers.items():
            worst = ([scores(v | change)[0] for v in variants] for change in UNTRAINED.values())
            row(name, *(spread(values, 2) for values in worst))


if __name__ == "__main__":
    main()
