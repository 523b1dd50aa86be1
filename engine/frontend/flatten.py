"""From a diagram, its subsystems and the overrides of one run to a flat model."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..errors import DiagramError, Origin, shown, suggest
from ..model.block import Block, Trait, field_values, fields_of, port_names
from ..model.diagram import Diagram, Entry, Subsystem
from ..model.fields import Signal
from ..model.formula import Formula, has_formula, read_formulas
from ..model.handles import resolve_handles, resolve_override
from ..model.nan import refuse_nan
from ..model.nesting import count_blocks
from ..model.parameters import (
    Definition,
    FieldKey,
    Reader,
    Scope,
    Validated,
    is_data,
    is_numeric,
    read_value,
)
from ..model.ports import Input, LiteralValue
from ..model.settings import DEFAULTS, read_settings
from ..model.signals import Port, SignalNames, Wire
from ..tracing.traceable import same
from .model import Instance, Model
from .rates import refuse_tick_counters, sampled, with_rates

WITH_TWINS = "_with_twins"
"""An option for the linear analysis: if it is False, no block gives way to its `adaptive_type`."""
_TIMING = ("sample_time", "sample_offset")


class _Gate(Block):
    """1 while a subsystem and all those around it are enabled."""

    traits = Trait.ON_TICKS
    inputs = ("enable",)
    optional_inputs = ("outer",)

    def output(self, t: Signal, x: Signal, enable: Signal, outer: Signal) -> Signal:
        if np.shape(enable):
            raise ValueError("enable should be a scalar")
        enable = enable if outer is None else np.where(outer, enable, 0.0)
        refuse_nan(enable)
        return (enable > 0) * 1.0


def flatten(
    diagram: Diagram,
    overrides: Mapping[str, Any],
    options: Mapping[str, Any],
    moving: Collection[str] = (),
) -> Model:
    """`overrides` are values for parameters, and `options` replace the diagram's own.

    `moving` names blocks whose input is known to change between ticks.
    """
    if not isinstance(diagram, Diagram):
        raise DiagramError(f"{shown(diagram)} is not a Diagram. Open a file with bl.load first")
    count_blocks(diagram)
    diagram = resolve_handles(diagram)
    builder = _Builder({k: resolve_override(diagram, k, v) for k, v in overrides.items()})
    scope = builder.declare(diagram, "", None, {})
    builder.add_all(diagram, scope, {}, None, {})
    if builder.overrides:
        raise unknown_parameter(
            next(iter(builder.overrides)), builder.definitions, builder.instances
        )
    names = SignalNames(builder.outputs)
    builder.resolve_wires(names)
    given = {name: value for name, value in options.items() if value is not None}
    origin = Origin({} if given else diagram.origin)
    origin |= {key: place for key, place in diagram.origin.items() if key and key not in given}
    values = diagram.options | given
    with_twins = values.pop(WITH_TWINS, True)
    for name in (name for name in DEFAULTS if name not in ("description", "record")):
        try:
            values[name] = builder.fixed(read_formulas(values[name]), scope)
        except ValueError as error:
            raise origin.error(f"{name}: {error}", name) from None
    times = (getattr(each.block, key) for each in builder.instances.values() for key in _TIMING)
    settings = read_settings(values, origin, times)
    instances = with_rates(
        builder.instances, settings.step, settings.is_adaptive and with_twins, moving
    )
    if values["step"] is None:
        refuse_tick_counters(instances)
    structural = frozenset(builder.structural)
    return Model(settings, instances, names, builder.definitions, structural, origin)


def evaluate_fields(instance: Instance, reader: Reader) -> tuple[Block, dict[str, set[str]]]:
    """The block with its formulas computed and validated, and the parameters behind each."""
    values, sources = {}, {}
    for name, given in instance.formulas.items():
        formula = given.formula if isinstance(given, Validated) else given
        try:
            values[name], sources[name] = reader.read(formula, instance.scope)
        except DiagramError:
            raise
        except ValueError as error:
            raise instance.error(f"{name} = {shown(formula)}: {error}", name) from None
    try:
        return instance.block.with_parameters(**values), sources
    except DiagramError as error:
        names = ", ".join(sorted(sources.get(error.key, ())))
        suffix = f" (it comes from the parameter {names})" if names else ""
        raise instance.error(f"{error}{suffix}", error.key) from None


class _LooseWire(NamedTuple):
    """An input that names a signal, whose block may not have been added yet."""

    instance: Instance
    port: str
    signal: str
    prefix: str


class _Builder:
    """Collects the parts of a Model. It takes each override out of `overrides` as it is used."""

    def __init__(self, overrides: Mapping[str, Any]) -> None:
        self.overrides = dict(overrides)
        self.instances: dict[str, Instance] = {}
        self.outputs: dict[str, dict[str, Port]] = {}
        self.definitions: dict[str, Definition] = {}
        self.structural: set[str] = set()
        self.reader = Reader(self.definitions)
        self._wires: dict[str, dict[str, Wire | None]] = {}
        """Each instance's `wires`, which are whole after `resolve_wires`."""
        self._loose: list[_LooseWire] = []

    def declare(
        self, diagram: Diagram, prefix: str, outer: Scope | None, given: Mapping[str, Definition]
    ) -> Scope:
        scope = Scope(prefix, set(diagram.parameters), outer)
        for name, parameter in diagram.parameters.items():
            definition = Definition(
                parameter.value, scope, diagram.origin, f"${name}", parameter.distribution
            )
            definition = given.get(name, definition)
            for spelling in (prefix + name, f"{prefix[:-1]}.{name}"):
                if spelling in self.overrides:
                    definition = Definition(self._override(spelling), scope, Origin(), "")
            self.definitions[prefix + name] = definition
        for name in diagram.parameters:
            self.reader.parameter(prefix + name)
        return scope

    def _override(self, name: str) -> Any:
        value = self.overrides.pop(name)
        try:
            return read_value(value)
        except ValueError as error:
            raise DiagramError(f"parameter '{name}' = {shown(value)}: {error}", name) from None

    def fixed(self, value: Any, scope: Scope) -> Any:
        """The value of something that compiling needs."""
        value, sources = self.reader.read(value, scope)
        self.structural |= sources
        return value

    def add_all(
        self,
        diagram: Diagram,
        scope: Scope,
        feeds: Mapping[str, Any],
        gate: Port | None,
        timing: Mapping[str, Any],
    ) -> None:
        """Add a diagram's blocks. `feeds` are the outer wires of its Input blocks."""
        for short_name, entry in diagram.entries.items():
            name = scope.prefix + short_name
            if isinstance(entry.block, Subsystem):
                self._add_subsystem(name, entry, scope, gate, timing)
                continue
            wires = _wires_of(name, entry)
            instance = self._add(name, entry.block, scope, entry.origin, wires, timing, gate)
            for port in entry.ports():
                self._wire(instance, port, wires.get(port), scope)
            if short_name in feeds and scope.outer:
                self._wire(instance, "wire", feeds[short_name], scope.outer)

    def _add_subsystem(
        self, name: str, entry: Entry, scope: Scope, gate: Port | None, timing: Mapping[str, Any]
    ) -> None:
        block: Any = entry.block
        holder = Instance(name, block, Subsystem, scope, entry.origin)
        feeds = _wires_of(name, entry)
        for port in block.inputs:
            has_value = "value" in block.diagram.entries[port].block.given_parameters
            if port not in feeds and not has_value:
                raise holder.error(_unwired(name, port), "inputs")
        for key in block.parameters:
            if key not in block.diagram.parameters:
                hint = suggest(key, block.diagram.parameters)
                raise holder.error(f"its diagram has no parameter '{key}'. {hint}", "parameters")
        try:
            given = {
                key: Definition(read_value(value), scope, entry.origin, "parameters")
                for key, value in block.parameters.items()
            }
            own = {key: self.overrides.pop(f"{name}.{key}", getattr(block, key)) for key in _TIMING}
            own = self.fixed(own, scope)
        except ValueError as error:
            raise holder.error(error, "parameters") from None
        if "enable" in feeds and "enable" not in block.inputs:
            switch = self._add(f"{name}/$enable", _Gate(), scope, entry.origin, owner=name)
            self._wire(switch, "enable", feeds["enable"], scope)
            self._wires[switch.name]["outer"] = gate and Wire(gate, gate.block)
            gate = Port(switch.name, "y")
        self._name(name, {port: Port(f"{name}/{port}", "y") for port in block.outputs}, None)
        inner = self.declare(block.diagram, f"{name}/", scope, given)
        self.add_all(block.diagram, inner, feeds, gate, own if own["sample_time"] else timing)

    def _add(
        self,
        name: str,
        block: Block,
        scope: Scope,
        origin: Origin,
        wired: Collection[str] = (),
        timing: Mapping[str, Any] | None = None,
        gate: Port | None = None,
        owner: str = "",
    ) -> Instance:
        wires = self._wires[name] = {}
        instance = Instance(
            name, block, type(block), scope, origin, wires=wires, gate=gate, owner=owner
        )
        instance = self._with_formulas(instance)
        if timing:
            try:
                instance = replace(instance, block=sampled(instance.block, wired, timing))
            except DiagramError as error:
                raise instance.error(error) from None
        if (kind := instance.block.running_type(wired)) is not instance.kind:
            instance = replace(instance, kind=kind)
        if instance.formulas:
            instance = self._with_validators_marked(instance)
        self.instances[name] = instance
        if not owner:
            outputs = {port: Port(name, port) for port in instance.outputs}
            self._name(name, outputs, block.default_output)
        return instance

    def _with_formulas(self, instance: Instance) -> Instance:
        """The instance with its overrides in place, and a value for each formula."""
        values, scope = field_values(instance.block), instance.scope
        formulas = {key: value for key, value in values.items() if has_formula(value)}
        if overridden := self._overridden_fields(instance):
            aliases = {f"_{key}": f"{instance.name}.{key}" for key in overridden}
            scope = Scope(scope.prefix, set(), scope, aliases)
        if not formulas and not overridden:
            return instance
        instance = replace(instance, scope=scope, formulas=formulas | overridden)
        block, sources = evaluate_fields(instance, self.reader)
        return replace(instance, block=block, sources=sources)

    def _with_validators_marked(self, instance: Instance) -> Instance:
        """Mark the fields that a validator may convert, and note those that cannot change."""
        block, formulas = instance.block, dict(instance.formulas)
        fixed = (*_TIMING, *block.structural_fields())
        for key, sources in instance.sources.items():
            valid, given = getattr(block, key), block.given_parameters[key]
            has_validator = fields_of(type(block))[key].has_own_validator
            if key in fixed or not _is_tunable(valid):
                self.structural |= sources
            elif has_validator and is_numeric(valid):
                formulas[key] = Validated(FieldKey(instance.name, key), formulas[key], valid)
            elif has_validator or not same(valid, given):
                self.structural |= sources
        return replace(instance, formulas=formulas)

    def _overridden_fields(self, instance: Instance) -> dict[str, Any]:
        """Make a parameter of each field that is overridden, so that it can change in the run."""
        name, block = instance.name, instance.block
        if isinstance(block, Input) and not instance.scope.outer:
            is_taken = f"{name}.value" in self.overrides
            if name in self.overrides or not (is_taken or has_formula(block.value)):
                self.overrides[f"{name}.value"] = self.overrides.pop(name, block.value)
        if not self.overrides:
            return {}
        changes = {}
        for key in fields_of(type(block)):
            if (full := f"{name}.{key}") not in self.overrides:
                continue
            if is_data(self.overrides[full]):
                value = self._override(full)
                self.definitions[full] = Definition(value, instance.scope, Origin(), "")
                changes[key] = Formula(f"$_{key}")
            else:
                changes[key] = self.overrides.pop(full)
        return changes

    def _name(self, name: str, outputs: dict[str, Port], default: str | None) -> None:
        bare = default or (next(iter(outputs)) if len(outputs) == 1 else None)
        self.outputs[name] = outputs | ({"": outputs[bare]} if bare else {})

    def _wire(self, instance: Instance, port: str, source: Any, scope: Scope) -> None:
        wires = self._wires[instance.name]
        wires[port] = None
        if isinstance(source, str):
            self._loose.append(_LooseWire(instance, port, source, scope.prefix))
        elif source is not None:
            try:
                literal = LiteralValue(source)
            except DiagramError:
                message = f"input '{port}' = {shown(source)}: it should be a signal or a number"
                raise instance.error(message, "inputs") from None
            name = f"{instance.name}${port}"
            self._add(name, literal, scope, instance.origin, owner=instance.owner or instance.name)
            wires[port] = Wire(Port(name, "y"), f"{instance.name}.{port}")
        elif port not in port_names(instance.block.optional_inputs):
            raise instance.error(_unwired(instance.name, port), "inputs")

    def resolve_wires(self, names: SignalNames) -> None:
        for instance, port, signal, prefix in self._loose:
            try:
                self._wires[instance.name][port] = names.resolve(signal, prefix)
            except ValueError as error:
                raise instance.error(f"input '{port}': {error}", "inputs") from None


def unknown_parameter(
    name: str, definitions: Mapping[str, Definition], instances: Mapping[str, Instance]
) -> DiagramError:
    known = [*definitions] + [
        f"{instance.name}.{key}"
        for instance in instances.values()
        for key in fields_of(instance.kind)
        if "." in str(name) and not instance.is_implicit
    ]
    return DiagramError(f"there is no parameter '{name}'. {suggest(name, known)}", name)


def _wires_of(name: str, entry: Entry) -> dict[str, Any]:
    try:
        wires = entry.wires()
        if isinstance(entry.inputs, list):
            for port in wires:
                entry.block.check_position(port, wires)
        return wires
    except ValueError as error:
        raise entry.origin.error(f"block '{name}': {error}", "inputs", [name]) from None


def _unwired(block: str, port: str) -> str:
    return f"input '{port}' is not connected. Give it in `inputs`, or connect to '{block}.{port}'"


def _is_tunable(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return all(map(_is_tunable, value.values() if isinstance(value, Mapping) else value))
    return is_numeric(value) and not isinstance(value, int)
