"""The stiff problems that are timed. Their twins for the peers are in `c/stiff.c`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import blockloop as bl
from blockloop import blocks


def ode(derivative, start, **options):
    class System(bl.Block):
        inputs = ()

        def initial_state(self):
            return np.array(start, dtype=float)

        def derivative(self, t, x):
            return derivative(x)

    d = bl.Diagram(record=["x"], **options)
    d.add("x", System())
    return d


def robertson(y):
    a, b, c = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return np.array([b - a, a - b - c, c])


def hires(y):
    bound = 280 * y[5] * y[7]
    return np.array(
        [
            -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
            1.71 * y[0] - 8.75 * y[1],
            -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
            8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
            -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
            -bound + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
            bound - 1.81 * y[6],
            1.81 * y[6] - bound,
        ]
    )


def van_der_pol(y):
    return np.array([y[1], 1000 * (1 - y[0] ** 2) * y[1] - y[0]])


def reaction_and_diffusion(y):
    """The Brusselator: all of u, then all of v."""
    cells = len(y) // 2

    def spread(values, edge):
        padded = np.concatenate([[edge], values, [edge]])
        return (cells + 1) ** 2 / 50 * (padded[:-2] - 2 * values + padded[2:])

    u, v = y[:cells], y[cells:]
    made = u * u * v
    return np.concatenate([1 + made - 4 * u + spread(u, 1.0), 3 * u - made + spread(v, 3.0)])


def motor():
    """Its current settles in a microsecond. The states are that and the speed."""
    R, L, K, inertia, drag = 4, 2.75e-6, 0.0274, 3.2e-6, 3.5e-6
    A = [[-R / L, -K / L], [K / inertia, -drag / inertia]]
    d = bl.Diagram(record=["x"])
    d.add("wanted", blocks.Sine(100, 2))
    d.add("error", blocks.Sum("+-"), ["wanted", "x[1]"])
    d.add("voltage", blocks.PID(0.05, 2, sample_time="1 ms"), "error")
    d.add("x", blocks.StateSpace(A, [1 / L, 0], np.eye(2)), "voltage")
    return d


@dataclass(frozen=True)
class Problem:
    build: Callable[[], bl.Diagram]
    macro: str
    start: np.ndarray
    step: float
    absolute: float | None
    """blockloop's `absolute_tolerance` over its `tolerance`. The peers try several."""
    ticks: int = 1
    order: Any = ...
    """The states in the order that C has them."""


def one_tick(derivative, macro, start, stop, absolute, order=...):
    start = np.array(start, dtype=float)
    return Problem(lambda: ode(derivative, start), macro, start, stop, absolute, order=order)


def brusselator(states):
    cells = states // 2
    u = 1 + np.sin(2 * np.pi * np.arange(1, cells + 1) / (cells + 1))
    start, order = np.append(u, np.full(cells, 3.0)), np.arange(states).reshape(2, -1).T.ravel()
    return one_tick(reaction_and_diffusion, "BRUSSELATOR", start, 10, None, order)


PROBLEMS = {
    "Robertson": one_tick(robertson, "ROBERTSON", [1, 0, 0], 1e11, 1e-6),
    "HIRES": one_tick(hires, "HIRES", [1, 0, 0, 0, 0, 0, 0, 0.0057], 321.8122, 1e-3),
    "van der Pol": one_tick(van_der_pol, "VAN_DER_POL", [2, 0], 2000, 1),
    "Brusselator": brusselator(1000),
    "motor": Problem(motor, "MOTOR", np.zeros(2), 1e-3, None, ticks=1000),
}
