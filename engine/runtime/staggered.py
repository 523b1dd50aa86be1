"""Runs side by side, of which any can start over while the others go on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..backend.layout import FAULT_CODE, HEADER
from ..backend.llvm.executable import Executable, Workspace
from ..backend.llvm.module import CONTROL
from ..backend.schedule import FRESH, LAST
from ..model.parameters import ParameterKey
from .lanes import UNUSED
from .recording import allocate
from .runner import Fault

_TICK, _FLAGS, _GROUPS = map(CONTROL.index, ("tick", "flags", "groups"))


class StaggeredLanes:
    """`count` runs of an executable that keeps only its last row.

    The lanes of a group share their tick, so runs that start over move to a free group. Those that
    start together fill its lanes; at worst each run has a group to itself.
    """

    def __init__(self, executable: Executable, count: int) -> None:
        self.executable, self._width = executable, executable.target.lanes
        self._space = Workspace(executable, count)
        self._memory = self._space.areas["memory"].reshape(count, -1, self._width)
        self._rows = allocate(count, 2, len(executable.columns.labels), self._width)
        self._space.use("rows", self._rows)
        self._space["row_stride"] = self._rows[0].size
        # A control block for each group, so that a call can start at any.
        self._controls = np.tile(np.array(self._space.control), (count, 1))
        for name in ("memory", "x", "rows"):
            spacing = self._space.areas[name].nbytes // count
            self._controls[:, CONTROL.index(name)] += spacing * np.arange(count)
        self._addresses = self._controls.ctypes.data + self._controls[0].nbytes * np.arange(count)
        self._ticks = np.zeros(count, np.int64)
        self._group, self._lane = np.arange(count), np.zeros(count, np.int64)
        self._floats = self._memory.reshape(-1)
        self._faults: dict[int, Fault] = {}
        self._locate()

    def _locate(self) -> None:
        """Work out, once for many steps, where each run's numbers are."""
        self._firsts, self._lengths = self._spans(np.unique(self._group))
        self._starts = self._group * self._memory[0].size + self._lane
        self._fault_places = self._starts + FAULT_CODE * self._width
        columns = self._rows[0, 0].size + self._width * np.arange(self._rows.shape[2])
        self._row_places = self._group * self._rows[0].size + self._lane + columns[:, None]
        self._places: dict[str, np.ndarray] = {}

    @property
    def ticks(self) -> np.ndarray:
        return np.asarray(self._ticks[self._group])

    def restart(
        self,
        runs: np.ndarray,
        shared: Mapping[ParameterKey, Any],
        varied: Mapping[ParameterKey, np.ndarray],
        until: int,
    ) -> None:
        """Start `runs` anew, with parameters as for `Lanes.configure`, and go to tick `until`."""
        self._memory[self._group[runs], FAULT_CODE, self._lane[runs]] = UNUSED
        for run in self._faults.keys() & set(runs.tolist()):
            del self._faults[run]
        is_free = np.ones(len(self._group), bool)
        is_free[np.delete(self._group, runs)] = False
        places, self._lane[runs] = np.divmod(np.arange(len(runs)), self._width)
        groups = np.flatnonzero(is_free)[: places[-1] + 1]
        self._group[runs] = groups[places]
        offsets = self.executable.offsets
        for name in (shared.keys() | varied.keys()) & offsets.keys():
            slots = offsets[name].ravel()
            values = varied[name] if name in varied else shared[name]
            padded = np.resize(values, (len(groups), self._width, slots.size))
            self._memory[groups[:, None], slots] = padded.transpose(0, 2, 1)
        self._memory[groups, :HEADER] = 0
        self._memory[groups[-1], FAULT_CODE, self._lane[runs[-1]] + 1 :] = UNUSED
        self._ticks[groups] = 0
        firsts, lengths = self._spans(groups)
        self._controls[firsts, _GROUPS] = lengths
        for address in self._addresses[firsts].tolist():
            self.executable.begin(address, 0)
        self._advance(firsts, lengths, until)
        self._ticks[groups] = until
        if not until:
            self._rows[groups, 1] = self._rows[groups, 0]
        self._locate()

    def _spans(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where neighbours on one tick begin, and how many they are. One call serves each span."""
        parts = (np.diff(groups) != 1) | (np.diff(self._ticks[groups]) != 0)
        starts = np.flatnonzero(np.append(True, parts))
        return groups[starts], np.diff(starts, append=len(groups))

    def set(self, name: str, values: np.ndarray) -> None:
        """Give a parameter a value for each run."""
        if name not in self._places:
            slots = self._width * self.executable.offsets[name].ravel()
            self._places[name] = np.ravel(self._starts[:, None] + slots)
        self._floats[self._places[name]] = values.ravel()

    def advance(self, ticks: int) -> None:
        self._advance(self._firsts, self._lengths, ticks)
        self._ticks += ticks

    def _advance(self, firsts: np.ndarray, lengths: np.ndarray, ticks: int) -> None:
        starts = self._ticks[firsts]
        self._controls[firsts, _TICK], self._controls[firsts, _GROUPS] = starts, lengths
        self._controls[firsts, _FLAGS] = FRESH | LAST
        for address, start in zip(self._addresses[firsts].tolist(), starts.tolist(), strict=True):
            self.executable.advance(address, start + ticks)

    def columns(self) -> np.ndarray:
        """The last values, as an array of (column, run)."""
        return np.asarray(self._rows.take(self._row_places))

    def faults(self) -> Mapping[int, Fault]:
        """Why each run that has ended did so."""
        for run in set(self._floats[self._fault_places].nonzero()[0].tolist()) - set(self._faults):
            header = self._memory[self._group[run], :HEADER, self._lane[run]]
            code, position, tick = header.astype(np.int64).tolist()
            self._faults[run] = self.executable.explain(code, position, tick, header.ctypes.data)
        return self._faults
