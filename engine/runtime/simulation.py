"""Runs a diagram: all at once, or step by step with changes in between."""

from __future__ import annotations

import contextlib
import copy
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..backend.llvm.executable import Executable
from ..errors import DiagramError, Interrupted, SimulationError, StopRun
from ..frontend.columns import choose_columns
from ..frontend.flatten import flatten
from ..frontend.outside import Outside
from ..frontend.program import link
from ..frontend.traced_model import TracedModel
from ..frontend.tuning import Tuner
from ..model.block import Block
from ..model.calls import Calls, ShapeFound
from ..model.diagram import Diagram
from ..model.formula import detached
from ..model.nan import NotFinite
from ..model.settings import ENDLESS
from ..model.signals import Wire
from .interpreter import Interpreter, with_origin
from .machine import Machine
from .recording import Rows
from .result import Result
from .runner import Fault, Memory, Runner

_SLICE = 0.02
"""Seconds between returns to Python, which give Ctrl-C and progress their turn."""


@dataclass(frozen=True)
class Snapshot:
    """The whole state of a simulation: its tick, states, held outputs, seed and set values."""

    tick: int
    memory: Memory
    parameters: dict[str, Any]
    seed: int
    step: float


class Simulation:
    """A diagram compiled once, to be advanced, read and changed.

    `parameters` overrides diagram and block parameters, and `options` the diagram's step, stop,
    solver, seed, record and record_every. With `compiled=False` the blocks' methods run as Python.
    """

    def __init__(
        self,
        diagram: Diagram,
        parameters: Mapping[str, Any] | None = None,
        *,
        compiled: bool = True,
        **options: Any,
    ) -> None:
        self.diagram = diagram.copy() if isinstance(diagram, Diagram) else diagram
        self._options = detached(options)
        self._compiled = compiled
        self._calls = Calls()
        self._build(copy.deepcopy(dict(parameters or {})), earlier={})
        self._outside = Outside(self.traced)
        self.reset()

    def _build(
        self, overrides: dict[str, Any], earlier: Mapping[str, Block], tunable: str = ""
    ) -> None:
        model = flatten(self.diagram, overrides, self._options)
        traced = TracedModel(model, self._calls, not self._compiled, earlier)
        columns = choose_columns(traced)
        tuner = Tuner(model, overrides)
        if tunable:
            tuner.refuse_if_structural(tunable)
        runner: Runner
        if self._compiled:
            runner = Machine(Executable(link(traced), columns, self._calls, batched=False))
        else:
            runner = Interpreter(traced, columns, self._calls)
        runner.configure(tuner.values())
        self.model, self.settings, self.columns = model, model.settings, columns
        self.traced = traced
        self._tuner, self._runner = tuner, runner
        self._wires: dict[str, Wire] = {}
        self._durations: dict[Any, int] = {}
        self._ticks_per_slice = 1

    @property
    def tick(self) -> int:
        return self._runner.tick

    @property
    def time(self) -> float:
        """Seconds since the start."""
        return float(self.settings.time(self.tick))

    @property
    def finished(self) -> bool:
        """Whether the run has reached its stop, or a block has ended it."""
        return self._ended is not None or self.tick >= self.settings.last_tick

    @property
    def fault(self) -> Fault | None:
        """Why the run ended before its stop, if it did."""
        return self._ended

    def reset(self) -> None:
        """Go back to time 0, keeping what was set."""
        self._calls.forget()
        self._rewind(0)
        self._restart()

    def _restart(self) -> None:
        if fault := self._runner.restart():
            raise self.model.instances[fault.block].error(fault.describe())

    def _rewind(self, tick: int) -> None:
        self._rows = Rows(self.settings, len(self.columns.labels), tick)
        self._ended: Fault | None = None

    def advance(self, duration: Any = None) -> None:
        """Run on for a time, by default one step. It stops before the new tick's updates."""
        try:
            ticks = self._durations[duration]
        except (KeyError, TypeError):
            ticks = self.settings.ticks_in(duration)
            self._durations = {duration: ticks}
        self._run_to(self._runner.tick + ticks)

    def run(self, progress: Callable[[float], object] | None = None) -> Result:
        """Run on to the stop. `progress` gets the time reached, some fifty times a second."""
        if self.settings.last_tick == ENDLESS:
            raise self.model.origin.error("the run has no end. Give a stop, such as '10 s'", "stop")
        self._run_to(max(self.tick, self.settings.last_tick), progress)
        return self.result()

    def _run_to(self, end: int, progress: Callable[[float], object] | None = None) -> None:
        if self._ended:
            return self._conclude(self._ended)
        runner = self._runner
        if end > self._rows.room:
            self._rows.reserve(end)
            runner.record_into(self._rows.buffer, self._rows.first)
        try:
            while end - runner.tick > self._ticks_per_slice:
                started = time.perf_counter()
                if fault := runner.advance(runner.tick + self._ticks_per_slice):
                    return self._handle(fault, end)
                growth = min(8, _SLICE / (time.perf_counter() - started + 1e-9))
                self._ticks_per_slice = max(1, int(self._ticks_per_slice * growth))
                if progress:
                    progress(self.time)
            fault = runner.advance(end)
        except KeyboardInterrupt:
            raise Interrupted(self._rows_through(runner.tick - runner.stale)) from None
        return self._handle(fault, end) if fault else None

    def _handle(self, fault: Fault, end: int) -> None:
        if isinstance(fault.error, ShapeFound) and self.tick == 0:
            with self._outside.variables.as_at_first():
                self._build(self._tuner.overrides, self._outside.blocks)
            self._rewind(0)
            self._restart()
            return self._run_to(end)
        if isinstance(fault.error, KeyboardInterrupt):
            raise Interrupted(self._rows_through(fault.tick - (not fault.recorded))) from None
        if isinstance(fault.error, StopRun):
            self._runner.advance(self.tick, last=True)
        self._ended = fault
        if isinstance(fault.error, NotFinite) and isinstance(self._runner, Machine):
            # If a file has changed since compiling, the fault stays where it showed.
            with (
                contextlib.suppress(DiagramError),
                self._outside.as_at_first(self.traced, self._calls),
            ):
                self._ended = self._with_origin(fault, self._runner)
        return self._conclude(self._ended)

    def _with_origin(self, fault: Fault, machine: Machine) -> Fault:
        with self._calls.replaying():
            tick, memory = machine.before(fault)
            return with_origin(fault, self.traced, self.columns, self._calls, tick, memory)

    def _conclude(self, fault: Fault) -> None:
        if not isinstance(fault.error, StopRun):
            when = float(self.settings.time(fault.tick))
            raise SimulationError(
                fault.message(when), fault.origin or fault.block, when, self.result()
            ) from fault.error

    def result(self) -> Result:
        """The rows so far, the present tick's among them."""
        if self._ended and not isinstance(self._ended.error, StopRun):
            return self._rows_through(self._ended.tick - (not self._ended.recorded))
        if not self._ended:
            self._refresh()
            is_between_rows = self.tick % self.settings.record_every
            if is_between_rows and (fault := self._runner.advance(self.tick, last=True)):
                self._handle(fault, self.tick)
        return self._rows_through(self.tick, is_last=True)

    def _rows_through(self, tick: int, is_last: bool = False) -> Result:
        first, rows = self._rows.lend(tick, is_last)
        return Result(self.columns, rows, self.settings, tick, first)

    def take_rows(self) -> Result:
        """The rows since the last call, which are then forgotten: an endless run stays small.

        The present tick's row comes with the next call, unless the run has finished.
        """
        taken = self.result() if self.finished else self._rows_through(self.tick - 1)
        self._rows.forget(len(taken.rows))
        return taken

    def _refresh(self) -> None:
        if self._runner.stale and not self._ended:
            self._run_to(self.tick)

    def __getitem__(self, signal: str) -> Any:
        """The present value of any signal, recorded or not."""
        if self._runner.stale:
            self._refresh()
        wire = self._wires.get(signal) or self._wires.setdefault(signal, self.traced.wire(signal))
        value = self._runner.read(wire.port)
        return wire.pick(value) if wire.indices else value

    def set(self, name: str, value: Any) -> None:
        """Change a parameter or an Input block. The blocks that are due on this tick see it."""
        changes = self._tuner.change(name, value)
        if changes is None:
            self._rebuild(self._tuner.overrides | {name: detached(value)}, name)
        else:
            self._runner.configure(changes)
        if self._runner.tick == 0:
            self._restart()

    def _rebuild(self, overrides: dict[str, Any], tunable: str = "") -> None:
        """Compile again, with a value that was built into the code as a parameter."""
        tick, memory, before = self.tick, self._runner.dump(), dict(vars(self))
        with self._outside.as_at_first(self.traced, self._calls, tunable.rpartition(".")[0]):
            self._build(overrides, self._outside.blocks, tunable)
        if tick == 0:
            # The run can still gain a state that a fixed 0 left out, such as a PID's filter.
            self._runner.restart()
            memory = self._runner.dump() | memory
        if self.traced.shapes.of != before["traced"].shapes.of or not self._fits(memory):
            vars(self).update(before)
            raise DiagramError(
                f"'{tunable}' would change a shape or add a state. Give it to a new Simulation, "
                "or make it a diagram parameter"
            )
        self._runner.load(tick, memory)
        self._rows.room = -1

    def _fits(self, memory: Memory) -> bool:
        self._runner.restart()
        shapes = {key: value.shape for key, value in self._runner.dump().items()}
        return shapes == {key: value.shape for key, value in memory.items()}

    def snapshot(self) -> Snapshot:
        """The whole state, for `restore`. It can be pickled."""
        overrides, settings = copy.deepcopy(self._tuner.overrides), self.settings
        return Snapshot(
            self.tick, self._runner.dump(), overrides, settings.seed, float(settings.step)
        )

    def restore(self, snapshot: Snapshot) -> None:
        """Continue from a snapshot of this diagram, bit for bit. Recording starts at its time."""
        restored = self
        if snapshot.seed != self.settings.seed or not self._tuner.matches(snapshot.parameters):
            restored = copy.copy(self)
            restored._options, restored._calls = self._options | {"seed": snapshot.seed}, Calls()
            with self._outside.as_at_first(self.traced, self._calls):
                restored._build(copy.deepcopy(snapshot.parameters), self._outside.blocks)
            restored.reset()
        tick, memory = restored.tick, restored._runner.dump()
        if snapshot.step != float(self.settings.step) or not restored._fits(snapshot.memory):
            restored._runner.load(tick, memory)
            raise DiagramError(
                "the snapshot is of another diagram or step. Restore it into its own"
            )
        vars(self).update(vars(restored))
        self._calls.forget()
        self._runner.load(snapshot.tick, snapshot.memory)
        self._rewind(snapshot.tick)


def simulate(
    diagram: Diagram,
    parameters: Mapping[str, Any] | None = None,
    *,
    compiled: bool = True,
    **options: Any,
) -> Result:
    """Run a diagram to its stop. It takes the arguments of `Simulation`."""
    return Simulation(diagram, parameters, compiled=compiled, **options).run()
