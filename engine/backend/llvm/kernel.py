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
add_and_tally = ExternalFunction("add_and_tally", int64(_floats, _floats, float64, *[_floats] * 2))
"""add_and_tally(y, a, h, b, s) is that and s += 2 b, in one pass over memory."""
add_scaled_sum = ExternalFunction("add_scaled_sum", int64(_floats, float64, _floats, _floats))
"""add_scaled_sum(y, h, a, b) is y += h (a + b)."""

_inlined: Callable[[Callable[..., None]], Any] = numba.njit(inline="always", error_model="numpy")


@_inlined
def euler(memory: Any, tables: Any, x: Any, work: Any, tick: int, h: float) -> None:
    _, slope, _ = work
    derivative(memory, tables, x, slope, tick, 0.0)
    add_scaled(x, x, h, slope)


@_inlined
def heun(memory: Any, tables: Any, x: Any, work: Any, tick: int, h: float) -> None:
    probe, slope, total = work
    derivative(memory, tables, x, total, tick, 0.0)
    add_scaled(probe, x, h, total)
    derivative(memory, tables, probe, slope, tick, 1.0)
    add_scaled_sum(x, h / 2, total, slope)


@_inlined
def rk4(memory: Any, tables: Any, x: Any, work: Any, tick: int, h: float) -> None:
    probe, slope, total = work
    derivative(memory, tables, x, total, tick, 0.0)
    add_scaled(probe, x, h / 2, total)
    derivative(memory, tables, probe, slope, tick, 0.5)
    add_and_tally(probe, x, h / 2, slope, total)
    derivative(memory, tables, probe, slope, tick, 0.5)
    add_and_tally(probe, x, h, slope, total)
    derivative(memory, tables, probe, slope, tick, 1.0)
    add_scaled_sum(x, h / 6, total, slope)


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
        slope: Any,
        total: Any,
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
            solver(memory, tables, x, (probe, slope, total), tick, h)
            tick, due, events = tick + 1, 1, 0

    signature = int64(*[_floats] * 7, float64, int64, int64, int64)
    return numba.cfunc(signature, error_model="numpy")(run)


if __name__ == "__main__":
    for external in (
        outputs,
        update,
        derivative,
        failed,
        add_scaled,
        add_and_tally,
        add_scaled_sum,
    ):
        # numba links what it compiles, though nothing runs here.
        llvmlite.binding.add_symbol(external.symbol, 1)
    compiled = {solver.__name__: scheduler(solver) for solver in (euler, heun, rk4)}
    kernels = {
        name: [function.native_name, function.inspect_llvm().replace("noinline", "nounwind")]
        for name, function in compiled.items()
    }
    print(json.dumps(kernels))
