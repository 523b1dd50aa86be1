"""Quasi-ARX control with every kernel: `python benchmarks/quasi_arx.py [PLOT.svg]`."""

import functools
import sys
import tempfile
from pathlib import Path

import matplotlib
import numpy as np
from quasi_arx_plants import APERIODIC, ORDERS, PERIODIC, SCORED, Plant, closed_loop, open_loop
from timing import table

import blockloop as bl
from blockloop import learning
from blockloop.scope.plots import STYLE, new_figure, save_figure

SEEDS = range(20)
TASKS = {
    "H": (Plant("H"), PERIODIC),
    "H, aperiodic": (Plant("H"), APERIODIC),
    "N": (Plant("N"), PERIODIC),
    "H, gain × 0.7": (Plant("H", 0.7), PERIODIC),
    "H, gain × 1.5": (Plant("H", 1.5), PERIODIC),
}
KERNELS = {
    "linear": {"kernel": "linear"},
    "grid": {"kernel": "grid"},
    "grid on all 7, gradient": {
        "kernel": "grid",
        "entries": list(range(7)),
        "knots": 3,
        "method": "gradient",
    },
    "bottleneck": {"kernel": "bottleneck"},
    "bottleneck, fine-tuned": {"kernel": "bottleneck", "fine_tuning": 0.01},
    "pca": {"kernel": "pca"},
    "additive": {"kernel": "additive"},
}


@functools.cache
def kernel_file(folder, plant, kernel, seed):
    path = Path(folder, f"{plant}_{kernel}_{seed}.npz")
    record = open_loop(Plant(plant), seed)
    learning.fit_kernel(*record, **ORDERS, kernel=kernel, seed=seed).save(path)
    return path


def squared_errors(folder, plant, periods, settings):
    """A row for each seed. A trained kernel is trained anew for each."""
    if settings["kernel"] in ("pca", "bottleneck"):
        files = [kernel_file(folder, plant.name, settings["kernel"], seed) for seed in SEEDS]
        loops = [closed_loop(plant, periods, **settings, kernel_file=file) for file in files]
        results = [bl.simulate(d, seed=seed) for d, seed in zip(loops, SEEDS, strict=True)]
        return np.array([(result["plant"] - result["wanted"]) ** 2 for result in results])
    runs = bl.sweep(closed_loop(plant, periods, **settings), runs=len(SEEDS), threads=1)
    return (runs["plant"] - runs["wanted"]) ** 2


@matplotlib.rc_context(STYLE)
def plot(errors, path):
    figure = new_figure(9, 3.8, managed=False)
    axes = figure.subplots()
    for name, squares in errors.items():
        moving = np.lib.stride_tricks.sliding_window_view(squares, 100, axis=1)[:, ::10].mean(-1)
        axes.semilogy(100 + 10 * np.arange(moving.shape[1]), np.median(moving, 0), label=name)
    axes.set(title="Plant H: MSE of the last 100 steps, median of 20 seeds", xlabel="step")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.margins(x=0)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    save_figure(figure, path)


def main(path=None):
    row = table("Quasi-ARX control: MSE, median (worst) of 20 seeds", "Kernel", *TASKS)
    on_h = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, settings in KERNELS.items():
            errors = [squared_errors(folder, *task, settings) for task in TASKS.values()]
            on_h[name] = errors[0]
            scores = [squares[:, -SCORED:].mean(axis=1) for squares in errors]
            row(name, *(f"{np.median(score):.2g} ({score.max():.2g})" for score in scores))
    row = table("Quasi-ARX control: MSE on H over the additive kernel's", "Kernel", "Least ratio")
    scores = {name: squares[:, -SCORED:].mean(axis=1) for name, squares in on_h.items()}
    for name in ("linear", "bottleneck"):
        # Each kernel's best seed against the additive one's worst.
        row(name, scores[name].min() / scores["additive"].max())
    if path:
        plot(on_h, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
