"""The memory of compiled runs: their parameter values, variables, rows and fault records.

Runs lie in groups, and those of one group side by side in its lanes. So each area has the axes
(group, slot, lane). A single run is one group of one lane, and a GPU's threads are one wide group.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..backend.layout import FAULT_CODE
from ..backend.llvm.emit import CALL_FAILED
from ..backend.plan import Plan
from ..frontend.columns import Columns
from ..ir.ops import Area
from ..model.parameters import ParameterKey
from ..model.variables import Memory, VariableKey
from ..numerics.progress import counts_among
from .faults import Endings, Fault, decode_fault

Groups = slice | np.ndarray
ALL = slice(None)
UNUSED = -2
"""The fault code of a lane that holds no run, which keeps it from calling Python."""


class RunMemory:
    """A subclass allocates the arrays, on its device."""

    areas: dict[Area, Any]
    """`memory` and `x`, as the plan lays them out."""
    records: Any
    """Each run's fault record: a code, a position and a tick, along the middle axis."""
    rows: Any
    """By (group, row, column, lane)."""

    def __init__(
        self, plan: Plan, columns: Columns, offsets: Mapping[ParameterKey, np.ndarray], lanes: int
    ) -> None:
        """`offsets` are those of the parameters."""
        self.plan, self.columns, self.offsets, self.lanes = plan, columns, offsets, lanes
        self._parameters: dict[ParameterKey, Any] = {}
        """Views, made when they are first needed."""

    def _on_host(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def _view(self, offsets: np.ndarray) -> Any:
        """Consecutive slots of `memory` by (group, lane), and then in the shape of `offsets`."""
        first = int(offsets.flat[0])
        slots = self.areas[Area.MEMORY][:, first : first + offsets.size]
        shaped = slots.reshape(len(slots), *offsets.shape, self.lanes)
        return shaped.transpose(0, offsets.ndim + 1, *range(1, offsets.ndim + 1))

    def _store(self, key: ParameterKey, groups: Groups, values: Any) -> None:
        if key not in self._parameters:
            self._parameters[key] = self._view(self.offsets[key])
        self._parameters[key][groups] = values

    def set_shared(self, values: Mapping[ParameterKey, Any], groups: Groups = ALL) -> None:
        """Give parameters one value for all runs. Those that the code lacks are passed over."""
        for key, value in values.items():
            if key in self.offsets:
                self._store(key, groups, value)

    def configure(
        self,
        shared: Mapping[ParameterKey, Any],
        varied: Mapping[ParameterKey, np.ndarray],
        groups: Groups = ALL,
    ) -> None:
        """`varied` overrides `shared` with a value for each run. Those fill lane after lane."""
        self.set_shared({key: shared[key] for key in shared if key not in varied}, groups)
        count = len(self.records if isinstance(groups, slice) else groups)
        for key, each in varied.items():
            if key in self.offsets:
                shape = count, self.lanes, *self.offsets[key].shape
                self._store(key, groups, np.resize(each, shape))

    def dump(self, run: int = 0) -> Memory:
        """The variables of a run."""
        return {key: np.array(area[offsets]) for key, area, offsets in self._variables(run)}

    def load(self, memory: Memory, run: int = 0) -> None:
        for key, area, offsets in self._variables(run):
            area[offsets] = memory[key]

    def _variables(self, run: int) -> list[tuple[VariableKey, np.ndarray, np.ndarray]]:
        plan, areas = self.plan, self.areas_of(run)
        variables = (*plan.program.states, *plan.program.holds)
        found = [(v.key, areas[plan.area(v)], plan.offsets(v.refs)) for v in variables]
        own = self._solver_offsets.items()
        return found + [(VariableKey.of_solver(k), areas[Area.MEMORY], at) for k, at in own]

    @functools.cached_property
    def _solver_offsets(self) -> dict[str, np.ndarray]:
        """By path. The scales are in the program's order, which does not depend on the plan."""
        if not (adaptive := self.plan.adaptive):
            return {}
        offsets = {path: self.plan.offsets(refs) for path, refs in adaptive.hybrid.leaves.items()}
        return offsets | {"scale": adaptive.places["scale"].offset + self.plan.flowing_offsets()}

    def solver_counts(self, run: int = 0) -> dict[str, np.ndarray]:
        memory = self.areas_of(run)[Area.MEMORY]
        return counts_among({path: memory[at] for path, at in self._solver_offsets.items()})

    def areas_of(self, run: int) -> dict[Area, np.ndarray]:
        """Flat views of one run's areas."""
        group, lane = divmod(run, self.lanes)
        return {name: area[group, :, lane] for name, area in self.areas.items()}

    def copy_rows(self, into: np.ndarray, rows: slice) -> None:
        """Fill an array of (run, row, column) with some rows of the first runs."""
        recorded = self._on_host(self.rows[:, rows].transpose(0, 3, 1, 2))
        whole, rest = divmod(len(into), self.lanes)
        into[: len(into) - rest].reshape(recorded[:whole].shape)[...] = recorded[:whole]
        into[len(into) - rest :] = recorded[-1, :rest]

    @property
    def all_ended(self) -> bool:
        return bool(self.records[:, FAULT_CODE].all())

    def fault_of(self, run: int) -> Fault:
        """That of a run which has one."""
        group, lane = divmod(run, self.lanes)
        code, position, tick = map(int, self._on_host(self.records[group, :, lane]).tolist())
        if code == CALL_FAILED:
            return self._failed_call(run)
        return decode_fault(self.plan, self.columns, code, position, tick)

    def _failed_call(self, run: int) -> Fault:
        """Only code on the CPU calls Python."""
        raise NotImplementedError

    def endings(self, count: int) -> Endings:
        """Those of the first `count` runs."""
        records = self._on_host(self.records.transpose(1, 0, 2)).astype(np.int64)
        codes, positions, ticks = records.reshape(len(records), -1)[:, :count]
        which, ended = np.full(count, -1), np.flatnonzero(codes)
        if not ended.size:
            return Endings([], which, ticks)
        # Each call into Python that fails has an exception of its own.
        causes = np.where(codes == CALL_FAILED, -np.arange(1, count + 1), codes << 32 | positions)
        _, firsts, which[ended] = np.unique(causes[ended], return_index=True, return_inverse=True)
        faults = [self.fault_of(run) for run in ended[firsts].tolist()]
        ticks[ended[firsts]] = [fault.tick for fault in faults]
        return Endings(faults, which, ticks)
