"""Traces a method once for each way through its `if`s, and joins the results with selects."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..ir import arrays
from ..ir.graph import Ref, Refs
from ..ir.ops import Op
from .frames import is_blocks_raise
from .paths import Path
from .refusals import NothingReturned, Untraceable, as_on_numbers
from .traced import DType, Tracer, dtype_of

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
            tracer.fail_if(True, as_on_numbers(error))
        conditions, choices = list(path.taken), list(path.taken.values())
        for depth in reversed(range(len(script), len(conditions))):
            otherwise = walk([*choices[:depth], False])
            outcome = _join(tracer, conditions[depth], outcome, otherwise)
        return outcome

    outcome = walk([])
    if outcome is None:
        raise tracer.failures[-1][1]
    return outcome


def all_branches(
    tracer: Tracer, call: Callable[[], Sequence[Any]], entered: Ref
) -> tuple[list[Refs], list[DType], list[tuple[Ref, BaseException]]]:
    """A function inside a method, with no further path for the method: its values and failures.

    The failures' conditions hold for a run that calls it, as one does if `entered` holds.
    """
    types: list[list[DType]] = []
    shapes: set[tuple[tuple[int, ...], ...]] = set()

    def one_path() -> Outcome:
        values = call()
        refuse_mappings(values)
        types.append(list(map(dtype_of, values)))
        found = [tracer.refs(value).copy() for value in values]
        shapes.add(tuple(refs.shape for refs in found))
        if len(shapes) > 1:
            raise Untraceable("the `if`s in this body return different shapes. Return one in all")
        return {str(number): refs for number, refs in enumerate(found)}

    outer = tracer.path, tracer.failures, tracer.entered
    tracer.failures, tracer.entered = [], entered
    try:
        outcome, failures = explore(tracer, one_path), tracer.failures
    finally:
        tracer.path, tracer.failures, tracer.entered = outer
    dtypes = [np.result_type(*each) for each in zip(*types, strict=True)]
    return list(outcome.values()), dtypes, failures


def refuse_mappings(values: Sequence[Any]) -> None:
    if any(isinstance(value, Mapping) for value in values):
        raise Untraceable("a loop or a cond cannot pass on a dict. Pass each of its values instead")


def _join(tracer: Tracer, condition: Ref, a: Outcome | None, b: Outcome | None) -> Outcome | None:
    if a is None or b is None:
        return b if a is None else a
    if a.keys() != b.keys():
        raise Untraceable(
            "its branches return different keys or numbers of values. Return the same in each"
        )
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
