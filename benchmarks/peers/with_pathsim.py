"""PathSim: RK4, with the controllers as scheduled events."""

import numpy as np
from pathsim import Connection, Simulation, blocks
from pathsim.solvers import RK4

from . import equations as eq
from . import harness


def simulation_of(parts, wires):
    return Simulation(parts, wires, dt=eq.STEP, Solver=RK4, log=False)


def build_quadrotor():
    period = eq.POSITION_TICKS * eq.STEP

    # During an event the simulation's clock is still one step behind.
    def steer(*x):
        return eq.position_loop(round(simulation.time / period) * period, x)

    plant = blocks.ODE(
        lambda x, u, t: np.array(eq.derivative(x.tolist(), u.tolist())), np.array(eq.START)
    )
    outer = blocks.Wrapper(steer, period)
    inner = blocks.Wrapper(lambda *u: eq.attitude_loop(u, u[13:]), eq.ATTITUDE_TICKS * eq.STEP)
    # A port holds one number, and each costs time, so only those that are read are wired.
    wires = [
        Connection(plant[:10], outer[:10]),
        Connection(plant[6:13], inner[6:13]),
        Connection(outer[:3], inner[13:16]),
        Connection(inner[:4], plant[:4]),
    ]
    simulation = simulation_of([plant, outer, inner], wires)
    return simulation, plant


def runner(simulation, scope, steps):
    def run():
        simulation.run(steps * eq.STEP, reset=True, adaptive=False)
        return scope.read()[1].T

    return run


def quadrotor(steps):
    (simulation, plant), scope = build_quadrotor(), blocks.Scope()
    simulation.add_block(scope)
    simulation.add_connection(Connection(plant[:3], scope[:3]))
    return runner(simulation, scope, steps)


def chain(steps, count):
    source, scope = blocks.SinusoidalSource(), blocks.Scope()
    parts, wires, lags = [source, scope], [], []
    for rate in eq.lag_rates(count):
        error, gain, lag = blocks.Adder("+-"), blocks.Amplifier(rate), blocks.Integrator(1.0)
        parts += [error, gain, lag]
        wires += [Connection(source, error[0]), Connection(lag, error[1])]
        wires += [Connection(error, gain), Connection(gain, lag)]
        lags.append(source := lag)
    wires += [Connection(lags[i], scope[n]) for n, i in enumerate(eq.WATCHED)]
    return runner(simulation_of(parts, wires), scope, steps)


def stepped(steps):
    simulation, plant = build_quadrotor()

    def run():
        # Only `run` handles the events of time 0.
        simulation.run(eq.STEP, reset=True, adaptive=False)
        for _ in range(steps - 1):
            simulation.timestep(adaptive=False)
        return [plant.outputs.to_array()[:3]]

    return run


if __name__ == "__main__":
    harness.main("pathsim", quadrotor, chain, stepped)
