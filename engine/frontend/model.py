"""A diagram made ready for one run: flat, wired, with values and rates resolved."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import DiagramError, Origin
from ..model.block import Block, Trait, defines, field_values, port_names
from ..model.parameters import Definition, Scope
from ..model.ports import Output
from ..model.settings import Settings
from ..model.signals import Port, SignalNames, Wire
from ..model.timing import EVERY_TICK, Clock
from ..tracing.refusals import NothingReturned

WHOLE = ""
"""The name of the one part of a state that is no dict."""


@dataclass(frozen=True, eq=False)
class Instance:
    """A block in a flattened diagram."""

    name: str
    block: Block
    """With every formula replaced by its value."""
    kind: type[Block]
    """The class whose methods run."""
    scope: Scope
    origin: Origin
    formulas: Mapping[str, Any] = field(default_factory=dict)
    """The fields that depend on parameters, as formulas."""
    sources: Mapping[str, set[str]] = field(default_factory=dict)
    """For each of those fields, the plain parameters behind it."""
    wires: Mapping[str, Wire | None] = field(default_factory=dict)
    gate: Port | None = None
    """Inside an enabled subsystem: the output that is 1 while it runs."""
    clock: Clock = EVERY_TICK
    held: bool = False
    """Whether its outputs change only on the hits of its clock."""
    inherited: bool = False
    """Whether its clock comes from its inputs."""
    is_twin: bool = False
    """Whether `kind` is the `adaptive_type` of the class that a fixed solver runs."""
    in_loop: bool = False
    """Whether it gives up feedthrough to break a loop that would be algebraic."""
    in_multirate_loop: bool = False
    """Whether it is held, and a loop of blocks at other rates reads it between its hits."""
    owner: str = ""
    """For a literal input or a subsystem's gate: the block or subsystem that it was made for."""

    @property
    def is_implicit(self) -> bool:
        """Whether flattening made it, and the author does not know its name."""
        return bool(self.owner)

    @functools.cached_property
    def outputs(self) -> tuple[str, ...]:
        return port_names(self.block.outputs)

    @functools.cached_property
    def methods(self) -> tuple[str, ...]:
        """Those of `derivative`, `update` and `jump` that it has."""
        return tuple(name for name in ("derivative", "update", "jump") if defines(self.kind, name))

    @property
    def flows(self) -> bool:
        return flows(self.kind)

    @property
    def solves(self) -> bool:
        """Whether its output is the value at which its `output` method returns 0."""
        return Trait.IMPLICIT in self.kind.traits

    @property
    def latched(self) -> bool:
        """Whether its outputs keep their last values while it does not run."""
        if self.in_multirate_loop:
            return True
        return self.gate is not None and (self.held or isinstance(self.block, Output))

    def upstream(self) -> list[Port]:
        ports = self.sources_of(self.wires)
        return [*ports, self.gate] if self.gate else ports

    def sources_of(self, inputs: Iterable[str]) -> list[Port]:
        """The outputs that are wired to these inputs."""
        return [wire.port for name in inputs if (wire := self.wires[name])]

    def values(self, settings: Settings) -> dict[str, Any]:
        """The fields as the methods see them."""
        return field_values(self.block) | {
            "sample_time": settings.time(self.clock.period),
            "sample_offset": settings.time(self.clock.offset),
        }

    def error(self, message: object, key: str = "") -> DiagramError:
        return self.origin.error(f"block '{self.name}': {message}", key, [self.owner or self.name])

    def start(self, block: Block, inputs: Sequence[Any]) -> dict[str, Any]:
        """The parts of the initial state of `block`, a running copy of this one."""
        if not self.methods and not defines(self.kind, "initial_state"):
            return {}
        wants_inputs = defines(self.kind, "initial_state") and _takes_inputs(
            self.kind.initial_state
        )
        state = block.initial_state(*inputs) if wants_inputs else block.initial_state()
        return dict(state) if isinstance(state, Mapping) else {WHOLE: state}

    def call(
        self, block: Block, method: str, t: Any, state: dict[str, Any], inputs: Sequence[Any]
    ) -> dict[str, Any]:
        """Call a method of `block`. Returns its outputs by port, or the state's parts by name."""
        returned = getattr(block, method)(t, state.get(WHOLE, state or None), *inputs)
        if returned is None and (self.outputs or method != "output"):
            raise NothingReturned(
                f"{method} returned nothing. End each of its branches with a return"
            )
        if method == "output":
            return self._by_port(returned)
        if WHOLE in state and not isinstance(returned, Mapping):
            return {WHOLE: returned}
        if WHOLE in state or not isinstance(returned, Mapping) or returned.keys() - state.keys():
            parts = (
                "a value like the state" if WHOLE in state else f"a dict with keys of {[*state]}"
            )
            raise ValueError(f"{method} should return {parts}")
        return dict(returned)

    def _by_port(self, returned: Any) -> dict[str, Any]:
        if not self.outputs:
            return {}
        if isinstance(returned, Mapping) and set(returned) == set(self.outputs):
            return {port: returned[port] for port in self.outputs}
        if len(self.outputs) == 1:
            alone = isinstance(returned, tuple) and len(returned) == 1
            return {self.outputs[0]: returned[0] if alone else returned}
        is_sequence = isinstance(returned, tuple | list) or getattr(returned, "ndim", 0) > 0
        if not is_sequence or len(returned) != len(self.outputs):
            raise ValueError(f"output should return a value for each of {self.outputs}")
        return dict(zip(self.outputs, returned, strict=True))


def flows(kind: type[Block]) -> bool:
    return defines(kind, "derivative") or defines(kind, "jump") or Trait.FLOWS in kind.traits


@functools.lru_cache(maxsize=256)
def _takes_inputs(method: Any) -> bool:
    return len(inspect.signature(method).parameters) > 1


@dataclass(frozen=True)
class Model:
    settings: Settings
    instances: Mapping[str, Instance]
    names: SignalNames
    definitions: Mapping[str, Definition]
    structural: frozenset[str]
    """The parameters whose values the compiled code depends on."""
    origin: Origin
