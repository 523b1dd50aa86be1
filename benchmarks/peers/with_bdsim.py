"""bdsim. It has only SciPy's adaptive solvers, so RK23 is held to a fixed step.

Holds that tick together all see the values from before the tick, so the attitude loop gets each
output of the position loop one sample late.
"""

import bdsim
import numpy as np

from . import equations as eq
from . import harness


def new_diagram():
    simulator = bdsim.BDSim(sysargs=False, graphics=False, progress=False, quiet=True, banner=False)
    return simulator, simulator.blockdiagram()


def runner(simulator, diagram, steps, columns):
    diagram.compile(verbose=False)
    # Tolerances this loose never shorten a step.
    fixed = {"first_step": eq.STEP, "max_step": eq.STEP, "rtol": 1e3, "atol": 1e3}

    def run():
        result = simulator.run(
            diagram, steps * eq.STEP, solver="RK23", solver_args=fixed, check=False
        )
        rows = np.searchsorted(result.t, (np.arange(steps + 1) - 1e-6) * eq.STEP)
        return result.x[rows][:, columns]

    return run


def quadrotor(steps):
    simulator, d = new_diagram()
    plant = d.INTEGRATOR(x0=np.array(eq.START))
    slope = d.FUNCTION(lambda x, u: np.array(eq.derivative(x.tolist(), u.tolist())), nin=2)
    outer = d.FUNCTION(lambda t, x: np.array(eq.position_loop(t, x.tolist())), nin=2)
    inner = d.FUNCTION(lambda x, u: np.array(eq.attitude_loop(x.tolist(), u.tolist())), nin=2)
    # A clock does not tick at time 0.
    wanted = d.ZOH(d.clock(eq.POSITION_TICKS * eq.STEP), x0=eq.position_loop(0, eq.START))
    command = d.ZOH(d.clock(eq.ATTITUDE_TICKS * eq.STEP), x0=eq.HOVER)
    d.connect(d.TIME(), outer[0])
    d.connect(plant, outer[1], inner[0], slope[0])
    d.connect(outer, wanted)
    d.connect(wanted, inner[1])
    d.connect(inner, command)
    d.connect(command, slope[1])
    d.connect(slope, plant)
    return runner(simulator, d, steps, [0, 1, 2])


def chain(steps, count):
    simulator, d = new_diagram()
    source = d.WAVEFORM("sine", freq=1)
    for rate in eq.lag_rates(count):
        error, gain, lag = d.SUM("+-"), d.GAIN(rate), d.INTEGRATOR(x0=1)
        d.connect(source, error[0])
        d.connect(lag, error[1])
        d.connect(error, gain)
        d.connect(gain, lag)
        source = lag
    return runner(simulator, d, steps, list(eq.WATCHED))


if __name__ == "__main__":
    harness.main("bdsim", quadrotor, chain)
