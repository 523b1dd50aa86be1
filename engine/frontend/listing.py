"""A Program as text: its graph, and what each signal, state and check is in it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..ir.graph import Refs, nodes_of
from ..ir.printing import Printer
from .program import Program


def listing(program: Program) -> str:
    printer, lines = Printer(program.graph), []
    for label, refs in _results(program):
        lines += [f"  {line}" for line in printer.define(nodes_of(refs))]
        lines.append(f"{label} = {printer.value(refs)}")
    return "\n".join(lines)


def _results(program: Program) -> Iterator[tuple[str, Refs]]:
    for port, refs in program.signals.items():
        yield f"signal {port.block}.{port.name}", refs
    for state in program.states:
        yield f"initial {state.key}", state.initial
        if state.derivative is not None:
            yield f"derivative of {state.key}", state.derivative
        if state.jump is not None:
            yield f"jump of {state.key}", state.jump
        if state.next is not None:
            yield f"next {state.key} ({state.clock})", state.next
    for check in program.checks:
        yield f"fault of {check.block}, {check.error!r}", np.array(check.condition)
