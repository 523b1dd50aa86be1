"""Runs a model by calling its blocks' methods with plain numbers: slow, but open to a debugger."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ..compiler import Compilation
from ..errors import StopRun, raised_in
from ..frontend.cycles import Cycle
from ..frontend.model import Instance
from ..ir.evaluation import Evaluation
from ..ir.ops import Op
from ..model.block import Block
from ..model.jumping import MOST_JUMPS, EndlessJump
from ..model.nan import NotFinite, not_finite
from ..model.parameters import SEED, ParameterKey
from ..model.signals import Port, Wire
from ..model.variables import Memory, VariableKey
from ..numerics.progress import counts_among
from ..tracing.state_types import StateType
from ..tracing.traceable import assemble
from .cycle_values import cycle_evaluation
from .faults import BlockFailure, Fault
from .interpreted_context import context_on_numbers
from .interpreted_cycle import InterpretedCycle, Solution, roots_to_keep
from .interpreted_step import Blocks, make_step
from .nan_origin import find_origin, wires_of
from .past_raise import Leaves, outputs_past_raise
from .recording import row_of


def _as_given(stored: np.ndarray, known: StateType) -> Any:
    """A block that was not traced may have stored a wider type than is known of it."""
    return known.of(stored) if stored.dtype == known.dtype else np.array(stored)[()]


class Interpreter:
    """A `Runner`. `blocks` have the run's present values, and `configure` looks at them again."""

    def __init__(self, compilation: Compilation, blocks: Mapping[str, Block], seed: int) -> None:
        self.traced = traced = compilation.traced
        self.settings = traced.model.settings
        self.instances = traced.model.instances
        self.columns = compilation.columns
        self.calls = compilation.calls
        self.seed = seed
        self._present = blocks
        self._parameters = compilation.parameters.values()
        self.tick = 0
        self.memory: Memory = {}
        self.blocks: dict[str, Block] = {}
        self._configured: dict[str, Block] = {}
        self.signals = {port: np.zeros(shape) for port, shape in traced.shapes.items()}
        self._step = make_step(compilation, Blocks(self._slopes, self._jumped, self._blame))
        self._may_fail = {
            name
            for name, template in traced.templates.items()
            if any(failure.method == "output" for failure in template.failures)
        }
        self._calling = {call.block for call in traced.calls if call.method == "output"}
        self._roots: Memory = {}
        """Those of the algebraic loops on this tick."""
        self.stale = True
        self._stop: BlockFailure | None = None
        self._step_origin: str | None = None
        """Where NaN arose in the last step. As in compiled code, it fails the next tick."""

    def configure(self, values: Mapping[ParameterKey, Any]) -> None:
        self._parameters.update(values)
        # A block that has not changed keeps what it has cached, such as the contents of a file.
        for name, instance in self.instances.items():
            if self._configured.get(name) is not (block := self._present[name]):
                self._configured[name] = block
                fields = dataclasses.replace(instance, block=block).values(self.settings)
                self.blocks[name] = assemble(instance.kind, fields)
        self.stale = True

    def restart(self) -> Fault | None:
        self.tick, self.stale = 0, True
        self.memory |= self._step.first_variables()
        try:
            with np.errstate(all="ignore"):
                for instance in self.instances.values():
                    self._start(instance)
                guesses = self._evaluation(0.0, self.memory)
                for loop in (loop for cycle in self.traced.cycles for loop in cycle.loops):
                    if loop.start:
                        self.memory[loop.start] = guesses(loop.guess)[:, 0].copy()
        except BlockFailure as failure:
            return Fault(failure.block, failure.error, 0, False)
        return None

    def _start(self, instance: Instance) -> None:
        name = instance.name
        initial = self._call(instance, "initial_state", 0.0, {})
        # A block may leave out a part while a parameter is 0, though that can be set later.
        for part, shape in self.traced.templates[name].state.items():
            self.memory[VariableKey(name, part)] = initial.get(part, np.zeros(shape))
        for port in (Port(name, output) for output in instance.outputs):
            before, fed = np.zeros(self.traced.shapes[port]), self.traced.fed_elements(port)
            is_needed = instance.latched or (instance.held and instance.clock.offset)
            if is_needed and not fed.all():
                early = self._early_output(instance, 0.0, self.memory)[port.name]
                before = np.where(fed, 0.0, early)
            if instance.held:
                self.memory[VariableKey.hold(port)] = before
            if instance.latched:
                self.memory[VariableKey.latch(port)] = before

    def record_into(self, rows: np.ndarray, first_row: int) -> None:
        self.rows, self.first_row = rows, first_row

    def advance(self, until: int, last: bool = False) -> Fault | None:
        recorded = False
        try:
            with np.errstate(all="ignore"):
                while True:
                    if self.stale:
                        recorded, self._stop = False, None
                        self._check_states()
                        self.memory = self._jumped(0.0, self.memory, on_tick=True)
                        self._outputs(0.0, self.memory, on_tick=True)
                    self._record(last and self.tick == until)
                    self.stale, recorded = False, True
                    if self._stop:
                        raise self._stop
                    if self.tick == until:
                        return None
                    self.stale = True
                    memory = self._step(self.tick, self._updated(), self._all_parameters())
                    self.memory, self.tick = memory, self.tick + 1
        except BlockFailure as failure:
            return Fault(
                failure.block, failure.error, self.tick, recorded, failure.origin, failure.stage
            )

    def _all_parameters(self) -> Mapping[ParameterKey, Any]:
        return collections.ChainMap({SEED: self.seed}, self._parameters)

    def _enabled(self, instance: Instance) -> bool:
        return instance.gate is None or bool(self.signals[instance.gate])

    def _jumped(self, stage: float, memory: Memory, on_tick: bool = False) -> Memory:
        """The memory once no `jump` changes it any more."""
        jumping = [each for each in self.instances.values() if "jump" in each.methods]
        if not jumping:
            return memory
        for _ in range(MOST_JUMPS):
            self._outputs(stage, dict(memory), on_tick, is_trial=True)
            after = {
                VariableKey(instance.name, part): value
                for instance in filter(self._enabled, jumping)
                for part, value in self._call(instance, "jump", stage, memory).items()
            }
            changed = [key for key in after if np.any(abs(after[key] - 1.0 * memory[key]) > 0)]
            memory = memory | after
            if not changed:
                return memory
        raise BlockFailure(changed[0].block, EndlessJump())

    def _outputs(self, stage: float, memory: Memory, on_tick: bool, is_trial: bool = False) -> None:
        """Compute the outputs in data-flow order. In a trial none fails, and none calls Python."""
        final: dict[str, dict[str, np.ndarray]] = {}
        done: set[Port] = set()
        solutions: list[Solution] = []
        due = {
            name: instance
            for name, instance in self.instances.items()
            if not instance.held or (on_tick and instance.clock.is_due(self.tick))
            if not (is_trial and name in self._calling)
        }
        for each in self.traced.schedule:
            if isinstance(each, Cycle):
                solutions += self._cycle(each, due, stage, memory, on_tick)
                done.update(each.outputs)
                continue
            port, instance = each, self.instances[each.block]
            if (kept := self._kept(port, due, memory)) is not None:
                value = kept
            elif port.block in final or done.issuperset(instance.upstream()):
                if port.block not in final:
                    final[port.block] = self._final_output(instance, stage, memory, is_trial)
                value = final[port.block][port.name]
            else:
                value = self._early_output(instance, stage, memory, done)[port.name]
            if instance.held:
                memory[VariableKey.hold(port)] = value
            if on_tick and not is_trial:
                value = self._with_means(port, value, memory)
            self.signals[port] = value
            done.add(port)
        if is_trial:
            return
        solutions = [each for each in solutions if each.is_enabled(self.signals)]
        if failed := next((each.loop for each in solutions if each.has_failed), None):
            raise BlockFailure(failed.loop.blocks[0], failed.error)
        if on_tick:
            self._roots = roots_to_keep(solutions)
        for name, instance in due.items():
            if name not in final and (name in self._may_fail or not instance.outputs):
                self._final_output(instance, stage, memory)

    def _with_means(self, port: Port, value: np.ndarray, memory: Memory) -> np.ndarray:
        """An output, as a switch that slides changes it."""
        mean = self._step.means(self.tick, memory, self._all_parameters(), port)
        if mean is not None and self.instances[port.block].held:
            memory[VariableKey.hold(port)] = mean
        return value if mean is None else mean

    def _cycle(
        self, cycle: Cycle, due: Collection[str], stage: float, memory: Memory, on_tick: bool
    ) -> list[Solution]:
        if cycle.held and not (on_tick and cycle.clock.is_due(self.tick)):
            self.signals |= {port: memory[VariableKey.hold(port)] for port in cycle.held}
            return []

        def output(port: Port) -> Any:
            kept = self._kept(port, due, memory)
            if kept is not None:
                return kept
            return self._final_output(self.instances[port.block], stage, memory, True)[port.name]

        def is_solving(port: Port) -> bool:
            return self.instances[port.block].solves and self._kept(port, due, memory) is None

        solver = InterpretedCycle(cycle, self.signals, output, is_solving)
        solutions = solver.solve(self._evaluation(stage, memory), memory)
        memory |= {VariableKey.hold(port): self.signals[port] for port in cycle.held}
        return solutions

    def _kept(self, port: Port, due: Collection[str], memory: Memory) -> np.ndarray | None:
        """The output of a block that does not run now."""
        instance = self.instances[port.block]
        if port.block not in due:
            return memory[VariableKey.hold(port)]
        is_frozen = instance.latched and not self._enabled(instance)
        return memory[VariableKey.latch(port)] if is_frozen else None

    def _evaluation(self, stage: float, memory: Memory) -> Evaluation:
        signal, parameters = self.signals.__getitem__, self._all_parameters()
        return cycle_evaluation(self.traced, signal, memory, parameters, self.tick, stage)

    def _final_output(
        self, instance: Instance, stage: float, memory: Memory, is_trial: bool = False
    ) -> Any:
        try:
            return self._call(instance, "output", stage, memory)
        except BlockFailure as failure:
            if isinstance(failure.error, NotFinite):
                failure.origin = self._origin(wires_of(instance), memory)
            if self._enabled(instance) and not is_trial:
                if not isinstance(failure.error, StopRun):
                    raise
                self._stop = failure
        earlier = {name: self.signals[Port(instance.name, name)] for name in instance.outputs}
        leaves = self._leaves(instance, stage, memory)
        return earlier | outputs_past_raise(self.traced, instance.name, leaves)

    def _leaves(self, instance: Instance, stage: float, memory: Memory) -> Leaves:
        wires = {port: wire for port, wire in instance.wires.items() if wire}
        parts = self.traced.templates[instance.name].state
        return {
            Op.INPUT: {port: wire.pick(self.signals[wire.port]) for port, wire in wires.items()},
            Op.CONTINUOUS: {port: self.traced.continuity.of(wire) for port, wire in wires.items()},
            Op.OWN: {part: memory[VariableKey(instance.name, part)] for part in parts},
            Op.PARAMETER: self._all_parameters(),
            Op.TICK: {None: self.tick},
            Op.STAGE: {None: stage},
            Op.ENABLED: {None: self._enabled(instance)},
        }

    def _early_output(
        self, instance: Instance, stage: float, memory: Memory, done: Collection[Port] = ()
    ) -> Any:
        """The outputs while inputs that the wanted one does not depend on are still stale."""
        for guess in (1.0, -1.0, 0.0):
            with contextlib.suppress(BlockFailure):
                return self._call(instance, "output", stage, memory)
            for port in instance.upstream():
                if port not in done:
                    self.signals[port] = np.full_like(self.signals[port], guess)
        return self._call(instance, "output", stage, memory)

    def _record(self, is_last: bool) -> None:
        if is_last or self.tick % self.settings.record_every == 0:
            row = self.rows[row_of(self.settings, self.tick) - self.first_row]
            self.columns.gather(self.signals, row)
            if not np.isfinite(row).all():
                column = int(np.argmin(np.isfinite(row)))
                port, label = self.columns.port_of(column), self.columns.labels[column]
                origin = self._origin([Wire(port, label)], self.memory)
                raise BlockFailure(port.block, not_finite(f"'{label}'"), origin)

    def _origin(self, wires: list[Wire], memory: Memory) -> str:
        return find_origin(self.traced, self.signals, wires, memory)

    def _updated(self) -> Memory:
        memory = self.memory | self._roots
        due = {name: i for name, i in self.instances.items() if i.clock.is_due(self.tick)}
        for name, instance in due.items():
            if instance.latched:
                for port in (Port(name, output) for output in instance.outputs):
                    memory[VariableKey.latch(port)] = self.signals[port]
            if "update" in instance.methods and self._enabled(instance):
                for part, value in self._call(instance, "update", 0.0, self.memory).items():
                    memory[VariableKey(name, part)] = value
        for name in due:
            template = self.traced.templates[name]
            # The parts that flow are checked after the solver's step.
            for part in template.state.keys() - template.methods.get("derivative", {}).keys():
                if not np.isfinite(memory[VariableKey(name, part)]).all():
                    origin = self._origin(wires_of(due[name]), self.memory)
                    raise BlockFailure(name, not_finite("its state"), origin)
        return memory

    def _slopes(self, stage: float, memory: Memory) -> Memory:
        """The derivatives of the blocks that are enabled."""
        self._outputs(stage, memory, on_tick=False)
        slopes = {
            VariableKey(name, part): slope
            for name, instance in self.instances.items()
            if "derivative" in instance.methods and self._enabled(instance)
            for part, slope in self._call(instance, "derivative", stage, memory).items()
        }
        for key, slope in slopes.items():
            if self._step_origin is None and not np.isfinite(slope).all():
                self._step_origin = self._origin(wires_of(self.instances[key.block]), memory)
        return slopes

    def _blame(self, stage: float, memory: Memory) -> None:
        """A step that the solver took back may have met another NaN, or none."""
        earlier, self._step_origin = self._step_origin, None
        with contextlib.suppress(BlockFailure):
            self._slopes(stage, memory)
        self._step_origin = self._step_origin or earlier

    def _check_states(self) -> None:
        origin, self._step_origin = self._step_origin or "", None
        for key in self._step.flowing.shapes:
            if not np.isfinite(self.memory[key]).all():
                raise BlockFailure(key.block, not_finite("its state"), origin)

    def _call(
        self, instance: Instance, method: str, stage: float, memory: Memory
    ) -> dict[str, np.ndarray]:
        """A method's results by name."""
        name, block = instance.name, self.blocks[instance.name]
        template = self.traced.templates[name]
        shapes = template.state
        block.__dict__["context"] = context_on_numbers(
            self.traced, self.calls, self.seed, instance, method, self.tick, stage
        )
        inputs = [
            wire and np.array(wire.pick(self.signals[wire.port]))[()]
            for wire in instance.wires.values()
        ]
        try:
            if method == "initial_state":
                zeros = [u if u is None else np.zeros_like(u)[()] for u in inputs]
                returned = instance.start(block, zeros)
            else:
                state = {
                    part: _as_given(memory[VariableKey(name, part)], template.types[part])
                    for part in shapes
                }
                time = np.float64(self.settings.time(self.tick + stage))
                returned = instance.call(block, method, time, state, inputs)
            if method == "output":
                of = self.traced.shapes
                return {
                    port: np.full(of[Port(name, port)], v, float) for port, v in returned.items()
                }
            return {
                part: np.full(shapes[part], v, template.types[part].holding(v).dtype)
                for part, v in returned.items()
            }
        except Exception as error:
            raise BlockFailure(name, raised_in(method, error)) from None

    def read(self, port: Port) -> np.ndarray:
        return np.array(self.signals[port])[()]

    def dump(self) -> Memory:
        return dict(self.memory)

    def solver_counts(self) -> dict[str, np.ndarray]:
        return counts_among(
            {key.name: value for key, value in self.memory.items() if not key.block}
        )

    def load(self, tick: int, memory: Memory) -> None:
        self.tick, self.memory, self.stale = tick, dict(memory), True
        # Compiled code keeps its counters and flags as floats.
        for name, template in self.traced.templates.items():
            for part, known in template.types.items():
                stored = memory[VariableKey(name, part)]
                if np.array_equal(typed := stored.astype(known.dtype), stored):
                    self.memory[VariableKey(name, part)] = typed

    def with_origin(self, fault: Fault, tick: int, memory: Memory) -> Fault:
        """A compiled run's fault, with the origin of its NaN. `memory` is from `tick`, just before.

        Compiled code only detects a NaN. The interpreter sees every signal, so it repeats the tick.
        """
        self.load(tick, memory)
        self.record_into(np.empty((3, len(self.columns.labels))), row_of(self.settings, tick))
        again = self.advance(fault.tick + fault.recorded, last=not fault.recorded)
        return dataclasses.replace(fault, origin=again.origin) if again else fault
