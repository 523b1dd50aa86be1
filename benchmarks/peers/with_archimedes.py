"""Archimedes. It has no blocks or sample times, so the loop is written out and scanned.

The scanned step is scalar expressions (SX), which CasADi interprets. The `_jit` cases have CasADi
build it with the C compiler.
"""

import contextlib
import tempfile

import archimedes as arc
import numpy as np

from . import equations as eq
from . import harness


def array(values, like):
    return np.array(values, like=like)


def fly(x, command):
    command = list(command)
    return eq.rk4(lambda t, x: array(eq.derivative(x, command), x), 0, x)


def scanned(body, start, count, jit):
    body = arc.compile(body, kind="SX", jit=jit)
    whole = arc.compile(lambda x: arc.scan(body, x, np.arange(float(count))), kind="MX")
    return lambda: whole(start)[1]


def quadrotor(steps, jit=False):
    attitude = arc.compile(lambda x, wanted: array(eq.attitude_loop(x, wanted, np), x), kind="SX")
    plant = arc.compile(fly, kind="SX")

    # A whole period of the slower loop, so that each controller runs only when it is due.
    def period(x, number):
        t = number * (eq.POSITION_TICKS * eq.STEP)
        wanted, rows = array(eq.position_loop(t, x, xp=np), x), []
        for tick in range(eq.POSITION_TICKS):
            if tick % eq.ATTITUDE_TICKS == 0:
                command = attitude(x, wanted)
            rows.append(x[:3])
            x = plant(x, command)
        return x, np.hstack(rows)

    run = scanned(period, np.array(eq.START), steps // eq.POSITION_TICKS, jit)
    return lambda: run().reshape(-1, 3)


def chain(steps, count, jit=False):
    rates = np.array(eq.lag_rates(count))

    def slope(t, x):
        return rates * (np.hstack([np.sin(2 * np.pi * t), x[:-1]]) - x)

    def step(x, tick):
        return eq.rk4(slope, tick * eq.STEP, x), np.hstack([x[i] for i in eq.WATCHED])

    return scanned(step, np.ones(count), steps, jit)


def quadrotor_jit(steps):
    return quadrotor(steps, jit=True)


def chain_jit(steps, count):
    return chain(steps, count, jit=True)


def stepped(steps):
    plant = arc.compile(fly, kind="SX", buffered=True)

    # A call costs more than these controllers do as plain Python.
    def run():
        x = np.array(eq.START)
        for tick in range(steps):
            if tick % eq.POSITION_TICKS == 0:
                wanted = eq.position_loop(tick * eq.STEP, x.tolist())
            if tick % eq.ATTITUDE_TICKS == 0:
                command = np.array(eq.attitude_loop(x.tolist(), wanted))
            x = plant(x, command)
        return [x[:3]]

    return run


if __name__ == "__main__":
    cases = quadrotor, chain, quadrotor_jit, chain_jit, stepped
    # CasADi writes its C files into the working directory.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        harness.main("archimedes", *cases, compiles_on_first_run=True)
