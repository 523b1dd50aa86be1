"""The exact map of a sampled linear model over the common period of its sample times.

It works on one vector: the unknowns, a constant that carries the drift, and then any states that
the delays add. Times are in ticks from the period's start.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
from collections.abc import Collection, Iterable
from fractions import Fraction

import networkx as nx
import numpy as np

from ..engine import DiagramError, closed_loop, connected, listed, singular_loop
from .delayed import MAX_STATES, pade
from .sparsity import columns_read, upstream

Time = int | Fraction
_MOST_UNMERGED = 20
"""More channels of one length than this are worth a search for copies."""


@dataclasses.dataclass
class Assignment:
    """vector[rows] = source @ vector, taken at `times` and put in place `lag` later."""

    block: str
    rows: np.ndarray
    source: np.ndarray
    times: Collection[Time] = ()
    lag: Time = 0
    is_implicit: bool = False
    """Whether the rows take the values that make source @ vector zero."""

    def of(self, change: np.ndarray) -> np.ndarray:
        return np.asarray(self.source @ change[: self.source.shape[1]])

    def reads(self, rows: np.ndarray) -> bool:
        return bool(self.source[:, rows[rows < self.source.shape[1]]].any())


@dataclasses.dataclass
class Channel:
    """A number that a delay takes at `time`, and puts in `row` so many `periods` later."""

    row: int
    time: Time
    periods: int


@dataclasses.dataclass
class Period:
    ticks: int
    step: float
    flow: np.ndarray
    """The vector's rate of change."""
    samples: list[Assignment]
    """In data-flow order, but for those that read each other."""
    jumps: list[Assignment]
    delays: list[Assignment]
    """Those without times pass a continuous signal, and get their times here."""
    inputs: np.ndarray
    """The rows that are set at the period's start."""
    observed: np.ndarray
    """A mask of the rows that are read at the period's start."""

    def __post_init__(self) -> None:
        self.drift = len(self.flow) - 1
        self.added: list[tuple[str, int | None]] = []
        """For each added state: its block, and the row that it is a copy of."""
        self.approximated: list[str] = []
        self._replays: list[Assignment] = []
        flowing = [delay for delay in self.delays if not delay.times]
        self.delays = [delay for delay in self.delays if delay.times]
        for delay in flowing:
            self._sample_for_readers(delay, flowing)
        flowing = [delay for delay in flowing if not delay.times]
        feeds = nx.DiGraph()
        feeds.add_nodes_from(range(len(flowing)))
        for i, delay in enumerate(flowing):
            read = self._behind(delay.source)
            feeds.add_edges_from((j, i) for j, d in enumerate(flowing) if read[d.rows].any())
        groups = nx.condensation(feeds)
        for group in nx.topological_sort(groups):
            members = sorted(groups.nodes[group]["members"])
            is_loop = len(members) > 1 or feeds.has_edge(members[0], members[0])
            for i in members:
                if is_loop:
                    self._approximate(flowing[i])
                else:
                    self._replay(flowing[i])

    def _padded(self, source: np.ndarray) -> np.ndarray:
        return np.pad(source, ((0, 0), (0, len(self.flow) - source.shape[1])))

    def _behind(self, source: np.ndarray) -> np.ndarray:
        """A mask of the rows that decide how a signal goes on until the next event."""
        behind = upstream(self.flow, self._padded(source))
        behind[self.drift] = False
        return behind

    def _add(self, block: str, originals: Iterable[int | None]) -> np.ndarray:
        size = len(self.flow)
        self.added += [(block, original) for original in originals]
        self.flow = np.pad(self.flow, (0, self.drift + 1 + len(self.added) - size))
        return np.arange(size, len(self.flow))

    def _sample_for_readers(self, delay: Assignment, flowing: list[Assignment]) -> None:
        """If only sampled blocks read a delay, it needs only the values that they will get."""
        if self.flow[:, delay.rows].any() or any(other.reads(delay.rows) for other in flowing):
            return
        readers = (*self.samples, *self.jumps, *self.delays)
        times = {time for reader in readers if reader.reads(delay.rows) for time in reader.times}
        if self.observed[delay.rows].any() or not times:
            times.add(0)
        delay.times = {(time - delay.lag) % self.ticks for time in times}
        self.delays.append(delay)

    def _replay(self, delay: Assignment) -> None:
        """Keep the states behind the signal at each event, and let copies of them flow later."""
        source = self._padded(delay.source)
        rate, behind = source @ self.flow, self._behind(source)
        originals = np.flatnonzero(self._behind(rate))
        times: set[Time] = {
            (time + event.lag) % self.ticks
            for event in (*self.samples, *self.jumps, *self.delays, *self._replays)
            if behind[event.rows].any()
            for time in event.times
        }
        if behind[self.inputs].any() or not times:
            times.add(0)
        rates = np.vstack([rate, self.flow[originals]])
        source = np.vstack([source, np.eye(len(self.flow))[originals]])
        copies = self._add(delay.block, originals.tolist())
        rows = np.append(delay.rows, copies)
        self.flow[np.ix_(rows, copies)] = rates[:, originals]
        self.flow[rows, self.drift] = rates[:, self.drift]
        self._replays.append(Assignment(delay.block, rows, source, times, delay.lag))

    def _approximate(self, delay: Assignment) -> None:
        """A continuous loop through a delay has no finite sampled model."""
        order = min(12 + int(2 * delay.lag / self.ticks), 40)
        A, B = pade(float(delay.lag) * self.step, order)
        for row, source in zip(delay.rows, delay.source, strict=True):
            rows = np.append(row, self._add(delay.block, [None] * (order - 1)))
            self.flow[np.ix_(rows, rows)] = A
            self.flow[rows] += B @ self._padded(source[None])
        self.approximated.append(delay.block)

    def _channels(self) -> tuple[list[Channel], dict[tuple[str, Time], slice]]:
        """What outlasts the period in a delay, and its rows by the block and the time taken."""
        channels: list[Channel] = []
        places: dict[tuple[str, Time], slice] = {}
        for delay in (*self.delays, *self._replays):
            for time in delay.times:
                if periods := int((time + delay.lag) // self.ticks):
                    first = len(self.flow) + len(channels)
                    places[delay.block, time] = slice(first, first + len(delay.rows))
                    channels += [Channel(row, time, periods) for row in delay.rows]
                if len(channels) > MAX_STATES:
                    raise DiagramError(
                        f"'{delay.block}' would hold over {MAX_STATES:,} numbers from each common "
                        "period. Analyse the fast and the slow loops apart, with `open`"
                    )
        return channels, places

    def run(self) -> tuple[np.ndarray, np.ndarray, list[Channel]]:
        """The vector and the channels after the period, and the vector after its first outputs.

        Both are by the vector and the channels before the period.
        """
        channels, places = self._channels()
        size = len(self.flow)
        before = np.eye(size + len(channels))
        after, change, at_start = before.copy(), before[:size].copy(), before[:size]
        arrivals = collections.defaultdict(list)
        """By time: the rows that a delay sets then, and their values."""
        events: set[Time] = {0}
        for event in (*self.samples, *self.jumps):
            events.update(event.times)
        for delay in (*self.delays, *self._replays):
            for time in delay.times:
                arrival = (time + delay.lag) % self.ticks
                events.update((time, arrival))
                if place := places.get((delay.block, time)):
                    arrivals[arrival].append((delay.rows, before[place]))

        def take(delays: list[Assignment], time: Time) -> None:
            for delay in (delay for delay in delays if time in delay.times):
                if place := places.get((delay.block, time)):
                    after[place] = delay.of(change)
                else:
                    arrivals[time + delay.lag].append((delay.rows, delay.of(change)))

        times, transition = sorted(events), functools.cache(self._transition)
        flows, at_once = self.flow.any(), functools.cache(self._at_once)
        for time, following in zip(times, [*times[1:], self.ticks], strict=True):
            for rows, values in arrivals.pop(time, ()):
                change[rows] = values
            for sample in at_once(tuple(time in sample.times for sample in self.samples)):
                change[sample.rows] = sample.of(change)
            if not time:
                at_start = change.copy()
            take(self.delays, time)
            for rows, values in [(j.rows, j.of(change)) for j in self.jumps if time in j.times]:
                change[rows] = values
            take(self._replays, time)
            if flows:
                change = transition(following - time) @ change
        after[:size] = change
        for periods in {channel.periods for channel in channels}:
            alike = size + np.flatnonzero([channel.periods == periods for channel in channels])
            if len(alike) > _MOST_UNMERGED:
                _merge(alike, after, at_start)
        return after, at_start, channels

    def _at_once(self, is_due: tuple[bool, ...]) -> list[Assignment]:
        """The samples of one instant. If they read each other, one that solves them all."""
        due = list(itertools.compress(self.samples, is_due))
        rows, is_loop = np.zeros(0, dtype=int), False
        for sample in reversed(due):
            rows = np.append(sample.rows, rows)
            is_loop |= sample.is_implicit or sample.reads(rows)
        if not is_loop:
            return due
        source = np.vstack([sample.source for sample in due])
        is_implicit = np.concatenate([np.full(len(s.rows), s.is_implicit) for s in due])
        closed = closed_loop(source[:, rows], is_implicit)
        if closed is None:
            raise singular_loop(listed(dict.fromkeys(sample.block for sample in due)))
        source[:, rows] = 0
        return [Assignment(due[0].block, rows, closed @ source)]

    def _transition(self, ticks: Time) -> np.ndarray:
        import scipy.linalg

        return np.where(self._connected, scipy.linalg.expm(self.flow * float(ticks * self.step)), 0)

    @functools.cached_property
    def _connected(self) -> np.ndarray:
        return connected(self.flow)


def _merge(channels: np.ndarray, after: np.ndarray, at_start: np.ndarray) -> None:
    """Of equally long channels, leave unread those that are sums of the others.

    A fast delay line behind a slow controller holds many copies of few numbers.
    """
    import scipy.linalg

    taken = after[channels][:, columns_read(after[channels])]
    if not taken.size:
        return
    R, order = scipy.linalg.qr((taken / abs(taken).max(axis=0)).T, mode="r", pivoting=True)
    rank = np.sum(abs(np.diagonal(R)) > 1e-13 * abs(R[0, 0]))
    shares = scipy.linalg.solve_triangular(R[:rank, :rank], R[:rank, rank:]).T
    kept, others = channels[order[:rank]], channels[order[rank:]]
    for readers in (after, at_start):
        readers[:, kept] += readers[:, others] @ shares
        readers[:, others] = 0
