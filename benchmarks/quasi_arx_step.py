"""A step of the quasi-ARX controller against numba: `python benchmarks/quasi_arx_step.py`."""

import time

import numba
import numpy as np
from quasi_arx_plants import SCORED, STEPS, Plant, closed_loop
from timing import best_times, rerun, table

import blockloop as bl

KNOTS, SIZE = 9, 7


@numba.njit(fastmath=True)
def by_hand(wanted, noise):
    """The additive controller on plant H, with a sparse PΦ and P updated in place."""
    count = (1 + KNOTS * SIZE) * SIZE
    theta, phi, k, P = np.zeros(count), np.zeros(count), np.zeros(count), 0.15 * np.eye(count)
    theta[4], trace = 1.0, 0.15 * count
    y, u = np.zeros(len(wanted) + 4), np.zeros(len(wanted) + 4)
    strengths = np.zeros(1 + KNOTS * SIZE)
    for t in range(3, len(wanted) + 2):
        k[:] = 0.0
        for i in range(count):
            if phi[i] != 0.0:
                for j in range(count):
                    k[j] += phi[i] * P[i, j]
        s = 1 + phi @ k
        theta += k * ((y[t] - phi @ theta) / s)
        trace -= k @ k / s
        drift = 2e-4 if trace < 0.15 * count else 0.0
        trace += drift * count
        for i in range(count):
            factor, row = k[i] / s, P[i]
            for j in range(count):
                row[j] -= factor * k[j]
            row[i] += drift

        y1, y2, y3, y4, u2, u3 = y[t], y[t - 1], y[t - 2], y[t - 3], u[t - 1], u[t - 2]
        psi = np.array([y1, y2, y3, y4, wanted[t - 2], u2, u3])
        strengths[:] = 0.0
        strengths[0] = 1.0
        for i in range(SIZE):
            position = min(max(psi[i] / (3.0 if i < 5 else 3.75) + 1, 0.0), 2.0) * (KNOTS - 1) / 2
            left = min(int(position), KNOTS - 2)
            strengths[1 + i * KNOTS + left] = left + 1 - position
            strengths[2 + i * KNOTS + left] = position - left
        coefficients = strengths @ theta.reshape(-1, SIZE)
        psi[4], b = 0.0, max(coefficients[4], 0.5)
        u1 = b * (wanted[t - 2] - coefficients @ psi) / (b * b + 0.001)
        u1 = u[t] = psi[4] = min(max(u1, -5.0), 5.0)
        phi = np.outer(strengths, psi).ravel()
        y[t + 1] = (
            np.exp(-(y2**2)) * y1 / (1 + u3**2 + y2**2)
            + np.cos(0.5 * (u2**2 + y3**2)) * y2 / (1 + u2**2 + y1**2)
            + np.sin(u1 * y3) * y3 / (1 + u1**2 + y3**2)
            + np.sin(u1 * y2) * y4 / (1 + u2**2 + y2**2)
            + u1
            + noise[t - 2]
        )
    return y[3:-1]


def main():
    run = rerun(bl.Simulation(closed_loop(Plant("H"))))
    wanted = run()["wanted"]
    white = np.sqrt(0.001) * np.random.default_rng(0).normal(size=STEPS + 1)
    jobs = {
        "blockloop": lambda: run()["plant"],
        "numba": lambda: by_hand(wanted, white[1:] + 0.25 * white[:-1]),
    }
    errors = {name: np.mean((job() - wanted)[-SCORED:] ** 2) for name, job in jobs.items()}
    seconds = best_times(*jobs.values(), repeats=15, clock=time.process_time)
    row = table("Quasi-ARX control: one step on plant H", "Code", "µs", "Ratio", "MSE")
    for name, taken in zip(jobs, seconds, strict=True):
        row(name, taken / STEPS * 1e6, taken / seconds[1], errors[name])


if __name__ == "__main__":
    main()
