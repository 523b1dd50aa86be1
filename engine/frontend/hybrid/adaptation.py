"""From a Program to a Hybrid: the same with its switches found, and with the solver's variables."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...ir.graph import ZERO, Graph, Refs, nodes_of
from ...ir.ops import Op
from ...model.settings import Settings
from ...model.variables import Memory, VariableKey
from ...numerics.accuracy import Accuracy
from ...numerics.hybrid import Sizes, Surfaces
from ...numerics.progress import Progress
from ...numerics.records import by_path
from ..program import Program, Variable
from .histories import History, find_histories, recorded_elements
from .opening import opened
from .owners import owners_of
from .surface_kinds import surface_kinds
from .switches import Finder, Switches

_KEPT = (
    *("scale", "status", "control.", "counts."),
    *("modes.sides", "modes.contacts", "modes.levels", "guards.values", "guards.weights"),
)
"""The paths in `Progress` of what lasts from tick to tick, beside the program's own states."""
_BY_SURFACE = (
    *("modes.sides", "modes.contacts", "guards.values", "guards.weights"),
    *("counts.events", "counts.contact_steps", "counts.chatter_ticks"),
)


@dataclass(frozen=True)
class Hybrid:
    program: Program
    switches: Switches
    surfaces: Surfaces
    accuracy: Accuracy
    start: Progress
    leaves: Mapping[str, Refs]
    """By their paths in `start`: the solver's variables, but for the scale of the states."""
    owners: Callable[[], list[str]]
    """It finds the block of each single surface."""
    histories: list[History]

    @property
    def rounding(self) -> np.ndarray:
        """By surface. Time is computed in double also in float32 code."""
        in_double = self.accuracy._replace(is_float32=False)
        return np.where(self.surfaces.is_timed, in_double.rounding, self.accuracy.rounding)


def adapt(program: Program, is_float32: bool = False) -> Hybrid | None:
    """None if the solver takes plain steps, or has no state to take them with."""
    settings = program.settings
    is_still = all(state.derivative is None and state.jump is None for state in program.states)
    if not settings.is_adaptive or is_still:
        return None
    accuracy = accuracy_of(settings, is_float32)
    program = dataclasses.replace(program, graph=program.graph.copy(), states=_states(program))
    finder = Finder(program)
    while (more_open := opened(program, finder.switches)) is not None:
        program, finder = more_open, Finder(more_open)
    owners = functools.partial(owners_of, program, finder.switches)
    switches, surfaces = finder.switches, surface_kinds(finder.switches)
    histories = find_histories({state.key: state.refs.shape for state in switches.flowing})
    sizes = Sizes(
        states=sum(state.refs.size for state in switches.flowing),
        surfaces=switches.count,
        levels=switches.levels,
        memory=sum(state.refs.size for state in switches.memory),
        phases=sum(run.size for run in switches.phases),
        divisors=sum(run.size for run in switches.divisors),
        roots=sum(state.refs.size for state in switches.roots),
        loops=len(switches.roots),
        recorded=recorded_elements(histories).size,
    )
    start = Progress.start(accuracy, sizes)
    leaves = _leaves(program.graph, start)
    return Hybrid(program, switches, surfaces, accuracy, start, leaves, owners, histories)


def _states(program: Program) -> Sequence[Variable]:
    """A state that only jumps, but to values that vary smoothly, flows with a slope of 0.

    So it can come to rest on a surface that moves. And the solver needs one state that flows.
    """
    jumping = [s for s in program.states if s.derivative is None and s.jump is not None]
    if not jumping:
        return program.states
    switches = Finder(program).switches
    chosen = {
        s.key for s in jumping if not switches.smooth.isdisjoint(nodes_of(np.asarray(s.jump)))
    }
    if not chosen and not switches.flowing:
        chosen.add(jumping[0].key)
    return [
        dataclasses.replace(state, derivative=np.full(state.refs.shape, ZERO))
        if state.key in chosen
        else state
        for state in program.states
    ]


def accuracy_of(settings: Settings, is_float32: bool = False) -> Accuracy:
    limits = settings.tolerance, settings.absolute_tolerance, settings.max_steps
    return Accuracy(float(settings.step), *limits, is_float32)


def kept_values(p: Progress) -> dict[str, np.ndarray]:
    """By path: the values of the solver's variables."""
    values = {path: np.array(value, dtype=float) for path, value in by_path(p).items()}
    kept = (*_KEPT, "trace.") if np.size(p.trace.value) else _KEPT
    return {path: value for path, value in values.items() if path.startswith(kept) and value.size}


def carried_over(before: Hybrid, after: Hybrid, memory: Memory) -> Memory:
    """The solver's values by surface, for new code in which some blocks have further surfaces."""
    old, new = _surfaces_by_block(before), _surfaces_by_block(after)
    alike = [block for block in new if len(new[block]) == len(old[block])]
    sources, targets = ([n for block in alike for n in each[block]] for each in (old, new))
    carried = {}
    for path in _BY_SURFACE if sources else ():
        key = VariableKey.of_solver(path)
        carried[key] = np.zeros(after.switches.count)
        carried[key][targets] = memory[key][sources]
    return carried


def _surfaces_by_block(hybrid: Hybrid) -> dict[str, list[int]]:
    numbers = collections.defaultdict(list)
    for number, block in enumerate(hybrid.owners()):
        numbers[block].append(number)
    return numbers


def _leaves(graph: Graph, start: Progress) -> dict[str, Refs]:
    return {
        path: graph.leaf(Op.STATE, value.shape, VariableKey.of_solver(path))
        for path, value in kept_values(start).items()
        if path != "scale"
    }
