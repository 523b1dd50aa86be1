"""Runs a diagram: all at once, or step by step with changes in between."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..compiler import Compilation, Mode, compile
from ..errors import DiagramError, Interrupted, SimulationError
from ..frontend.columns import Columns
from ..frontend.hybrid.adaptation import carried_over
from ..frontend.model import Model
from ..frontend.outside import Outside
from ..frontend.traced_model import TracedModel
from ..model.block import Block
from ..model.calls import Calls, ShapeFound
from ..model.diagram import Diagram
from ..model.formula import detached
from ..model.settings import ENDLESS, Settings
from ..model.signals import Wire
from ..model.variables import Memory, Role, VariableKey
from ..tracing.traceable import same
from .faults import Fault
from .interpreter import Interpreter
from .machine import Machine
from .pacing import Pacer
from .present_values import PresentValues
from .recording import Rows
from .result import Result
from .runner import Runner
from .solver_report import Reporter

_SLICE_SECONDS = 0.02


@dataclass(frozen=True)
class Snapshot:
    """The whole state of a simulation: its tick, states, held outputs, seed and set values."""

    tick: int
    memory: Memory
    parameters: dict[str, Any]
    seed: int
    step: float


class _Run:
    """One compile of a diagram, and the run in its code. To compile again is to make another."""

    def __init__(
        self, compilation: Compilation, overrides: Mapping[str, Any], options: Mapping[str, Any]
    ) -> None:
        self.compilation, self.options = compilation, options
        self.values = PresentValues(compilation.parameters, overrides)
        self.reporter = Reporter(compilation)
        self.runner: Runner
        if compilation.mode is Mode.INTERPRETED:
            seed = compilation.model.settings.seed
            self.runner = Interpreter(compilation, self.values.blocks, seed)
            self.pacer = Pacer(ENDLESS, _SLICE_SECONDS)
        else:
            self.runner = Machine(compilation)
            self.pacer = Pacer(compilation.executable.most_steps, _SLICE_SECONDS)
        self.runner.configure(compilation.parameters.values())
        self.wires: dict[str, Wire] = {}
        """The signals that have been read, by name."""

    def restart(self) -> None:
        if fault := self.runner.restart():
            raise self.compilation.model.instances[fault.block].error(fault.describe())

    def fits(self, memory: Memory) -> bool:
        """Whether its blocks' variables are those of `memory`, in their shapes."""
        differing = _shapes(self.runner.dump()) ^ _shapes(memory)
        return all(key.role is Role.SOLVER for key, _ in differing)

    def load(self, tick: int, memory: Memory) -> None:
        """Those of the solver's variables that do not fit start anew.

        Another solver has others, and a value that is no longer built in can add a switch.
        """
        wanted, given = _shapes(self.runner.dump()), _shapes(memory)
        fitting = {key: memory[key] for key, _ in wanted & given}
        if wanted - given:
            self.runner.restart()
        self.runner.load(tick, self.runner.dump() | fitting)


def _shapes(memory: Memory) -> set[tuple[VariableKey, tuple[int, ...]]]:
    return {(key, value.shape) for key, value in memory.items()}


class Simulation:
    """A diagram compiled once, to be advanced, read and changed.

    `parameters` overrides diagram and block parameters, and `options` the diagram's own, such as
    `stop` and `solver`. With `compiled=False` the blocks' methods run as Python.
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
        self._mode = Mode.SINGLE if compiled else Mode.INTERPRETED
        self._run = self._compile(copy.deepcopy(dict(parameters or {})), detached(options), Calls())
        self._outside = Outside(self.traced)
        self._durations: dict[Any, int] = {}
        self.reset()

    def _compile(
        self,
        overrides: Mapping[str, Any],
        options: Mapping[str, Any],
        calls: Calls,
        earlier: Mapping[str, Block] | None = None,
        tunable: str = "",
    ) -> _Run:
        compilation = compile(
            self.diagram, overrides, options, self._mode, calls=calls, earlier_blocks=earlier
        )
        if tunable:
            compilation.parameters.refuse_if_structural(tunable)
        return _Run(compilation, overrides, options)

    def _as_at_first(self, changing: str = "") -> contextlib.AbstractContextManager[None]:
        stages = self._run.compilation
        return self._outside.as_at_first(stages.model, stages.traced, stages.calls, changing)

    @property
    def compilation(self) -> Compilation:
        """The stages of the code that runs now. They lack what was set since it was compiled."""
        return self._run.compilation

    @property
    def traced(self) -> TracedModel:
        return self.compilation.traced

    @property
    def model(self) -> Model:
        return self.traced.model

    @property
    def settings(self) -> Settings:
        return self._run.compilation.model.settings

    @property
    def columns(self) -> Columns:
        return self.compilation.columns

    @property
    def tick(self) -> int:
        return self._run.runner.tick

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
        self.compilation.calls.forget()
        self._rewind(0)
        self._run.restart()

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
        self._run_to(self._run.runner.tick + ticks)

    def run(self, progress: Callable[[float], object] | None = None) -> Result:
        """Run on to the stop. `progress` gets the time reached, some fifty times a second."""
        if self.settings.last_tick == ENDLESS:
            raise self.model.origin.error("the run has no end. Give a stop, such as '10 s'", "stop")
        self._run_to(max(self.tick, self.settings.last_tick), progress)
        return self.result()

    def _run_to(self, end: int, progress: Callable[[float], object] | None = None) -> None:
        if self._ended:
            return self._conclude(self._ended)
        runner, pacer = self._run.runner, self._run.pacer
        if end > self._rows.room:
            self._rows.reserve(end)
            runner.record_into(self._rows.buffer, self._rows.first)
        try:
            if end - runner.tick <= pacer.steps:
                fault = runner.advance(end)
            else:
                for fault in pacer.slices(runner.advance, runner.tick, end):
                    if fault:
                        break
                    if progress and runner.tick < end:
                        progress(self.time)
            if fault:
                self._handle(fault, end)
        except Interrupted:
            raise
        except KeyboardInterrupt:
            last_whole_tick = runner.tick - 1 if runner.stale else runner.tick
            raise Interrupted(self._rows_through(last_whole_tick)) from None

    def _handle(self, fault: Fault, end: int) -> None:
        if isinstance(fault.error, ShapeFound) and self.tick == 0:
            with self._outside.variables.as_at_first():
                overrides, calls = self._run.values.overrides, self.compilation.calls
                self._run = self._compile(overrides, self._run.options, calls, self._outside.blocks)
            self._rewind(0)
            self._run.restart()
            return self._run_to(end)
        if isinstance(fault.error, KeyboardInterrupt):
            raise Interrupted(self._rows_through(fault.last_whole_tick)) from None
        if not fault.is_failure:
            self._run.runner.advance(self.tick, last=True)
        self._ended = fault
        if fault.is_nan and isinstance(self._run.runner, Machine):
            # If a file has changed since compiling, the fault stays where it showed.
            with contextlib.suppress(DiagramError), self._as_at_first():
                self._ended = self._with_origin(fault, self._run.runner)
        return self._conclude(self._ended)

    def _with_origin(self, fault: Fault, machine: Machine) -> Fault:
        with self.compilation.calls.replaying():
            tick, memory = machine.before(fault)
            interpreter = Interpreter(self.compilation, self._run.values.blocks, self.settings.seed)
            interpreter.configure(self._run.values.changes)
            return interpreter.with_origin(fault, tick, memory)

    def _conclude(self, fault: Fault) -> None:
        if fault.is_failure:
            when = float(self.settings.time(fault.tick + fault.stage))
            raise SimulationError(
                fault.message(when), fault.origin or fault.block, when, self.result()
            ) from fault.error

    def result(self) -> Result:
        """The rows so far, the present tick's among them."""
        if self._ended and self._ended.is_failure:
            return self._rows_through(self._ended.last_whole_tick)
        if not self._ended:
            self._refresh()
            is_between_rows = self.tick % self.settings.record_every
            if is_between_rows and (fault := self._run.runner.advance(self.tick, last=True)):
                self._handle(fault, self.tick)
        return self._rows_through(self.tick, is_last=True)

    def _rows_through(self, tick: int, is_last: bool = False) -> Result:
        first, rows = self._rows.lend(tick, is_last)
        report = self._run.reporter.report(self._run.runner.solver_counts())
        return Result(self.columns, rows, self.settings, tick, first, report)

    def take_rows(self) -> Result:
        """The rows since the last call, which are then forgotten: an endless run stays small.

        The present tick's row comes with the next call, unless the run has finished.
        """
        taken = self.result() if self.finished else self._rows_through(self.tick - 1)
        self._rows.forget(len(taken.rows))
        return taken

    def _refresh(self) -> None:
        if self._run.runner.stale and not self._ended:
            self._run_to(self.tick)

    def __getitem__(self, signal: str) -> Any:
        """The present value of any signal, recorded or not."""
        run = self._run
        if run.runner.stale:
            self._refresh()
            run = self._run
        wire = run.wires.get(signal) or run.wires.setdefault(signal, self.traced.wire(signal))
        value = run.runner.read(wire.port)
        return wire.pick(value) if wire.indices else value

    def set(self, name: str, value: Any) -> None:
        """Change a parameter or an Input block. The blocks that are due on this tick see it."""
        changes = self._run.values.change(name, value)
        if changes is None:
            self._run = self._run_with_tunable(name, value)
            self._rows.detach()
        else:
            self._run.runner.configure(changes)
        if self._run.runner.tick == 0:
            self._run.restart()

    def _run_with_tunable(self, name: str, value: Any) -> _Run:
        """The present run in new code, where a value that was built in is a parameter."""
        overrides = self._run.values.overrides | {name: detached(value)}
        options, calls = self._run.options, self.compilation.calls
        with self._as_at_first(changing=name.rpartition(".")[0]):
            run = self._compile(overrides, options, calls, self._outside.blocks, tunable=name)
        run.runner.restart()
        memory = self._dump()
        if self.tick == 0:
            # The run can still gain a state that a fixed 0 left out, such as a PID's filter.
            memory = run.runner.dump() | memory
        if run.compilation.traced.shapes != self.traced.shapes or not run.fits(memory):
            raise DiagramError(
                f"'{name}' would change a shape or add a state. Give it to a new Simulation, "
                "or make it a diagram parameter"
            )
        before, after = self.compilation.hybrid, run.compilation.hybrid
        if before and after:
            memory = memory | carried_over(before, after, memory)
        run.load(self.tick, memory)
        return run

    def _dump(self) -> Memory:
        runner = self._run.runner
        memory = runner.dump()
        if isinstance(runner, Machine) and runner.owes_fault:
            self._refresh()
        return memory

    def snapshot(self) -> Snapshot:
        """The whole state, for `restore`. It can be pickled."""
        overrides, settings = copy.deepcopy(self._run.values.overrides), self.settings
        memory = self._dump()
        return Snapshot(self.tick, memory, overrides, settings.seed, float(settings.step))

    def restore(self, snapshot: Snapshot) -> None:
        """Continue from a snapshot of this diagram, bit for bit. Recording starts at its time."""
        run, overrides = self._run, copy.deepcopy(snapshot.parameters)
        if snapshot.seed != self.settings.seed or not same(run.values.overrides, overrides):
            options = {**run.options, "seed": snapshot.seed}
            with self._as_at_first():
                run = self._compile(overrides, options, Calls(), self._outside.blocks)
            run.restart()
        if snapshot.step != float(self.settings.step) or not run.fits(snapshot.memory):
            raise DiagramError(
                "the snapshot is of another diagram or step. Restore it into its own"
            )
        run.compilation.calls.forget()
        run.load(snapshot.tick, snapshot.memory)
        self._run = run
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
