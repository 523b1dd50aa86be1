"""Which signals a run records, and in which columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..errors import UnknownSignal, listed
from ..model.ports import Recorder
from ..model.signals import Port, SignalNames, Wire
from .traced_model import TracedModel


@dataclass(frozen=True)
class Display:
    """A scope: what it shows, by the name of each input, and its parameters."""

    name: str
    kind: str
    wires: dict[str, Wire]
    options: dict[str, object]


@dataclass(frozen=True)
class Description:
    """What plots and metrics need to know of an output."""

    unit: str
    elements: Sequence[str]
    continuous: bool
    follows_source: bool
    """Whether a source feeds through to it. If none does, a step at t = 0 cannot make it jump."""


@dataclass
class Columns:
    """The columns of a recording. Each element of a signal is stored once."""

    names: SignalNames
    wires: list[Wire] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    positions: dict[Port, np.ndarray] = field(default_factory=dict)
    """For each element of an output: its column, or -1."""
    descriptions: dict[Port, Description] = field(default_factory=dict)
    scopes: list[Display] = field(default_factory=list)

    def add(self, wire: Wire, shape: tuple[int, ...]) -> None:
        positions = self.positions.setdefault(wire.port, np.full(shape, -1))
        elements = wire.elements(shape)
        for element in elements[positions.flat[elements] < 0].tolist():
            positions.flat[element] = len(self.labels)
            index = ",".join(map(str, np.unravel_index(element, shape))) if shape else ""
            self.labels.append(f"{wire.base}[{index}]" if shape else wire.base)
        self.wires.append(wire)

    @property
    def signals(self) -> list[str]:
        return list(dict.fromkeys(wire.text for wire in self.wires))

    def resolve(self, signal: str) -> Wire:
        for wire in self.wires if "." in signal else ():
            if wire.text == signal and "$" in wire.port.block:
                return wire
        try:
            return self.names.resolve(signal)
        except ValueError as error:
            raise UnknownSignal(str(error)) from None

    def of(self, wire: Wire) -> np.ndarray:
        """The columns of a signal, in its shape."""
        try:
            known = wire.port in self.positions
            found = np.asarray(wire.pick(self.positions[wire.port]) if known else -1)
        except ValueError as error:
            raise UnknownSignal(str(error)) from None
        if (found < 0).any():
            raise UnknownSignal(
                f"'{wire.text}' was not recorded. Add it to `record`, or wire it to a Scope. "
                f"Recorded: {listed(self.signals)}"
            )
        return found

    def gather(self, values: dict[Port, np.ndarray], row: np.ndarray) -> np.ndarray:
        """Fill a row from the values of the outputs."""
        for port, positions in self.positions.items():
            recorded = positions >= 0
            row[positions[recorded]] = np.asarray(values[port])[recorded]
        return row

    def port_of(self, column: int) -> Port:
        return next(port for port, columns in self.positions.items() if column in columns)


def choose_columns(traced: TracedModel, with_scopes: bool = True) -> Columns:
    model = traced.model
    record = model.settings.record
    columns = Columns(model.names)
    for instance in model.instances.values():
        if isinstance(instance.block, Recorder) and (with_scopes or record is None):
            wires = {port: wire for port, wire in instance.wires.items() if wire}
            options = instance.values(model.settings)
            columns.scopes.append(Display(instance.name, instance.kind.__name__, wires, options))
    wanted = [wire for scope in columns.scopes for wire in scope.wires.values()]
    everything = record == ("all",) or (record is None and not columns.scopes)
    try:
        wanted += _everything(traced) if everything else map(model.names.resolve, record or ())
        for wire in wanted:
            columns.add(wire, traced.shapes.of[wire.port])
    except ValueError as error:
        raise model.origin.error(f"record: {error}", "record") from None
    following = _following_sources(traced)
    columns.descriptions = {
        port: _describe(traced, port, port in following) for port in columns.positions
    }
    return columns


def _everything(traced: TracedModel) -> list[Wire]:
    """Each block's outputs; those beside a default output only if asked for, or read."""
    model = traced.model
    read = {port for instance in model.instances.values() for port in instance.upstream()}
    read = set(traced.shapes.of) if model.settings.record else read
    ports = [
        Port(name, output)
        for name, instance in model.instances.items()
        for output in instance.outputs
        if "$" not in name
        and (instance.kind.default_output in (None, output) or Port(name, output) in read)
    ]
    return [Wire(port, model.names.spell(port)) for port in ports]


def _following_sources(traced: TracedModel) -> set[Port]:
    found: set[Port] = set()
    for port in traced.order:
        is_source = not any(traced.model.instances[port.block].wires.values())
        if is_source or not found.isdisjoint(traced.feeds(port)):
            found.add(port)
    return found


def _describe(traced: TracedModel, port: Port, follows_source: bool) -> Description:
    kind = traced.model.instances[port.block].kind
    unit, elements = kind.output_units.get(port.name, ""), kind.output_elements.get(port.name, ())
    return Description(unit, elements, port in traced.continuous, follows_source)
