"""From a Model to a TracedModel: traces every block, and sorts the outputs by feedthrough."""

from __future__ import annotations

import contextlib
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
from .model import Instance, Model
from .shapes import ShapeInference, input_shapes
from .traced_model import TracedModel

Feeds = Mapping[Port, Sequence[Port]]


def trace_model(
    model: Model, calls: Calls, interpreted: bool, earlier: Mapping[str, Block]
) -> TracedModel:
    """With `interpreted`, a block that cannot be traced is run on numbers to find its shapes."""
    tracer = BlockTracer(model, calls, interpreted, earlier)
    inferred = _infer_shapes(tracer, calls, interpreted)
    instances, templates, shapes = dict(model.instances), inferred.templates, inferred.shapes

    reads = _reads(tracer, templates, shapes)
    feeds = feeds_of(instances, reads)
    order = _sorted(feeds)
    if order is None:
        for name in dict.fromkeys(port.block for loop in _loops(feeds) for port in sorted(loop)):
            instance = replace(instances[name], in_loop=True)
            if template := _with_less_feedthrough(tracer, instance, templates[name], shapes):
                instances[name], templates[name] = instance, template
        reads = _reads(tracer, templates, shapes)
        feeds = feeds_of(instances, reads)
        order = _sorted(feeds)
    if order is None:
        raise _algebraic_loop(model, feeds)

    pinned = [instances[name].sources[key] for name in templates for key in templates[name].pinned]
    return TracedModel(
        model=replace(model, instances=instances, structural=model.structural.union(*pinned)),
        graph=tracer.graph,
        templates=templates,
        parameters=tracer.parameters,
        calls=tracer.calls,
        shapes=shapes,
        feeds=feeds,
        order=order,
        continuity=Continuity(instances, tracer.graph, templates, reads, order),
        untraced=inferred.untraced,
        stand_ins=tracer.stand_ins,
    )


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


def _digraph(feeds: Feeds) -> nx.DiGraph:
    graph = nx.DiGraph()
    graph.add_nodes_from(feeds)
    graph.add_edges_from((source, port) for port in feeds for source in feeds[port])
    return graph


def _sorted(feeds: Feeds) -> list[Port] | None:
    """None if there is a loop."""
    try:
        return list(nx.topological_sort(_digraph(feeds)))
    except nx.NetworkXUnfeasible:
        return None


def _loops(feeds: Feeds) -> list[set[Port]]:
    """The sets of outputs that all feed each other."""
    groups = nx.strongly_connected_components(_digraph(feeds))
    return [group for group in groups if any(source in group for source in feeds[min(group)])]


def _algebraic_loop(model: Model, feeds: Feeds) -> DiagramError:
    loop = [source for source, _ in nx.find_cycle(_digraph(feeds))]
    names = [model.names.spell(port) for port in (*loop, loop[0])]
    return model.instances[loop[0].block].origin.error(
        f"algebraic loop: {' -> '.join(names)}. Each of these signals needs the one before it "
        "at the same instant. Break the loop with a UnitDelay, an Integrator or a lag",
        blocks=[port.block for port in loop],
    )


def _with_less_feedthrough(
    tracer: BlockTracer, instance: Instance, original: Template, shapes: Mapping[Port, Shape]
) -> Template | None:
    """The block with its products by zero left out and its outputs sliced, if it reads less."""

    def retrace(pinned: Collection[str]) -> Template:
        with contextlib.suppress(*FAILURES):
            return trace_block(
                tracer, instance, input_shapes(instance, shapes), original.state, pinned
            )
        return original

    def paths(template: Template) -> int:
        return sum(len(reads_of(tracer.graph, template, name).inputs) for name in template.outputs)

    zeros = [key for key in tracer.tunable(instance) if _has_zero(instance, key)]
    best = retrace({*original.pinned, *zeros})
    for key in zeros:
        looser = retrace(set(best.pinned) - {key})
        if paths(looser) == paths(best):
            best = looser
    outputs = {name: sliced(tracer.graph, refs) for name, refs in best.outputs.items()}
    best = replace(best, methods={**best.methods, "output": outputs})
    return best if paths(best) < paths(original) else None


def _has_zero(instance: Instance, key: str) -> bool:
    return not all(np.all(value) for value in leaves_of(getattr(instance.block, key)))
