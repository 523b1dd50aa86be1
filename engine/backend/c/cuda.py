"""A plan as a CUDA kernel, in which each thread is one run."""

from __future__ import annotations

from ...ir.ops import Area
from ..layout import FAULT_CODE, FAULT_POSITION, FAULT_TICK
from ..plan import Plan
from ..schedule import FRESH, LAST, when_recorded
from .branches import is_due
from .functions import RUN_FIELDS, Source, functions
from .text import Dialect, Lines

KERNEL = "simulate"
_OWN_BYTES = 64_000
"""The driver reserves what a thread declares for all that the card can hold, however few run."""
_PRELUDE = """\
#ifdef __cplusplus
#define ENTRY extern "C" __global__
#else
#define ENTRY
#endif
#ifndef INFINITY
#define INFINITY (1.0f / 0.0f)
#endif
#ifndef NAN
#define NAN (0.0f / 0.0f)
#endif
"""
_PARAMETERS = (
    "real *saved, real *rows, long long *faults, const double *seeds, "
    "long long count, long long first, long long until, long long flags"
)


def room(source: Source, dialect: Dialect) -> int:
    """The floats that a run needs beside those it saves. A large `memory` is worked on there."""
    size = source.sizes[Area.MEMORY]
    return size if size * (4 if dialect.single else 8) > _OWN_BYTES else 0


def kernel_source(plan: Plan, dialect: Dialect) -> Source:
    """It runs from the tick `first` to `until`, as the scheduler of `kernel.py` does.

    FRESH in `flags` starts the runs. The last axis of every array is the run, so that neighbouring
    threads read neighbouring addresses. `saved` holds `memory`, then `x`, and then one `room`
    after the other; `faults` holds the header.
    """
    code, source = Lines(dialect), functions(plan, dialect)
    sizes = source.sizes
    code.add(_PRELUDE, f"typedef {dialect.real} real;")
    with code.block("typedef struct", " run;"):
        code.add(*RUN_FIELDS)
    code.add(source.text)
    areas = [("m", sizes[Area.MEMORY], 0), ("x", sizes[Area.X], sizes[Area.MEMORY])]
    with code.block(f"ENTRY void {KERNEL}({_PARAMETERS})"):
        code.add(
            "const long long n = (long long)blockIdx.x * blockDim.x + threadIdx.x;",
            "if (n >= count || faults[n]) return;",
            "run own = {(unsigned long long)first, seeds[n], 0, 0}, *r = &own;",
            f"int events = (int)flags & {FRESH}, due = events;",
            f"real x[{max(sizes[Area.X], 1)}];",
        )
        if size := room(source, dialect):
            code.add(f"real *m = saved + {size + sizes[Area.X]} * count + {size} * n;")
        else:
            code.add(f"real m[{sizes[Area.MEMORY]}];")
        for area, size, offset in areas:
            code.each(size, f"{area}[i] = saved[({offset} + i) * count + n];")
        code.add("if (due) start(r, m, x);")
        with code.block("for (;;)"):
            code.add("const int is_last = r->tick == (unsigned long long)until;")
            with code.block("if (due)"):
                _outputs(code, plan)
            code.add("if (is_last || r->fault) break;", "advance(r, m, x);")
            code.add("if (r->fault) break;", "due = 1;", "events = 0;")
        # Otherwise each address is kept from the load, in registers that the steps need.
        code.add("volatile long long forgotten = count;", "count = forgotten;")
        for area, size, offset in areas:
            code.each(size, f"saved[({offset} + i) * count + n] = {area}[i];")
        header = (FAULT_CODE, "fault"), (FAULT_POSITION, "position"), (FAULT_TICK, "tick")
        code.add(*(f"faults[{slot} * count + n] = (long long)r->{name};" for slot, name in header))
    return source._replace(text=str(code))


def _outputs(code: Lines, plan: Plan) -> None:
    width, every = plan.sizes[Area.ROW], plan.program.settings.record_every
    code.add(
        f"real row[{max(width, 1)}] = {{0}};",
        f"if (is_last) events |= (int)flags & {LAST};",
        "outputs(r, m, x, row, events);",
    )
    recording = is_due(when_recorded(every))
    if plan.freezes_rows:
        recording += " || r->fault"
    with code.block(f"if ({recording})"):
        number = f"(long long)((r->tick + {every - 1}u) / {every}u)"
        code.each(width, f"rows[({number} * {width} + i) * count + n] = row[i];")
