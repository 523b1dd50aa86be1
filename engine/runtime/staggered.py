"""Runs side by side, of which any can start over while the others go on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backend.layout import FAULT_CODE
from ..backend.schedule import FRESH, LAST
from ..ir.ops import Area
from .cases import Cases
from .ensemble import Ensemble
from .faults import Fault
from .memory import UNUSED
from .workspace import FLAGS, GROUPS, PAUSED_GROUP, TICK, Workspace


class _Spans(NamedTuple):
    """Neighbouring groups that are on one tick. One call of the code serves each span."""

    firsts: np.ndarray
    lengths: np.ndarray


class StaggeredLanes:
    """`count` runs of an ensemble that keeps only its last row.

    The lanes of a group share their tick, so runs that start over move to a free group. Those that
    start together fill its lanes; at worst each run has a group to itself.
    """

    def __init__(self, ensemble: Ensemble, count: int) -> None:
        self._ensemble, self._shared = ensemble, ensemble.parameters.values()
        self._space = space = Workspace(ensemble.compilation, count, ensemble.rows)
        self._most_ticks = max(1, space.executable.most_steps // count)
        self._controls = space.control_blocks()
        self._addresses = self._controls.ctypes.data + self._controls[0].nbytes * np.arange(count)
        self._floats = space.areas[Area.MEMORY].reshape(-1)
        self._ticks = np.zeros(count, np.int64)
        """By group."""
        self._group, self._lane = np.arange(count), np.zeros(count, np.int64)
        """Where each run is."""
        self._locate()

    def _locate(self) -> None:
        """Work out, once for many steps, the flat positions of each run's numbers."""
        rows, lanes = self._space.rows, self._space.lanes
        self._all_spans = self._spans(np.unique(self._group))
        self._starts = self._group * self._space.areas[Area.MEMORY][0].size + self._lane
        self._fault_places = self._starts + FAULT_CODE * lanes
        last_row = rows[0, 0].size + lanes * np.arange(rows.shape[2])
        self._row_places = self._group * rows[0].size + self._lane + last_row[:, None]
        self._places: dict[str, np.ndarray] = {}

    def _spans(self, groups: np.ndarray) -> _Spans:
        breaks = (np.diff(groups) != 1) | (np.diff(self._ticks[groups]) != 0)
        starts = np.flatnonzero(np.append(True, breaks))
        return _Spans(groups[starts], np.diff(starts, append=len(groups)))

    @property
    def ticks(self) -> np.ndarray:
        return np.asarray(self._ticks[self._group])

    def restart(self, runs: np.ndarray, cases: Cases, until: int) -> None:
        """Start `runs` anew, as `cases`, and take them to the tick `until`."""
        space, groups = self._space, self._move_to_free_groups(runs)
        space.configure(self._shared, self._ensemble.case_values(cases), groups)
        space.clear_faults(groups, len(runs))
        self._ticks[groups] = self._controls[groups, PAUSED_GROUP] = 0
        spans = self._spans(groups)
        self._controls[spans.firsts, GROUPS] = spans.lengths
        for address in self._addresses[spans.firsts].tolist():
            space.executable.begin(address, 0)
        self._advance(spans, until)
        self._ticks[groups] = until
        if not until:
            space.rows[groups, 1] = space.rows[groups, 0]
        self._locate()

    def _move_to_free_groups(self, runs: np.ndarray) -> np.ndarray:
        """Returns the groups that they fill."""
        self._space.records[self._group[runs], FAULT_CODE, self._lane[runs]] = UNUSED
        is_free = np.ones(len(self._group), bool)
        is_free[np.delete(self._group, runs)] = False
        places, self._lane[runs] = np.divmod(np.arange(len(runs)), self._space.lanes)
        groups = np.flatnonzero(is_free)[: places[-1] + 1]
        self._group[runs] = groups[places]
        return groups

    def set(self, name: str, values: np.ndarray) -> None:
        """Give a parameter, by its full name, a value for each run."""
        if name not in self._places:
            slots = self._space.lanes * self._space.offsets[name].ravel()
            self._places[name] = np.ravel(self._starts[:, None] + slots)
        self._floats[self._places[name]] = values.ravel()

    def advance(self, ticks: int) -> None:
        self._advance(self._all_spans, ticks)
        self._ticks += ticks

    def _advance(self, spans: _Spans, ticks: int) -> None:
        starts, fresh = self._ticks[spans.firsts], FRESH
        while ticks > self._most_ticks:
            self._launch(spans, starts, self._most_ticks, fresh)
            starts, ticks, fresh = starts + self._most_ticks, ticks - self._most_ticks, 0
        self._launch(spans, starts, ticks, fresh | LAST)

    def _launch(self, spans: _Spans, starts: np.ndarray, ticks: int, flags: int) -> None:
        firsts, advance = spans.firsts, self._space.advance
        self._controls[firsts, TICK], self._controls[firsts, GROUPS] = starts, spans.lengths
        self._controls[firsts, FLAGS] = flags
        for address, start in zip(self._addresses[firsts].tolist(), starts.tolist(), strict=True):
            advance(address, start + ticks)

    def columns(self) -> np.ndarray:
        """The last values, as an array of (column, run)."""
        return np.asarray(self._space.rows.take(self._row_places))

    def faults(self) -> dict[int, Fault]:
        """Why each run that has ended did so."""
        space, ended = self._space, self._floats[self._fault_places].nonzero()[0].tolist()
        return {
            run: space.fault_of(int(self._group[run] * space.lanes + self._lane[run]))
            for run in ended
        }
