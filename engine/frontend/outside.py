"""What compiling reads besides the diagram: the variables of the user's code, and files.

The first `set` of a block's own number compiles again, and must not take in later changes to them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..ir.functions import digest_of
from ..ir.graph import Graph, Run
from ..model.block import Block, field_values
from ..model.calls import Calls
from ..model.formula import leaves_of
from ..tracing.refusals import FAILURES
from ..tracing.surroundings import Surroundings
from .blocks.attempt import trace_block
from .blocks.template import Template
from .blocks.tracer import BlockTracer, has_users_code
from .model import Instance, Model
from .shapes import input_shapes
from .traced_model import TracedModel


class Outside:
    """As it stood when a model was first compiled."""

    def __init__(self, traced: TracedModel) -> None:
        stand_ins = traced.stand_ins
        self.blocks: dict[str, Block] = {
            name: stand_ins.original(template.block)
            for name, template in traced.templates.items()
            if template.block is not None
        }
        """The user's blocks, with what their cached properties gave."""
        self.variables = Surroundings(stand_ins.is_users)
        instances = list(filter(has_users_code, traced.model.instances.values()))
        names = {instance.name for instance in instances}
        # What a call reaches is meant to change during the run, perhaps from another thread.
        self.variables.ignore([c.function for c in traced.calls if c.block in names])
        for instance in instances:
            self.variables.add([instance.kind, *field_values(instance.block).values()])

    @contextlib.contextmanager
    def as_at_first(
        self, model: Model, traced: TracedModel, calls: Calls, changing: str = ""
    ) -> Iterator[None]:
        """Put the variables back for a while. Refuses if a block still traces to other code.

        `traced` was made from `model`. `changing` is a block whose fields will change, so
        that its caches cannot be kept.
        """
        kept = {name: block for name, block in self.blocks.items() if name != changing}
        with self.variables.as_at_first():
            tracer = BlockTracer(model, calls, quiet=True, earlier=kept)
            for name, instance in traced.model.instances.items():
                reads_outside = has_users_code(instance) or _names_a_file(instance)
                if reads_outside and name not in traced.untraced:
                    _check_unchanged(traced, tracer, instance)
            yield


def _names_a_file(instance: Instance) -> bool:
    return any(isinstance(value, Path) for value in leaves_of(field_values(instance.block)))


def _check_unchanged(traced: TracedModel, tracer: BlockTracer, instance: Instance) -> None:
    first = traced.templates[instance.name]
    with contextlib.suppress(*FAILURES):
        shapes = input_shapes(instance, traced.shapes)
        again = trace_block(tracer, instance, shapes, first.state, first.pinned)
        if _digest(tracer.graph, again) == _digest(traced.graph, first):
            return
    raise instance.error(
        "a file or an object that it reads has changed since this Simulation was made, or a cached "
        "property is not repeatable, so compiling again would alter it. Make a new Simulation, or "
        "use a diagram parameter for what is set"
    )


def _digest(graph: Graph, template: Template) -> bytes:
    """What is equal for two templates that compute the same, also in different graphs."""
    results = [refs for outcome in template.methods.values() for refs in outcome.values()]
    results += [np.array(failure.condition) for failure in template.failures]
    flat = np.concatenate([refs.ravel() for refs in results] or [np.zeros(0, int)])
    runs = np.split(flat, np.flatnonzero(np.diff(flat) != 1) + 1)
    return digest_of(graph, [Run(int(run[0]), run.size) for run in runs if run.size], portable=True)
