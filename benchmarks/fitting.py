"""Logs, fitting and training, each at two sizes: `python benchmarks/fitting.py [JOB]...`."""

import itertools
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.signal
from timing import best_times, process, table

import blockloop as bl
from blockloop import learning


def record(samples):
    """A noisy lag behind a soft limit."""
    random = np.random.default_rng(0)
    u = np.repeat(random.uniform(-2, 2, samples // 4), 4)
    y = scipy.signal.lfilter([0, 0.1, 0.05], [1, -1.4, 0.55], np.tanh(u))
    return u, y + 0.01 * random.normal(size=samples)


def write_log(path, samples):
    u, y = record(samples)
    pd.DataFrame({"time": np.arange(samples) / 100, "u": u, "y": y}).to_csv(path, index=False)
    return path


def least_squares(columns, target):
    return lambda: np.linalg.lstsq(np.column_stack(columns()), target)


def log(n, folder):
    path, stamps = write_log(folder / "log.csv", 100_000 * n), itertools.count()

    def read():
        os.utime(path, (0, next(stamps)))  # Or the file would be remembered.
        learning.read_samples(path, "u", "y")

    return "Read a CSV log of 100,000 rows", read, "`pandas.read_csv`", lambda: pd.read_csv(path)


def arx_job(title, samples, **options):
    def job(n, folder):
        u, y = record(samples * n)
        model, rows = learning.fit_arx(u, y, 2, 2, **options), np.arange(2, len(y))
        scaled = model.scaled_u(u[:, None]), model.scaled_y(y)
        return (
            f"{title}, {samples:,} samples",
            lambda: learning.fit_arx(u, y, 2, 2, **options),
            "one `lstsq` of that model",
            least_squares(lambda: [model.phi(model.xi(*scaled, rows))], y[rows]),
        )

    return job


def free_run(n, folder):
    u, y = record(10_000 * n)
    model = learning.fit_arx(u[:2000], y[:2000], 2, 2, kernel="additive")
    xi = np.zeros((1, 4))
    return (
        "Free run of an additive ARX model, 10,000 samples",
        lambda: model.simulate(u, y[:2]),
        "a NumPy loop",
        lambda: [model.next_y(model.weights, xi) for _ in u],
    )


def koopman_job(title, observables):
    def job(n, folder):
        u, y = record(10_000 * n)
        x = np.column_stack([np.roll(y, k) for k in range(4)])
        model = learning.fit_koopman(x, u, observables=observables)
        z = model.lift(x)
        return (
            f"Koopman fit, {title}, 10,000 samples",
            lambda: learning.fit_koopman(x, u, observables=observables),
            "one `lstsq` of that model",
            least_squares(lambda: [z[:-1], z[:-1] * u[:-1, None]], z[1:]),
        )

    return job


def command(n, folder):
    path = write_log(folder / "log.csv", 10_000 * n)
    options = "--input", "u", "--output", "y", "--out", folder / "model.npz"
    return (
        "The process `identify arx`, 10,000 samples",
        process("-m", "blockloop", "identify", "arx", path, *options),
        "importing pandas and matplotlib",
        process("-c", "import pandas, matplotlib.figure"),
    )


def training_job(title, grown):
    def job(n, folder):
        from stable_baselines3 import DDPG

        d = bl.load("pendulum_swing_up")
        settings = {"updates": 250, "batch": 128} | grown(n)
        layers = {"net_arch": settings.get("actor_sizes", [64, 64])}

        def peer():
            options = {
                "batch_size": settings["batch"],
                "policy_kwargs": layers,
                "gradient_steps": 2,
            }
            DDPG("MlpPolicy", learning.DiagramEnv(d), learning_starts=0, **options).learn(
                settings["updates"] // 2
            )

        return title, lambda: learning.train(d, **settings), "Stable-Baselines3", peer

    return job


def wider(n):
    return dict.fromkeys(("actor_sizes", "critic_sizes"), [round(64 * n**0.5)] * 2)


FORMULAS = [f"{f}(x[{i}])" for f in ("sin", "cos", "tanh") for i in range(4)]
JOBS = {
    "log": log,
    "linear": arx_job("Linear ARX fit", 10_000),
    "additive": arx_job("Additive ARX fit", 10_000, kernel="additive"),
    "refined": arx_job("Refined additive ARX fit", 1000, kernel="additive", refine=True),
    "free_run": free_run,
    "polynomial": koopman_job("polynomial", "polynomial"),
    "formulas": koopman_job("12 formulas", FORMULAS),
    "command": command,
    "updates": training_job("DDPG, 250 updates", lambda n: {"updates": 250 * n}),
    "weights": training_job("DDPG, layers of 4,096 weights", wider),
}


def main(names=()):
    rows = []
    for name in names or JOBS:
        figures = []
        for size in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                title, ours, baseline, theirs = JOBS[name](size, Path(folder))
                mine, other = best_times(ours, theirs, repeats=2)
            figures += [mine * 1e3, mine / other]
        rows.append((title, baseline, *figures))
    columns = "Baseline", "ms", "Ratio", "× 10, ms", "× 10, ratio"
    row = table("Fitting and training", "Job", *columns)
    for cells in sorted(rows, key=lambda cells: -max(cells[3], cells[5])):
        row(*cells)


if __name__ == "__main__":
    main(sys.argv[1:])
