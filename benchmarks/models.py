"""The diagrams that are timed. Each has a hand-written twin in `c/`, which takes RK4 steps too."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import blockloop as bl
from blockloop import blocks


def quadrotor():
    d = bl.load("quadrotor_pd")
    d.entries = {k: e for k, e in d.entries.items() if not isinstance(e.block, blocks.Scope)}
    d.record, d.solver = ["plant.position"], "rk4"
    return d


def chain(count):
    d = bl.Diagram(step="1 ms", solver="rk4", record=[f"lag{count - 1}"])
    source = d.add("sine", blocks.Sine())
    for i in range(count):
        d.add(f"error{i}", blocks.Sum("+-"), [source, f"lag{i}"])
        d.add(f"rate{i}", blocks.Gain(100 + i % 7), f"error{i}")
        source = d.add(f"lag{i}", blocks.Integrator(1), f"rate{i}")
    return d


def van_der_pol():
    d = bl.Diagram(step="1 ms", solver="rk4", record=["x"])
    d.add("a", blocks.Expression("2 * (1 - x**2) * v - x"), {"x": "x", "v": "v"})
    d.add("v", blocks.Integrator(), "a")
    d.add("x", blocks.Integrator(2), "v")
    return d


class DoublePendulum(bl.Block):
    def initial_state(self):
        return np.array([1, 0.5, 0, 0])

    def derivative(self, t, x, torque):
        s, c = np.sin(x[0] - x[1]), np.cos(x[0] - x[1])
        upper = torque - x[3] ** 2 * s - 2 * 9.81 * np.sin(x[0]) - x[2]
        lower = x[2] ** 2 * s - 9.81 * np.sin(x[1]) - x[3]
        determinant = 2 - c * c
        return np.array(
            [*x[2:], (upper - c * lower) / determinant, (2 * lower - c * upper) / determinant]
        )


def double_pendulum():
    d = bl.Diagram(step="1 ms", solver="rk4", record=["arm[0]"])
    d.add("torque", blocks.Sine(5, 0.5))
    d.add("arm", DoublePendulum(), "torque")
    return d


def servo():
    d = bl.Diagram(step="1 ms", solver="rk4", record=["motor[1]"])
    d.add("wanted", blocks.Pulse(2, amplitude=100))
    d.add("speed_error", blocks.Sum("+-"), ["wanted", "motor[1]"])
    d.add("current", blocks.PID(0.5, 2, lower=-5, upper=5, sample_time="10 ms"), "speed_error")
    d.add("current_error", blocks.Sum("+-"), ["current", "motor[0]"])
    d.add("voltage", blocks.PID(2, 200, lower=-24, upper=24, sample_time="2 ms"), "current_error")
    d.add("motor", blocks.StateSpace([[-100, -5], [50, -0.1]], [100, 0], np.eye(2)), "voltage")
    return d


def state_space(count):
    i, j = np.indices((count, count))
    A = np.cos(1 + i + 2.0 * j * j) / count - 2 * np.eye(count)
    d = bl.Diagram(step="1 ms", solver="rk4", record=["system"])
    d.add("sine", blocks.Sine())
    d.add("system", blocks.StateSpace(A, np.ones(count), np.eye(count)[0]), "sine")
    return d


@dataclass(frozen=True)
class Workload:
    build: Callable[[], bl.Diagram]
    source: str
    steps: int
    swept: str
    """A parameter for batches to vary, and below it its value."""
    value: float
    size: int | None = None


WORKLOADS = {
    "quadrotor": Workload(quadrotor, "quadrotor.c", 500_000, "attitude_kp", 5),
    **{
        f"chain of {n}": Workload(
            partial(chain, n), "chain.c", 30_000_000 // n, "sine.frequency", 1, n
        )
        for n in (50, 500, 5000)
    },
    "van der Pol": Workload(van_der_pol, "van_der_pol.c", 2_000_000, "x.initial", 2),
    "double pendulum": Workload(
        double_pendulum, "double_pendulum.c", 500_000, "torque.amplitude", 5
    ),
    "servo": Workload(servo, "servo.c", 2_000_000, "current.kp", 0.5),
    **{
        f"state space of {n}": Workload(
            partial(state_space, n), "state_space.c", 5_000_000 // n, "sine.frequency", 1, n
        )
        for n in (10, 100)
    },
}
