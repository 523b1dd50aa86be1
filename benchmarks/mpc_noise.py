"""The quadrotor MPC examples with noisy sensors: `python benchmarks/mpc_noise.py`."""

import numpy as np
from timing import table

import blockloop as bl
from blockloop import blocks

SEEDS = 20
HOVER = {"reference.shape": "step", "reference.size": 0.01, "wind.value": [0.9, -0.6, 0]}


def errors(d, values, after, **options):
    """In mm, by noise (none, then the example's), seed, time and axis."""
    runs = bl.sweep(d, {"noise": [0, 1]}, runs=SEEDS, parameters=values, **options)
    missed = 1000 * (runs["plant.position"] - runs["reference.position"])[:, runs.time >= after]
    return missed.reshape(2, SEEDS, -1, 3)


def main():
    columns = "No noise", "Median seed", "Worst seed", "Offset in wind"
    row = table("Position error with noisy sensors, mm", "Example", "Noise wired to", *columns)
    for name in ("quadrotor_koopman_mpc", "quadrotor_linear_mpc"):
        for port in ("measurement", "state"):
            d = bl.load(name)
            d.replace("mpc", inputs={port: "measured"})
            d.add("wind", blocks.Constant([0, 0, 0]))
            d.connect("wind", "plant.force")
            d.record, d.record_every = ["plant.position", "reference.position"], 0.05
            quiet, noisy = np.sqrt((errors(d, {}, after=4) ** 2).sum(axis=3).mean(axis=2))
            offset = np.linalg.norm(errors(d, HOVER, after=20, stop=40)[1].mean(axis=(0, 1)))
            row(f"`{name}`", f"`{port}`", quiet[0], np.median(noisy), noisy.max(), offset)


if __name__ == "__main__":
    main()
