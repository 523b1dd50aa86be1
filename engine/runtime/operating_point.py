"""A diagram at one moment of a run: where `linearize` takes its slopes, and `trim` starts."""

from __future__ import annotations

import collections
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..frontend.model import Instance, Model
from ..frontend.program import Program, link
from ..frontend.traced_model import TracedModel
from ..model.block import Trait, defines
from ..model.context import Context, Shape
from ..model.diagram import Diagram
from ..model.parameters import ParameterKey
from ..model.settings import Settings
from ..model.signals import Port, Wire
from ..model.variables import Memory, Role, VariableKey
from ..tracing.traceable import assemble
from .tick_values import TickValues
from .without_twins import run_without_twins

PAST = "past inputs"
"""The part of the state that stands for a moving sum's line: its inputs, newest first."""
Unknown = VariableKey | str
"""A variable, or the full name of a parameter."""


class LinearForm(NamedTuple):
    """What a block's `linear_taps`, `linear_delay` and `linear_gain` put in place of its graph."""

    taps: np.ndarray | None
    delay: np.ndarray | None
    gain: np.ndarray | None

    @classmethod
    def of(cls, instance: Instance, settings: Settings) -> LinearForm:
        def hook(name: str) -> np.ndarray | None:
            if not defines(instance.kind, name):
                return None
            block = assemble(instance.kind, instance.values(settings))
            block.__dict__["context"] = Context(
                step=float(settings.step), is_adaptive=settings.is_adaptive
            )
            value = getattr(block, name)()
            return None if value is None else np.asarray(value, dtype=float)

        return cls(hook("linear_taps"), hook("linear_delay"), hook("linear_gain"))

    @property
    def is_line(self) -> bool:
        """Whether it replaces the block's state too."""
        return self.taps is not None or bool(self.delay)


@dataclass(frozen=True)
class OperatingPoint:
    traced: TracedModel
    program: Program
    """It is not wired."""
    forms: Mapping[str, LinearForm]
    tick: int
    memory: Memory
    parameters: Mapping[ParameterKey, Any]
    overshot: Memory
    """States as the last step left them, where it pushed them against a limit."""

    @classmethod
    def of_run(
        cls, diagram: Diagram, time: Any, parameters: Mapping[str, Any], options: Mapping[str, Any]
    ) -> OperatingPoint:
        """The run at a time, with that tick's outputs computed."""
        simulation = run_without_twins(diagram, time, parameters, options)
        compilation, snapshot = simulation.compilation, simulation.snapshot()
        traced, values = compilation.traced, compilation.parameters.values()
        instances, settings = traced.model.instances, traced.model.settings
        forms = {name: LinearForm.of(instance, settings) for name, instance in instances.items()}
        wired = _with_jumps_as_updates(compilation.program, instances)
        now = _Tick(wired, snapshot.tick, snapshot.memory, values)
        flowing = {name for name in instances if _corrects_itself(instances[name], forms[name])}
        # Neither auto nor a jump leaves a state past its limit.
        exact = {n for n in flowing if settings.is_adaptive or _only_jumps(instances[n])}
        corrected, overshot = now.corrections(flowing, exact if snapshot.tick else ())
        memory = snapshot.memory | corrected
        for name, form in forms.items():
            if form.is_line:
                port = Port(name, instances[name].outputs[0])
                present = memory[VariableKey.hold(port)] = now.read(now.program.signals[port])
            if form.taps is not None:
                # Any past will do that gives a moving sum its present output.
                memory[VariableKey(name, PAST)] = np.tile(present.ravel(), len(form.taps) - 1)
        program = _with_jumps_as_updates(link(traced, wired=False), instances)
        return cls(traced, program, forms, snapshot.tick, memory, values, overshot)

    @property
    def model(self) -> Model:
        return self.traced.model

    def wire(self, signal: str) -> Wire:
        return self.traced.wire(signal)

    def shape_of(self, port: Port) -> Shape:
        return self.traced.shapes[port]

    def elements_of(self, wire: Wire) -> np.ndarray:
        return wire.elements(self.shape_of(wire.port))

    def value_of(self, unknown: Unknown) -> np.ndarray:
        value = self.parameters[unknown] if isinstance(unknown, str) else self.memory[unknown]
        return np.asarray(value, dtype=float)

    def is_corrected(self, block: str) -> bool:
        """Whether a block's updates are no dynamics, but keep a limit or a length, for instance."""
        return _corrects_itself(self.model.instances[block], self.forms[block])

    def continuous_states(self) -> set[VariableKey]:
        return {state.key for state in self.program.states if state.derivative is not None}

    def moving_variables(self, blocks: Collection[str], with_holds: bool) -> list[VariableKey]:
        """The states of `blocks` that move, and their held outputs, in the blocks' order."""
        instances = self.model.instances
        found: dict[str, list[VariableKey]] = {name: [] for name in instances if name in blocks}
        for state in self.program.states:
            if state.block not in found or state.role is not Role.STATE:
                continue
            is_sampled = state.next is not None and not self.is_corrected(state.block)
            if (state.derivative is not None or is_sampled) and not self.forms[state.block].is_line:
                found[state.block].append(state.key)
        for name, keys in found.items():
            taps, delay = self.forms[name].taps, self.forms[name].delay
            if taps is not None and len(taps) > 1:
                keys.append(VariableKey(name, PAST))
            if delay or (with_holds and (instances[name].held or taps is not None)):
                keys += [VariableKey.hold(Port(name, port)) for port in instances[name].outputs]
        return [key for keys in found.values() for key in keys]


def _only_jumps(instance: Instance) -> bool:
    return "jump" in instance.methods and "update" not in instance.methods


def _with_jumps_as_updates(program: Program, instances: Mapping[str, Instance]) -> Program:
    """A jump of a state that flows counts as a correction on each tick, like a limit's."""
    states = [
        replace(state, next=state.jump)
        if state.derivative is not None and _only_jumps(instances[state.block])
        else state
        for state in program.states
    ]
    return replace(program, states=states)


def _corrects_itself(instance: Instance, form: LinearForm) -> bool:
    return (Trait.FLOWS in instance.kind.traits or _only_jumps(instance)) and not form.is_line


class _Tick(TickValues):
    """The values of a wired Program, from a run's memory."""

    def __init__(
        self,
        program: Program,
        tick: int,
        memory: Mapping[VariableKey, np.ndarray],
        parameters: Mapping[ParameterKey, Any],
    ) -> None:
        super().__init__(program.graph, tick, memory, parameters)
        self.program = program

    def corrections(self, blocks: Collection[str], exact: Collection[str]) -> tuple[Memory, Memory]:
        """The updates of continuous blocks, such as starting from an input or keeping a limit.

        Second come the states before that, where it would also put back any further excess.
        The `exact` blocks have no excess, so they get that of one step.
        """
        states = [
            (state, state.next)
            for state in self.program.states
            if state.block in blocks and state.next is not None and not state.is_latch
        ]
        corrected = {state.key: self.read(following) for state, following in states}
        memory, overshot = {**self.memory, **corrected}, {}
        for state, following in states:
            pushed, kept = self.memory[state.key], corrected[state.key]
            if state.derivative is not None and state.block in exact:
                pushed = kept + float(self.program.settings.step) * self.read(state.derivative)
            if state.derivative is not None and np.any(pushed != kept):
                beyond = collections.ChainMap({state.key: 2 * pushed - kept}, memory)
                further = _Tick(self.program, self.tick, beyond, self.parameters)
                overshot[state.key] = np.where(further.read(following) == kept, pushed, kept)
        return corrected, overshot
