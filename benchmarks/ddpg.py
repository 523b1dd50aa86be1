"""The DDPG-tuned PD loop beside tuned classical controllers: `python benchmarks/ddpg.py`."""

import tempfile
from pathlib import Path

import numpy as np
from timing import table

import blockloop as bl
from blockloop import blocks, learning

EXAMPLE = bl.load("quadrotor_ddpg_pd")
SEEDS = range(5)
SCORED_FROM = 2.0
MOST_CHATTER = 0.08
TUNING_SEED = 1
"""The test has the diagram's own seed, 0."""
FINE = {"learned": 0.15, "typical": [0.002, 0.03, 0.002, 0.5], "tolerance": 0.2, "smoothness": 1.5}
"""On a tuned base the errors are small, so the actor gets less reach and a sharper eye."""
PATIENT = {"updates": 12_000, "updates_per_step": 1, "batch": 256, "episode": 5}
PATIENT |= {"tau": 0.05, "critic_rate": 2e-3, "final_rate": 0.05, "ranges": {"wind": [1, 1.6]}}
PATIENT |= {"validation_episodes": 64, "validate_every": 500}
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


def tuned(chatter, **bounds):
    """The gains with the least worst error at that chatter, on episodes that are not the test's."""
    d = EXAMPLE.copy()
    d.add("tilt", blocks.Expression("max(abs(a))", sample_time="5 ms"), "plant.attitude[0:2]")
    d.add("worst", blocks.Statistic("peak", SCORED_FROM), "tilt")
    d.add("change", blocks.Sum("+-"), ["torque[0:2]", "features/previous"])
    d.add("chatter", blocks.Statistic("rms", SCORED_FROM), "change")
    cost = f"degrees(worst) + 100 * max(mean(chatter) - {chatter}, 0)"
    d.add("cost", blocks.Expression(cost), ["worst", "chatter"])
    fixed = {"learned": 0, "actor.model": None}
    search = {"runs": 32, "over": "worst", "generations": 25, "seed": TUNING_SEED, "threads": 1}
    best = bl.tune(d, bounds, "cost", parameters=fixed, **search).parameters
    return {name: float(f"{value:.3g}") for name, value in best.items()}


def trained(folder, label, parameters=None, **settings):
    """For each seed, the parameters that run its actor."""
    models = [Path(folder, f"{label}{seed}.npz") for seed in SEEDS]
    for seed, model in zip(SEEDS, models, strict=True):
        learning.train(EXAMPLE, parameters, out=model, seed=seed, **settings)
    return [{"actor.model": model, **(parameters or {})} for model in models]


def spread(values, digits):
    """One figure, or the median and the range of several."""
    low, middle, high = (f"{v:.{digits}f}" for v in np.percentile(values, [0, 50, 100]))
    return middle if len(values) == 1 else f"{middle} ({low}–{high})"


def main():
    bounds = {"kp": (1, 200), "kd": (0.1, 10)}
    pd = tuned(MOST_CHATTER, **bounds)
    pid, harsh = (tuned(most, ki=(0, 3000), **bounds) for most in (MOST_CHATTER, np.inf))
    print(f"\nTuned: PD {pd}, PID {pid}, PID with any chatter {harsh}")
    with tempfile.TemporaryDirectory() as folder:
        controllers = {
            "Fixed PD": [{"learned": 0}],
            "PD at the actor's highest gains": [{"learned": 0, "kp": 20, "kd": 1.5}],
            "Tuned PD": [{"learned": 0, **pd}],
            "Tuned PID": [{"learned": 0, **pid}],
            "Tuned PID, any chatter": [{"learned": 0, **harsh}],
            "The shipped actor": [{}],
            "DDPG, 5 seeds": trained(folder, "plain"),
            "DDPG on the tuned PID, 5 seeds": trained(folder, "fine", pid | FINE, **PATIENT),
        }
        row = table("DDPG: the test", "Controller", "Worst, °", "Mean, °", "Chatter, N·m")
        for name, variants in controllers.items():
            row(name, *map(spread, np.transpose([scores(v) for v in variants]), (2, 2, 3)))
        row = table("DDPG: the worst error, °, in conditions not trained on", "", *UNTRAINED)
        for name, variants in controllers.items():
            worst = ([scores(v | change)[0] for v in variants] for change in UNTRAINED.values())
            row(name, *(spread(values, 2) for values in worst))


if __name__ == "__main__":
    main()
