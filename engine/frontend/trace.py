"""From a Model to a TracedModel: traces every block, and sorts the outputs by feedthrough."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import networkx as nx
import numpy as np

from ..errors import DiagramError
from ..ir.slicing import sliced
from ..model.block import Block
from ..model.calls import Calls
from ..model.context import Shape
from ..model.formula import leaves_of
from ..model.signals import Port
from ..tracing.refusals import FAILURES
from .blocks.attempt import trace_block
from .blocks.template import Template
from .blocks.tracer import BlockTracer
from .continuity import Continuity
from .feedthrough import Reads, feeds_of, reads_of
from .loops import with_schedule
from .model import Instance, Model
from .open_cycle import OpenCycle
from .shapes import ShapeInference, input_shapes
from .tearing import Groups, flow_graph, sorted_groups
from .traced_model import TracedModel


def trace_model(
    model: Model, calls: Calls, interpreted: bool, earlier: Mapping[str, Block]
) -> TracedModel:
    """With `interpreted`, a block that cannot be traced is run on numbers to find its shapes."""
    tracer = BlockTracer(model, calls, interpreted, earlier)
    inferred = _infer_shapes(tracer, calls, interpreted)
    instances, templates, shapes = dict(model.instances), inferred.templates, inferred.shapes

    def assembled() -> tuple[TracedModel, Groups[Port]]:
        reads = _reads(tracer, templates, shapes)
        feeds = feeds_of(instances, reads)
        groups: Groups[Port] = sorted_groups(flow_graph(feeds, feeds))
        order = [port for ports, _ in groups for port in ports]
        pinned = [
            instances[name].sources[key] for name in templates for key in templates[name].pinned
        ]
        traced = TracedModel(
            model=replace(model, instances=instances, structural=model.structural.union(*pinned)),
            graph=tracer.graph,
            templates=templates,
            parameters=tracer.parameters,
            calls=tracer.calls,
            shapes=shapes,
            feeds=feeds,
            order=order,
            schedule=(),
            continuity=Continuity(instances, tracer.graph, templates, reads, order),
            untraced=inferred.untraced,
            stand_ins=tracer.stand_ins,
        )
        return traced, groups

    traced, groups = assembled()
    if in_cycles := dict.fromkeys(port for ports, is_cycle in groups if is_cycle for port in ports):
        for name in dict.fromkeys(port.block for port in in_cycles):
            instance, original = replace(instances[name], in_loop=True), templates[name]
            if template := _with_less_feedthrough(tracer, instance, original, shapes, in_cycles):
                instances[name], templates[name] = instance, template
        traced, groups = assembled()
        for ports in (ports for ports, is_cycle in groups if is_cycle):
            templates |= _without_loops(tracer, traced, ports)
        traced, groups = assembled()
    return with_schedule(traced, groups)


def _infer_shapes(tracer: BlockTracer, calls: Calls, interpreted: bool) -> ShapeInference:
    while True:
        try:
            return ShapeInference(tracer, interpreted)
        except DiagramError:
            # The cause may be a callback that was taken for a scalar.
            if not calls.guess_shapes(tracer.calls):
                raise


def _reads(
    tracer: BlockTracer, templates: Mapping[str, Template], ports: Collection[Port]
) -> dict[Port, Reads]:
    reads, known = {}, {}
    for port in ports:
        template = templates[port.block]
        # Like blocks share their template.
        if (key := (id(template), port.name)) not in known:
            known[key] = reads_of(tracer.graph, template, port.name)
        reads[port] = known[key]
    return reads


def _with_less_feedthrough(
    tracer: BlockTracer,
    instance: Instance,
    original: Template,
    shapes: Mapping[Port, Shape],
    in_cycles: Collection[Port],
) -> Template | None:
    """The block with its products by zero left out and its outputs sliced, if it reads less."""

    retrace = functools.partial(_retraced, tracer, instance, original, shapes)

    def paths(template: Template) -> int:
        inputs = (reads_of(tracer.graph, template, name).inputs for name in template.outputs)
        return sum(port in in_cycles for ports in inputs for port in instance.sources_of(ports))

    zeros = _fields_with_zeros(tracer, instance)
    best = retrace({*original.pinned, *zeros})
    for key in zeros:
        looser = retrace(set(best.pinned) - {key})
        if paths(looser) == paths(best):
            best = looser
    outputs = {name: sliced(tracer.graph, refs) for name, refs in best.outputs.items()}
    best = replace(best, methods={**best.methods, "output": outputs})
    return best if paths(best) < paths(original) else None


def _without_loops(
    tracer: BlockTracer, traced: TracedModel, ports: Sequence[Port]
) -> dict[str, Template]:
    """Blocks of a cycle with zeros of their parameters built in, if that leaves it no loop."""
    instances = {port.block: traced.model.instances[port.block] for port in ports}

    def built_in(fields: Collection[tuple[str, str]]) -> dict[str, Template]:
        found = {}
        for name in dict.fromkeys(name for name, _ in fields):
            original = traced.templates[name]
            pinned = {*original.pinned, *(key for block, key in fields if block == name)}
            found[name] = _retraced(tracer, instances[name], original, traced.shapes, pinned)
        return found

    def has_loop(fields: Collection[tuple[str, str]]) -> bool:
        trial = replace(traced, templates={**traced.templates, **built_in(fields)})
        reads = OpenCycle(trial, ports).reads
        return not nx.is_directed_acyclic_graph(flow_graph(reads, reads))

    zeros = [
        (name, key) for name, each in instances.items() for key in _fields_with_zeros(tracer, each)
    ]
    if not zeros or has_loop(zeros):
        return {}
    for field in list(zeros):
        if not has_loop(fewer := [other for other in zeros if other != field]):
            zeros = fewer
    return built_in(zeros)


def _retraced(
    tracer: BlockTracer,
    instance: Instance,
    original: Template,
    shapes: Mapping[Port, Shape],
    pinned: Collection[str],
) -> Template:
    with contextlib.suppress(*FAILURES):
        return trace_block(tracer, instance, input_shapes(instance, shapes), original.state, pinned)
    return original


def _fields_with_zeros(tracer: BlockTracer, instance: Instance) -> list[str]:
    values = {key: leaves_of(getattr(instance.block, key)) for key in tracer.tunable(instance)}
    return [key for key, leaves in values.items() if not all(map(np.all, leaves))]
