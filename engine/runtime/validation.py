"""Finds the runs of a batch whose values a block refuses, without validating each if it can."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping

import numpy as np

from ..errors import DiagramError
from ..frontend.model import Instance
from ..frontend.parameter_table import ParameterTable, Structural
from ..model.block import defines, fields_of, is_library
from .cases import one_run

_HOOKS = ("check_parameters", "check_timing", "own_poles", "structural_fields")
_FEW_RUNS = 64
_PAIRED = 12
"""Among up to this many numbers of one block, the extreme differences and ratios are tried too."""


def refused_runs(
    table: ParameterTable, instance: Instance, values: Mapping[str, np.ndarray], all_of_them: bool
) -> dict[int, DiagramError]:
    """The first one found, or all of them. `values` has a run on each row, by full names."""

    def refused(runs: Iterable[int], go_on: bool) -> dict[int, DiagramError]:
        found = {}
        for run in runs:
            try:
                table.block_at(instance, one_run(values, run))
            except Structural:
                raise
            except DiagramError as error:
                found[run] = error
                if not go_on:
                    break
        return found

    numbers = np.column_stack([column.reshape(len(column), -1) for column in values.values()])
    if len(numbers) > _FEW_RUNS and _has_only_bounds(instance):
        at_extremes = refused(_extreme_rows(numbers), go_on=False)
        if not at_extremes or not all_of_them:
            return at_extremes
    return refused(range(len(numbers)), all_of_them)


def _has_only_bounds(instance: Instance) -> bool:
    """Whether a block's rules are bounds on its values, their differences and their ratios.

    The library's are. Values that pass such rules at their extremes pass them everywhere.
    """
    kind = type(instance.block)
    if is_library(kind):
        return True
    has_hook = any(defines(kind, hook) for hook in _HOOKS)
    return not has_hook and not any(field.has_own_validator for field in fields_of(kind).values())


def _extreme_rows(table: np.ndarray) -> list[int]:
    columns = [column for column in table.T if column.min() < column.max()]
    pairs = itertools.combinations(columns if len(columns) <= _PAIRED else (), 2)
    rows = {0}
    with np.errstate(all="ignore"):
        combined = (value for a, b in pairs for value in (a - b, a / b, a * b))
        for values in itertools.chain(columns, combined):
            rows |= {int(values.argmin()), int(values.argmax()), int(abs(values).argmin())}
    return sorted(rows)
