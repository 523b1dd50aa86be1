"""Traces a method once for each way through its `if`s, and joins the results with selects."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..ir import arrays
from ..ir.graph import Ref, Refs
from ..ir.ops import Op
from .frames import is_blocks_raise
from .refusals import NothingReturned, Untraceable
from .traced import Path, Tracer

MAX_PATHS = 4096
Outcome = dict[str, Refs]
_REAL = (UnboundLocalError, ZeroDivisionError, KeyError, NothingReturned, np.linalg.LinAlgError)
"""Errors that numbers would meet on the same path, as in an `if` that lacks its `else`."""


def explore(tracer: Tracer, call: Callable[[], Outcome]) -> Outcome:
    """A `raise` on some of the paths goes to `tracer.failures`; one on all of them is raised."""
    paths = 0

    def walk(script: list[bool]) -> Outcome | None:
        nonlocal paths
        paths += 1
        if paths > MAX_PATHS:
            raise Untraceable(
                f"its `if`s on signals make over {MAX_PATHS} paths. Write the choices with np.where"
            )
        path = tracer.path = Path(script)
        outcome: Outcome | None = None
        try:
            outcome = call()
        except Exception as error:
            is_real = isinstance(error, _REAL) or error is tracer.raised or is_blocks_raise(error)
            if not path.taken or not is_real:
                raise
            tracer.fail_if(True, error)
        conditions, choices = list(path.taken), list(path.taken.values())
        for depth in reversed(range(len(script), len(conditions))):
            otherwise = walk([*choices[:depth], False])
            outcome = _join(tracer, conditions[depth], outcome, otherwise)
        return outcome

    outcome = walk([])
    if outcome is None:
        raise tracer.failures[-1][1]
    return outcome


def _join(tracer: Tracer, condition: Ref, a: Outcome | None, b: Outcome | None) -> Outcome | None:
    if a is None or b is None:
        return b if a is None else a
    if a.keys() != b.keys():
        raise Untraceable("its branches return different keys. Return the same ones in each")
    for name in a:
        if len({a[name].shape, b[name].shape} - {()}) > 1:
            raise Untraceable(
                f"its branches return the shapes {a[name].shape} and {b[name].shape}. "
                "Return one shape in all"
            )
    chosen = tracer.wrap(condition).refs
    return {
        name: arrays.elementwise(tracer.graph, Op.SELECT, chosen, a[name], b[name]) for name in a
    }
