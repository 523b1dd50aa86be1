"""From a diagram, its subsystems and the overrides of one run to a flat model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import DiagramError, Origin, shown, suggest
from ..model.block import Block, Trait, field_values, fields_of, port_names
from ..model.diagram import Diagram, Entry, Subsystem
from ..model.fields import Signal
from ..model.formula import Formula, has_formula, read_formulas
from ..model.handles import resolve_handles, resolve_override
from ..model.nan import refuse_nan
from ..model.parameters import Definition, Reader, Scope, Validated, is_data, is_numeric, read_value
from ..model.ports import Input, Literal
from ..model.settings import read_settings
from ..model.signals import Port, SignalNames, Wire
from ..tracing.traceable import same
from .model import Instance, Model
from .rates import assign_rates, sampled
from .stability import check_timing

MAX_DEPTH = 100
MAX_BLOCKS = 300_000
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


def flatten(diagram: Diagram, overrides: Mapping[str, Any], options: Mapping[str, Any]) -> Model:
    """`overrides` are values for parameters, and `options` replace the diagram's own."""
    if not isinstance(diagram, Diagram):
        raise DiagramError(f"{shown(diagram)} is not a Diagram. Open a file with bl.load first")
    count_blocks(diagram)
    diagram = resolve_handles(diagram)
    builder = _Builder({k: resolve_override(diagram, k, v) for k, v in overrides.items()})
    scope = builder.declare(diagram, "", None, {})
    builder.add_all(diagram, scope, {}, None, {})
    for name in builder.overrides:
        raise unknown_parameter(name, builder.definitions, builder.instances)
    builder.resolve_wires()
    given = {name: value for name, value in options.items() if value is not None}
    origin = Origin({} if given else diagram.origin)
    origin |= {key: place for key, place in diagram.origin.items() if key and key not in given}
    values = diagram.options | given
    for name in ("step", "stop", "solver", "seed", "record_every"):
        try:
            values[name] = builder.fixed(read_formulas(values[name]), scope)
        except ValueError as error:
            raise origin.error(f"{name}: {error}", name) from None
    settings = read_settings(values, origin)
    model = Model(
        settings, builder.instances, builder.names, builder.definitions, builder.structural, origin
    )
    assign_rates(model)
    for instance in model.instances.values():
        check_timing(instance, settings)
    return model


def count_blocks(diagram: Diagram) -> int:
    """The number of blocks, those in subsystems too. Too many, or too deep, are refused."""
    if (count := _count_blocks(diagram, (), {})) > MAX_BLOCKS:
        raise diagram.origin.error(f"the diagram has over {MAX_BLOCKS:,} blocks. Use vectors")
    return count


def _count_blocks(diagram: Diagram, around: tuple[int, ...], counts: dict[int, int]) -> int:
    if id(diagram) in around or len(around) > MAX_DEPTH:
        raise diagram.origin.error(
            f"a subsystem includes itself, or nests deeper than {MAX_DEPTH}. Remove the inner one"
        )
    if id(diagram) not in counts:
        counts[id(diagram)] = len(diagram.entries) + sum(
            _count_blocks(entry.block.diagram, (*around, id(diagram)), counts)
            for entry in diagram.entries.values()
            if isinstance(entry.block, Subsystem)
        )
    return counts[id(diagram)]


def settle(instance: Instance, reader: Reader) -> Block:
    """The instance's block with its formulas computed and validated."""
    values = {}
    for name, given in instance.formulas.items():
        formula = given.formula if isinstance(given, Validated) else given
        try:
            values[name], instance.sources[name] = reader.read(formula, instance.scope)
        except DiagramError:
            raise
        except ValueError as error:
            raise instance.error(f"{name} = {shown(formula)}: {error}", name) from None
    try:
        return instance.block.with_parameters(**values)
    except DiagramError as error:
        sources = ", ".join(sorted(instance.sources.get(error.key, ())))
        suffix = f" (it comes from the parameter {sources})" if sources else ""
        raise instance.error(f"{error}{suffix}", error.key) from None


class _Builder:
    def __init__(self, overrides: Mapping[str, Any]) -> None:
        self.overrides = dict(overrides)
        self.instances: dict[str, Instance] = {}
        self.names = SignalNames()
        self.definitions: dict[str, Definition] = {}
        self.structural: set[str] = set()
        self.reader = Reader(self.definitions)
        self._loose: list[tuple[Instance, str, str, str]] = []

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
            instance = self._add(name, entry.block, scope, entry.origin, wires, timing)
            instance.gate = gate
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
        for key in block.parameters.keys() - block.diagram.parameters.keys():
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
            switch = self._add(f"{name}/$enable", _Gate(), scope, entry.origin, (), {})
            self._wire(switch, "enable", feeds["enable"], scope)
            switch.wires["outer"] = gate and Wire(gate, gate.block)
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
        wired: Any,
        timing: Mapping[str, Any],
    ) -> Instance:
        instance = Instance(name, block, type(block), scope, origin)
        formulas = {key: value for key, value in field_values(block).items() if has_formula(value)}
        instance.formulas = formulas | self._block_overrides(instance)
        if instance.formulas:
            instance.block = settle(instance, self.reader)
        if timing:
            try:
                instance.block = sampled(instance.block, wired, timing)
            except DiagramError as error:
                raise instance.error(error) from None
        instance.kind = instance.block.running_type(wired)
        self._sort_formulas(instance)
        self.instances[name] = instance
        outputs = {port: Port(name, port) for port in instance.outputs}
        self._name(name, outputs, block.default_output)
        return instance

    def _sort_formulas(self, instance: Instance) -> None:
        """Find the fields that cannot change in a run, and those that a validator may convert."""
        block = instance.block
        fixed = (*_TIMING, *block.structural_fields())
        for key, sources in instance.sources.items():
            valid, given = getattr(block, key), block.given_parameters[key]
            if key in fixed or not _is_tunable(valid):
                self.structural |= sources
            elif fields_of(type(block))[key].has_own_validator and is_numeric(valid):
                name = f"$valid {instance.name}.{key}"
                instance.formulas[key] = Validated(name, instance.formulas[key], valid)
            elif fields_of(type(block))[key].has_own_validator or not same(valid, given):
                self.structural |= sources

    def _block_overrides(self, instance: Instance) -> dict[str, Formula]:
        """Make a parameter of each field that is overridden, so that it can change in the run."""
        name, block = instance.name, instance.block
        changes = {}
        if isinstance(block, Input) and not instance.scope.outer:
            is_taken = f"{name}.value" in self.overrides
            if name in self.overrides or not (is_taken or has_formula(block.value)):
                self.overrides[f"{name}.value"] = self.overrides.pop(name, block.value)
        for key in fields_of(type(block)) if self.overrides else ():
            if (full := f"{name}.{key}") in self.overrides:
                value = self.overrides[full]
                if not is_data(value):
                    changes[key] = self.overrides.pop(full)
                    continue
                self.definitions[full] = Definition(
                    self._override(full), instance.scope, Origin(), ""
                )
                changes[key] = Formula(f"$_{key}")
        if changes:
            own = {f"_{key}": f"{name}.{key}" for key in changes}
            instance.scope = Scope(instance.scope.prefix, set(), instance.scope, own)
        return changes

    def _name(self, name: str, outputs: dict[str, Port], default: str | None) -> None:
        bare = default or (next(iter(outputs)) if len(outputs) == 1 else None)
        self.names.outputs[name] = outputs | ({"": outputs[bare]} if bare else {})

    def _wire(self, instance: Instance, port: str, source: Any, scope: Scope) -> None:
        instance.wires[port] = None
        if isinstance(source, str):
            self._loose.append((instance, port, source, scope.prefix))
        elif source is not None:
            try:
                literal = Literal(source)
            except DiagramError:
                message = f"input '{port}' = {shown(source)}: it should be a signal or a number"
                raise instance.error(message, "inputs") from None
            name = self._add(
                f"{instance.name}${port}", literal, scope, instance.origin, (), {}
            ).name
            instance.wires[port] = Wire(Port(name, "y"), f"{instance.name}.{port}")
        elif port not in port_names(instance.block.optional_inputs):
            raise instance.error(_unwired(instance.name, port), "inputs")

    def resolve_wires(self) -> None:
        for instance, port, source, prefix in self._loose:
            try:
                instance.wires[port] = self.names.resolve(source, prefix)
            except ValueError as error:
                raise instance.error(f"input '{port}': {error}", "inputs") from None


def unknown_parameter(
    name: str, definitions: Mapping[str, Definition], instances: Mapping[str, Instance]
) -> DiagramError:
    known = [*definitions] + [
        f"{instance.name}.{key}"
        for instance in instances.values()
        for key in fields_of(instance.kind)
        if "." in str(name) and "$" not in instance.name
    ]
    return DiagramError(f"there is no parameter '{name}'. {suggest(name, known)}", name)


def _wires_of(name: str, entry: Entry) -> dict[str, Any]:
    try:
        wires = entry.wires()
        for port in wires if isinstance(entry.inputs, list) else ():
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
