"""Checks a GPU against the CPU, and times it against JAX: `python benchmarks/gpu.py [RUNS]`.

It needs a card, CuPy, and JAX with its CUDA support.
"""

import os
import sys

import numpy as np
from models import quadrotor
from peers import equations
from timing import best_times, table

import blockloop as bl
from blockloop.analysis.sweep import Sweeper

STEPS = 20_000
TOLERANCES = {"float64": 1e-9, "float32": 1e-2}
"""In metres, at the end of a flight."""


def gains(runs):
    return np.linspace(2, 6, runs)


def in_blockloop(runs, **options):
    """A function that flies all runs, and returns their last positions on the host."""
    sweeper = Sweeper(quadrotor(), {}, "last", stop=f"{STEPS} ms", **options)
    cases = sweeper.cases({"position_kp": gains(runs)}, False, None)
    return lambda: sweeper.run(cases)["plant.position"]


def in_jax(runs, dtype):
    """The same, with a loop for each rate, so that no controller runs more often than it must."""
    # JAX would otherwise take most of the card's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    fast, slow = equations.ATTITUDE_TICKS, equations.POSITION_TICKS

    def attitude_period(x, wanted):
        command = equations.attitude_loop(x, wanted, jnp)

        def slope(t, x):
            return jnp.stack(equations.derivative(x, command))

        return jax.lax.fori_loop(0, fast, lambda _, x: equations.rk4(slope, 0, x), x)

    @jax.jit
    def fly(kp):
        def position_period(number, x):
            t = jnp.asarray(number * (slow * equations.STEP), dtype)
            wanted = equations.position_loop(t, x, kp, jnp)
            return jax.lax.fori_loop(0, slow // fast, lambda _, x: attitude_period(x, wanted), x)

        start = jnp.tile(jnp.array(equations.START, dtype)[:, None], (1, runs))
        return jax.lax.fori_loop(0, STEPS // slow, position_period, start)[:3].T

    return lambda: np.asarray(fly(gains(runs).astype(dtype))), jax.default_backend()


def check_random_flights():
    d, options = bl.load("quadrotor_excitation"), {"runs": 256, "stop": 1, "record": "state"}
    cpu = bl.sweep(d, **options)
    for dtype, tolerance in TOLERANCES.items():
        gpu = bl.sweep(d, device="cuda", dtype=dtype, **options)
        np.testing.assert_allclose(gpu.rows, cpu.rows, rtol=0, atol=tolerance)
        assert gpu.causes == cpu.causes
    print("Random flights agree with the CPU's.")


def main(runs=1 << 20):
    check_random_flights()
    picked = np.linspace(0, runs - 1, 64).astype(int)
    values = {"position_kp": gains(runs)[picked]}
    cpu = bl.sweep(quadrotor(), values, keep="last", stop=f"{STEPS} ms")["plant.position"]
    columns = "Steps/s", "Off the CPU, m", "JAX on", "Its steps/s", "Off the CPU, m", "Ratio"
    row = table(f"{runs:,} flights of {STEPS:,} steps", "Precision", *columns)
    for dtype, tolerance in TOLERANCES.items():
        ours, (theirs, backend) = (
            in_blockloop(runs, device="cuda", dtype=dtype),
            in_jax(runs, dtype),
        )
        # These first calls compile, too.
        errors = [abs(job()[picked] - cpu).max() for job in (ours, theirs)]
        rates = [runs * STEPS / seconds for seconds in best_times(ours, theirs, repeats=2)]
        own, other = ([f"{rates[i]:.2e}", f"{errors[i]:.1e}"] for i in (0, 1))
        row(dtype, *own, backend, *other, rates[0] / rates[1])
        assert errors[0] < tolerance, "the GPU's flights differ from the CPU's"


if __name__ == "__main__":
    try:
        main(*map(int, sys.argv[1:]))
    except (bl.DiagramError, ImportError) as error:
        sys.exit(f"error: {error}")
