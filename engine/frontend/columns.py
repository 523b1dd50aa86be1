"""Which signals a run records, and in which columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Columns:
    """The columns of a recording. Each element of a signal is stored once."""

    names: SignalNames
    wires: Sequence[Wire]
    labels: Sequence[str]
    positions: Mapping[Port, np.ndarray]
    """For each element of an output: its column, or -1."""
    descriptions: Mapping[Port, Description]
    scopes: Sequence[Display]

    @property
    def signals(self) -> list[str]:
        return list(dict.fromkeys(wire.text for wire in self.wires))

    def resolve(self, signal: str) -> Wire:
        if "." in signal:
            # A number that is wired to a scope goes by the name of that input.
            for wire in self.wires:
                if wire.text == signal and wire.port.block not in self.names.outputs:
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


def choose_columns(traced: TracedModel, with_scopes: bool) -> Columns:
    """The signals in `record`, and those of the scopes. With neither, all."""
    model = traced.model
    record, scopes = model.settings.record, []
    for instance in model.instances.values():
        if isinstance(instance.block, Recorder) and (with_scopes or record is None):
            wires = {port: wire for port, wire in instance.wires.items() if wire}
            options = instance.values(model.settings)
            scopes.append(Display(instance.name, instance.kind.__name__, wires, options))
    wanted = [wire for scope in scopes for wire in scope.wires.values()]
    everything = record == ("all",) or (record is None and not scopes)
    try:
        wanted += _everything(traced) if everything else map(model.names.resolve, record or ())
        return columns_of(traced, wanted, scopes)
    except ValueError as error:
        raise model.origin.error(f"record: {error}", "record") from None


def columns_of(traced: TracedModel, wires: list[Wire], scopes: Sequence[Display] = ()) -> Columns:
    labels: list[str] = []
    positions = {wire.port: np.full(traced.shapes[wire.port], -1) for wire in wires}
    for wire in wires:
        columns, shape = positions[wire.port], traced.shapes[wire.port]
        elements = wire.elements(shape)
        for element in elements[columns.flat[elements] < 0].tolist():
            columns.flat[element] = len(labels)
            index = ",".join(map(str, np.unravel_index(element, shape))) if shape else ""
            labels.append(f"{wire.base}[{index}]" if shape else wire.base)
    following = _following_sources(traced)
    descriptions = {port: _describe(traced, port, port in following) for port in positions}
    return Columns(traced.model.names, wires, labels, positions, descriptions, scopes)


def _everything(traced: TracedModel) -> list[Wire]:
    """Each block's outputs; those beside a default output only if asked for, or read."""
    model = traced.model
    if model.settings.record:
        wanted = set(traced.shapes)
    else:
        wanted = {port for instance in model.instances.values() for port in instance.upstream()}
    ports = [
        Port(name, output)
        for name, instance in model.instances.items()
        for output in instance.outputs
        if not instance.is_implicit
        and (instance.kind.default_output in (None, output) or Port(name, output) in wanted)
    ]
    return [Wire(port, model.names.spell(port)) for port in ports]


def _following_sources(traced: TracedModel) -> set[Port]:
    found: set[Port] = set()
    for port in traced.order:
        is_source = not any(traced.model.instances[port.block].wires.values())
        if is_source or not found.isdisjoint(traced.feeds[port]):
            found.add(port)
    return found


def _describe(traced: TracedModel, port: Port, follows_source: bool) -> Description:
    kind = traced.model.instances[port.block].kind
    unit, elements = kind.output_units.get(port.name, ""), kind.output_elements.get(port.name, ())
    return Description(unit, elements, port in traced.continuity.ports, follows_source)
