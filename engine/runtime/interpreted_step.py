"""Moves the interpreter's continuous states from one tick to the next.

The plain step, and under `auto` the first try, calls the blocks' methods. Python cannot freeze
their comparisons, so a tick that is redone computes the diagram's graph with NumPy.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backend.adaptive.equations import Equations
from ..backend.adaptive.system import GraphSystem
from ..backend.adaptive.watch import watched_values
from ..backend.gate_choice import all_gates
from ..compiler import Compilation
from ..frontend.hits import Sampling
from ..frontend.hybrid.adaptation import accuracy_of, kept_values
from ..frontend.hybrid.histories import find_histories, recorded_elements
from ..ir.evaluation import Evaluation
from ..ir.functions import Function
from ..ir.graph import ONE, Node
from ..ir.ops import Op
from ..model.parameters import ParameterKey
from ..model.signals import Port
from ..model.variables import Memory, VariableKey
from ..numerics import history, rk4_tests, solvers
from ..numerics.adaptive import Solver
from ..numerics.control_flow import ControlFlow
from ..numerics.hybrid import FREE, HybridSystem, Sizes
from ..numerics.opaque import OpaqueSystem
from ..numerics.progress import DONE, INACCURATE, SWITCHING, Progress
from ..numerics.records import by_path, like
from .faults import BlockFailure, solver_fault
from .tick_values import TickValues

Parameters = Mapping[ParameterKey, Any]


class Blocks(NamedTuple):
    """What the blocks' methods give, at a stage and for a memory."""

    slopes: Callable[[float, Memory], Memory]
    """The derivatives of the blocks that are enabled."""
    jumped: Callable[[float, Memory], Memory]
    blame: Callable[[float, Memory], None]
    """Looks for the origin of a NaN in the slopes at this point, before any at earlier ones."""


class _Vector:
    """Some variables, end to end."""

    def __init__(self, shapes: Mapping[VariableKey, tuple[int, ...]]) -> None:
        self.shapes = shapes
        ends = list(itertools.accumulate(map(math.prod, shapes.values()), initial=0))
        spans = itertools.starmap(slice, itertools.pairwise(ends))
        self._spans, self.size = dict(zip(shapes, spans, strict=True)), ends[-1]

    def gather(self, memory: Memory) -> np.ndarray:
        """With 0 for those that the memory lacks."""
        vector = np.zeros(self.size)
        for key in self._spans.keys() & memory.keys():
            vector[self._spans[key]] = memory[key].ravel()
        return vector

    def split(self, vector: np.ndarray) -> Memory:
        return {key: vector[span].reshape(self.shapes[key]) for key, span in self._spans.items()}


class PlainStep:
    def __init__(self, compilation: Compilation, blocks: Blocks) -> None:
        self.settings, self.blocks = compilation.model.settings, blocks
        self._parts = {
            VariableKey(name, part): (shape, template.methods)
            for name, template in compilation.traced.templates.items()
            for part, shape in template.state.items()
        }
        self.flowing = self._with_method("derivative")

    def _with_method(self, method: str, unless: str = "") -> _Vector:
        return _Vector(
            {
                key: shape
                for key, (shape, methods) in self._parts.items()
                if key.name in methods.get(method, ()) and key.name not in methods.get(unless, ())
            }
        )

    def first_variables(self) -> Memory:
        return {}

    def means(self, tick: int, memory: Memory, parameters: Parameters, port: Port) -> Any:
        """A signal that a sliding switch changes on this tick, or else None."""
        return None

    def _slope(self, memory: Memory, x: np.ndarray, stage: float) -> np.ndarray:
        return self.flowing.gather(self.blocks.slopes(stage, memory | self.flowing.split(x)))

    def __call__(self, tick: int, memory: Memory, parameters: Parameters) -> Memory:
        if not self.flowing.size:
            return memory
        slope, step = functools.partial(self._slope, memory), float(self.settings.step)
        x = solvers.step(self.settings.solver, slope, self.flowing.gather(memory), step)
        return memory | self.flowing.split(x)


class AdaptiveStep(PlainStep):
    """If a block between the ticks cannot be traced, it knows of no switches."""

    def __init__(self, compilation: Compilation, blocks: Blocks) -> None:
        super().__init__(compilation, blocks)
        self.jumping, self.accuracy = (
            self._with_method("jump", "derivative"),
            accuracy_of(self.settings),
        )
        self.hybrid = hybrid = compilation.hybrid
        if hybrid:
            self.flowing, self.jumping = (
                _Vector({state.key: state.refs.shape for state in states})
                for states in (hybrid.switches.flowing, hybrid.switches.memory)
            )
        self._histories = find_histories(self.flowing.shapes)
        self._recorded = recorded_elements(self._histories)
        self._linked = compilation.program.signals if hybrid else {}
        if hybrid is None:
            sizes = Sizes(
                self.flowing.size,
                surfaces=1,
                memory=self.jumping.size,
                recorded=self._recorded.size,
            )
            self.start = Progress.start(self.accuracy, sizes)
            return
        self.start, self._graph = hybrid.start, hybrid.program.graph.copy()
        self._equations = functools.cache(
            functools.partial(Equations, hybrid, np.arange(self.flowing.size))
        )
        self._sampling = Sampling(self._graph)
        gates = all_gates(self._graph, hybrid.program)
        self._watched = watched_values(self._graph, hybrid.switches, gates)

    def first_variables(self) -> Memory:
        return {
            VariableKey.of_solver(path): value for path, value in kept_values(self.start).items()
        }

    def means(self, tick: int, memory: Memory, parameters: Parameters, port: Port) -> Any:
        if not self.hybrid or not self.hybrid.surfaces.may_slide.any():
            return None
        refs = self.hybrid.program.signals[port]
        is_free = np.all(memory[VariableKey.of_solver("modes.contacts")] == FREE)
        if is_free or np.array_equal(refs, self._linked[port]):
            return None
        # The mean may read a hold that comes later in the tick.
        return TickValues(self._graph, tick, memory, parameters).read(self._sampling(refs))

    def __call__(self, tick: int, memory: Memory, parameters: Parameters) -> Memory:
        p = self._progress(memory)
        if tick % rk4_tests.PEAK_TICKS == 0 or self.accuracy.absolute is not None:
            p = p._replace(scale=self.accuracy.scale(p.scale, p.x))
        start, (end, status) = p.x, self._try_rk4(tick, memory, parameters, p)
        p = p._replace(x=end, status=status)
        if status != DONE:
            # The solver's system reads this memory, so the histories are written into it.
            rings = (
                each.key(part)
                for each in self._histories
                for part in (history.RING, history.NEWEST)
            )
            memory = memory | {key: np.array(memory[key], dtype=float) for key in rings}
            solver = functools.cache(functools.partial(self._solver, tick, memory, parameters))
            p = _sliding_if_needed(solver, Solver.review, p, start)
            while p.status != DONE:
                before, p = p, _sliding_if_needed(solver, Solver.advance, p)
                if np.isfinite(before.x).all() and not np.isfinite(p.x).all():
                    present = self._memory(memory, before.x, before.modes.memory)
                    self.blocks.blame(float(before.tick.stage), present)
                self._write_histories(tick, memory, p.piece)
            if p.tick.fault:
                checks = self.hybrid.switches.checks if self.hybrid else []
                shapes = {**self.flowing.shapes, **self.jumping.shapes}
                raise solver_fault(self.settings, checks, shapes, p.tick)
        kept = {VariableKey.of_solver(path): value for path, value in kept_values(p).items()}
        return self._memory(memory, p.x, p.modes.memory) | kept

    def _solver(self, tick: int, memory: Memory, parameters: Parameters, slides: bool) -> Solver:
        system = self._system(tick, memory, parameters, slides)
        return Solver(ControlFlow(), system, self.accuracy, self._recording(memory))

    def _recording(self, memory: Memory) -> history.Recording | None:
        reaches = [memory[each.key(history.REACH)] for each in self._histories]
        return history.Recording(self._recorded, min(reaches)) if reaches else None

    def _write_histories(self, tick: int, memory: Memory, piece: history.Piece) -> None:
        for each in self._histories:
            parts = {
                name: memory[each.key(name)] for name in (history.RING, history.NEWEST, history.NOW)
            }
            if piece.size > 0 and memory[each.key(history.UPDATED)] == tick:
                parts[history.NEWEST][...] = history.written(parts, piece, each.span, True)[
                    history.NEWEST
                ]

    def _memory(self, memory: Memory, x: np.ndarray, jumping: np.ndarray) -> Memory:
        changed = self.flowing.split(x) | self.jumping.split(jumping)
        typed = {key: _in_type_of(memory[key], value) for key, value in changed.items()}
        return memory | typed

    def _progress(self, memory: Memory) -> Progress:
        first = by_path(self.start).items()
        p = like(
            self.start, (memory.get(VariableKey.of_solver(k), np.asarray(v))[()] for k, v in first)
        )
        p = p._replace(x=self.flowing.gather(memory))
        return p.with_modes(memory=self.jumping.gather(memory))

    def _try_rk4(
        self, tick: int, memory: Memory, parameters: Parameters, p: Progress
    ) -> tuple[np.ndarray, int]:
        stages: list[TickValues] = []

        def slope(x: np.ndarray, stage: float) -> np.ndarray:
            if self.hybrid:
                present = memory | self.flowing.split(x.copy())
                stages.append(TickValues(self._graph, tick, present, parameters, stage))
            return self._trial_slope(memory, x, stage)

        end, work = p.x.copy(), [np.empty_like(p.x) for _ in solvers.WORK]
        solvers.auto(solvers.System(slope), end, work, self.accuracy.tick)
        _, k1, _, k3, k4 = work
        status, scale = DONE, p.scale
        if self.accuracy.absolute is None:
            scale = rk4_tests.tested_scale(scale, end, len(end))
        is_held_back = self._histories or p.control.is_stiff or np.any(p.modes.contacts != FREE)
        if is_held_back or self._switches(stages):
            status = SWITCHING
        elif rk4_tests.fails_error(self.accuracy, scale, k1, k3, k4).any():
            status = INACCURATE
        return end, status

    def _trial_slope(self, memory: Memory, x: np.ndarray, stage: float) -> np.ndarray:
        try:
            return self._slope(memory, x, stage)
        except BlockFailure:
            return np.full_like(x, np.nan)

    def _switches(self, stages: list[TickValues]) -> bool:
        for watch, refs in self._watched.items() if self.hybrid else ():
            is_enabled = watch.gate == ONE or stages[0].read(np.array(watch.gate))
            if is_enabled and watch.fails(*(values.read(refs) for values in stages)).any():
                return True
        return False

    def _system(
        self, tick: int, memory: Memory, parameters: Parameters, slides: bool
    ) -> HybridSystem:
        if not self.hybrid:
            return self._opaque_system(memory)
        values = TickValues(self._graph, tick, memory, parameters)

        def apply(name: str, function: Function, arguments: Sequence[Any]) -> list[np.ndarray]:
            def leaf(node: Node) -> np.ndarray:
                if node.op is not Op.ARGUMENT:
                    return values.of_leaf(node)
                return np.asarray(arguments[node.payload.position], dtype=float).reshape(-1, 1)

            evaluation = Evaluation(function.graph, 1, leaf)
            evaluation.run(function.order)
            return [evaluation.operand(*run)[:, 0] for run in function.results]

        return GraphSystem(self._equations(slides), apply, has_stiff_part=True)

    def _opaque_system(self, memory: Memory) -> OpaqueSystem:
        def slope(x: np.ndarray, stage: float, jumping: np.ndarray) -> np.ndarray:
            return self._trial_slope(self._memory(memory, x, jumping), x, stage)

        def check(x: np.ndarray, stage: float, jumping: np.ndarray) -> None:
            self.blocks.slopes(stage, self._memory(memory, x, jumping))

        def jump(x: np.ndarray, stage: float, jumping: np.ndarray) -> tuple[Any, Any]:
            after = self.blocks.jumped(stage, self._memory(memory, x, jumping))
            return self.flowing.gather(after), self.jumping.gather(after)

        return OpaqueSystem(self.flowing.size, slope, check, jump)


def _sliding_if_needed(
    solver: Callable[[bool], Solver], method: Callable[..., Progress], p: Progress, *others: Any
) -> Progress:
    """As in compiled code, the equations of the contacts are left out until a surface has one."""
    if np.all(p.modes.contacts == FREE):
        after = method(solver(False), p, *others)
        if np.all(after.modes.contacts == FREE):
            return after
    return method(solver(True), p, *others)


def _in_type_of(stored: np.ndarray, value: np.ndarray) -> np.ndarray:
    """The solver keeps a block's counters and flags as floats."""
    typed = value.astype(stored.dtype)
    return typed if np.array_equal(typed, value) else value


def make_step(compilation: Compilation, blocks: Blocks) -> PlainStep:
    plain = PlainStep(compilation, blocks)
    is_adaptive = plain.settings.is_adaptive and (plain.flowing.size or compilation.hybrid)
    return AdaptiveStep(compilation, blocks) if is_adaptive else plain
