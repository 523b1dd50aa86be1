"""python-control. It has no fixed-step solver and cannot mix sample times.

So the quadrotor is one discrete system with RK4 written out. The chain is linear: its blocks are
merged into one state space, which `forced_response` steps by a matrix exponential.
"""

import control as ct
import numpy as np

from . import equations as eq
from . import harness

START = np.array(eq.START + eq.LEVEL + eq.HOVER)


def update(t, state, u, parameters):
    tick, values = round(t / eq.STEP), state.tolist()
    x, wanted, command = values[:17], values[17:20], values[20:]
    if tick % eq.POSITION_TICKS == 0:
        wanted = eq.position_loop(t, x)
    if tick % eq.ATTITUDE_TICKS == 0:
        command = eq.attitude_loop(x, wanted)
    x = eq.rk4(lambda t, x: np.array(eq.derivative(x.tolist(), command)), t, state[:17])
    return np.array(x.tolist() + wanted + command)


def build_quadrotor():
    sizes = {"inputs": 0, "outputs": 3, "states": len(START)}
    return ct.nlsys(update, lambda t, x, u, parameters: x[:3], dt=eq.STEP, **sizes)


def quadrotor(steps):
    system, times = build_quadrotor(), np.arange(steps + 1) * eq.STEP
    return lambda: ct.input_output_response(system, times, 0, START).outputs.T


def in_series(systems):
    """By halves, since each product copies its matrices."""
    if len(systems) == 1:
        return systems[0]
    middle = len(systems) // 2
    return ct.series(in_series(systems[:middle]), in_series(systems[middle:]))


def chain(steps, count):
    integrator = ct.ss(0, 1, 1, 0)
    system = in_series([ct.feedback(integrator * rate) for rate in eq.lag_rates(count)])
    times = np.arange(steps + 1) * eq.STEP

    def run():
        response = ct.forced_response(system, times, np.sin(2 * np.pi * times), np.ones(count))
        return response.states[list(eq.WATCHED)].T

    return run


def stepped(steps):
    system = build_quadrotor()

    def run():
        x = START
        for tick in range(steps):
            x = system.dynamics(tick * eq.STEP, x, [])
        return [x[:3]]

    return run


if __name__ == "__main__":
    harness.main("control", quadrotor, chain, stepped)
