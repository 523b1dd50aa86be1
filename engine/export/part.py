"""The part of a diagram that is exported, and the signals that cross its edge."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from ..backend.c.compensation import with_rests
from ..backend.plan import Plan
from ..errors import DiagramError, suggest
from ..frontend.columns import Columns, choose_columns
from ..frontend.model import Instance, Model
from ..frontend.program import link
from ..frontend.traced_model import TracedModel
from ..ir.graph import Refs
from ..ir.ops import Op
from ..model.ports import Input, Output, Recorder
from ..model.signals import Port, Wire


class Part(NamedTuple):
    plan: Plan
    inputs: list[tuple[str, Refs]]
    outputs: list[tuple[str, Refs]]
    """Each with its positions in the row."""


def cut(traced: TracedModel, names: Sequence[str], by_record: bool, single: bool) -> Part:
    """The named subsystems and blocks, or with no names all. It uses `traced` up.

    The whole diagram was surveyed, so the part has the shapes, inherited rates and random streams
    that it has in a simulation. With `by_record` the outputs are the recorded signals.
    """
    model = traced.model
    _ = traced.continuity  # Found now, while the diagram is whole.
    kept = _members(model, names)
    for name, instance in kept.items():
        try:
            instance.block.check_export()
        except ValueError as error:
            raise DiagramError(f"block '{name}': {error}", blocks=[name]) from None
    is_subsystem = len(names) == 1 and names[0] not in model.instances
    prefix = f"{names[0]}/" if is_subsystem else ""
    own = [i for i in kept.values() if i.scope.prefix == prefix]
    inputs = []

    def sense(label: str, port: Port) -> Refs:
        refs = traced.graph.leaf(Op.SENSED, traced.shapes.of[port], port)
        traced.tracer.parameters[f"$input {port}"] = refs
        inputs.append((label.removeprefix(prefix), refs))
        return refs

    for instance in own:
        if isinstance(instance.block, Input):
            template, port = traced.templates[instance.name], Port(instance.name, "y")
            methods = template.methods | {"output": {"y": sense(instance.name, port)}}
            traced.templates[instance.name] = dataclasses.replace(template, methods=methods)
            instance.wires = {}
    crossing = dict.fromkeys(p for i in kept.values() for p in i.upstream() if p.block not in kept)
    given = {port: sense(model.names.spell(port), port) for port in crossing}

    wires = [Wire(Port(i.name, "y"), i.name) for i in own if isinstance(i.block, Output)]
    if by_record or not (wires or names):
        wires = choose_columns(traced, with_scopes=False).wires
    elif not wires:
        wires = _leaving(model, kept)
    columns = Columns(model.names)
    for wire in {wire.text: wire for wire in wires}.values():
        if wire.port.block not in kept:
            raise DiagramError(f"record: '{wire.text}' is outside the exported part. Leave it out")
        columns.add(wire, traced.shapes.of[wire.port])

    model.instances = kept
    model.settings = dataclasses.replace(model.settings, record_every=1)
    traced.order = [port for port in traced.order if port.block in kept]
    outputs = [(wire.text.removeprefix(prefix), columns.of(wire)) for wire in columns.wires]
    program = link(traced, given)
    plan = Plan(with_rests(program) if single else program, columns, batched=False)
    return Part(plan, inputs, outputs)


def _members(model: Model, names: Sequence[str]) -> dict[str, Instance]:
    known = [name for name in model.names.outputs if "$" not in name]
    for name in names:
        if name not in known:
            raise DiagramError(f"there is no subsystem or block '{name}'. {suggest(name, known)}")
    inner = tuple(name + mark for name in names for mark in "/$")
    return {
        name: instance
        for name, instance in model.instances.items()
        if not names or name in names or name.startswith(inner)
    }


def _leaving(model: Model, kept: dict[str, Instance]) -> list[Wire]:
    """The outputs that the other blocks read, scopes aside; or else all."""
    others = (i for i in model.instances.values() if i.name not in kept)
    read = {port for i in others if not isinstance(i.block, Recorder) for port in i.upstream()}
    ports = [Port(name, y) for name, i in kept.items() for y in i.outputs if "$" not in name]
    return [
        Wire(port, model.names.spell(port)) for port in [p for p in ports if p in read] or ports
    ]
