"""Whether a linear system is stable, with its delays exact."""

from __future__ import annotations

import math

import numpy as np

from ..engine import growth_rates
from .delayed import System, resolving
from .sparsity import upstream


def is_stable(system: System, closed: bool) -> bool:
    """Whether nothing grows, and all dies away that lies between the inputs and the outputs.

    So the integral of a PID whose ki is 0 does not count. With `closed`, it is of the closed loop.
    """
    import scipy.sparse.csgraph

    system = system.quickest
    order, size, matrix = len(system.A), len(system.A) + system.channels, system.matrix
    inner, B, C = matrix[:size, :size], matrix[:size, size:], matrix[size:, :size]
    counts = np.ones(size, dtype=bool)
    if B.size:
        counts &= upstream(inner.T, B.T)
    if C.size:
        counts &= upstream(inner, C)
    if closed:
        if abs(1 + matrix[-1, -1]) < 1e-12:
            return False
        inner = system.closed().matrix
    # Each group of states that feed each other has its own poles.
    _, groups = scipy.sparse.csgraph.connected_components(inner != 0, connection="strong")
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        delays = system.delays[members[members >= order] - order]
        among = inner[np.ix_(members, members)]
        part = System.of(among, len(members) - len(delays), system.sample_time, delays)
        if not _is_left_of_edge(part, strictly=bool(counts[members].any())):
            return False
    return True


def _is_left_of_edge(system: System, strictly: bool) -> bool:
    if not system.channels:
        rates = growth_rates(system.A, bool(system.sample_time))
        return bool(np.all(rates < 0 if strictly else rates <= 0))
    if not system.sample_time and round_trip(system, system.D[None])[0] > 1 - 1e-9:
        # A jump would pass through the delays for ever.
        return False
    margin = max(1e-9 / system.delays.max(), 1e-12 / (system.sample_time or math.inf))
    return _poles_right_of(system, -margin if strictly else margin) == 0


def round_trip(system: System, gains: np.ndarray) -> np.ndarray:
    """For each of the open gains: the most that a trip round the channels can amplify."""
    among = gains[:, : system.channels, : system.channels]
    worst = abs(among) if np.ptp(system.delays) else among
    return np.asarray(abs(np.linalg.eigvals(worst)).max(axis=1))


def _poles_right_of(system: System, edge: float) -> int:
    """Nyquist's criterion: the open poles, less the turns that det(I − gains · lags) makes."""
    level = 0.9 if system.sample_time else max(0.9, (1 + round_trip(system, system.D[None])[0]) / 2)
    grid = system.grid(1e3, 1000)
    grid = np.unique(np.concatenate([[0], np.geomspace(abs(edge) / 10, grid[0], 100), grid]))

    def is_loud(grid: np.ndarray) -> np.ndarray:
        return round_trip(system, system.open_gains(edge + 1j * grid)) >= level

    while not system.sample_time and is_loud(grid[-1:])[0]:
        grid = np.append(grid, grid[-1] * np.geomspace(1.1, 10, 20))
    loud = is_loud(grid)
    grid = resolving(grid, system.delays.sum(), loud[:-1] | loud[1:])
    loud, phases = is_loud(grid), _phases(system, edge + 1j * grid)
    while True:
        # Where the gain is below 1 the phase cannot wrap, however far the delays turn.
        may_wrap, turns = loud[:-1] | loud[1:], np.diff(phases)
        turns = np.where(may_wrap, np.angle(np.exp(1j * turns)), turns)
        is_coarse = may_wrap & (abs(turns) > math.pi / 4) & (np.diff(grid) > 1e-14 * grid[1:])
        if not is_coarse.any():
            break
        at = np.flatnonzero(is_coarse) + 1
        middles = (grid[at - 1] + grid[at]) / 2
        phases = np.insert(phases, at, _phases(system, edge + 1j * middles))
        grid, loud = np.insert(grid, at, middles), np.insert(loud, at, True)
    poles, start = system.open_poles, system.variable(np.array(edge))
    opened = np.sum((abs(poles) if system.sample_time else poles.real) > start)
    # Beyond the grid, a continuous system's phase goes back to 0.
    turned = turns.sum() - (0 if system.sample_time else phases[-1])
    return round(float(opened - turned / math.pi))


def _phases(system: System, s: np.ndarray) -> np.ndarray:
    """The phase of det(I − gains · lags), as the sum of those of its eigenvalues."""
    gains = system.open_gains(s) * system.lags(s)
    phases = np.angle(1 - np.linalg.eigvals(gains)).sum(axis=1)
    for k in np.flatnonzero(abs(gains).max(axis=(1, 2)) > 1e6):
        # Near an open pole the gains have lost the digits that matter.
        sign = np.linalg.slogdet(system.equations(s[k])[0]).sign
        phases[k] = np.angle(sign) - np.angle(system.variable(s[k]) - system.open_poles).sum()
    return np.asarray(phases)
