"""The multirate scheduler and the integrators, in numba. They know nothing of any one diagram.

Run as a script, this prints their LLVM IR. `jit` keeps that and links it with each diagram's code,
which supplies the external functions. So a step has no call left in it, and a run needs no
`import numba`.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numba
from numba.types import CPointer, ExternalFunction, float64, int64

FRESH, LAST = 1, 2
_floats = CPointer(float64)
_run = _floats, _floats, _floats
"""A run's memory, the constant tables, and the continuous state."""

# numba has no true void, so those without a result return 0.
outputs = ExternalFunction("outputs", int64(*_run, _floats, int64, int64))
update = ExternalFunction("update", int64(*_run, int64))
derivative = ExternalFunction("derivative", int64(*_run, _floats, int64, float64))
failed = ExternalFunction("failed", int64(_floats))
add_scaled = ExternalFunction("add_scaled", int64(_floats, _floats, float64, _floats))
"""add_scaled(y, a, h, b) is y = a + h b, over a state vector."""
add_two = ExternalFunction("add_two", int64(_floats, float64, *[_floats] * 2))
"""add_two(y, h, a, b) is y += h (a + b)."""
add_four = ExternalFunction("add_four", int64(_floats, float64, *[_floats] * 4))
"""add_four(y, h, a, b, c, d) is y += h (a + 2b + 2c + d)."""

_inlined: Callable[[Callable[..., None]], Any] = numba.njit(inline="always", error_model="numpy")


@_inlined
def euler(memory: Any, tables: Any, x: Any, work: Any, tick: int, h: float) -> None:
    k1 = work[1]
    derivative(memory, tables, x, k1, tick, 0.0)
    add_scaled(x, x, h, k1)


@_inlined
def heun(memory: Any, tables: Any, x: Any, work: Any, tick: int, h: float) -> None:
    probe, k1, k2, _, _ = work
    derivative(memory, tables, x, k1, tick, 0.0)
    add_scaled(probe, x, h, k1)
    derivative(memory, tables, probe, k2, tick, 1.0)
    add_two(x, h / 2, k1, k2)


@_inlined
def rk4(memory: Any, tables: Any, x: Any, work: Any, tick: int, h: float) -> None:
    probe, k1, k2, k3, k4 = work
    derivative(memory, tables, x, k1, tick, 0.0)
    add_scaled(probe, x, h / 2, k1)
    derivative(memory, tables, probe, k2, tick, 0.5)
    add_scaled(probe, x, h / 2, k2)
    derivative(memory, tables, probe, k3, tick, 0.5)
    add_scaled(probe, x, h, k3)
    derivative(memory, tables, probe, k4, tick, 1.0)
    add_four(x, h / 6, k1, k2, k3, k4)


def scheduler(solver: Any) -> Any:
    """Runs from `tick` until the outputs of tick `until` are computed. Returns the tick reached.

    With FRESH in `flags` the first tick's outputs are computed too; with LAST the final tick is
    recorded in any case.
    """

    def run(
        memory: Any,
        tables: Any,
        x: Any,
        rows: Any,
        probe: Any,
        k1: Any,
        k2: Any,
        k3: Any,
        k4: Any,
        h: float,
        tick: int,
        until: int,
        flags: int,
    ) -> int:
        due, events = flags & FRESH, flags & FRESH
        while True:
            if due:
                last = flags & LAST if tick == until else 0
                outputs(memory, tables, x, rows, tick, events | last)
            if tick == until or failed(memory):
                return tick
            update(memory, tables, x, tick)
            solver(memory, tables, x, (probe, k1, k2, k3, k4), tick, h)
            tick, due, events = tick + 1, 1, 0

    signature = int64(*[_floats] * 9, float64, int64, int64, int64)
    return numba.cfunc(signature, error_model="numpy")(run)


if __name__ == "__main__":
    for external in (outputs, update, derivative, failed, add_scaled, add_two, add_four):
        # numba links what it compiles, though nothing runs here.
        llvmlite.binding.add_symbol(external.symbol, 1)
    compiled = {solver.__name__: scheduler(solver) for solver in (euler, heun, rk4)}
    kernels = {
        name: [function.native_name, function.inspect_llvm().replace("noinline", "nounwind")]
        for name, function in compiled.items()
    }
    print(json.dumps(kernels))
