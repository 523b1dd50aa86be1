"""The order of the compiler's stages.

    Diagram -> Model -> TracedModel -> Program -> Plan -> Executable

Each stage is frozen once made, and no pass changes its input. A stage is made when it is first
read, so a caller that needs only an early one pays for no more.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from .backend.adaptive.blending import blended
from .backend.c.compensation import with_rests
from .backend.llvm.executable import Executable, make_executable
from .backend.plan import Plan
from .backend.planner import make_plan
from .frontend.columns import Columns, choose_columns
from .frontend.flatten import flatten
from .frontend.hybrid.adaptation import Hybrid, adapt
from .frontend.listing import listing
from .frontend.loop_faults import check_loops
from .frontend.model import Model
from .frontend.parameter_table import ParameterTable, with_validators_built_in
from .frontend.part import Part, Selection, cut, members
from .frontend.program import Program, link
from .frontend.stability import check_timing
from .frontend.trace import trace_model
from .frontend.traced_model import TracedModel
from .model.block import Block, Trait
from .model.calls import Calls
from .model.diagram import Diagram
from .model.settings import ENDLESS

T = TypeVar("T")


class Mode(enum.Enum):
    """What a diagram is compiled for."""

    SINGLE = enum.auto()
    """One run."""
    INTERPRETED = enum.auto()
    """The interpreter, which also takes blocks that cannot be traced. It needs no Program."""
    BATCH = enum.auto()
    """Runs side by side."""
    BATCH_OF_LAST_ROWS = enum.auto()
    """Runs side by side, in which tick 0 has row 0 and each later tick writes over row 1."""
    EXPORT = enum.auto()
    """C files, which run no Python and give a row on every tick."""

    @property
    def is_batch(self) -> bool:
        return self in (Mode.BATCH, Mode.BATCH_OF_LAST_ROWS)


def compile(
    diagram: Diagram,
    parameters: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    mode: Mode = Mode.SINGLE,
    *,
    calls: Calls | None = None,
    earlier_blocks: Mapping[str, Block] | None = None,
    selection: Selection | None = None,
) -> Compilation:
    """The stages of a diagram. `parameters` and `options` replace the diagram's own.

    `calls` carries out the run's calls into Python. `earlier_blocks` are from an earlier compile,
    and keep what they have cached. `selection` cuts a part out of the diagram.
    """
    calls = calls or Calls()

    def stages(moving: Collection[str]) -> Compilation:
        model = flatten(diagram, parameters or {}, options or {}, moving)
        model = _for_mode(model, mode, selection)
        return Compilation(model, mode, calls, earlier_blocks or {}, selection)

    first = stages(())
    moving = first.delays_without_history()
    return stages(moving) if moving else first


def _for_mode(model: Model, mode: Mode, selection: Selection | None) -> Model:
    running = members(model, selection.names) if selection else model.instances
    check_timing(running.values(), model.settings)
    if mode is Mode.BATCH_OF_LAST_ROWS:
        model = replace(model, settings=replace(model.settings, record_every=ENDLESS))
    elif mode is Mode.EXPORT:
        model = replace(model, settings=replace(model.settings, record_every=1))
        model = with_validators_built_in(model)
    return model


class _Stage(Generic[T]):
    """A `cached_property` without the lock that in Python 3.11 all instances would share."""

    def __init__(self, make: Callable[[Compilation], T]) -> None:
        self._make = make

    def __get__(self, compilation: Compilation, owner: type) -> T:
        made = vars(compilation)[self._make.__name__] = self._make(compilation)
        return made


@dataclass(frozen=True)
class Compilation:
    """A Model, and the later stages. Reading one raises DiagramError if it cannot be made."""

    model: Model
    mode: Mode
    calls: Calls
    earlier_blocks: Mapping[str, Block]
    selection: Selection | None

    @_Stage
    def _whole(self) -> TracedModel:
        interpreted = self.mode is Mode.INTERPRETED
        traced = trace_model(self.model, self.calls, interpreted, self.earlier_blocks)
        # One run compiles again when a call first returns an array. A batch must know beforehand.
        if self.mode.is_batch and self.calls.guess_shapes(traced.calls):
            traced = trace_model(self.model, self.calls, interpreted, self.earlier_blocks)
        if traced.loops:
            # In a batch, a run whose values leave a loop without a solution fails alone.
            check_loops(traced, {} if self.mode.is_batch else ParameterTable(traced.model).values())
        return traced

    def delays_without_history(self) -> list[str]:
        """Those whose input changes between ticks, where only tracing shows that: it reads `t`."""
        return [
            name
            for name, instance in self.model.instances.items()
            if self.model.settings.is_adaptive
            and Trait.HISTORY in instance.kind.traits
            and not instance.is_twin
            and any(self._whole.continuity.of(wire).any() for wire in instance.wires.values())
        ]

    @_Stage
    def part(self) -> Part | None:
        return cut(self._whole, self.selection) if self.selection else None

    @_Stage
    def traced(self) -> TracedModel:
        return self.part.traced if self.part else self._whole

    @_Stage
    def parameters(self) -> ParameterTable:
        """It needs tracing, which finds further parameters that are structural."""
        return ParameterTable(self._whole.model)

    @_Stage
    def columns(self) -> Columns:
        if self.part:
            return self.part.columns
        return choose_columns(self.traced, with_scopes=not self.mode.is_batch)

    @_Stage
    def program(self) -> Program:
        return link(self.traced, self.part.sensed if self.part else {})

    @_Stage
    def hybrid(self) -> Hybrid | None:
        """Only the solver `auto` has this stage, and only if all between the ticks is traced."""
        traced = self.traced
        if not all(traced.model.instances[name].held for name in traced.untraced):
            return None
        return blended(adapt(self.program))

    def listing(self) -> str:
        """The Program as text."""
        return listing(self.program)

    def plan(self, float32: bool = False) -> Plan:
        """That of C code."""
        program = with_rests(self.program) if float32 else self.program
        hybrid = blended(adapt(program, float32))
        return make_plan(program, hybrid, self.columns, self.mode.is_batch, with_rounds=False)

    @_Stage
    def executable(self) -> Executable:
        plan = make_plan(
            self.program, self.hybrid, self.columns, self.mode.is_batch, with_rounds=True
        )
        return make_executable(plan, self.calls, self.mode.is_batch)
