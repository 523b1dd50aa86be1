"""Cuts a part out of a traced model, for export. The signals that enter it become inputs.

The whole diagram was traced, so the part has the shapes, inherited rates and random streams that it
has in a simulation.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..errors import DiagramError, suggest
from ..ir.graph import Refs
from ..ir.ops import Op
from ..model.ports import Input, Output, Recorder
from ..model.signals import Port, Wire
from .columns import Columns, choose_columns, columns_of
from .loops import with_schedule
from .model import Instance, Model
from .tearing import flow_graph, sorted_groups
from .traced_model import TracedModel


@dataclass(frozen=True)
class Selection:
    names: Sequence[str]
    """Of subsystems and blocks. With none, the whole diagram."""
    by_record: bool
    """Whether the outputs are the recorded signals, even if there are Output blocks."""


@dataclass(frozen=True)
class Part:
    traced: TracedModel
    columns: Columns
    """Its outputs."""
    sensed: dict[Port, Refs]
    """Its inputs. They are among the parameters of `traced` too, which have a place in memory."""
    prefix: str
    """What the names in it start with, if it is one subsystem."""


def cut(traced: TracedModel, selection: Selection) -> Part:
    model, names = traced.model, selection.names
    kept = members(model, names)
    for name, instance in kept.items():
        try:
            instance.block.check_export()
        except ValueError as error:
            raise DiagramError(f"block '{name}': {error}", blocks=[name]) from None
    is_subsystem = len(names) == 1 and names[0] not in model.instances
    prefix = f"{names[0]}/" if is_subsystem else ""
    top = [instance for instance in kept.values() if instance.scope.prefix == prefix]

    inputs = [Port(instance.name, "y") for instance in top if isinstance(instance.block, Input)]
    kept |= {port.block: replace(kept[port.block], wires={}) for port in inputs}
    entering = [port for i in kept.values() for port in i.upstream() if port.block not in kept]
    graph = traced.graph.copy()
    sensed = {port: graph.leaf(Op.SENSED, traced.shapes[port], port) for port in inputs + entering}
    templates = {name: traced.templates[name] for name in kept}
    for port in inputs:
        methods = templates[port.block].methods | {"output": {port.name: sensed[port]}}
        templates[port.block] = replace(templates[port.block], methods=methods)

    parameters = dict(traced.parameters)
    parameters.update(sensed.items())
    part = replace(
        traced,
        model=replace(model, instances=kept),
        graph=graph,
        templates=templates,
        order=[port for port in traced.order if port.block in kept],
        parameters=parameters,
    )
    part = with_schedule(part, sorted_groups(flow_graph(part.feeds, part.order)))
    outputs = _outputs(traced, selection, kept, top)
    return Part(part, columns_of(traced, outputs), sensed, prefix)


def members(model: Model, names: Sequence[str]) -> dict[str, Instance]:
    known = model.names.outputs
    for name in names:
        if name not in known:
            raise DiagramError(f"there is no subsystem or block '{name}'. {suggest(name, known)}")
    insides = tuple(f"{name}/" for name in names)
    return {
        name: instance
        for name, instance in model.instances.items()
        if not names or (instance.owner or name) in names or name.startswith(insides)
    }


def _outputs(
    traced: TracedModel, selection: Selection, kept: Mapping[str, Instance], top: list[Instance]
) -> list[Wire]:
    wires = [Wire(Port(i.name, "y"), i.name) for i in top if isinstance(i.block, Output)]
    if selection.by_record or not (wires or selection.names):
        wires = list(choose_columns(traced, with_scopes=False).wires)
    elif not wires:
        wires = _leaving(traced.model, kept)
    for wire in wires:
        if wire.port.block not in kept:
            raise DiagramError(f"record: '{wire.text}' is outside the exported part. Leave it out")
    return list({wire.text: wire for wire in wires}.values())


def _leaving(model: Model, kept: Mapping[str, Instance]) -> list[Wire]:
    """The outputs that the other blocks read, scopes aside; or else all."""
    others = (i for i in model.instances.values() if i.name not in kept)
    read = {port for i in others if not isinstance(i.block, Recorder) for port in i.upstream()}
    ports = [Port(name, y) for name, i in kept.items() if not i.is_implicit for y in i.outputs]
    chosen = [port for port in ports if port in read] or ports
    return [Wire(port, model.names.spell(port)) for port in chosen]
