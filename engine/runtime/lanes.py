"""Runs many simulations of one program side by side."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..backend.layout import FAULT_CODE, HEADER
from ..backend.llvm.emit import CALL_FAILED
from ..backend.llvm.executable import Executable, Workspace
from ..backend.schedule import FRESH, LAST
from ..model.parameters import ParameterKey
from ..model.variables import Memory
from .recording import allocate
from .runner import Fault

UNUSED = -2
"""The fault code of the lanes past the last run, which keeps them from calling Python."""


class Endings(NamedTuple):
    """For each run: its cause, as an index into `faults` or -1, and the tick of that."""

    faults: list[Fault]
    causes: np.ndarray
    ticks: np.ndarray


def read_endings(header: np.ndarray, explain: Callable[[int, int, int], Fault]) -> Endings:
    """From the fault records of runs, one in each column. It leaves out the failed calls."""
    codes, positions, ticks = header.astype(np.int64)
    causes, compiled = np.full(len(codes), -1), codes > 0
    if not compiled.any():
        return Endings([], causes, ticks)
    kinds, causes[compiled] = np.unique(
        codes[compiled] << 32 | positions[compiled], return_inverse=True
    )
    faults = [explain(kind >> 32, kind & 0xFFFFFFFF, 0) for kind in kinds.tolist()]
    return Endings(faults, causes, ticks)


class Lanes:
    """`count` runs that record `rows` rows each. All are always on the same tick."""

    def __init__(self, executable: Executable, count: int, rows: int) -> None:
        self.executable, self.count, self.tick = executable, count, 0
        self._width = width = executable.target.lanes
        self._groups = groups = -(-count // width)
        self._space = Workspace(executable, groups)
        self._memory = self._space.areas["memory"].reshape(groups, -1, width)
        self._rows = allocate(groups, rows, len(executable.columns.labels), width)
        self._space.use("rows", self._rows)
        self._space["row_stride"] = self._rows[0].size
        self._called: dict[int, Fault] = {}
        self._fresh = True

    @staticmethod
    def floats_per_run(executable: Executable, rows: int) -> int:
        sizes = executable.plan.sizes
        return sizes["memory"] + sizes["x"] + rows * sizes["row"]

    def configure(
        self, shared: Mapping[ParameterKey, Any], varied: Mapping[ParameterKey, np.ndarray]
    ) -> None:
        """Set parameters: to one value for all runs, or to one for each along the first axis."""
        offsets = self.executable.offsets
        for name in shared.keys() & offsets.keys():
            self._memory[:, offsets[name].ravel()] = np.reshape(shared[name], (-1, 1))
        for name in varied.keys() & offsets.keys():
            padded = np.resize(varied[name], (self._groups, self._width, offsets[name].size))
            self._memory[:, offsets[name].ravel()] = padded.transpose(0, 2, 1)
        self._fresh = True

    def restart(self) -> None:
        self._memory[:, :HEADER] = 0
        self._memory[-1, FAULT_CODE, (self.count - 1) % self._width + 1 :] = UNUSED
        self._called.clear()
        self.tick, self._fresh = 0, True
        self.executable.begin(self._space.address, 0)

    def advance(self, until: int, last: bool) -> None:
        """`last` records the tick `until` in any case."""
        self._space["tick"] = self.tick
        self._space["flags"] = FRESH * self._fresh | LAST * last
        # First, since a Ctrl-C during the call is raised right after it.
        self.tick, self._fresh = until, False
        self.executable.advance(self._space.address, until)

    @property
    def all_ended(self) -> bool:
        return bool(self._memory[:, FAULT_CODE].all())

    def copy_rows(self, into: np.ndarray, rows: Any = slice(None)) -> None:
        """Fill an array of (run, row, column)."""
        whole, recorded = self.count // self._width, np.moveaxis(self._rows[:, rows], -1, 1)
        into[: whole * self._width].reshape(recorded[:whole].shape)[...] = recorded[:whole]
        into[whole * self._width :] = recorded[-1, : self.count - whole * self._width]

    def dump(self, run: int) -> Memory:
        plan, (group, lane) = self.executable.plan, divmod(run, self._width)
        areas = {
            name: self._space.areas[name].reshape(self._groups, -1, self._width)[group, :, lane]
            for name in ("memory", "x")
            if plan.sizes[name]
        }
        variables = (*plan.program.states, *plan.program.holds)
        return {v.key: np.array(areas[plan.area(v)][plan.offsets(v.refs)]) for v in variables}

    def endings(self) -> Endings:
        header = self._memory[:, :HEADER].transpose(1, 0, 2).reshape(HEADER, -1)[:, : self.count]
        faults, causes, ticks = read_endings(header, self.executable.explain)
        for run in np.flatnonzero(header[FAULT_CODE] == CALL_FAILED).tolist():
            if run not in self._called:
                address = self._memory[run // self._width, :, run % self._width].ctypes.data
                self._called[run] = self.executable.explain(CALL_FAILED, 0, self.tick, address)
            causes[run], ticks[run] = len(faults), self._called[run].tick
            faults.append(self._called[run])
        return Endings(faults, causes, ticks)
