"""The multirate scheduler and the integrators, in numba. They know nothing of any one diagram.

Run as a script, this prints their LLVM IR. `jit` keeps that and links it with each diagram's code,
which supplies the four external functions. So a step has no call left in it, and a run needs
no `import numba`.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numba
from numba.types import CPointer, ExternalFunction, float64, int64, void

FRESH, LAST = 1, 2
_floats = CPointer(float64)

# Each starts with: the run's memory, the constant tables, and the continuous state.
outputs = ExternalFunction("outputs", void(_floats, _floats, _floats, _floats, int64, int64))
update = ExternalFunction("update", void(_floats, _floats, _floats, int64))
derivative = ExternalFunction(
    "derivative", void(_floats, _floats, _floats, _floats, int64, float64)
)
failed = ExternalFunction("failed", int64(_floats))

_inlined: Callable[[Callable[..., None]], Any] = numba.njit(inline="always", error_model="numpy")


@_inlined
def euler(memory: Any, tables: Any, x: Any, work: Any, size: int, tick: int, h: float) -> None:
    _, slope, _ = work
    derivative(memory, tables, x, slope, tick, 0.0)
    for i in range(size):
        x[i] += h * slope[i]


@_inlined
def heun(memory: Any, tables: Any, x: Any, work: Any, size: int, tick: int, h: float) -> None:
    probe, slope, total = work
    derivative(memory, tables, x, total, tick, 0.0)
    for i in range(size):
        probe[i] = x[i] + h * total[i]
    derivative(memory, tables, probe, slope, tick, 1.0)
    for i in range(size):
        x[i] += h / 2 * (total[i] + slope[i])


@_inlined
def rk4(memory: Any, tables: Any, x: Any, work: Any, size: int, tick: int, h: float) -> None:
    probe, slope, total = work
    derivative(memory, tables, x, total, tick, 0.0)
    for i in range(size):
        probe[i] = x[i] + h / 2 * total[i]
    derivative(memory, tables, probe, slope, tick, 0.5)
    for i in range(size):
        total[i] += 2 * slope[i]
        probe[i] = x[i] + h / 2 * slope[i]
    derivative(memory, tables, probe, slope, tick, 0.5)
    for i in range(size):
        total[i] += 2 * slope[i]
        probe[i] = x[i] + h * slope[i]
    derivative(memory, tables, probe, slope, tick, 1.0)
    for i in range(size):
        x[i] += h / 6 * (total[i] + slope[i])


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
        size: int,
        h: float,
        tick: int,
        until: int,
        flags: int,
    ) -> int:
        due, events = flags & FRESH, flags & FRESH
        while True:
            if due:
                outputs(
                    memory, tables, x, rows, tick, events | (flags & LAST if tick == until else 0)
                )
            if tick == until or failed(memory):
                return tick
            update(memory, tables, x, tick)
            solver(memory, tables, x, (probe, slope, total), size, tick, h)
            tick, due, events = tick + 1, 1, 0

    signature = int64(*[_floats] * 7, int64, float64, int64, int64, int64)
    return numba.cfunc(signature, error_model="numpy")(run)


if __name__ == "__main__":
    for external in (outputs, update, derivative, failed):
        # numba links what it compiles, though nothing runs here.
        llvmlite.binding.add_symbol(external.symbol, 1)
    compiled = {solver.__name__: scheduler(solver) for solver in (euler, heun, rk4)}
    print(json.dumps({name: [f.native_name, f.inspect_llvm()] for name, f in compiled.items()}))
