"""A simulation on a worker thread, steered by commands. It knows nothing of Qt."""

from __future__ import annotations

import collections
import math
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ...engine import Diagram, DiagramError, Result, Simulation, SimulationError, SolverReport
from ..history import History
from ..panels import Panel, panels_of

_SLICE = 0.025
"""The longest that the worker computes before it looks for commands, in seconds."""
_PACED_WAIT = 0.005
_SLICE_BYTES = 30_000_000


@dataclass
class Run:
    """One run from time 0. The worker appends to its history, and the window reads it."""

    simulation: Simulation
    start_values: dict[str, Any]
    changes: list[tuple[int, str, Any]] = field(default_factory=list)
    """Each with its tick, so that the run can be repeated."""
    solver: SolverReport | None = None
    """What the solver has done, up to the history's end."""
    panels: list[Panel] = field(init=False)
    history: History = field(init=False)

    def __post_init__(self) -> None:
        self.columns, self.settings = self.simulation.columns, self.simulation.settings
        self.panels = panels_of(self.columns)
        self.history = History(self.settings, max(len(self.columns.labels), 1))

    def result(self) -> Result:
        self.history.absorb()
        first, rows = self.history.rows()
        last_tick = round(self.history.end_time / self.settings.step)
        return Result(self.columns, rows, self.settings, last_tick, first, self.solver)


class Session:
    """Its public methods queue a command and return at once. Its attributes are for reading."""

    def __init__(self, diagram: Diagram, values: dict[str, Any], options: dict[str, Any]) -> None:
        self.diagram = diagram
        self.values = dict(values)
        """The parameters that differ from the diagram's own."""
        self.options = dict(options)
        self.speed = float(self.options.pop("speed", 1.0))
        if not self.speed > 0:
            raise DiagramError(f"speed = {self.speed}: it should be greater than 0, or inf")
        self.running = True
        self.finished = False
        self.message = ""
        self.watched = ""
        self.previous: Run | None = None
        self._replay: collections.deque[tuple[int, str, Any]] = collections.deque()
        self._catch_up_to = 0
        self._slice_ticks = 1
        self._sets_asked = self._sets_done = 0
        self._begin(self._build(diagram, self.values, ""))
        self._commands: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="blockloop simulation", daemon=True)
        self._thread.start()

    def play(self, running: bool) -> None:
        self._commands.put(lambda: self._play(running))

    def step(self) -> None:
        self._commands.put(self._step)

    def restart(self) -> None:
        self._commands.put(self._restart)

    def set_speed(self, speed: float) -> None:
        self._commands.put(lambda: self._pace(speed))

    def set(self, name: str, value: Any) -> None:
        self._sets_asked += 1
        self._commands.put(lambda: self._set(name, value))
        self._commands.put(lambda: setattr(self, "_sets_done", self._sets_done + 1))

    def watch(self, block: str) -> None:
        """Also record a block's outputs, from time 0: the run is repeated up to the present."""
        self._commands.put(lambda: self._watch(block))

    def reload(self, read: Callable[[], Diagram]) -> None:
        self._commands.put(lambda: self._reload(read()))

    @property
    def is_settled(self) -> bool:
        """Whether no change of a parameter is still on its way."""
        return self._sets_asked == self._sets_done

    def wait(self) -> None:
        """Return once the commands so far are carried out."""
        done = threading.Event()
        self._commands.put(done.set)
        done.wait()

    def close(self) -> None:
        self._commands.put(None)
        self._thread.join(timeout=5)

    def _work(self) -> None:
        wait: float | None = 0
        while True:
            try:
                command = self._commands.get(timeout=wait)
            except queue.Empty:
                command = self._advance
            if command is None:
                return
            try:
                command()
            except Exception as error:
                # The window stays, and shows what went wrong.
                is_ours = isinstance(error, DiagramError | SimulationError | OSError)
                self.message = str(error) if is_ours else repr(error)
                self.running &= command != self._advance
            is_idle = self.finished or not (self.running or self._is_behind())
            wait = None if is_idle else 0 if self._due() > self._slice_ticks else _PACED_WAIT

    def _build(self, diagram: Diagram, values: dict[str, Any], watched: str) -> Run:
        simulation = Simulation(diagram, values, **self.options)
        if outputs := simulation.model.names.outputs.get(watched):
            given = simulation.settings.record or (() if simulation.columns.scopes else ("all",))
            if given != ("all",):
                extra = [watched] if "" in outputs else [f"{watched}.{port}" for port in outputs]
                options: dict[str, Any] = self.options | {"record": [*given, *extra]}
                simulation = Simulation(diagram, values, **options)
        return Run(simulation, dict(values))

    def _begin(self, run: Run) -> None:
        self.run, self.finished, self.message = run, False, ""
        self._replay.clear()
        self._catch_up_to = 0
        self._pace(self.speed)

    def _pace(self, speed: float) -> None:
        self.speed, self._paced_from = speed, (time.perf_counter(), self.run.simulation.tick)

    def _is_behind(self) -> bool:
        return self.run.simulation.tick < self._catch_up_to

    def _due(self) -> float:
        """How many ticks the run is behind the clock."""
        (started, first_tick), tick = self._paced_from, self.run.simulation.tick
        if self._is_behind():
            return (self._replay[0][0] if self._replay else self._catch_up_to) - tick
        elapsed = time.perf_counter() - started
        return first_tick + elapsed * self.speed / self.run.settings.step - tick

    def _advance(self) -> None:
        due, started, was_behind = self._due(), time.perf_counter(), self._is_behind()
        self._run_ticks(math.floor(min(due, self._slice_ticks)))
        if due >= self._slice_ticks:
            rows = _SLICE_BYTES // (8 * self.run.history.width)
            fitting = self._slice_ticks * min(8, _SLICE / (time.perf_counter() - started))
            self._slice_ticks = max(1, int(min(fitting, rows * self.run.settings.record_every)))
        # A run that cannot keep up does not race later to make up for it.
        if was_behind or due > 8 * self._slice_ticks:
            self._paced_from = started, self.run.simulation.tick

    def _run_ticks(self, ticks: int) -> None:
        simulation = self.run.simulation
        try:
            simulation.advance(
                min(ticks, self.run.settings.last_tick - simulation.tick) * self.run.settings.step
            )
            while self._replay and self._replay[0][0] == simulation.tick:
                simulation.set(*self._replay.popleft()[1:])
        except SimulationError as error:
            self.message = str(error)
        taken = simulation.take_rows()
        self.run.solver = taken.solver
        if taken.rows.size:
            self.run.history.append(taken.rows, taken.end_time)
        if simulation.finished:
            self.run.history.absorb()
        self.finished = simulation.finished

    def _play(self, running: bool) -> None:
        if running and self.finished:
            self._restart()
        self.running = running
        self._pace(self.speed)

    def _step(self) -> None:
        self.running = False
        if not self.finished:
            self._run_ticks(1)

    def _restart(self, run: Run | None = None) -> None:
        has_rows = self.run.simulation.tick > 0
        if run is None:
            self.run.simulation.reset()
            run = Run(self.run.simulation, dict(self.values))
            for _, name, value in self._replay:
                run.simulation.set(name, value)
        self.previous, self.running = self.run if has_rows else self.previous, True
        self._begin(run)

    def _set(self, name: str, value: Any) -> None:
        while self._is_behind() and not self.finished:
            self._advance()
        simulation, values = self.run.simulation, self.values | {name: value}
        try:
            simulation.set(name, value)
        except DiagramError:
            # A structural parameter needs a new run. A bad value fails here again.
            self._restart(self._build(self.diagram, values, self.watched))
        else:
            self.run.changes.append((simulation.tick, name, value))
        self.values, self.message = values, ""
        if self.finished:
            self._restart()

    def _watch(self, block: str) -> None:
        old, block = self.run, "" if block == self.watched else block
        run = self._build(self.diagram, old.start_values, block)
        present = max(old.simulation.tick, self._catch_up_to)
        run.changes, self.watched = old.changes, block
        self._begin(run)
        self._replay.extend(run.changes)
        self._catch_up_to = present
        self._run_ticks(0)

    def _reload(self, diagram: Diagram) -> None:
        """A tuned value stays, unless the file now gives that parameter another."""
        old, new = self.diagram.parameters, diagram.parameters
        values = {
            name: value
            for name, value in self.values.items()
            if name not in old or (name in new and new[name].value == old[name].value)
        }
        self._restart(self._build(diagram, values, self.watched))
        self.diagram, self.values = diagram, values
