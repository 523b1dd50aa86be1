"""The loop over the ticks, compiled by numba around one solver. It knows nothing of any diagram.

Run as a script with the path of `numerics/solvers.py` and a solver's name, this prints the LLVM
IR. `jit` keeps that and links it with each diagram's code, which supplies the external functions.
So a step has no call left in it, and a run needs no `import numba`.
"""

from __future__ import annotations

import json
import runpy
import sys
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import llvmlite.ir
import numba
from numba.core import cgutils
from numba.core.typing import signature
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr
from numba.extending import lower_builtin
from numba.types import BoundFunction, CPointer, ExternalFunction, float64, int64, none

FRESH, LAST, DUE = 1, 2, 4
"""As in `schedule.py`, which a script cannot import."""
_floats = CPointer(float64)
_run = _floats, _floats, _floats
"""A run's memory, the constant tables, and the continuous state."""

# numba has no true void, so those without a result return 0.
outputs = ExternalFunction("outputs", int64(*_run, _floats, int64, int64))
update = ExternalFunction("update", int64(*_run, int64))
failed = ExternalFunction("failed", int64(_floats))
doubted = ExternalFunction("doubted", int64(*_run, _floats, _floats, int64))


class System(NamedTuple):
    """Stands for the solvers' `System`. Each method is the external function of that name."""

    memory: Any
    tables: Any
    tick: int


_system = numba.types.NamedTuple((_floats, _floats, int64), System)


def _declare_method(name: str) -> None:
    """Compile `system.name(*args)` as a call of `name(memory, tables, tick, *args)`."""

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = name

        def generic(self, args: Any, keywords: Any) -> Any:
            return signature(none, *args, recvr=self.this)

    class Lookup(AttributeTemplate):  # type: ignore[misc]
        key = _system

        def generic_resolve(self, system: Any, attribute: str) -> Any:
            return BoundFunction(Typing, system) if attribute == name else None

    def call(context: Any, builder: Any, _: Any, args: Any) -> Any:
        values = [*cgutils.unpack_tuple(builder, args[0]), *args[1:]]
        kind = llvmlite.ir.FunctionType(llvmlite.ir.IntType(64), [value.type for value in values])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)
        return context.get_dummy_value()

    infer_getattr(Lookup)
    lower_builtin(name, _system, numba.types.VarArg(numba.types.Any))(call)


def scheduler(solver: Any) -> Any:
    """Runs from `tick` until the outputs of tick `until` are computed. Returns the tick reached.

    With FRESH or DUE in `flags` the first tick's outputs are computed too; with LAST the final tick
    is recorded in any case. It stops after a step that is doubted, with the state before it in
    `kept`.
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
        kept: Any,
        h: float,
        tick: int,
        until: int,
        flags: int,
    ) -> int:
        due, events = flags & (FRESH | DUE), flags & FRESH
        while True:
            if due:
                last = flags & LAST if tick == until else 0
                outputs(memory, tables, x, rows, tick, events | last)
            if tick == until or failed(memory):
                return tick
            update(memory, tables, x, tick)
            solver(System(memory, tables, tick), x, (probe, k1, k2, k3, k4), h)
            if doubted(memory, tables, x, probe, kept, tick):
                return tick
            tick, due, events = tick + 1, 1, 0

    types = int64(*[_floats] * 10, float64, int64, int64, int64)
    return numba.cfunc(types, error_model="numpy")(run)


def _tidied(source: str) -> str:
    """numba's IR without its tuples, which would hide from LLVM where the pointers lead."""
    module = llvm.parse_assembly(source.replace("noinline", "nounwind"))
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    machine = llvm.Target.from_default_triple().create_target_machine()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return str(module)


def main(path: str, solver: str) -> None:
    # Not imported: that would load the whole package.
    solvers = runpy.run_path(path)
    methods = [name for name in vars(solvers["System"]) if not name.startswith("_")]
    for name in methods:
        _declare_method(name)
    for name in (outputs.symbol, update.symbol, failed.symbol, doubted.symbol, *methods):
        # numba links what it compiles, though nothing runs here.
        llvm.add_symbol(name, 1)
    loop = scheduler(numba.njit(inline="always", error_model="numpy")(solvers["SOLVERS"][solver]))
    print(json.dumps([loop.native_name, _tidied(loop.inspect_llvm())]))


if __name__ == "__main__":
    main(*sys.argv[1:])
